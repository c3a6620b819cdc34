//! A real Gitea with one user.

mod keys;
mod repository;
mod tap;

use std::env;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use reqwest::{Certificate, Client, Method};
use serde_json::Value;
use tokio::runtime::{self, Runtime};

use crate::credentials::{secret, write_certificates};
use crate::process::{Folder, Port, Server, run};
use crate::programs;
use crate::wait::PATIENCE;
pub use keys::{PgpKey, SshKey};
pub use repository::{Repository, Status};
pub use tap::Tap;

const USER: &str = "gardener";

/// A Gitea on loopback. It stops on drop.
pub struct Gitea {
    url: String,
    password: String,
    token: String,
    ca_file: Option<PathBuf>,
    git: PathBuf,
    client: Client,
    runtime: Runtime,
    // Fields drop in order: the server before what it uses.
    server: Server,
    _port: Port,
    ssh: Option<Ssh>,
    folder: Folder,
}

struct Ssh {
    port: Port,
    host_keys: [SshKey; 3],
}

impl Gitea {
    pub fn start() -> Result<Self> {
        Self::start_with("http", None)
    }

    /// Serves HTTPS, with a certificate from [`Self::ca_file`].
    pub fn start_tls() -> Result<Self> {
        Self::start_with("https", None)
    }

    /// Serves HTTPS, and SSH with the keys of [`Self::known_hosts`].
    pub fn start_ssh() -> Result<Self> {
        let ssh = Ssh {
            port: Port::reserve()?,
            host_keys: ["ed25519", "ecdsa", "rsa"].map(|it| SshKey::new(&["-t", it])),
        };
        Self::start_with("https", Some(ssh))
    }

    /// One Gitea for the whole process, started on first use. A test that stops it needs its own.
    #[track_caller]
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Result<Gitea>> = LazyLock::new(Gitea::start);
        SHARED.as_ref().expect("the shared Gitea did not start")
    }

    fn start_with(scheme: &str, ssh: Option<Ssh>) -> Result<Self> {
        let (program, git) = (programs::gitea()?, programs::git()?);
        let folder = Folder::create()?;
        let port = Port::reserve()?;
        let url = format!("{scheme}://{}", port.address());
        let ca_file = (scheme == "https").then(|| write_certificates(&folder));
        let ca_file = ca_file.transpose()?;
        let settings = folder.write(
            "app.ini",
            settings(folder.path(), scheme, &port, ssh.as_ref()),
        )?;

        let path = path_with(&git)?;
        let environment = [
            ("GITEA_WORK_DIR", folder.path().as_os_str()),
            ("PATH", &path),
        ];
        let config = format!("--config={}", settings.display());
        let admin = |arguments: &[&str]| {
            let mut command = folder.command(&program);
            command.envs(environment).arg(&config).args(arguments);
            run(command.stdin(folder.lease()?))
        };
        admin(&["migrate"])?;
        let password = secret()?;
        let token = create_user(admin, &password)?;

        let gitea = Self {
            client: client(ca_file.as_deref())?,
            runtime: runtime::Builder::new_multi_thread()
                .worker_threads(1)
                .enable_all()
                .build()?,
            server: Server::new("gitea", &folder, &program, &[&config, "web"], &environment)?,
            url,
            password,
            token,
            ca_file,
            git,
            _port: port,
            ssh,
            folder,
        };
        gitea.serve()?;
        Ok(gitea)
    }

    /// The PEM file of the CA that signed the server's certificate, if it serves HTTPS.
    pub fn ca_file(&self) -> Option<&Path> {
        self.ca_file.as_deref()
    }

    /// One line for each of the SSH server's keys.
    pub fn known_hosts(&self) -> String {
        let host = format!("[127.0.0.1]:{} ", self.ssh().port.address().port());
        let lines = self
            .ssh()
            .host_keys
            .iter()
            .map(|it| host.clone() + &it.public());
        lines.collect()
    }

    fn ssh(&self) -> &Ssh {
        self.ssh.as_ref().expect("this Gitea serves no SSH")
    }

    /// Without a slash at the end.
    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn user(&self) -> &str {
        USER
    }

    /// An access token with every scope. It also serves as a password for Git.
    pub fn token(&self) -> &str {
        &self.token
    }

    pub fn password(&self) -> &str {
        &self.password
    }

    /// Kills the server, as a crash would.
    pub fn stop(&self) {
        self.server.stop();
    }

    /// Starts the server again on the same port and data, whether or not it was stopped.
    #[track_caller]
    pub fn restart(&self) {
        self.serve().expect("cannot restart Gitea");
    }

    /// Creates an empty private repository whose default branch is `main`, and a work tree.
    #[track_caller]
    pub fn repository(&self, name: &str) -> Repository<'_> {
        Repository::create(self, name).expect("cannot create a repository")
    }

    fn serve(&self) -> Result<()> {
        self.server
            .start(|| self.call(Method::GET, "user", None).map(drop))
    }

    /// A request to its API, such as `POST orgs`. A body of `null` is left out.
    #[track_caller]
    pub fn api(&self, line: &str, body: &Value) -> Value {
        let (method, path) = line.split_once(' ').expect("a method and a path");
        let method = method.parse().expect("a method");
        let answer = self.call(method, path, Some(body).filter(|body| !body.is_null()));
        answer.expect("Gitea takes the request")
    }

    fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value> {
        let url = format!("{}/api/v1/{path}", self.url);
        let mut request = self.client.request(method, &url).bearer_auth(&self.token);
        if let Some(body) = body {
            request = request.json(body);
        }
        self.runtime.block_on(async {
            let response = request.send().await?;
            let (status, text) = (response.status(), response.text().await?);
            ensure!(status.is_success(), "{url} answered {status}: {text}");
            Ok(serde_json::from_str(&text)?)
        })
    }
}

fn settings(folder: &Path, scheme: &str, port: &Port, ssh: Option<&Ssh>) -> String {
    let ssh = ssh.map_or("DISABLE_SSH = true".to_owned(), |ssh| {
        let keys = ssh
            .host_keys
            .each_ref()
            .map(|it| it.path().display().to_string());
        format!(
            "START_SSH_SERVER = true\nSSH_PORT = {}\nSSH_SERVER_HOST_KEYS = {}",
            ssh.port.address().port(),
            keys.join(",")
        )
    });
    let (folder, port) = (folder.display(), port.address().port());
    // Containers often run tests as root. The first setting changes nothing for other users.
    format!(
        "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true\n\
         WORK_PATH = {folder}\n\
         [server]\n\
         PROTOCOL = {scheme}\n\
         HTTP_PORT = {port}\n\
         ROOT_URL = {scheme}://127.0.0.1:{port}/\n\
         CERT_FILE = {folder}/server.crt\n\
         KEY_FILE = {folder}/server.key\n\
         {ssh}\n\
         {}",
        include_str!("app.ini")
    )
}

/// Returns the user's access token.
fn create_user(admin: impl Fn(&[&str]) -> Result<String>, password: &str) -> Result<String> {
    let output = admin(&[
        "admin",
        "user",
        "create",
        &format!("--username={USER}"),
        &format!("--email={USER}@example.com"),
        &format!("--password={password}"),
        "--must-change-password=false",
        "--access-token",
        "--access-token-scopes=all",
    ])?;
    let mut words = output.split_whitespace();
    let token = words.find(|word| word.len() == 40 && hex::decode(word).is_ok());
    let token = token.with_context(|| format!("Gitea printed no access token:\n{output}"))?;
    Ok(token.to_owned())
}

/// `PATH`, on which Gitea is sure to find git.
fn path_with(git: &Path) -> Result<OsString> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(git.parent().map(Path::to_owned));
    Ok(env::join_paths(folders)?)
}

fn client(ca_file: Option<&Path>) -> Result<Client> {
    // It fails only if the process has a provider already.
    #[expect(deprecated, reason = "kube uses ring, and one provider is enough")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let ca = match ca_file {
        Some(file) => Some(Certificate::from_pem(&fs::read(file)?)?),
        None => None,
    };
    Ok(Client::builder()
        .no_proxy()
        .tls_certs_only(ca)
        .timeout(PATIENCE)
        // A pooled connection would be dead after a restart.
        .pool_max_idle_per_host(0)
        .build()?)
}
