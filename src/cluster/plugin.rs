//! Runs a kubeconfig's exec plugin. kube would run it three times for a client, let it read the manifests on
//! standard input, and quote its output in an error.

use std::{
    io::{self, IsTerminal},
    process::Stdio,
    time::Duration,
};

use kube::config::{ExecConfig, ExecInteractiveMode};
use serde_json::{Value, json};
use tokio::process::Command;

use super::credentials::{Certificate, Credentials, Grant, bearer};
use crate::model::prelude::*;

/// Long enough for a person to sign in with a browser.
const TIMEOUT: Duration = Duration::from_mins(3);

pub async fn run(exec: &ExecConfig) -> Result<Grant, Finding> {
    let program = exec.command.as_deref().unwrap_or_default();
    let failed = |how: &str| {
        Reason::InvalidKubeconfig.finding(format!("the kubeconfig's exec plugin {program} {how}"))
    };
    let is_interactive =
        exec.interactive_mode != Some(ExecInteractiveMode::Never) && io::stdin().is_terminal();
    if exec.interactive_mode == Some(ExecInteractiveMode::Always) && !is_interactive {
        return Err(failed("needs a terminal on standard input"));
    }
    let child = command(program, exec, is_interactive).spawn();
    let child = child.map_err(|error| {
        let hint = exec.install_hint.iter().flat_map(|hint| hint.lines());
        failed(&format!("cannot be run: {error}")).details(hint.map(str::to_owned))
    })?;
    let output = tokio::time::timeout(TIMEOUT, child.wait_with_output())
        .await
        .map_err(|_| failed("does not end"))?
        .map_err(|error| failed(&format!("cannot be read: {error}")))?;
    if !output.status.success() {
        return Err(failed(&format!("has failed ({})", output.status)));
    }
    let answer: Value = serde_saphyr::from_slice(&output.stdout).unwrap_or_default();
    let field = |name: &str| Some(answer["status"][name].text()).filter(|text| !text.is_empty());
    let certificate = match (field("clientCertificateData"), field("clientKeyData")) {
        (Some(chain), Some(key)) => Some(Certificate {
            chain: chain.into(),
            key: key.into(),
        }),
        (None, None) if field("token").is_some() => None,
        _ => {
            return Err(failed(
                "gave neither a token nor a certificate with its key",
            ));
        }
    };
    let expiry = field("expirationTimestamp").map(str::parse).transpose();
    Ok(Grant {
        credentials: Credentials {
            authorization: field("token").map(bearer).transpose()?,
            certificate,
        },
        expiry: expiry.map_err(|_| failed("gave an expirationTimestamp that is no time"))?,
    })
}

fn command(program: &str, exec: &ExecConfig, is_interactive: bool) -> Command {
    let mut spec = json!({"interactive": is_interactive});
    if let Some(cluster) = &exec.cluster {
        spec["cluster"] = json!(cluster);
    }
    let request = json!({"apiVersion": exec.api_version, "kind": "ExecCredential", "spec": spec});
    let variables = exec.env.iter().flatten().filter_map(|variable| {
        let value = variable.get("value").map_or("", String::as_str);
        Some((variable.get("name")?, value))
    });
    let mut command = Command::new(program);
    command
        .args(exec.args.iter().flatten())
        .envs(variables)
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdout(Stdio::piped())
        .kill_on_drop(true);
    if !is_interactive {
        command.stdin(Stdio::null());
    }
    command
}
