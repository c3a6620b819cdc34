//! A client for one certificate: TCP, a proxy if there is one, and TLS. kube's own refuses a version 1
//! certificate, and gives a SOCKS proxy no password.

use std::{sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderValue, Uri};
use hyper::rt::{Read, Write};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy::{
        Builder,
        connect::{
            Connection, HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
};
use percent_encoding::percent_decode_str;
use rustls::{
    ClientConfig, InconsistentKeys,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use tower::{BoxError, Service, ServiceBuilder};

use super::credentials::Certificate;
use crate::model::{finding::root_cause, prelude::*};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Proxy {
    /// It has a scheme and a port, and no password.
    pub address: Uri,
    login: Option<(String, String)>,
}

pub fn client(config: &Config, certificate: Option<&Certificate>) -> Result<Client, Finding> {
    let mut tls = (config.rustls_client_config()).map_err(|error| unusable(&root_cause(&error)))?;
    if let Some(certificate) = certificate {
        let key = certified(certificate, &tls)?;
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(key));
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    let Some(Proxy { address, login }) = Proxy::of(config)? else {
        return over(tcp, config, tls);
    };
    if matches!(address.scheme_str(), Some("http" | "https")) {
        let mut tunnel = Tunnel::new(address, secured(tcp, config, tls.clone())?);
        if let Some((user, password)) = login {
            let basic = format!("Basic {}", STANDARD.encode(format!("{user}:{password}")));
            tunnel = tunnel.with_auth(HeaderValue::try_from(basic).expect("base64 fits a header"));
        }
        return over(tunnel, config, tls);
    }
    let mut socks = SocksV5::new(address, tcp);
    if let Some((user, password)) = login {
        socks = socks.with_auth(user, password);
    }
    over(socks, config, tls)
}

impl Proxy {
    pub fn of(config: &Config) -> Result<Option<Self>, Finding> {
        let Some(url) = &config.proxy_url else {
            return Ok(None);
        };
        let invalid = || unusable("its proxy is no http://, https:// or socks5:// address");
        let scheme = url.scheme_str().unwrap_or("http");
        let usual_port = match scheme {
            "http" => 80,
            "https" => 443,
            "socks5" | "socks5h" => 1080,
            _ => return Err(invalid()),
        };
        let authority = url.authority().ok_or_else(invalid)?;
        let port = authority.port_u16().unwrap_or(usual_port);
        let address = format!("{scheme}://{}:{port}", authority.host()).parse();
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = authority.as_str().rsplit_once('@').map(|(login, _)| {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            (decoded(user), decoded(password))
        });
        let address = address.map_err(|_| invalid())?;
        Ok(Some(Self { address, login }))
    }
}

fn certified(certificate: &Certificate, tls: &ClientConfig) -> Result<CertifiedKey, Finding> {
    let chain = CertificateDer::pem_slice_iter(&certificate.chain).collect::<Result<Vec<_>, _>>();
    let chain = (chain.ok().filter(|chain| !chain.is_empty()))
        .ok_or_else(|| unusable("its client certificate is not PEM"))?;
    let key = PrivateKeyDer::from_pem_slice(&certificate.key)
        .map_err(|_| unusable("its client key is not PEM, or has a passphrase"))?;
    let key = (tls.crypto_provider().key_provider.load_private_key(key)).map_err(|_| {
        unusable("its client key is none of RSA with 2048 to 4096 bits, P-256, P-384 and Ed25519")
    })?;
    let certified = CertifiedKey::new(chain, key);
    // To judge a certificate that rustls cannot parse, as one of version 1, is left to the server.
    if certified.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
        return Err(unusable("its client key is not that of its certificate"));
    }
    Ok(certified)
}

fn secured<C>(inner: C, config: &Config, tls: ClientConfig) -> Result<HttpsConnector<C>, Finding> {
    let mut builder = (HttpsConnectorBuilder::new().with_tls_config(tls)).https_or_http();
    if let Some(name) = &config.tls_server_name {
        let name = ServerName::try_from(name.clone())
            .map_err(|_| unusable("its tls-server-name is no host name"))?;
        builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    Ok(builder.enable_http1().wrap_connector(inner))
}

fn over<C>(connector: C, config: &Config, tls: ClientConfig) -> Result<Client, Finding>
where
    C: Service<Uri> + Clone + Send + Sync + 'static,
    C::Response: Connection + Read + Write + Send + Unpin + 'static,
    C::Future: Send + 'static,
    C::Error: Into<BoxError>,
{
    let mut connector = TimeoutConnector::new(secured(connector, config, tls)?);
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let pool = Builder::new(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build::<_, Body>(connector);
    let headers = (config.extra_headers_layer()).map_err(|error| unusable(&root_cause(&error)))?;
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .layer(headers)
        .service(pool);
    Ok(Client::new(service, ""))
}

fn unusable(cause: &str) -> Finding {
    Reason::InvalidKubeconfig.finding(format!("cannot use the kubeconfig: {cause}"))
}
