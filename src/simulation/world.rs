//! The model cluster as the engine meets it: time passes between its requests, and it may die at a write.

use std::sync::Arc;

use fastrand::Rng;
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{
    api::Request,
    case::Case,
    controllers::Controllers,
    promises,
    server::{Server, refusal},
};
use crate::model::{Action, prelude::*};

pub struct World {
    pub case: Arc<Case>,
    pub rng: Rng,
    pub server: Server,
    /// The state and the Leases. They are apart, so that the clock, which paces their writes, changes no run.
    pub records: Server,
    controllers: Controllers,
    /// The objects at the start of the migration. Nothing is checked while there is none.
    pub start: Vec<Object>,
    pub crashes_left: usize,
    steps: usize,
}

impl World {
    pub fn new(case: Arc<Case>, rng: Rng) -> Self {
        let mut server = Server::default();
        let metadata = json!({"name": "stranger", "namespace": "ns", "labels": case.stranger});
        for (kind, metadata) in [("Namespace", json!({"name": "ns"})), ("Pod", metadata)] {
            server.store(&Object::new(
                json!({"apiVersion": "v1", "kind": kind, "metadata": metadata}),
            ));
        }
        Self {
            case,
            rng,
            server,
            records: Server::default(),
            controllers: Controllers::default(),
            start: Vec::new(),
            crashes_left: 0,
            steps: 0,
        }
    }

    /// A client for one process, which cancels `death` when that is to crash.
    pub fn client(world: &Arc<Mutex<Self>>, death: &CancellationToken) -> kube::Client {
        let (world, death) = (world.clone(), death.clone());
        let service = tower::service_fn(move |request: http::Request<Body>| {
            let (world, death) = (world.clone(), death.clone());
            async move {
                let (head, body) = request.into_parts();
                let request = Request::read(&head, &body.collect_bytes().await?);
                let reply = (!death.is_cancelled()).then(|| world.lock().serve(request, &death));
                let (code, body) = match reply.filter(|_| !death.is_cancelled()) {
                    None => return std::future::pending().await,
                    Some(Ok(body)) => (200, body),
                    Some(Err(refusal)) => (refusal.code, status(&refusal)),
                };
                let response = http::Response::builder().status(code);
                Ok::<_, kube::Error>(
                    response
                        .body(Body::from(body.to_string().into_bytes()))
                        .unwrap(),
                )
            }
        });
        kube::Client::new(service, "ns")
    }

    pub fn pass_time(&mut self) {
        while self.rng.bool() {
            self.controllers.step(&mut self.server, &mut self.rng);
            self.check();
        }
    }

    fn check(&mut self) {
        self.steps += 1;
        assert!(self.steps < 50_000, "it does not end");
        if !self.start.is_empty() {
            promises::check(&self.server, &self.case, &self.start);
        }
    }

    /// The server that has this kind, after some time has passed.
    fn reach(&mut self, kind: &Kind) -> &mut Server {
        if is_record(kind) {
            return &mut self.records;
        }
        self.pass_time();
        &mut self.server
    }

    fn serve(
        &mut self,
        request: Option<Request>,
        death: &CancellationToken,
    ) -> Result<Value, Refusal> {
        let absent = || refusal(404, "it does not exist");
        Ok(match request.ok_or_else(absent)? {
            Request::Fixed(answer) => answer,
            Request::Get(target) => json!(
                self.reach(&target.kind)
                    .objects
                    .get(&target.id())
                    .ok_or_else(absent)?
            ),
            Request::List(listing) => {
                let mut items = self.reach(&listing.kind).all(&listing.kind);
                items.retain(|item| listing.selector.matches(&item.labels()));
                json!({"items": items})
            }
            Request::DryRun(write) => json!(self.reach(&write.target.kind).outcome(&write)?),
            Request::Write(write) if is_record(&write.target.kind) => {
                let written = self.records.write(&write)?;
                if matches!(write.action, Action::Delete(_)) {
                    self.records.objects.remove(&write.target.id());
                }
                json!(written)
            }
            Request::Write(write) => {
                let reply = self.reach(&write.target.kind).write(&write);
                assert!(
                    reply.as_ref().err().is_none_or(Refusal::is_stale),
                    "{reply:?}"
                );
                self.check();
                if self.crashes_left > 0 && self.rng.u8(..12) == 0 {
                    self.crashes_left -= 1;
                    death.cancel();
                }
                json!(reply?)
            }
        })
    }
}

fn is_record(kind: &Kind) -> bool {
    [Kind::SECRET, Kind::LEASE].contains(kind)
}

fn status(refusal: &Refusal) -> Value {
    let details = &refusal.details;
    let causes = details.causes.iter().map(
        |cause| json!({"reason": cause.reason, "field": cause.field, "message": cause.message}),
    );
    let causes: Value = causes.collect();
    json!({
        "message": refusal.message,
        "details": {"group": details.group, "kind": details.kind, "name": details.name, "causes": causes},
    })
}
