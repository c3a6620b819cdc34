//! The command line.

use std::{path::PathBuf, time::Duration};

use clap::{
    Args, Parser, Subcommand, ValueEnum,
    builder::{PossibleValuesParser, TypedValueParser},
};
use url::Url;

use crate::{
    cluster::{Identity, Kubeconfig},
    model::{
        annotations::Strategy,
        finding::Finding,
        settings::{Settings, SyncName, is_dns_label},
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
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Print the objects of a folder, a file or stdin, without a cluster
    Render(Render),
    /// Apply a folder, a file or stdin once, and wait until it is healthy
    Apply(Apply),
    /// Follow a Git repository
    #[command(
        after_help = "Credentials come from REPOT_GIT_USERNAME, REPOT_GIT_PASSWORD and REPOT_COMMIT_STATUS_TOKEN, \
        or from the file that the same name with _FILE gives."
    )]
    Sync(Box<Sync>),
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
    /// The place of the sync's state, and of objects that name no namespace [default: the context's]
    #[arg(short, long, global = true, value_parser = namespace)]
    namespace: Option<String>,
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
}

#[derive(Args)]
pub struct SettingFlags {
    /// The sync's name. Runs with one name and namespace own the same objects
    #[arg(long)]
    name: SyncName,
    /// How long a revision may go without progress
    #[arg(long, default_value = "10m", value_name = "DURATION", value_parser = duration)]
    timeout: Duration,
    /// What to do where Kubernetes forbids an update, for objects without repot.dev/strategy
    #[arg(long, default_value = "block", value_parser = strategy())]
    strategy: Strategy,
}

#[derive(Args)]
pub struct Sync {
    /// An HTTP or HTTPS clone URL, or a local path
    #[arg(long, value_name = "URL")]
    pub repo: String,
    /// A branch, a tag or a commit [default: the remote's HEAD]
    #[arg(long = "ref", value_name = "REF")]
    pub reference: Option<String>,
    /// The folder or file in the repository
    #[arg(long, default_value = ".")]
    pub path: PathBuf,
    #[command(flatten)]
    pub settings: SettingFlags,
    /// How often to fetch, and to repair drift
    #[arg(long, default_value = "1m", value_name = "DURATION", value_parser = duration)]
    pub interval: Duration,
    /// Sync the newest commit and exit
    #[arg(long)]
    pub once: bool,
    /// Serve /healthz and /readyz at this HOST:PORT
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<String>,
    /// Post each commit's status to this forge
    #[arg(long, value_name = "PROVIDER")]
    pub commit_status: Option<Provider>,
    /// The forge's API [default: from --repo]
    #[arg(long, value_name = "URL", requires = "commit_status")]
    pub commit_status_api_url: Option<Url>,
    /// The status's name [default: repot/CLUSTER/NAMESPACE/NAME]
    #[arg(long, value_name = "TEXT", requires = "commit_status")]
    pub commit_status_context: Option<String>,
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
    pub async fn resolve(
        self,
        flags: SettingFlags,
        interval: Duration,
    ) -> Result<(Identity, Settings), Finding> {
        let identity = Identity::load(Kubeconfig {
            file: self.kubeconfig,
            context: self.context,
        })
        .await?;
        let namespace = self
            .namespace
            .unwrap_or_else(|| identity.namespace().to_owned());
        // A container's host name and process id are the same after a restart, and in its neighbours.
        let host = gethostname::gethostname();
        let runner = format!(
            "{}/{}/{:08x}",
            host.display(),
            std::process::id(),
            fastrand::u32(..)
        );
        Ok((
            identity,
            Settings {
                name: flags.name,
                namespace,
                runner,
                strategy: flags.strategy,
                timeout: flags.timeout,
                interval,
            },
        ))
    }
}

fn namespace(text: &str) -> Result<String, &'static str> {
    is_dns_label(text)
        .then(|| text.to_owned())
        .ok_or("use at most 63 lower-case letters, digits and inner hyphens")
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let sensible = Duration::from_millis(1)..Duration::from_hours(24 * 366);
    humantime::parse_duration(text)
        .ok()
        .filter(|it| sensible.contains(it))
        .ok_or("use a duration above zero and up to a year, such as 30s, 10m or 1h30m")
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
