//! Which cluster to speak to, and as whom: found as kubectl finds it.

use std::{
    env,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use http::Uri;
use kube::{
    Config,
    config::{self, AuthInfo},
};
use serde_json::json;
use url::Url;

use super::{
    connection::Connection,
    credentials::User,
    kubeconfig::{Context, Files},
};
use crate::model::{digest, finding::root_cause, prelude::*, settings::is_loopback};

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// The user's choice of a kubeconfig, and of a context in it.
#[derive(Default)]
pub struct Kubeconfig {
    pub file: Option<PathBuf>,
    pub context: Option<String>,
}

/// What a kubeconfig from a Secret may do.
pub struct Trust<'a> {
    /// Whether it may run a plugin, or read a file.
    pub may_use_this_machine: bool,
    pub admit: &'a (dyn Fn(&Url) -> Result<(), Finding> + Sync),
}

/// What else decides.
struct Surroundings {
    /// The variable `KUBECONFIG`.
    listed: Option<OsString>,
    home: PathBuf,
    /// It is known only in a pod that has a service account.
    pod_namespace: Option<String>,
}

pub struct Identity {
    pub(super) connection: Arc<Connection>,
    namespace: String,
}

/// Where the cluster and the user are written down.
enum Place {
    Pod,
    Context(Vec<PathBuf>, Files, Context),
}

impl Identity {
    /// Signs in.
    pub async fn load(choice: Kubeconfig) -> Result<Self, Finding> {
        let (place, namespace) = find(choice, &Surroundings::read())?;
        Self::sign_in(place, namespace).await
    }

    /// Signs in with the current context of a kubeconfig that is no file. `name` tells where it is from.
    pub async fn of_text(name: &str, text: &str, trust: Trust<'_>) -> Result<Self, Finding> {
        let files = Files::of_text(&format!("in {}", name.replace('/', " ")), text);
        let place = files.and_then(|files| {
            let current = files
                .current_context()
                .ok_or_else(|| files.lacks("current context"));
            let context = files.context(current?)?;
            trust.check(
                &files.cluster(&context.cluster)?,
                &files.user(&context.user)?,
            )?;
            Ok(Place::Context(Vec::new(), files, context))
        });
        let place = place.map_err(|problem| match problem.reason {
            Reason::InvalidKubeconfig => problem.remedy("mend the Secret of kubeConfig"),
            _ => problem,
        });
        Self::sign_in(place?, String::new()).await
    }

    async fn sign_in(place: Place, namespace: String) -> Result<Self, Finding> {
        let (mut config, user) = match place {
            Place::Pod => {
                let config = Config::incluster().map_err(|error| {
                    Reason::InvalidKubeconfig
                        .finding(format!("cannot use the pod's service account: {error}"))
                })?;
                let user = User::new(config.auth_info.clone(), String::new(), Vec::new())?;
                (config, user)
            }
            Place::Context(paths, files, context) => {
                let config = configure(&files, &context)?;
                // No credential travels in the clear.
                let is_secure = config.cluster_url.scheme_str() == Some("https");
                let entry = is_secure.then(|| config.auth_info.clone());
                let user = User::new(entry.unwrap_or_default(), context.user, paths)?;
                (config, user)
            }
        };
        config.auth_info = impersonation(config.auth_info);
        Ok(Self {
            connection: Arc::new(Box::pin(Connection::open(config, user)).await?),
            namespace,
        })
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub fn impersonates(&self) -> bool {
        self.connection.config.auth_info.impersonate.is_some()
    }

    /// A short name for the cluster that is the same from inside and from outside it.
    pub fn fingerprint(&self) -> String {
        let config = &self.connection.config;
        let authority = config.root_cert.as_ref().and_then(|bundle| bundle.first());
        authority.map_or_else(|| digest(&config.cluster_url.to_string()), digest)[..8].to_owned()
    }
}

impl Trust<'_> {
    fn check(&self, cluster: &config::Cluster, user: &AuthInfo) -> Result<(), Finding> {
        let local = [
            ("exec", user.exec.is_some()),
            ("auth-provider", user.auth_provider.is_some()),
            ("tokenFile", user.token_file.is_some()),
            ("client-certificate", user.client_certificate.is_some()),
            ("client-key", user.client_key.is_some()),
            (
                "certificate-authority",
                cluster.certificate_authority.is_some(),
            ),
        ];
        let named = list(
            local
                .iter()
                .filter(|(_, is_set)| *is_set)
                .map(|(key, _)| key),
        );
        if !self.may_use_this_machine && !named.is_empty() {
            return Err(Reason::TenantLimit
                .finding(format!(
                    "its kubeconfig may name no plugin and no file, and has {named}"
                ))
                .remedy("use a token or the keys that end in -data"));
        }
        for address in [&cluster.server, &cluster.proxy_url].into_iter().flatten() {
            let cause = "the server or the proxy of its kubeconfig is no URL";
            let url = Url::parse(address).map_err(|_| Reason::InvalidKubeconfig.finding(cause))?;
            // The client has another parser, and must go where this one says.
            let parsed = address.parse::<Uri>().ok();
            let host = parsed.as_ref().and_then(Uri::host).map(str::to_lowercase);
            if host.as_deref() != url.host_str() {
                return Err(Reason::InvalidKubeconfig.finding(cause));
            }
            (self.admit)(&url)?;
        }
        Ok(())
    }
}

impl Surroundings {
    fn read() -> Self {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let is_pod = variable("KUBERNETES_SERVICE_HOST").is_some()
            && variable("KUBERNETES_SERVICE_PORT").is_some()
            && Path::new(ACCOUNT).join("token").is_file();
        let mounted = || {
            let text = fs::read_to_string(Path::new(ACCOUNT).join("namespace")).ok()?;
            Some(text.trim().to_owned()).filter(|name| !name.is_empty())
        };
        let namespace = || variable("POD_NAMESPACE").or_else(mounted);
        Self {
            listed: env::var_os("KUBECONFIG").filter(|value| !value.is_empty()),
            home: env::home_dir().unwrap_or_default(),
            pod_namespace: is_pod.then(|| namespace().unwrap_or_else(|| "default".to_owned())),
        }
    }
}

/// Also gives the namespace. Whoever names a kubeconfig or a context never gets the pod's own cluster:
/// kubectl would turn to it when all the named files are absent or empty, as after a secret failed to mount.
fn find(choice: Kubeconfig, around: &Surroundings) -> Result<(Place, String), Finding> {
    let listed = (around.listed.as_ref()).map(|value| env::split_paths(value).collect());
    let named: Option<Vec<_>> = choice.file.map(|file| vec![file]).or(listed);
    let is_named = named.is_some();
    let paths = named.unwrap_or_else(|| vec![around.home.join(".kube/config")]);
    let files = Files::read(&paths)?;
    let chosen = choice.context.as_deref().filter(|name| !name.is_empty());
    let context = match (chosen.or(files.current_context()), &around.pod_namespace) {
        (None, Some(namespace)) if !is_named => return Ok((Place::Pod, namespace.clone())),
        _ if files.is_empty() => {
            let paths = list(paths.iter().map(|path| path.display()));
            let cause = format!("cannot read the kubeconfig {paths}: there is no such file");
            let remedy = match around.pod_namespace {
                None => "name one with --kubeconfig",
                Some(_) => {
                    "name one with --kubeconfig, or for this pod's own cluster leave out KUBECONFIG, --kubeconfig and --context"
                }
            };
            return Err(Reason::InvalidKubeconfig.finding(cause).remedy(remedy));
        }
        (None, _) => {
            let problem = files.lacks("current context");
            return Err(problem.remedy(files.choice_of_contexts()));
        }
        (Some(name), _) => files.context(name)?,
    };
    let named = (context.namespace.as_deref()).or(around.pod_namespace.as_deref());
    let namespace = named.unwrap_or("default").to_owned();
    Ok((Place::Context(paths, files, context), namespace))
}

fn configure(files: &Files, context: &Context) -> Result<Config, Finding> {
    let unusable = |cause: &str| {
        let name = &context.cluster;
        let cause = format!("cannot use the cluster {name:?} of the kubeconfig: {cause}");
        Reason::InvalidKubeconfig.finding(cause)
    };
    let cluster = files.cluster(&context.cluster)?;
    let only = json!({
        "clusters": [{"name": "it", "cluster": cluster}],
        "users": [{"name": "it", "user": files.user(&context.user)?}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "current-context": "it",
    });
    let only: config::Kubeconfig =
        serde_json::from_value(only).expect("kube reads what it has written");
    let mut config = Config::try_from(only).map_err(|error| unusable(&error.to_string()))?;
    if !matches!(config.cluster_url.scheme_str(), Some("http" | "https")) {
        return Err(unusable("its server is no URL").remedy("begin it with https://"));
    }
    if config.accept_invalid_certs && config.root_cert.is_some() {
        let cause = "it has both a certificate authority and insecure-skip-tls-verify";
        return Err(unusable(cause).remedy("remove one"));
    }
    // The environment has no say in a cluster's own proxy.
    config.proxy_url = match &cluster.proxy_url {
        Some(url) => Some(url.parse().map_err(|error| unusable(&root_cause(&error)))?),
        None => (config.proxy_url).filter(|_| takes_https_proxy(&config.cluster_url)),
    };
    Ok(config)
}

fn takes_https_proxy(server: &Uri) -> bool {
    server.scheme_str() == Some("https") && !server.host().is_some_and(is_loopback)
}

/// All that kube gets to see of a user, since it would renew few of its credentials.
fn impersonation(user: AuthInfo) -> AuthInfo {
    AuthInfo {
        impersonate: user.impersonate,
        impersonate_uid: user.impersonate_uid,
        impersonate_groups: user.impersonate_groups,
        impersonate_user_extra: user.impersonate_user_extra,
        ..AuthInfo::default()
    }
}

#[cfg(test)]
impl Identity {
    pub async fn through(client: kube::Client) -> Self {
        Self {
            namespace: client.default_namespace().to_owned(),
            connection: Arc::new(Connection::through(client).await),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn whole(name: &str, namespace: &str) -> String {
        format!(
            "current-context: {name}\n\
             clusters: [{{name: {name}, cluster: {{server: 'https://{name}'}}}}]\n\
             contexts: [{{name: {name}, context: {{cluster: {name}, namespace: '{namespace}'}}}}]\n"
        )
    }

    /// What is chosen in a pod of the namespace `own`. `home` is the text of `~/.kube/config`.
    fn chosen(listed: &str, home: Option<&str>, context: Option<&str>) -> String {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join(".kube")).unwrap();
        let files = [
            ("a", Some(whole("a", "shop"))),
            ("b", Some(whole("b", ""))),
            ("empty", Some(String::new())),
            ("blank", Some("current-context: ''\nusers: null".to_owned())),
            ("pointer", Some("current-context: b".to_owned())),
            ("broken", Some("users: [".to_owned())),
            (".kube/config", home.map(str::to_owned)),
        ];
        for (name, text) in files {
            text.inspect(|text| fs::write(folder.path().join(name), text).unwrap());
        }
        let paths = listed.split(':').map(|name| folder.path().join(name));
        let around = Surroundings {
            listed: (!listed.is_empty()).then(|| env::join_paths(paths).unwrap()),
            home: folder.path().to_owned(),
            pod_namespace: Some("own".to_owned()),
        };
        let choice = Kubeconfig {
            context: context.map(str::to_owned),
            ..Kubeconfig::default()
        };
        match find(choice, &around) {
            Ok((Place::Pod, namespace)) => format!("the pod, {namespace}"),
            Ok((Place::Context(.., context), namespace)) => {
                format!("cluster {}, {namespace}", context.cluster)
            }
            Err(problem) => problem.cause,
        }
    }

    #[test]
    fn a_pod_uses_its_own_cluster_only_if_nothing_names_another() {
        let a = whole("a", "shop");
        for (listed, home, context, expected) in [
            ("", None, None, "the pod, own"),
            ("", Some(""), None, "the pod, own"),
            ("", Some(&*a), None, "cluster a, shop"),
            ("", Some("users: ["), None, "not valid YAML"),
            ("", Some("kind: Pod"), None, "not a kubeconfig"),
            ("", Some("current-context: x"), None, "no context \"x\""),
            ("", None, Some("a"), "no such file"),
            ("absent:a", None, None, "cluster a, shop"),
            ("a:absent", None, None, "cluster a, shop"),
            ("empty:blank:a:b", None, None, "cluster a, shop"),
            ("pointer:a:b", None, None, "cluster b, own"),
            ("absent:a:b", None, Some("b"), "cluster b, own"),
            ("absent", Some(&*a), None, "no such file"),
            ("empty", None, None, "no current context"),
            ("a:broken", None, None, "not valid YAML"),
            (".kube:a", None, None, "cannot read the kubeconfig"),
        ] {
            let found = chosen(listed, home, context);
            assert!(found.contains(expected), "{listed} {home:?}: {found}");
        }
    }
}
