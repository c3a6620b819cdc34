//! The flags that several commands share.

#![allow(
    clippy::doc_markdown,
    reason = "these comments are the help, which is plain text"
)]

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use bytesize::ByteSize;
use clap::{
    Args,
    builder::{PossibleValuesParser, TypedValueParser},
};
use url::Url;

use crate::{
    cluster::{Identity, Kubeconfig},
    controller::gitsync,
    model::{
        Finding, Hooks, Mover, Strategy,
        settings::{duration, is_dns_label, sync_name},
    },
    render::Limits,
    rollout::permit,
};

#[derive(Args)]
pub struct GitFlags {
    /// An HTTP, HTTPS or SSH clone URL, a local path, or an artifact's oci:// URL
    #[arg(long, value_name = "URL")]
    pub repo: Option<String>,
    /// A branch, a tag or a commit, or an artifact's tag or digest [default: the remote's HEAD, or latest]
    #[arg(long = "ref", value_name = "REF")]
    pub reference: Option<String>,
    /// Follow the highest tag in this range of versions
    #[arg(long, value_name = "RANGE", conflicts_with = "reference")]
    pub semver: Option<String>,
    /// The folder or file in the repository [default: .]
    #[arg(long)]
    pub path: Option<PathBuf>,
    /// Take only commits that are signed with one of the SSH or OpenPGP public keys in this file or folder
    #[arg(long, value_name = "PATH")]
    pub verify: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterFlags {
    /// The kubeconfig [default: KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, global = true)]
    context: Option<String>,
    /// The namespace of the sync or of the controller [default: the context's]
    #[arg(short, long, global = true, value_parser = namespace)]
    pub namespace: Option<String>,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Rendering")]
pub struct RenderFlags {
    /// The chart's release name [default: the sync's name]
    #[arg(long, value_name = "NAME")]
    pub helm_release_name: Option<String>,
    /// A release of the same chart beside which this one may be installed as a second copy. Repeat it for more
    #[arg(long, value_name = "RELEASE", value_delimiter = ',')]
    pub helm_beside: Option<Vec<String>>,
    /// A values file, relative to the path. Repeat it for more; a later one wins
    #[arg(long, value_name = "FILE", value_delimiter = ',')]
    pub helm_values_files: Option<Vec<PathBuf>>,
    /// Whether to run install and upgrade hooks [default: run]
    #[arg(long, value_name = "CHOICE")]
    pub helm_hooks: Option<Hooks>,
    /// An http, https or oci URL of a chart repository. REPOT_HELM_USERNAME and REPOT_HELM_PASSWORD sign in to it
    #[arg(long, value_name = "URL")]
    pub helm_repo: Option<String>,
    /// A chart in that repository, to render beside the path's manifests
    #[arg(long, value_name = "NAME")]
    pub helm_chart: Option<String>,
    /// The version of that chart, or a range
    #[arg(long, value_name = "VERSION")]
    pub helm_version: Option<String>,
    #[command(flatten)]
    pub limit: RenderLimit,
}

#[derive(Args, Clone, Copy)]
pub struct RenderLimit {
    /// How long one run of helm, kustomize or sops may take
    #[arg(long, default_value = "2m", value_name = "DURATION", value_parser = duration)]
    render_timeout: Duration,
    /// How much memory one such run may take
    #[arg(long, default_value = "768MiB", value_name = "SIZE")]
    render_memory: ByteSize,
}

impl From<RenderLimit> for Limits {
    fn from(flags: RenderLimit) -> Self {
        Self {
            time: flags.render_timeout,
            memory: flags.render_memory,
        }
    }
}

#[derive(Args, Clone)]
pub struct SettingFlags {
    /// The sync's name. Runs with one name and namespace own the same objects
    #[arg(long, value_parser = sync_name, required_unless_present = "spec")]
    pub name: Option<String>,
    /// Take the name, the namespace and the settings from the GitSync in this file. A flag wins over it
    #[arg(long, value_name = "FILE")]
    pub spec: Option<PathBuf>,
    /// The place of objects that name no namespace [default: --namespace]
    #[arg(long, value_name = "NAMESPACE", value_parser = namespace)]
    pub target_namespace: Option<String>,
    /// Delete the objects that have left the manifests
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub prune: Option<bool>,
    /// Take over objects that Helm, Flux or Argo CD deployed
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub adopt: Option<bool>,
    /// How long a revision may go without progress [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub timeout: Option<Duration>,
    /// What to do where Kubernetes forbids an update, for objects without repot.dev/strategy [default: block]
    #[arg(long, value_parser = strategy())]
    pub strategy: Option<Strategy>,
    #[command(flatten)]
    pub profiles: ProfileFlag,
    #[command(flatten)]
    pub mover: MoverFlags,
}

#[derive(Args, Clone)]
pub struct MoverFlags {
    /// The image of repot for the pods that copy volumes [default: for controller and guard, that of their own pod]
    #[arg(long, value_name = "IMAGE", value_parser = gitsync::image)]
    mover_image: Option<String>,
    /// The most that a warm copy reads in a second, such as 50Mi [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = gitsync::bandwidth)]
    mover_bandwidth: Option<u64>,
}

impl MoverFlags {
    pub fn over(self, base: Mover) -> Mover {
        Mover {
            image: self.mover_image.or(base.image),
            bandwidth: self.mover_bandwidth.or(base.bandwidth),
        }
    }
}

#[derive(Args)]
pub struct DaemonFlags {
    /// Serve /healthz, /readyz, /metrics and /hooks/NAMESPACE/NAME at this HOST:PORT
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<String>,
    /// The size limit of a clone, and of the files that a render checks out
    #[arg(long, default_value = "512MiB", value_name = "SIZE")]
    pub max_repo_size: ByteSize,
}

#[derive(Args, Clone)]
pub struct ProfileFlag {
    /// A file or a folder of operator profiles, beside the built-in ones
    #[arg(long, value_name = "PATH")]
    pub profiles: Option<PathBuf>,
}

#[derive(Args)]
pub struct ApproveFlag {
    /// Approve the change for which the plan prints this digest. Repeat it for more
    #[arg(long, value_name = "DIGEST", value_delimiter = ',', value_parser = permit::digest_of)]
    pub approve: Vec<String>,
}

impl ClusterFlags {
    pub fn names_one(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }

    /// The identity, and the namespace that the flag or else the context names.
    pub async fn resolve(&self) -> Result<(Identity, String), Finding> {
        let identity = Identity::load(Kubeconfig {
            file: self.kubeconfig.clone(),
            context: self.context.clone(),
        })
        .await?;
        let flagged = self.namespace.clone();
        let namespace = flagged.unwrap_or_else(|| identity.namespace().to_owned());
        Ok((identity, namespace))
    }
}

pub fn namespace(text: &str) -> Result<String, &'static str> {
    is_dns_label(text)
        .then(|| text.to_owned())
        .ok_or("use at most 63 lower-case letters, digits and inner hyphens")
}

pub fn https(text: &str) -> Result<Url, &'static str> {
    Url::parse(text)
        .ok()
        .filter(|url| {
            url.scheme() == "https"
                && url.path() == "/"
                && url.query().is_none()
                && !url.authority().contains('@')
        })
        .ok_or("use https://HOST:PORT")
}

/// `recreate` is never a default.
fn strategy() -> impl TypedValueParser<Value = Strategy> {
    let defaults = Strategy::CHOICES
        .iter()
        .filter(|choice| choice.1 != Strategy::Recreate);
    let words = PossibleValuesParser::new(defaults.map(|choice| choice.0));
    words.try_map(|word| {
        let chosen = Strategy::CHOICES.iter().find(|choice| choice.0 == word);
        chosen.map(|choice| choice.1).ok_or("unknown strategy")
    })
}

pub fn loopback(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse()
        .ok()
        .filter(|address: &SocketAddr| address.ip().is_loopback())
        .ok_or("the page has no accounts, so use 127.0.0.1:PORT or [::1]:PORT")
}
