//! Throw-away SSH and `OpenPGP` keys, made by the real programs.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use crate::process::{Folder, run};
use crate::programs;

/// A key pair from `ssh-keygen`.
pub struct SshKey(Folder);

impl SshKey {
    /// `options` go to `ssh-keygen`, as in `["-t", "rsa"]`. The default is Ed25519 without a passphrase.
    #[track_caller]
    pub fn new(options: &[&str]) -> Self {
        let key = Self(Folder::create().expect("cannot create a folder"));
        key.keygen(&[&["-t", "ed25519", "-N", "", "-f", "key"], options].concat());
        key
    }

    fn keygen(&self, arguments: &[&str]) {
        let program = programs::ssh_keygen().expect("there is no ssh-keygen");
        run(self.0.command(program).args(arguments)).expect("ssh-keygen failed");
    }

    /// The file of the private key.
    pub fn path(&self) -> PathBuf {
        self.0.path().join("key")
    }

    pub fn private(&self) -> String {
        fs::read_to_string(self.path()).expect("cannot read the key")
    }

    pub fn public(&self) -> String {
        fs::read_to_string(self.0.path().join("key.pub")).expect("cannot read the key")
    }

    /// The lines of a `known_hosts`, with their host names hashed.
    pub fn hash_hosts(&self, known_hosts: &str) -> String {
        let file = self.0.write("hosts", known_hosts).expect("cannot write");
        self.keygen(&["-H", "-f", "hosts"]);
        fs::read_to_string(file).expect("cannot read the hosts")
    }
}

/// A `GnuPG` home with one key. Its agent ends when the folder goes.
pub struct PgpKey {
    folder: Folder,
    program: PathBuf,
    pub fingerprint: String,
}

impl PgpKey {
    /// `algorithm` is as `gpg` names it. The key is dated 2020, and does not expire.
    #[track_caller]
    pub fn new(algorithm: &str) -> Self {
        let mut key = Self {
            folder: Folder::create().expect("cannot create a folder"),
            program: programs::gpg().expect("there is no gpg"),
            fingerprint: String::new(),
        };
        let (date, user) = (
            "--faked-system-time=20200101T000000!",
            "gardener@example.com",
        );
        key.gpg(&[
            date,
            "--quick-generate-key",
            user,
            algorithm,
            "sign",
            "never",
        ]);
        let listing = key.gpg(&["--list-keys", "--with-colons"]);
        let line = listing.lines().find_map(|it| it.strip_prefix("fpr"));
        key.fingerprint = line.expect("gpg lists no key").replace(':', "");
        key
    }

    #[track_caller]
    pub fn gpg(&self, arguments: &[&str]) -> String {
        let mut command = self.folder.command(&self.program);
        command
            .env("GNUPGHOME", self.home())
            .args(["--batch", "--passphrase="]);
        run(command.args(arguments)).expect("gpg failed")
    }

    pub fn home(&self) -> &Path {
        self.folder.path()
    }

    pub fn public(&self) -> String {
        self.gpg(&["--export", "--armor"])
    }

    /// Imports the revocation that `gpg` has prepared.
    pub fn revoke(&self) {
        let file = self
            .home()
            .join(format!("openpgp-revocs.d/{}.rev", self.fingerprint));
        let text = fs::read_to_string(file).expect("there is no revocation");
        let armed = self
            .folder
            .write("revocation", text.replace(":-----", "-----"));
        armed.expect("cannot write");
        self.gpg(&["--import", "revocation"]);
    }
}

impl super::Repository<'_> {
    /// Has git sign the commits from now on.
    pub fn sign_with_ssh(&self, key: &SshKey) {
        let program = programs::ssh_keygen().expect("there is no ssh-keygen");
        self.sign("ssh", &program, key.path().as_os_str());
    }

    /// Has git sign the commits from now on, with the key's newest signing subkey if it has one.
    pub fn sign_with_pgp(&self, key: &PgpKey) {
        *self.gnupg_home.lock().expect("poisoned") = Some(key.home().to_owned());
        self.sign("openpgp", &key.program, key.fingerprint.as_ref());
    }

    fn sign(&self, format: &str, program: &Path, key: &OsStr) {
        self.git(&["config", "commit.gpgSign", "true"]);
        self.git(&["config", "gpg.format", format]);
        self.git(&[
            "config",
            &format!("gpg.{format}.program"),
            &program.to_string_lossy(),
        ]);
        self.git(&["config", "user.signingKey", &key.to_string_lossy()]);
    }
}
