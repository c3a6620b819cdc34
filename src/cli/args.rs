//! The command line.

#![allow(
    clippy::doc_markdown,
    reason = "these comments are the help, which is plain text"
)]

use std::{ffi::OsString, net::SocketAddr, path::PathBuf, time::Duration};

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use url::Url;

use super::flags::{
    ApproveFlag, ClusterFlags, DaemonFlags, GitFlags, MoverFlags, ProfileFlag, RenderFlags,
    RenderLimit, SettingFlags, https, loopback, namespace,
};
use crate::{
    controller::HostPattern,
    model::settings::{duration, sync_name},
    render::Input,
    report::forge::Provider,
    rollout::permit,
};

/// Syncs manifests from Git to Kubernetes, and replaces a StatefulSet under its running pods where
/// Kubernetes forbids the update
#[derive(Parser)]
#[command(
    name = "repot",
    bin_name = "repot",
    version,
    after_help = "Exit status: 0 done; 1 invalid, blocked, failed or timed out; 2 wrong usage; 3 changes, with plan --exit-code"
)]
pub struct Arguments {
    #[command(flatten)]
    pub cluster: ClusterFlags,
    /// Log every request to the cluster
    #[arg(short, long, global = true, display_order = 20)]
    pub verbose: bool,
    /// How apply, sync and controller write their progress
    #[arg(
        long,
        global = true,
        default_value = "text",
        value_name = "FORMAT",
        display_order = 21
    )]
    pub log_format: LogFormat,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Print the objects of a folder, a file or stdin, without a cluster
    #[command(after_help = "Example:\n  repot render overlays/prod -o json")]
    Render(RenderArgs),
    /// Show the diff and every migration step, and write nothing
    #[command(
        after_help = "Example:\n  repot plan deploy/ --name shop -n shop\n  repot plan --name shop -n shop --ref my-branch -o markdown"
    )]
    Plan(Box<PlanArgs>),
    /// Apply a folder, a file or stdin once, and wait until it is healthy
    #[command(after_help = "Example:\n  repot apply deploy/ --name shop -n shop --prune")]
    Apply(ApplyArgs),
    /// Follow a Git repository or a folder
    #[command(
        after_help = "Example:\n  REPOT_GIT_PASSWORD=$TOKEN repot sync --repo https://git.example.com/acme/deploy.git --name shop\n\nCredentials come from REPOT_… variables, or from the file that the same name with _FILE gives."
    )]
    Sync(Box<SyncArgs>),
    /// Run every GitSync in the cluster
    #[command(after_help = "Example:\n  repot controller -n repot-system --listen :8080")]
    Controller(ControllerArgs),
    /// Give the same migrations to operators, Helm, Flux and Argo CD, as an admission webhook
    #[command(after_help = "Example:\n  repot guard -n repot-system")]
    Guard(GuardArgs),
    /// Copy volumes and verify the copies. A move runs this in a pod
    #[command(
        after_help = "Example:\n  repot mover warm --since 2027-01-02T09:00:00Z --report /dev/termination-log --copy /from /to 1073741824\n\nExit status: 10 the data does not fit; 11 a file cannot be read; 12 the copy differs"
    )]
    Mover(MoverArgs),
    /// Show the revisions, health and open migrations of the syncs
    #[command(after_help = "Example:\n  repot status -A")]
    Status(StatusArgs),
    /// Show the same in a read-only page, with a timeline of each migration
    #[command(after_help = "Example:\n  repot ui -n shop")]
    Ui(UiArgs),
    /// Print, as a profile, where a custom resource's values are inferred to go in its StatefulSets
    #[command(
        after_help = "Example:\n  repot profile postgresql/orders -n shop > profiles/postgresql.yaml"
    )]
    Profile(ProfileArgs),
    /// Print GitSyncs for the objects of Flux or Argo CD, in files or in the cluster
    #[command(
        after_help = "Example:\n  repot import clusters/production > syncs.yaml\n\nThe controller's namespace is repot-system, unless --namespace names another."
    )]
    Import(ImportArgs),
    /// Have a GitSync fetch and apply now, and wait for the verdict
    #[command(after_help = "Example:\n  repot reconcile shop -n shop")]
    Reconcile(ReconcileArgs),
    /// Let a change go on that waits for an approval or for its window
    #[command(after_help = "Example:\n  repot approve shop 3f9a01c27be4 -n shop")]
    Approve(ApproveArgs),
    /// Pause a GitSync
    #[command(after_help = "Example:\n  repot suspend shop -n shop")]
    Suspend(Named),
    /// Let a paused GitSync go on
    #[command(after_help = "Example:\n  repot resume shop -n shop")]
    Resume(Named),
    /// Hand a stopped sync's objects to kubectl, and remove its state
    #[command(after_help = "Example:\n  repot leave shop -n shop")]
    Leave(Named),
    /// Print the manifests that install the controller
    #[command(
        after_help = "Example:\n  repot manifests --image registry.example.com/repot:0.1.0 | kubectl apply --server-side -f -\n\nThe namespace is repot-system, unless --namespace names another."
    )]
    Manifests(ManifestsArgs),
    /// Print a script that completes commands and flags
    #[command(
        after_help = "Example:\n  repot completions bash > ~/.local/share/bash-completion/completions/repot"
    )]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Files {
    /// A folder, a file, or - for stdin
    path: PathBuf,
}

#[derive(Args)]
pub struct RenderArgs {
    #[command(flatten)]
    pub files: Files,
    /// YAML documents, or one JSON List
    #[arg(short, long, default_value = "yaml")]
    pub output: Format,
    /// Take the name, the namespace and the Helm settings from the GitSync in this file
    #[arg(long, value_name = "FILE")]
    pub spec: Option<PathBuf>,
    /// The GitSync to take, where that file has several
    #[arg(long, value_parser = sync_name, requires = "spec")]
    pub name: Option<String>,
    #[command(flatten)]
    pub rendering: RenderFlags,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Yaml,
    Json,
}

#[derive(Args)]
pub struct PlanArgs {
    /// A folder, a file, or - for stdin [default: the repository of --repo, of --spec, or of the GitSync --name]
    #[arg(value_name = "PATH", conflicts_with_all = ["repo", "reference", "semver", "path", "verify"])]
    pub files: Option<PathBuf>,
    #[command(flatten)]
    pub git: GitFlags,
    #[command(flatten)]
    pub settings: SettingFlags,
    #[command(flatten)]
    pub approvals: ApproveFlag,
    /// For a terminal, a program or a pull request
    #[arg(short, long, default_value = "text")]
    pub output: PlanFormat,
    /// Exit with status 3 if there are changes
    #[arg(long)]
    pub exit_code: bool,
    #[command(flatten)]
    pub rendering: RenderFlags,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum PlanFormat {
    Text,
    Json,
    Markdown,
}

#[derive(Args)]
pub struct UiArgs {
    /// A loopback address
    #[arg(long, default_value = "127.0.0.1:7878", value_name = "ADDR", value_parser = loopback)]
    pub listen: SocketAddr,
    /// Show the syncs of every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
}

#[derive(Args)]
pub struct ApplyArgs {
    #[command(flatten)]
    pub files: Files,
    #[command(flatten)]
    pub settings: SettingFlags,
    #[command(flatten)]
    pub approvals: ApproveFlag,
    #[command(flatten)]
    pub rendering: RenderFlags,
}

#[derive(Args)]
pub struct ApproveArgs {
    /// The sync, or under the guard, the StatefulSet
    pub name: String,
    /// As the plan or the status prints it
    #[arg(value_name = "DIGEST", required = true, value_delimiter = ',', value_parser = permit::digest_of)]
    pub digests: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
#[command(group = ArgGroup::new("source").args(["repo", "dir", "spec"]).required(true).multiple(true))]
pub struct SyncArgs {
    #[command(flatten)]
    pub git: GitFlags,
    /// A folder to follow, in place of a repository
    #[arg(long, conflicts_with_all = ["repo", "reference", "semver", "path", "verify", "commit_status"])]
    pub dir: Option<PathBuf>,
    #[command(flatten)]
    pub settings: SettingFlags,
    /// How often to fetch [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub interval: Option<Duration>,
    /// Sync the newest revision and exit
    #[arg(long)]
    pub once: bool,
    #[command(flatten)]
    pub daemon: DaemonFlags,
    /// Post each commit's status to this forge
    #[arg(long, value_name = "PROVIDER")]
    pub commit_status: Option<Provider>,
    /// The forge's API [default: from --repo]
    #[arg(long, value_name = "URL")]
    pub commit_status_api_url: Option<Url>,
    /// The status's name [default: repot/CLUSTER/NAMESPACE/NAME]
    #[arg(long, value_name = "TEXT")]
    pub commit_status_context: Option<String>,
    /// What the status links to
    #[arg(long, value_name = "URL")]
    pub commit_status_target_url: Option<Url>,
    #[command(flatten)]
    pub rendering: RenderFlags,
}

#[derive(Args)]
pub struct ControllerArgs {
    #[command(flatten)]
    pub daemon: DaemonFlags,
    /// Run only the GitSyncs of this namespace
    #[arg(long, value_name = "NAMESPACE", value_parser = namespace)]
    pub watch_namespace: Option<String>,
    /// Run only the GitSyncs with these labels. Each selector has a leader of its own
    #[arg(short = 'l', long)]
    pub selector: Option<String>,
    /// A host that syncs may reach, such as a forge, a registry or another cluster: HOST, HOST:PORT or *.DOMAIN. Repeat it for more [default: any]
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    pub allow_host: Vec<HostPattern>,
    #[command(flatten)]
    pub limit: RenderLimit,
    #[command(flatten)]
    pub profiles: ProfileFlag,
    #[command(flatten)]
    pub mover: MoverFlags,
}

#[derive(Args)]
pub struct GuardArgs {
    /// Serve HTTPS at this HOST:PORT
    #[arg(long, default_value = ":8443", value_name = "ADDR")]
    pub listen: String,
    /// Where the API server reaches it [default: the Service repot-guard in its namespace]
    #[arg(long, value_parser = https)]
    pub url: Option<Url>,
    /// Guard only this namespace. It still needs the label repot.dev/guard=enabled
    #[arg(long, value_name = "NAMESPACE", value_parser = namespace)]
    pub watch_namespace: Option<String>,
    /// How long each of its certificates is valid
    #[arg(long, default_value = "90d", value_name = "DURATION", value_parser = duration)]
    pub certificate_lifetime: Duration,
    #[command(flatten)]
    pub profiles: ProfileFlag,
    #[command(flatten)]
    pub mover: MoverFlags,
}

#[derive(Args)]
pub struct MoverArgs {
    pub pass: Pass,
    /// A time before the first warm copy began. The last copy compares all that has changed since
    #[arg(long, value_name = "RFC3339")]
    pub since: jiff::Timestamp,
    /// The most bytes a second of a warm copy
    #[arg(long, value_name = "BYTES", value_parser = clap::value_parser!(u64).range(1..))]
    pub bandwidth: Option<u64>,
    /// Where to write the cause of a failure
    #[arg(long, value_name = "FILE")]
    pub report: PathBuf,
    /// A folder, the folder that becomes its copy, and the bytes that this may hold. Repeat it for more
    #[arg(long, required = true, num_args = 3, value_names = ["FROM", "TO", "CAPACITY"])]
    pub copy: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Pass {
    /// While the source is in use
    Warm,
    /// While nothing writes to the source
    Last,
}

#[derive(Args)]
pub struct StatusArgs {
    /// One sync [default: all in the namespace]
    #[arg(value_parser = sync_name)]
    pub name: Option<String>,
    /// Show the syncs of every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    #[arg(short, long, default_value = "table")]
    pub output: StatusFormat,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum StatusFormat {
    Table,
    Json,
}

#[derive(Args)]
pub struct ProfileArgs {
    /// A custom resource. Where two groups have the kind, write KIND.GROUP/NAME
    #[arg(value_name = "KIND/NAME", value_parser = kind_and_name)]
    pub resource: (String, String),
}

fn kind_and_name(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('/');
    let parts =
        parts.filter(|(kind, name)| !kind.is_empty() && !name.is_empty() && !name.contains('/'));
    let (kind, name) = parts.ok_or("use a kind and a name, such as postgresql/orders")?;
    Ok((kind.to_owned(), name.to_owned()))
}

#[derive(Args)]
pub struct ImportArgs {
    /// A folder, a file, or - for stdin [default: every namespace of the cluster]
    pub path: Option<PathBuf>,
    /// The URL under which the objects know the repository that PATH lies in [default: its origin]
    #[arg(long, value_name = "URL", requires = "path")]
    pub repo: Option<String>,
}

#[derive(Args)]
pub struct Named {
    /// The sync
    #[arg(value_parser = sync_name)]
    pub name: String,
}

#[derive(Args)]
pub struct ReconcileArgs {
    #[command(flatten)]
    pub sync: Named,
    /// How long to wait for the verdict
    #[arg(long, default_value = "10m", value_name = "DURATION", value_parser = duration)]
    pub timeout: Duration,
}

#[derive(Args)]
pub struct ManifestsArgs {
    /// Print only the CustomResourceDefinition
    #[arg(long, conflicts_with_all = ["image", "namespace_only", "guard"])]
    pub crds: bool,
    /// The image that you have built and pushed
    #[arg(long)]
    pub image: Option<String>,
    /// Confine the controller to its namespace, and leave out all that is cluster-wide
    #[arg(long)]
    pub namespace_only: bool,
    /// Add the guard
    #[arg(long, conflicts_with = "namespace_only")]
    pub guard: bool,
}

impl Files {
    pub fn input(&self) -> Input {
        Input::named(&self.path)
    }
}
