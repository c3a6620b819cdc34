//! Pushes changes that Kubernetes forbids, and shows repot carry them out.
//!
//! Everything runs on loopback: a real control plane, a real Gitea and a simulated node.

use std::{
    env, fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{self, Child, Command, ExitCode, Stdio},
    thread,
};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use lab::{Gitea, Lab, Namespace, Record, Repository, wait_for};

const REDIS: &str = include_str!("redis/redis.yaml");
/// The node runs a pod with this image as a local `repot`.
const MOVER_IMAGE: &str = "repot:demo";
const CLAIMS: [&str; 3] = ["data-redis-0", "data-redis-1", "data-redis-2"];
const FILE: &str = "note.txt";
/// Tells this program, run as `repot`, to end with its parent, which holds its stdin.
const TETHERED: &str = "REPOT_DEMO_TETHERED";

/// Migrates a Redis StatefulSet in a throwaway cluster
#[derive(Parser)]
struct Arguments {
    /// Leave the lab running at the end, and print how to play with it
    #[arg(long)]
    keep: bool,
}

fn main() -> Result<ExitCode> {
    if env::args_os()
        .next()
        .is_some_and(|it| Path::new(&it).ends_with("repot"))
    {
        if env::var_os(TETHERED).is_some() {
            thread::spawn(|| {
                let _ = io::copy(&mut io::stdin(), &mut io::sink());
                process::exit(0);
            });
        }
        return Ok(repot::main());
    }
    let arguments = Arguments::parse();

    heading("Starting etcd, kube-apiserver, kube-controller-manager and Gitea");
    let (lab, gitea) = (Lab::start()?, Gitea::start()?);
    let (ns, repository) = (lab.namespace("demo"), gitea.repository("deploy"));
    let tools = tools(&lab, &repository)?;
    ns.run_image(MOVER_IMAGE, &tools.join("repot"));

    heading("1. Push a Redis StatefulSet and its Service, and follow the repository");
    let first = repository.push("Add Redis", &[("redis.yaml", REDIS)]);
    let _repot = Sync::start(&tools, &lab, &gitea, &ns, &repository)?;
    await_verdict(&repository, &first, "success")?;
    let claims = claim_uids(&ns);
    show_cluster(&ns);

    heading("2. Push a larger volume and a new selector");
    let witness = ns.witness();
    let changed = REDIS
        .replace("storage: 1Gi", "storage: 2Gi")
        .replace("app: redis", "app: cache");
    await_verdict(
        &repository,
        &push(&repository, "Grow and relabel Redis", &changed),
        "failure",
    )?;
    show_cluster(&ns);

    heading("3. Push the annotation that allows it");
    let allowed = changed.replacen(
        "metadata:\n",
        "metadata:\n  annotations:\n    repot.dev/strategy: orphan\n",
        1,
    );
    await_verdict(
        &repository,
        &push(&repository, "Let repot replace Redis", &allowed),
        "success",
    )?;
    show_cluster(&ns);
    show_record(&witness.record(), 2)?;
    ensure!(claim_uids(&ns) == claims, "the claims are not the same");
    println!("All {} claims are the ones from step 1.", claims.len());

    heading("4. Write a file to each volume, and push another storage class");
    move_data(&ns, &repository, &allowed)?;

    if arguments.keep {
        explain(&tools, &lab, &gitea, &ns, &repository);
        loop {
            thread::park();
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn move_data(ns: &Namespace, repository: &Repository, manifests: &str) -> Result<()> {
    let note = |claim: &str| format!("written to {claim} before the move");
    for claim in CLAIMS {
        fs::write(ns.volume(claim).join(FILE), note(claim))?;
    }
    let (witness, old_volumes) = (ns.witness(), CLAIMS.map(|claim| ns.volume(claim)));
    let moved = manifests
        .replace("orphan\n", "orphan\n    repot.dev/volumes: move\n")
        .replace(
            "accessModes:",
            "storageClassName: fast\n        accessModes:",
        );
    await_verdict(
        repository,
        &push(repository, "Move Redis to faster disks", &moved),
        "success",
    )?;
    show_cluster(ns);
    show_record(&witness.record(), 4)?;

    println!("\n{FILE} on each new volume:");
    for claim in CLAIMS {
        let volume = ns.volume(claim);
        ensure!(!old_volumes.contains(&volume), "{claim} has not moved");
        let text = fs::read_to_string(volume.join(FILE))?;
        ensure!(text == note(claim), "{claim} has other data: {text}");
        println!("    {claim}   {text}");
    }
    Ok(())
}

/// A running `repot sync`.
struct Sync(Child);

impl Sync {
    fn start(
        tools: &Path,
        lab: &Lab,
        gitea: &Gitea,
        ns: &Namespace,
        repository: &Repository,
    ) -> Result<Self> {
        let arguments = [
            "sync",
            "--repo",
            repository.url(),
            "--name",
            "redis",
            "-n",
            ns.name(),
            "--interval",
            "1s",
            "--commit-status",
            "gitea",
            "--mover-image",
            MOVER_IMAGE,
        ];
        println!("$ repot {}", arguments.join(" "));
        let mut command = Command::new(tools.join("repot"));
        command
            .args(arguments)
            .env_clear()
            .env(TETHERED, "1")
            .stdin(Stdio::piped());
        command
            .envs([("KUBECONFIG", lab.kubeconfig()), ("TMPDIR", tools)])
            .envs(env::var_os("TERM").map(|it| ("TERM", it)));
        command.envs(
            ["REPOT_GIT_PASSWORD", "REPOT_COMMIT_STATUS_TOKEN"].map(|name| (name, gitea.token())),
        );
        command.spawn().map(Self).context("cannot run repot")
    }
}

impl Drop for Sync {
    fn drop(&mut self) {
        // This closes its stdin first.
        let _ = self.0.wait();
    }
}

/// A folder with `repot` and `kubectl`, inside the one that goes away with Gitea.
fn tools(lab: &Lab, repository: &Repository) -> Result<PathBuf> {
    let folder = repository.work_tree().with_file_name("bin");
    fs::create_dir(&folder)?;
    symlink(env::current_exe()?, folder.join("repot"))?;
    symlink(lab.kubectl_path(), folder.join("kubectl"))?;
    Ok(folder)
}

fn heading(text: &str) {
    println!("\n== {text}\n");
}

fn push(repository: &Repository, message: &str, manifests: &str) -> String {
    let sha = repository.push(message, &[("redis.yaml", manifests)]);
    let diff = repository.git(&["show", "--unified=0", "--format="]);
    for line in diff.lines().skip(4).filter(|line| !line.starts_with("@@")) {
        println!("    {line}");
    }
    println!();
    sha
}

fn await_verdict(repository: &Repository, sha: &str, expected: &str) -> Result<()> {
    let last = wait_for("the commit's status", || {
        repository
            .statuses(sha)
            .pop()
            .filter(|it| it.state != "pending")
    });
    println!("\nStatuses of {sha:.8} in Gitea:");
    for status in repository.statuses(sha) {
        println!("    {:8} {}", status.state, status.description);
    }
    ensure!(
        last.state == expected,
        "the commit ended as {}, not as {expected}",
        last.state
    );
    Ok(())
}

fn show_cluster(ns: &Namespace) {
    for (resource, columns) in [
        (
            "services",
            "SERVICE:.metadata.name,SELECTOR:.spec.selector.app",
        ),
        (
            "pods",
            "POD:.metadata.name,APP:.metadata.labels.app,READY:.status.containerStatuses[0].ready",
        ),
        (
            "persistentvolumeclaims",
            "CLAIM:.metadata.name,CLASS:.spec.storageClassName,CAPACITY:.status.capacity.storage,UID:.metadata.uid",
        ),
    ] {
        println!();
        for line in ns
            .kubectl(
                &["get", resource, "-o", &format!("custom-columns={columns}")],
                "",
            )
            .lines()
        {
            println!("    {line}");
        }
    }
}

fn claim_uids(ns: &Namespace) -> Vec<String> {
    ns.list("persistentvolumeclaims")
        .iter()
        .map(|it| it["metadata"]["uid"].to_string())
        .collect()
}

fn show_record(record: &Record, step: u8) -> Result<()> {
    println!(
        "\nReady endpoints of the Service at every change since step {step}, from its EndpointSlices:"
    );
    for (time, count) in record.endpoints("redis") {
        println!(
            "    {:5.1} s  {count}  {}",
            time.as_secs_f64(),
            "#".repeat(count)
        );
    }
    ensure!(
        record.broken().is_empty(),
        "broken promises: {}",
        record.broken().join("; ")
    );
    println!(
        "\nIt never had fewer than {} endpoints.",
        record.min_endpoints("redis")
    );
    Ok(())
}

fn explain(tools: &Path, lab: &Lab, gitea: &Gitea, ns: &Namespace, repository: &Repository) {
    heading("The lab and the sync stay up until Ctrl-C. In another terminal:");
    println!("    export KUBECONFIG='{}'", lab.kubeconfig().display());
    println!(
        "    export PATH='{}':\"$PATH\"    # repot and kubectl",
        tools.display()
    );
    println!("    cd '{}'", repository.work_tree().display());
    println!("    $EDITOR redis.yaml && git commit -am 'Try something' && git push");
    println!("    kubectl -n {} get pods,pvc,endpointslices", ns.name());
    println!(
        "    repot plan redis.yaml --name redis -n {}    # before you push",
        ns.name()
    );
    println!(
        "    repot ui -n {}    # the migration's timeline",
        ns.name()
    );
    println!(
        "\nGitea is at {}; sign in as {} with the password {}. repot takes the token {}.",
        repository.url().trim_end_matches(".git"),
        gitea.user(),
        gitea.password(),
        gitea.token()
    );
    println!("No container really runs, but a mover does, as a local process.");
    println!("An image whose name holds `broken`, `crash` or `slow` acts so.");
    println!(
        "The storage class `fixed` cannot grow, and `offline` grows only when its pod restarts."
    );
}
