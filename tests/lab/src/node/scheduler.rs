//! When a pod's claims let it onto the node, and let it start there. Both go by live state.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::claims::{self, SELECTED_NODE};
use super::{NAME, Node, insist, status};
use crate::api::{collection, member};
use crate::object::Object;

/// Most claims are bound by then, which saves their pods a write.
const QUIET: Duration = Duration::from_secs(1);
const UNBOUND: &str = "pod has unbound immediate PersistentVolumeClaims";
const TAKEN: &str = "1 node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod \
    access mode already in-use by another pod";

/// Returns once the pod is bound to the node.
pub(super) async fn schedule(node: &Node, pod: &Value) {
    let mut news = node.tenant(pod.namespace()).news.subscribe();
    let quiet_until = Instant::now() + QUIET;
    let mut told = None;
    while let Err(reason) = try_to_bind(node, pod).await {
        let is_quiet = Instant::now() < quiet_until;
        if !is_quiet && reason.is_some() && reason != told {
            told = reason;
            let path = member("pods", pod.namespace(), pod.name()) + "/status";
            let changes = status::unschedulable(pod, told.as_deref().unwrap_or_default());
            insist(|| node.api.merge(&path, &changes)).await;
        }
        tokio::select! {
            _ = news.changed() => {}
            () = sleep_until(quiet_until), if is_quiet => {}
        }
    }
}

/// Waits as a kubelet does, which mounts no claim that is unbound, terminating or taken.
pub(super) async fn mountable_claims(node: &Node, pod: &Value) -> Vec<Value> {
    let mut news = node.tenant(pod.namespace()).news.subscribe();
    let has_mounted = |other: &Value| !other.text("/status/startTime").is_empty();
    loop {
        if let Ok(claims) = live_claims(node, pod).await
            && claims.iter().all(Object::is_bound)
            && !is_taken(node, pod, &claims, has_mounted).await
        {
            return claims;
        }
        news.changed().await.expect("the node holds the sender");
    }
}

/// The error is why the pod is unschedulable. There is none while its volumes are being made.
async fn try_to_bind(node: &Node, pod: &Value) -> Result<(), Option<String>> {
    let tenant = node.tenant(pod.namespace());
    // Two pods must not both find a claim free.
    let _turn = tenant.scheduling.lock().await;
    let claims = live_claims(node, pod).await?;
    let unbound: Vec<_> = claims.iter().filter(|claim| !claim.is_bound()).collect();
    for claim in &unbound {
        let class = claims::class(node, claim).await.unwrap_or_default();
        if !claims::binds_late(&class) || !claim.text("/spec/volumeName").is_empty() {
            return Err(Some(UNBOUND.to_owned()));
        }
    }
    let is_on_node = |other: &Value| !other.text("/spec/nodeName").is_empty();
    if is_taken(node, pod, &claims, is_on_node).await {
        return Err(Some(TAKEN.to_owned()));
    }
    if !unbound.is_empty() {
        for claim in unbound {
            select_node(node, claim).await;
        }
        return Err(None);
    }
    let path = member("pods", pod.namespace(), pod.name()) + "/binding";
    let binding = json!({
        "metadata": {"name": pod.name(), "uid": pod.uid()},
        "target": {"name": NAME},
    });
    insist(|| node.api.create(&path, &binding)).await;
    Ok(())
}

async fn select_node(node: &Node, claim: &Value) {
    let path = member("persistentvolumeclaims", claim.namespace(), claim.name());
    let changes = json!({"metadata": {"uid": claim.uid(), "annotations": {SELECTED_NODE: NAME}}});
    insist(|| node.api.merge(&path, &changes)).await;
}

/// The pod's claims, or what is wrong with the first that is absent, terminating or lost.
async fn live_claims(node: &Node, pod: &Value) -> Result<Vec<Value>, String> {
    let mut claims = Vec::new();
    for name in pod.claim_names() {
        let path = member("persistentvolumeclaims", pod.namespace(), name);
        let problem = match insist(|| node.api.get(&path)).await {
            None => "not found".to_owned(),
            Some(claim) if claim.is_terminating() => "is being deleted".to_owned(),
            Some(claim) if claim["status"]["phase"] == "Lost" => {
                let volume = &claim["spec"]["volumeName"];
                format!("bound to non-existent persistentvolume {volume}")
            }
            Some(claim) => {
                claims.push(claim);
                continue;
            }
        };
        return Err(format!("persistentvolumeclaim {name:?} {problem}"));
    }
    Ok(claims)
}

/// Whether another unfinished pod that `counts` has one of the claims that are `ReadWriteOncePod`.
async fn is_taken(node: &Node, pod: &Value, claims: &[Value], counts: fn(&Value) -> bool) -> bool {
    let exclusive: Vec<_> = (claims.iter())
        .filter(|claim| claim["spec"]["accessModes"][0] == "ReadWriteOncePod")
        .map(Object::name)
        .collect();
    if exclusive.is_empty() {
        return false;
    }
    let path = collection("pods", Some(pod.namespace()));
    let pods = insist(|| node.api.get(&path)).await.unwrap_or_default();
    (pods.items("/items").iter())
        .filter(|other| other.uid() != pod.uid() && !other.is_finished() && counts(other))
        .flat_map(Object::claim_names)
        .any(|name| exclusive.contains(&name))
}
