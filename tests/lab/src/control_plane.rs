//! How etcd, the API server and the controller manager are configured.

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use rcgen::KeyPair;
use serde_json::json;

use crate::credentials::{secret, write_certificates};
use crate::process::{Folder, Port, Server};
use crate::{audit, programs};

pub(crate) const AUDITED_USER: &str = "admin";

pub(crate) struct ControlPlane {
    pub kubectl: PathBuf,
    /// For the program under test.
    pub audited_kubeconfig: PathBuf,
    /// For the lab itself.
    pub own_kubeconfig: PathBuf,
    pub audit_log: PathBuf,
    // Fields drop in order: clients before their servers, and servers before what they use.
    pub controllers: Server,
    pub api_server: Server,
    _etcd: Server,
    _ports: [Port; 3],
    pub folder: Arc<Folder>,
}

impl ControlPlane {
    /// Starts etcd, and leaves the other two servers ready to be started with these feature gates.
    pub fn prepare(gates: &str) -> Result<Self> {
        let kubernetes = programs::kubernetes()?;
        let etcd_program = programs::etcd()?;
        let folder = Folder::create()?;
        let ports = [Port::reserve()?, Port::reserve()?, Port::reserve()?];
        let [api_port, etcd_port, peer_port] = &ports;

        let [audited_kubeconfig, own_kubeconfig, controllers_kubeconfig] =
            write_users(&folder, api_port, [AUDITED_USER, "lab", "controllers"])?;
        let key = KeyPair::generate()?;
        folder.write("accounts.key", key.serialize_pem())?;
        folder.write("accounts.pub", key.public_key_pem())?;
        folder.write("audit.json", audit::policy(AUDITED_USER).to_string())?;

        let etcd = etcd(&folder, &etcd_program, etcd_port, peer_port)?;
        etcd.start(|| Ok(TcpStream::connect(etcd_port.address()).map(drop)?))?;
        let gates = &format!("--feature-gates={gates}");
        let controllers = controllers(
            &folder,
            &kubernetes.controller_manager,
            &controllers_kubeconfig,
            gates,
        )?;
        let api_server = api_server(&folder, &kubernetes.api_server, api_port, etcd_port, gates)?;
        let audit_log = folder.write("audit.log", "")?;
        Ok(Self {
            kubectl: kubernetes.kubectl,
            audited_kubeconfig,
            own_kubeconfig,
            audit_log,
            controllers,
            api_server,
            _etcd: etcd,
            _ports: ports,
            folder: Arc::new(folder),
        })
    }
}

/// Makes each user a cluster administrator, and returns their kubeconfigs.
fn write_users(folder: &Folder, port: &Port, users: [&str; 3]) -> Result<[PathBuf; 3]> {
    let ca = write_certificates(folder)?;
    let server = format!("https://{}", port.address());
    let mut tokens = Vec::new();
    let files = users.map(|user| format!("{user}.kubeconfig"));
    for (user, file) in users.iter().zip(&files) {
        let token = secret()?;
        tokens.push(format!("{token},{user},{user},system:masters"));
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": {"server": server, "certificate-authority": ca}}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": user}}],
            "current-context": "lab",
        });
        folder.write(file, format!("{kubeconfig:#}"))?;
    }
    folder.write("tokens.csv", tokens.join("\n"))?;
    Ok(files.map(|file| folder.path().join(file)))
}

fn etcd(folder: &Folder, program: &Path, clients: &Port, peers: &Port) -> Result<Server> {
    let (clients, peers) = (clients.address(), peers.address());
    let arguments = [
        "--data-dir=etcd",
        "--unsafe-no-fsync",
        &format!("--listen-client-urls=http://{clients}"),
        &format!("--advertise-client-urls=http://{clients}"),
        &format!("--listen-peer-urls=http://{peers}"),
        &format!("--initial-advertise-peer-urls=http://{peers}"),
        &format!("--initial-cluster=default=http://{peers}"),
    ];
    // etcd 3.4 asks for this on Arm, and ignores it elsewhere.
    let environment = [("ETCD_UNSUPPORTED_ARCH", "arm64".as_ref())];
    Server::new("etcd", folder, program, &arguments, &environment)
}

fn api_server(
    folder: &Folder,
    program: &Path,
    port: &Port,
    etcd: &Port,
    gates: &str,
) -> Result<Server> {
    let arguments = [
        gates,
        &format!("--etcd-servers=http://{}", etcd.address()),
        &format!("--secure-port={}", port.address().port()),
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--kubelet-preferred-address-types=InternalIP",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--tls-cert-file=server.crt",
        "--tls-private-key-file=server.key",
        "--client-ca-file=ca.crt",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-account-key-file=accounts.pub",
        "--service-account-signing-key-file=accounts.key",
        "--audit-policy-file=audit.json",
        "--audit-log-path=audit.log",
        // In megabytes. A rotated log would lose requests.
        "--audit-log-maxsize=100000",
        // The watch cache forgets its history in a restart. The kinds that the feed follows are
        // watched in etcd instead, which keeps all of it, so that a watch can always resume.
        "--etcd-compaction-interval=0",
        "--watch-cache-sizes=pods#0,persistentvolumeclaims#0,persistentvolumes#0,services#0",
        "--watch-cache-sizes=statefulsets.apps#0,endpointslices.discovery.k8s.io#0",
    ];
    Server::new("kube-apiserver", folder, program, &arguments, &[])
}

fn controllers(folder: &Folder, program: &Path, kubeconfig: &Path, gates: &str) -> Result<Server> {
    let arguments = [
        gates,
        &format!("--kubeconfig={}", kubeconfig.display()),
        "--leader-elect=false",
        "--secure-port=0",
        "--kube-api-qps=500",
        "--kube-api-burst=1000",
        "--controllers=*,-nodelifecycle,-attachdetach,-persistentvolume-expander",
        "--service-account-private-key-file=accounts.key",
        "--root-ca-file=ca.crt",
        "--flex-volume-plugin-dir=volume-plugins",
        // The binder does not retry a write that conflicts before its next full pass.
        "--pvclaimbinder-sync-period=1s",
    ];
    Server::new("kube-controller-manager", folder, program, &arguments, &[])
}
