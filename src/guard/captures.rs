//! The captured updates, each in a Secret of the guard's own namespace, where no tenant can forge one.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::{
    cluster::{Cluster, Depth, Trouble},
    model::{
        Capture, Listing,
        guard::{CAPTURE, MANAGER, ROLLING},
        labels,
        prelude::*,
    },
};

/// Its value is the namespace of the set.
pub const LABEL: &str = "guard.repot.dev/capture-in";
const STORED: &str = "guard.repot.dev/stored";
const PREFIX: &str = "repot-capture.";
/// The key names the format.
const KEY: &str = "capture.v1";
/// Longer than any request may take between the webhook and etcd.
const GRACE: SignedDuration = SignedDuration::from_secs(90);

pub async fn store(
    cluster: &Cluster,
    home: &str,
    digest: &str,
    capture: &Capture,
) -> Result<(), Trouble> {
    let secret = Object::new(json!({
        "apiVersion": "v1", "kind": "Secret", "type": "repot.dev/capture",
        "metadata": {"namespace": home, "name": format!("{PREFIX}{digest}"), "labels": {LABEL: capture.set.namespace()}, "annotations": {STORED: Timestamp::now().to_string()}},
        "data": {KEY: STANDARD.encode(json!(capture).to_string())},
    }));
    cluster
        .write(&Write::apply(&secret, None, MANAGER))
        .await??;
    Ok(())
}

fn read(secret: &Object) -> Option<Capture> {
    serde_json::from_slice(&STANDARD.decode(secret["data"][KEY].text()).ok()?).ok()
}

pub async fn find(cluster: &Cluster, home: &str, digest: &str) -> Result<Option<Capture>, Trouble> {
    let target = Kind::SECRET.at(home, &format!("{PREFIX}{digest}"));
    Ok(cluster
        .get(&target, Depth::Whole)
        .await??
        .as_ref()
        .and_then(read))
}

/// The captures of a namespace by their digests, less those that no set has come to carry, which are deleted.
pub async fn load(
    cluster: &Cluster,
    home: &str,
    namespace: &str,
) -> Result<BTreeMap<String, Capture>, Trouble> {
    let listing = Listing {
        kind: Kind::SECRET,
        namespace: home.into(),
        selector: labels::demanding(&[(LABEL.to_owned(), namespace.to_owned())].into()),
    };
    let mut captures = BTreeMap::new();
    for secret in cluster.list(&listing, Depth::Whole).await?? {
        let Some(capture) = read(&secret) else {
            continue;
        };
        let digest = secret.name().trim_start_matches(PREFIX);
        let is_old = secret["metadata"]["annotations"][STORED]
            .time()
            .is_none_or(|time| Timestamp::now().duration_since(time) > GRACE);
        if is_old
            && cluster
                .get(&capture.set.target(), Depth::Metadata)
                .await??
                .is_none_or(|set| {
                    [CAPTURE, ROLLING]
                        .iter()
                        .all(|key| set.annotation(key) != Some(digest))
                })
        {
            // One that was stored again since has a new version, and stays.
            let _ = cluster
                .write(&Write::delete_unchanged(&secret, "Background"))
                .await?;
        } else {
            captures.insert(digest.to_owned(), capture);
        }
    }
    Ok(captures)
}
