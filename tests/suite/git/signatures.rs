//! `verify`

use std::fs;

use lab::{PgpKey, SshKey};
use serde_json::json;

use super::mangled;
use crate::support::{Project, Repot, Tenant};

fn verifying(project: &Project, keys: impl AsRef<[u8]>) -> Repot {
    project
        .fetching()
        .args(&["--once", "--verify", "signers"])
        .file("signers/keys", keys)
}

/// Pushes the newest commit with another message, and the signature that it had.
fn tamper(project: &Project) {
    let git = |arguments: &[&str]| project.repository.git(arguments);
    let forged = git(&["cat-file", "commit", "HEAD"]).replace("Change the app", "Forged") + "\n";
    fs::write(project.repository.work_tree().join(".git/forged"), forged).unwrap();
    git(&[
        "reset",
        "--hard",
        &git(&["hash-object", "-w", "-t", "commit", ".git/forged"]),
    ]);
    git(&["push", "--force"]);
}

#[test]
fn an_unsigned_or_wrongly_signed_commit_turns_red_and_the_last_good_one_stays_enforced() {
    let tenant = Tenant::new("verify");
    let (ssh, pgp, stranger) = (SshKey::new(&[]), PgpKey::new("ed25519"), SshKey::new(&[]));
    tenant.secret(
        "signers",
        json!({"anna.asc": pgp.public(), "ben": ssh.public()}),
    );
    tenant.repository.sign_with_ssh(&ssh);
    tenant.push_value("0");
    let _controller = tenant.start(&json!({"verify": {"secretRef": {"name": "signers"}}}));
    tenant.repository.sign_with_pgp(&pgp);
    tenant.wait_until(&tenant.push_value("1"), "success");

    let refuse = |words: &str| {
        let sha = tenant.push_value("2");
        let description = tenant.wait_until(&sha, "failure").description;
        assert!(description.contains(words), "{description}");
        tenant.wait_for_reason("app", "NotApplied", words);
        tenant.site.ns.delete("configmaps", "a", "Background");
        tenant.wait_for_value("1");
        sha
    };
    tenant
        .repository
        .git(&["config", "commit.gpgSign", "false"]);
    refuse("the commit is not signed");
    tenant.repository.sign_with_ssh(&stranger);
    let sha = refuse("is signed with the unknown key SHA256:");

    tenant.secret("signers", json!({"clara": stranger.public()}));
    tenant.wait_until(&sha, "success");
}

#[test]
fn ssh_signatures_of_each_kind_are_checked_against_the_commit() {
    let project = Project::new("ssh-signed");
    let keys = ["ed25519", "ecdsa", "rsa"].map(|it| SshKey::new(&["-t", it]));
    let [first, second, third] = keys.each_ref().map(SshKey::public);
    let signers = mangled(&format!(
        "# signers\n{first}me@example.com {second}* namespaces=\"git\" {third}"
    ));
    for key in &keys {
        project.repository.sign_with_ssh(key);
        project.push_value("1");
        verifying(&project, &signers).run().succeeded();
    }
    tamper(&project);
    project
        .site
        .refuse_run(verifying(&project, &signers))
        .says("does not match its signature");
}

#[test]
fn openpgp_signatures_count_while_their_key_does() {
    let project = Project::new("pgp-signed");
    let (key, other) = (PgpKey::new("rsa2048"), PgpKey::new("ed25519"));
    let refuse = |keys: &str, words: &str| {
        project
            .site
            .refuse_run(verifying(&project, keys))
            .says(words);
    };
    project.repository.sign_with_pgp(&key);
    project.push_value("1");
    verifying(&project, mangled(&(other.public() + &key.public())))
        .run()
        .succeeded();
    refuse(
        &other.public(),
        &format!("the unknown key {}", key.fingerprint),
    );
    tamper(&project);
    refuse(&key.public(), "does not match its signature");

    key.gpg(&[
        "--quick-add-key",
        &key.fingerprint,
        "nistp256/ecdsa",
        "sign",
        "1y",
    ]);
    project.push_value("2");
    key.gpg(&["--output", "binary", "--export"]);
    verifying(&project, fs::read(key.home().join("binary")).unwrap())
        .run()
        .succeeded();

    let before = key.public();
    key.gpg(&[
        "--faked-system-time=20200102T000000!",
        "--ignore-time-conflict",
        "--quick-set-expire",
        &key.fingerprint,
        "1d",
    ]);
    refuse(&key.public(), "a key that has expired");
    key.revoke();
    refuse(&(before + &key.public()), "a key that is revoked");
}

#[test]
fn signers_that_cannot_be_used_stop_the_sync() {
    let (project, key) = (Project::new("signers"), SshKey::new(&[]));
    for (keys, words) in [
        (String::new(), "holds no signer's key"),
        (key.private(), "something other than public keys"),
        (
            format!("* valid-before=\"20200101\" {}", key.public()),
            "something other than public keys",
        ),
    ] {
        verifying(&project, keys).run().exited(2).says(words);
    }
    let sync = json!({"apiVersion": "repot.dev/v1alpha1", "kind": "GitSync", "metadata": {"name": "app"}, "spec": {"repo": project.repository.url(), "verify": {"secretRef": {"name": "signers"}}}});
    let repot = project.fetching().args(&["--once", "--spec", "sync.json"]);
    repot
        .file("sync.json", sync.to_string())
        .run()
        .exited(2)
        .says("--verify");
}
