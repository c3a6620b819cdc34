//! Reads how far a mover has come.

use std::time::Duration;

use serde_json::json;

use super::{Cluster, transport::Call};
use crate::model::{mover::CONTAINER, prelude::*};

/// A kubelet that does not answer must hold up no move.
const PATIENCE: Duration = Duration::from_secs(3);

impl Cluster {
    /// The last line of a mover's log, which is empty unless it is JSON and can be had. `None` if the user may not read it.
    pub async fn last_log_line(&self, pod: &Target) -> Option<Object> {
        let options = [
            ("container", CONTAINER),
            ("tailLines", "1"),
            ("limitBytes", "1000"),
        ];
        let call = Call {
            subresource: Some("log"),
            query: options.map(|(key, value)| (key, value.to_owned())).into(),
            ..Call::read("*/*")
        };
        let reply = tokio::time::timeout(PATIENCE, self.send(pod, call)).await;
        match reply {
            Ok(Ok(Ok(line))) => Some(Object::new(line)),
            Ok(Ok(Err(refusal))) if refusal.code == 403 => None,
            _ => Some(Object::new(json!({}))),
        }
    }
}
