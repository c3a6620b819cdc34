//! Which cluster to speak to, and as whom: found as kubectl finds it.

use std::path::PathBuf;

use kube::{
    Config,
    config::{self, KubeConfigOptions, KubeconfigError},
};

use crate::model::{
    digest,
    finding::{Finding, root_cause},
};

/// The user's choice of a kubeconfig, and of a context in it.
pub struct Kubeconfig {
    pub file: Option<PathBuf>,
    pub context: Option<String>,
}

pub struct Identity(pub(super) Config);

impl Identity {
    pub async fn load(choice: Kubeconfig) -> Result<Self, Finding> {
        let is_implicit = choice.file.is_none() && choice.context.is_none();
        let file = choice
            .file
            .map_or_else(config::Kubeconfig::read, config::Kubeconfig::read_from);
        let options = KubeConfigOptions {
            context: choice.context,
            ..KubeConfigOptions::default()
        };
        let config = match file {
            Ok(file) => Config::from_custom_kubeconfig(file, &options).await,
            Err(absent @ (KubeconfigError::ReadConfig(..) | KubeconfigError::FindPath))
                if is_implicit =>
            {
                Config::incluster().or(Err(absent))
            }
            Err(error) => Err(error),
        };
        config.map(Self).map_err(|error| {
            let cause = match &error {
                KubeconfigError::ReadConfig(error, path) => {
                    format!("cannot read the kubeconfig {}: {error}", path.display())
                }
                // The parser would quote the lines around the fault, which hold credentials.
                KubeconfigError::Parse(_) => {
                    "the kubeconfig is not valid YAML, or not a kubeconfig".to_owned()
                }
                other => format!("cannot use the kubeconfig: {}", root_cause(other)),
            };
            Finding::new(cause).remedy("set --kubeconfig or KUBECONFIG, and --context")
        })
    }

    pub fn namespace(&self) -> &str {
        &self.0.default_namespace
    }

    pub fn impersonates(&self) -> bool {
        self.0.auth_info.impersonate.is_some()
    }

    /// A short name for the cluster that is the same from inside and from outside it.
    pub fn fingerprint(&self) -> String {
        let authority = self.0.root_cert.as_ref().and_then(|bundle| bundle.first());
        authority.map_or_else(|| digest(&self.0.cluster_url.to_string()), digest)[..8].to_owned()
    }
}
