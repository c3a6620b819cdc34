//! Servers with certificates of their own making, and those that ask for one.

use std::{
    io::{ErrorKind, Read, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
    time::Duration,
};

use lab::Gitea;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair, date_time_ymd};
use rustls::{
    RootCertStore, ServerConfig, ServerConnection, StreamOwned,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use serde_json::json;

use super::{answering, at, listen};
use crate::support::{Project, Tenant};

const HOME: &str = "127.0.0.1";

struct Identity {
    certificate: String,
    key: String,
}

impl Identity {
    fn new(names: &[&str], edit: impl FnOnce(&mut CertificateParams)) -> Self {
        let names: Vec<_> = names.iter().map(ToString::to_string).collect();
        let (mut params, key) = (
            CertificateParams::new(names).unwrap(),
            KeyPair::generate().unwrap(),
        );
        edit(&mut params);
        Self {
            certificate: params.self_signed(&key).unwrap().pem(),
            key: key.serialize_pem(),
        }
    }

    /// As `openssl req -x509` makes it.
    fn authority(common_name: &str, names: &[&str]) -> Self {
        Self::new(names, |params| {
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params
                .distinguished_name
                .push(DnType::CommonName, common_name);
        })
    }

    fn der(&self) -> CertificateDer<'static> {
        CertificateDer::from_pem_slice(self.certificate.as_bytes()).unwrap()
    }
}

/// Serves the shared Gitea over HTTPS, and gives its URL.
fn front(own: &Identity, client: Option<&Identity>) -> String {
    let behind = Gitea::shared().url().trim_start_matches("http://");
    let provider = CryptoProvider::get_default().unwrap();
    let clients = client.map_or_else(WebPkiClientVerifier::no_client_auth, |client| {
        let mut roots = RootCertStore::empty();
        roots.add(client.der()).unwrap();
        let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        builder.build().unwrap()
    });
    let key = PrivateKeyDer::from_pem_slice(own.key.as_bytes()).unwrap();
    let config = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients)
        .with_single_cert(vec![own.der()], key);
    let (config, listener) = (
        Arc::new(config.unwrap()),
        TcpListener::bind((HOME, 0)).unwrap(),
    );
    let url = format!("https://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for outer in listener.incoming().flatten() {
            let (config, mut inner) = (config.clone(), TcpStream::connect(behind).unwrap());
            for stream in [&outer, &inner] {
                stream
                    .set_read_timeout(Some(Duration::from_millis(5)))
                    .unwrap();
            }
            thread::spawn(move || {
                let mut outer = StreamOwned::new(ServerConnection::new(config).unwrap(), outer);
                while relay(&mut outer, &mut inner) && relay(&mut inner, &mut outer) {}
                // A close with bytes unread would overtake the alert.
                outer.sock.set_read_timeout(None).unwrap();
                let _ = std::io::copy(&mut outer.sock, &mut std::io::sink());
            });
        }
    });
    url
}

/// Passes on what has arrived, and tells whether both are still open.
fn relay(from: &mut impl Read, to: &mut impl Write) -> bool {
    let mut buffer = [0; 16 << 10];
    match from.read(&mut buffer) {
        Ok(count) => count > 0 && to.write_all(&buffer[..count]).is_ok(),
        Err(error) => error.kind() == ErrorKind::WouldBlock,
    }
}

#[test]
fn a_servers_own_certificate_serves_as_the_ca_for_its_name_and_its_dates() {
    let project = Project::new("self-signed");
    let sync = |server: &Identity, ca: &Identity| {
        let sync = at(&project, &front(server, None));
        sync.env("REPOT_GIT_CA", &ca.certificate).run()
    };
    for server in [
        Identity::authority("any", &[HOME]),
        Identity::authority(HOME, &[]),
    ] {
        let sha = project.push_value("1");
        sync(&server, &server).succeeded();
        assert_eq!(project.states(&sha), ["pending", "success"]);
    }

    let expired = Identity::new(&[HOME], |params| {
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = date_time_ymd(2020, 1, 1);
    });
    for (server, words) in [
        (
            Identity::authority(HOME, &["other"]),
            "use a name that it lists",
        ),
        (
            Identity::authority("other", &[]),
            "use a name that it lists",
        ),
        (expired, "it has expired"),
    ] {
        sync(&server, &server).failed().says(words);
    }
    let [server, lookalike] = [(); 2].map(|()| Identity::authority(HOME, &[HOME]));
    sync(&server, &lookalike)
        .failed()
        .says("put it, or its authority, in REPOT_GIT_CA");
}

#[test]
fn a_client_certificate_serves_git_and_the_forge_from_variables_and_from_a_secret() {
    let tenant = Tenant::new("mutual");
    let [server, client, stranger] = [(); 3].map(|()| Identity::new(&[HOME], |_| {}));
    let url = front(&server, Some(&client));
    let sha = tenant.push_value("1");
    let sync = |certificate: &str, key: &str| {
        at(&tenant, &url)
            .env("REPOT_GIT_CA", &server.certificate)
            .env("REPOT_GIT_TLS_CERT", certificate)
            .env("REPOT_GIT_TLS_KEY", key)
            .run()
            .omits("PRIVATE KEY")
    };
    sync(&client.certificate, &client.key).succeeded();
    assert_eq!(tenant.states(&sha), ["pending", "success"]);
    for (certificate, key, words) in [
        (
            "",
            "",
            "put a client certificate that it trusts in REPOT_GIT_TLS_CERT",
        ),
        (&client.certificate, "", "only half of a client certificate"),
        (
            &client.certificate,
            &stranger.key,
            "does not belong to the first certificate",
        ),
        (
            &client.certificate,
            "junk",
            "REPOT_GIT_TLS_KEY holds no usable private key",
        ),
    ] {
        sync(certificate, key).failed().says(words);
    }

    let sha = tenant.push_value("2");
    tenant.secret("mutual", json!({"password": tenant.gitea.token(), "ca.crt": server.certificate, "tls.crt": client.certificate, "tls.key": client.key}));
    let repo = tenant.repository.url().replace(tenant.gitea.url(), &url);
    let _controller = tenant.start(&json!({"repo": repo, "secretRef": {"name": "mutual"}}));
    tenant.wait_until(&sha, "success");
}

#[test]
fn a_redirect_from_http_to_https_on_one_host_is_followed_with_the_credentials() {
    let project = Project::new("upgrade");
    let server = Identity::new(&[HOME], |_| {});
    let secure = front(&server, None);
    let (url, _) = listen(move |head, stream| {
        let path = head.split(' ').nth(1).unwrap();
        answering(format!("301 Moved\r\nLocation: {secure}{path}"))(head, stream);
    });
    let sha = project.push_value("1");
    at(&project, &url)
        .env("REPOT_GIT_CA", &server.certificate)
        .run()
        .succeeded();
    assert_eq!(project.states(&sha), ["pending", "success"]);
}
