//! The command line.

#![allow(
    clippy::doc_markdown,
    reason = "these comments are the help, which is plain text"
)]

use std::{path::PathBuf, time::Duration};

use bytesize::ByteSize;
use clap::{
    ArgGroup, Args, Parser, Subcommand, ValueEnum,
    builder::{PossibleValuesParser, TypedValueParser},
};
use url::Url;

use crate::{
    cluster::{Identity, Kubeconfig},
    controller::HostPattern,
    model::{
        annotations::Strategy,
        finding::Finding,
        helm::Hooks,
        settings::{duration, is_dns_label, sync_name},
    },
    render::Input,
    report::forge::Provider,
};

/// Syncs manifests from Git to Kubernetes, and replaces a StatefulSet under its running pods where
/// Kubernetes forbids the update
#[derive(Parser)]
#[command(
    name = "repot",
    bin_name = "repot",
    version,
    after_help = "Exit status: 0 done; 1 invalid, blocked, failed or timed out; 2 wrong usage"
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
    Render(Render),
    /// Apply a folder, a file or stdin once, and wait until it is healthy
    Apply(Apply),
    /// Follow a Git repository or a folder
    #[command(
        after_help = "Credentials come from REPOT_GIT_{USERNAME,PASSWORD,BEARER_TOKEN,IDENTITY,KNOWN_HOSTS,CA}, \
        REPOT_GITHUB_APP_{ID,INSTALLATION_ID,PRIVATE_KEY,BASE_URL}, REPOT_COMMIT_STATUS_TOKEN and \
        REPOT_WEBHOOK_TOKEN, or from the file that the same name with _FILE gives."
    )]
    Sync(Box<Sync>),
    /// Run every GitSync in the cluster
    Controller(Controller),
    /// Give the same migrations to operators, Helm, Flux and Argo CD, as an admission webhook
    Guard(Guard),
    /// Show the revisions, health and open migrations of the syncs
    Status(Status),
    /// Have a GitSync fetch and apply now, and wait for the verdict
    Reconcile(Reconcile),
    /// Pause a GitSync
    Suspend(Named),
    /// Let a paused GitSync go on
    Resume(Named),
    /// Hand a stopped sync's objects to kubectl, and remove its state
    Leave(Named),
    /// Print the manifests that install the controller
    Manifests(Manifests),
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

#[derive(Args)]
pub struct Files {
    /// A folder, a file, or - for stdin
    path: PathBuf,
}

#[derive(Args)]
pub struct Render {
    #[command(flatten)]
    pub files: Files,
    /// YAML documents, or one JSON List
    #[arg(short, long, default_value = "yaml")]
    pub output: Format,
    /// Take the name, the namespace and the Helm settings from the GitSync in this file
    #[arg(long, value_name = "FILE")]
    pub spec: Option<PathBuf>,
    #[command(flatten)]
    pub rendering: RenderFlags,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Rendering")]
pub struct RenderFlags {
    /// The chart's release name [default: the sync's name]
    #[arg(long, value_name = "NAME")]
    pub helm_release_name: Option<String>,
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
    /// The version of that chart
    #[arg(long, value_name = "VERSION")]
    pub helm_version: Option<String>,
    #[command(flatten)]
    pub limit: RenderLimit,
}

#[derive(Args, Clone, Copy)]
pub struct RenderLimit {
    /// How long one run of helm, kustomize or sops may take
    #[arg(long, default_value = "2m", value_name = "DURATION", value_parser = duration)]
    pub render_timeout: Duration,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Yaml,
    Json,
}

#[derive(Args)]
pub struct Apply {
    #[command(flatten)]
    pub files: Files,
    #[command(flatten)]
    pub settings: SettingFlags,
    #[command(flatten)]
    pub rendering: RenderFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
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
}

#[derive(Args)]
#[command(group = ArgGroup::new("source").args(["repo", "dir", "spec"]).required(true).multiple(true))]
pub struct Sync {
    /// An HTTP, HTTPS or SSH clone URL, or a local path
    #[arg(long, value_name = "URL")]
    pub repo: Option<String>,
    /// A folder to follow, in place of a repository
    #[arg(long, conflicts_with_all = ["repo", "reference", "path", "verify", "commit_status"])]
    pub dir: Option<PathBuf>,
    /// A branch, a tag or a commit [default: the remote's HEAD]
    #[arg(long = "ref", value_name = "REF")]
    pub reference: Option<String>,
    /// The folder or file in the repository [default: .]
    #[arg(long)]
    pub path: Option<PathBuf>,
    /// Apply only commits that are signed with one of the SSH or OpenPGP public keys in this file or folder
    #[arg(long, value_name = "PATH")]
    pub verify: Option<PathBuf>,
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
pub struct DaemonFlags {
    /// Serve /healthz, /readyz, /metrics and /hooks/NAMESPACE/NAME at this HOST:PORT
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<String>,
    /// The most that a clone may take, and that a commit's files may
    #[arg(long, default_value = "512MiB", value_name = "SIZE")]
    pub max_repo_size: ByteSize,
}

#[derive(Args)]
pub struct Controller {
    #[command(flatten)]
    pub daemon: DaemonFlags,
    /// Run only the GitSyncs of this namespace
    #[arg(long, value_name = "NAMESPACE", value_parser = namespace)]
    pub watch_namespace: Option<String>,
    /// Run only the GitSyncs with these labels. Each selector has a leader of its own
    #[arg(short = 'l', long)]
    pub selector: Option<String>,
    /// A Git, chart or forge host that syncs may reach: HOST, HOST:PORT or *.DOMAIN. Repeat it for more [default: any]
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    pub allow_host: Vec<HostPattern>,
    #[command(flatten)]
    pub limit: RenderLimit,
    #[command(flatten)]
    pub profiles: ProfileFlag,
}

#[derive(Args, Clone)]
pub struct ProfileFlag {
    /// A file or a folder of operator profiles, beside the built-in ones
    #[arg(long, value_name = "PATH")]
    pub profiles: Option<PathBuf>,
}

#[derive(Args)]
pub struct Guard {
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
}

#[derive(Args)]
pub struct Status {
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
pub struct Named {
    /// The sync
    #[arg(value_parser = sync_name)]
    pub name: String,
}

#[derive(Args)]
pub struct Reconcile {
    #[command(flatten)]
    pub sync: Named,
    /// How long to wait for the verdict
    #[arg(long, default_value = "10m", value_name = "DURATION", value_parser = duration)]
    pub timeout: Duration,
}

#[derive(Args)]
#[command(after_help = "The namespace is repot-system, unless --namespace names another.")]
pub struct Manifests {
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
        if self.path.as_os_str() == "-" {
            Input::Stdin
        } else {
            Input::Path(self.path.clone())
        }
    }
}

impl ClusterFlags {
    /// The identity, and the namespace that the flag or else the context names.
    pub async fn resolve(&self) -> Result<(Identity, String), Finding> {
        let identity = Identity::load(Kubeconfig {
            file: self.kubeconfig.clone(),
            context: self.context.clone(),
        })
        .await?;
        let namespace = self
            .namespace
            .clone()
            .unwrap_or_else(|| identity.namespace().to_owned());
        Ok((identity, namespace))
    }
}

fn namespace(text: &str) -> Result<String, &'static str> {
    is_dns_label(text)
        .then(|| text.to_owned())
        .ok_or("use at most 63 lower-case letters, digits and inner hyphens")
}

fn https(text: &str) -> Result<Url, &'static str> {
    Url::parse(text)
        .ok()
        .filter(|it| {
            it.scheme() == "https"
                && it.path() == "/"
                && it.query().is_none()
                && !it.authority().contains('@')
        })
        .ok_or("use https://HOST:PORT")
}

/// `recreate` is never a default.
fn strategy() -> impl TypedValueParser<Value = Strategy> {
    let words = PossibleValuesParser::new(
        Strategy::CHOICES
            .iter()
            .filter(|it| it.1 != Strategy::Recreate)
            .map(|it| it.0),
    );
    words.try_map(|word| {
        Strategy::CHOICES
            .iter()
            .find(|it| it.0 == word)
            .map(|it| it.1)
            .ok_or("unknown strategy")
    })
}
