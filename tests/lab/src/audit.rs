//! The API server's own account of the requests made with the handed-out kubeconfigs.

use std::collections::HashSet;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use crate::object::Object;

/// One request. A part that it does not have, such as the name in a list, is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// `get`, `list`, `watch`, `create`, `update`, `patch`, `delete` or `deletecollection`.
    pub verb: String,
    /// The plural alone, such as `statefulsets`.
    pub resource: String,
    pub subresource: String,
    pub name: String,
    pub dry_run: bool,
    pub code: u16,
    pub user_agent: String,
    /// The user that it impersonated, if any.
    pub acting_as: String,
}

/// Metadata only, except for deletes and evictions: they ask for a dry run in their bodies.
pub(crate) fn policy(user: &str) -> Value {
    let rules = [("users", user), ("userGroups", "system:serviceaccounts")].map(|(key, who)| {
        [
            json!({"level": "Request", key: [who], "verbs": ["delete", "deletecollection"]}),
            json!({"level": "Request", key: [who], "resources": [{"resources": ["pods/eviction"]}]}),
            json!({"level": "Metadata", key: [who]}),
        ]
    });
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": rules.concat(),
    })
}

/// Those in one namespace, or all, that were logged after the byte `start`.
pub(crate) fn requests(log: &Path, start: u64, namespace: Option<&str>) -> Result<Vec<Request>> {
    let (mut file, mut log) = (File::open(log)?, Vec::new());
    file.seek(SeekFrom::Start(start))?;
    file.read_to_end(&mut log)?;
    let needle = namespace
        .map(|it| format!(r#""namespace":"{it}""#))
        .unwrap_or_default();
    let mut seen = HashSet::new();
    let mut requests = Vec::new();
    for line in String::from_utf8_lossy(&log).split_inclusive('\n') {
        // The server may be in the middle of the last line.
        if !line.ends_with('\n') || !line.contains(&needle) {
            continue;
        }
        let event: Value = serde_json::from_str(line)?;
        // A watch is logged when it starts and again when it ends.
        if namespace.is_none_or(|it| event.text("/objectRef/namespace") == it)
            && seen.insert(event.text("/auditID").to_owned())
        {
            requests.push(request(&event));
        }
    }
    Ok(requests)
}

fn request(event: &Value) -> Request {
    let code = event["responseStatus"]["code"].as_u64();
    Request {
        verb: event.text("/verb").to_owned(),
        resource: event.text("/objectRef/resource").to_owned(),
        subresource: event.text("/objectRef/subresource").to_owned(),
        name: event.text("/objectRef/name").to_owned(),
        dry_run: event.text("/requestURI").contains("dryRun=All")
            || !event.items("/requestObject/dryRun").is_empty()
            || !event
                .items("/requestObject/deleteOptions/dryRun")
                .is_empty(),
        code: code.and_then(|code| code.try_into().ok()).unwrap_or(0),
        user_agent: event.text("/userAgent").to_owned(),
        acting_as: event.text("/impersonatedUser/username").to_owned(),
    }
}
