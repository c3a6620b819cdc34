//! Writes and dry runs, as requests.

use http::Method;
use serde_json::{Value, json};

use super::{
    Cluster, Depth, METADATA, Reply, salvage,
    transport::{self, Call, Retry},
};
use crate::model::{Action, fields, prelude::*, secret};

impl Cluster {
    pub async fn write(&self, write: &Write) -> Reply<Object> {
        self.change(write, false, Depth::Whole).await
    }

    /// As `write`, for whoever needs only the metadata of the result.
    pub async fn write_briefly(&self, write: &Write) -> Reply<Object> {
        self.change(write, false, Depth::Metadata).await
    }

    /// Replaces all that `manager` has said in an object's status.
    pub async fn set_status(&self, live: &Object, manager: &str, status: &Value) -> Reply<Value> {
        let mut body = live.stub();
        body["status"] = status.clone();
        let mut call = Call::write(Method::PATCH, "application/apply-patch+yaml", &body);
        call.query.push(("force", "true".to_owned()));
        self.write_status(live, manager, call).await
    }

    /// Sends a merge patch to an object's status.
    pub async fn patch_status(&self, live: &Object, manager: &str, patch: Value) -> Reply<Object> {
        let (_, call, _) = request(&Write::patch(live, manager, patch), false);
        let reply = self.write_status(live, manager, call).await?;
        Ok(reply.map(Object::new))
    }

    async fn write_status(&self, live: &Object, manager: &str, mut call: Call) -> Reply<Value> {
        call.subresource = Some("status");
        call.fences.clone_from(&self.fences);
        call.query.push(("fieldManager", manager.to_owned()));
        (self.send_and_read(&live.target(), call, salvage::answer)).await
    }

    pub async fn dry_run(&self, write: &Write, depth: Depth) -> Reply<Object> {
        self.change(write, true, depth).await
    }

    async fn change(&self, write: &Write, is_dry_run: bool, depth: Depth) -> Reply<Object> {
        let (target, mut call, manager) = request(write, is_dry_run);
        if let Some(manager) = manager {
            call.query.extend([
                ("fieldManager", manager.clone()),
                ("fieldValidation", "Strict".to_owned()),
            ]);
        }
        // A webhook learns only from the query that an eviction is not meant.
        call.query
            .extend(is_dry_run.then(|| ("dryRun", "All".to_owned())));
        let is_brief = depth == Depth::Metadata && manager.is_some();
        if is_brief {
            call.accept = METADATA;
        }
        if is_dry_run {
            call.retry = Retry::Read;
        } else {
            call.fences.clone_from(&self.fences);
            if target.kind == Kind::LEASE {
                call.retry = Retry::Lease;
            }
        }
        call.secrets = secrets(write);
        let key = (write.target.kind.name.clone(), write.target.name.clone());
        call.secrets
            .extend(self.secrets.get(&key).into_iter().flatten().cloned());
        call.warns = matches!(write.action, Action::Apply { .. });
        Ok(self.send(&target, call).await?.map(|mut body| {
            if is_brief {
                fields::compact(&mut body);
            }
            Object::new(body)
        }))
    }
}

/// Also gives the field manager, if the write has one.
fn request(write: &Write, is_dry_run: bool) -> (Target, Call, Option<&String>) {
    let mut target = write.target.clone();
    let options = |options: &Value| {
        let mut options = options.clone();
        if is_dry_run {
            options["dryRun"] = json!(["All"]);
        }
        options
    };
    let (call, manager) = match &write.action {
        Action::Apply {
            manager,
            body,
            force,
        } => {
            let mut call = Call::write(Method::PATCH, "application/apply-patch+yaml", body);
            call.query.push(("force", force.to_string()));
            (call, Some(manager))
        }
        Action::Patch { manager, body } => (
            Call::write(Method::PATCH, "application/merge-patch+json", body),
            Some(manager),
        ),
        Action::Replace { manager, body } => (
            Call::write(Method::PUT, transport::JSON, body),
            Some(manager),
        ),
        Action::Create { manager, body } => {
            target.name = SmolStr::default();
            (
                Call::write(Method::POST, transport::JSON, body),
                Some(manager),
            )
        }
        Action::Delete(given) => (
            Call::write(Method::DELETE, transport::JSON, &options(given)),
            None,
        ),
        Action::Evict(given) => {
            let eviction = json!({
                "apiVersion": "policy/v1",
                "kind": "Eviction",
                "metadata": {"name": target.name},
                "deleteOptions": options(given),
            });
            (
                Call {
                    subresource: Some("eviction"),
                    ..Call::write(Method::POST, transport::JSON, &eviction)
                },
                None,
            )
        }
    };
    (target, call, manager)
}

/// The values of a Secret that is being applied, encoded and plain.
fn secrets(write: &Write) -> Vec<String> {
    let (Action::Apply { body, .. } | Action::Create { body, .. }) = &write.action else {
        return Vec::new();
    };
    if !body.is(&Kind::SECRET) {
        return Vec::new();
    }
    let body = body.opened();
    secret::values(&body)
        .flat_map(|value| secret::with_lines(&value))
        .collect()
}
