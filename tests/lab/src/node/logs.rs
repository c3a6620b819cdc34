//! The kubelet's `/containerLogs`, with `tailLines` and no other option.

use std::fs;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, State};
use axum::routing::get;
use http::{StatusCode, Uri};

use super::{Node, programs};
use crate::api::member;
use crate::object::Object;

pub(super) fn routes(node: Arc<Node>) -> Router {
    Router::new()
        .route("/containerLogs/{namespace}/{pod}/{container}", get(read))
        .with_state(node)
}

async fn read(
    State(node): State<Arc<Node>>,
    Path((namespace, name, container)): Path<(String, String, String)>,
    uri: Uri,
) -> Result<String, (StatusCode, String)> {
    if *node.tenant(&namespace).is_lost.borrow() {
        return Err((StatusCode::BAD_GATEWAY, "the node is lost".to_owned()));
    }
    let pod = node.api.get(&member("pods", &namespace, &name)).await;
    let pod = pod.map_err(|error| (StatusCode::NOT_FOUND, format!("{error:#}")))?;
    if pod.text("/status/phase") == "Pending" {
        let refusal = format!("container {container:?} in pod {name:?} is waiting to start");
        return Err((StatusCode::BAD_REQUEST, refusal));
    }
    let log = fs::read(programs::log_file(&node, &pod)).unwrap_or_default();
    let log = String::from_utf8_lossy(&log);
    let lines: Vec<_> = log.split_inclusive('\n').collect();
    let mut options = uri.query().unwrap_or_default().split('&');
    let tail = options.find_map(|option| option.strip_prefix("tailLines=")?.parse().ok());
    Ok(lines[lines.len().saturating_sub(tail.unwrap_or(usize::MAX))..].concat())
}
