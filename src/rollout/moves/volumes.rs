//! Passes a volume from one claim to another, without a moment in which it could be reclaimed.
//!
//! Whoever writes claims can forge a move's records. So a volume is touched only while a claim of
//! the namespace is bound to it, or while it has the annotation that it got then.

use serde_json::{Value, json};

use super::{hold, stock::Stock};
use crate::model::{fields::CLAIMS, prelude::*};

/// On a volume, the reclaim policy that it gets back.
const POLICY: &str = "move.repot.dev/reclaim-policy";
/// On a claim that is to be bound, the time.
const NUDGE: &str = "move.repot.dev/nudge";
const PROTECTION: &str = "kubernetes.io/pvc-protection";
/// The finalizers that a claim has only while a snapshot or a clone of it is made.
pub const PASSING: [&str; 2] = [
    "snapshot.storage.kubernetes.io/pvc-as-source-protection",
    "provisioner.storage.kubernetes.io/cloning-protection",
];

pub struct Volume<'a> {
    stock: Stock<'a>,
    live: &'a Object,
}

/// Whether a claim's annotation tells of its present volume, and would mislead on another claim.
pub fn is_of_the_binding(key: &str) -> bool {
    let domains = [
        "pv.kubernetes.io/",
        "volume.kubernetes.io/",
        "volume.beta.kubernetes.io/",
        "move.repot.dev/",
    ];
    domains.iter().any(|domain| key.starts_with(domain))
}

/// The finalizers of a claim that would keep it from making way.
pub fn obstacles(claim: &Claim) -> Vec<&str> {
    let finalizers = claim.finalizers();
    finalizers
        .filter(|name| ![PROTECTION, hold::FINALIZER].contains(name))
        .collect()
}

/// The wait for someone to take a finalizer off a claim.
pub fn obstructed(stock: Stock, claim: &Claim) -> Option<Wait> {
    let (names, name) = (list(obstacles(claim)), claim.name());
    let cause = format!("the finalizer {names} holds the claim {name}");
    (!names.is_empty()).then(|| Wait::new(stock.owner.id(), cause))
}

/// Keeps a pod up while its eviction would not set these claims free.
pub fn await_freedom(stock: Stock, pod: &Pod, claims: &[&Claim]) -> Next {
    let mut writers = claims.iter().flat_map(|claim| stock.writers(claim));
    let shared = writers.find(|other| other.uid() != pod.uid()).map(|other| {
        let cause = format!(
            "{} is next to move, once {} no longer mounts its claim",
            pod.name(),
            other.name()
        );
        Wait::new(stock.owner.id(), cause).with_reason(Reason::ClaimShared)
    });
    let held = claims.iter().find_map(|claim| obstructed(stock, claim));
    shared.or(held).into()
}

/// Deletes a claim whose volume is retained. A pod that has stopped would keep it for ever.
pub fn remove_claim(stock: Stock, claim: &Claim) -> Reading<Next> {
    let name = claim.name();
    if !claim.is_terminating() {
        let words = format!("delete the claim {name}, and keep its volume");
        return Ok(Next::write(Write::delete(claim), words));
    }
    finish!(stock.await_writers(claim)?);
    let others = obstacles(claim);
    if others.len() == claim.finalizers().count() {
        let wait = obstructed(stock, claim).map(Next::Wait);
        return Ok(wait.unwrap_or_else(|| stock.wait(format!("the claim {name} has yet to go"))));
    }
    let patch = json!({"metadata": {"finalizers": others}});
    Ok(Next::write(
        Write::patch_unchanged(claim, patch),
        format!("let the claim {name} go"),
    ))
}

/// Waits for a claim to be bound. The binder looks at one again only when it changes, or after 15 seconds.
pub fn await_binding(stock: Stock, claim: &Claim) -> Reading<Next> {
    let name = claim.name();
    let now = stock.seen.now()?.as_second().to_string();
    let (mark, words) = match (claim.is_bound(), claim.annotation(NUDGE)) {
        (true, None) => return Ok(Next::Done),
        (true, Some(_)) => (None, format!("unmark the claim {name}")),
        (false, Some(last)) if last == now => {
            return Ok(stock.wait(format!("the claim {name} is not bound yet")));
        }
        (false, _) => (Some(now), format!("have the claim {name} bound")),
    };
    let patch = json!({"metadata": {"annotations": {NUDGE: mark}}});
    Ok(Next::write(Write::patch(claim, CLAIMS, patch), words))
}

impl<'a> Volume<'a> {
    pub fn find(stock: Stock<'a>, name: &str) -> Reading<Option<Self>> {
        let live = stock.seen.get(&Kind::VOLUME.at("", name))?;
        Ok(live.map(|live| Self { stock, live }).filter(|volume| {
            volume.reference()["namespace"] == stock.owner.namespace()
                && (volume.is_retained() || stock.claims.iter().any(|claim| volume.is_of(claim)))
        }))
    }

    pub fn read(stock: Stock<'a>, name: &str) -> Reading<Self> {
        Self::find(stock, name)?.ok_or_else(|| {
            let remedy = "bind its claims by hand, as the manual's page on moving data tells";
            let cause = format!(
                "the volume {name} is gone or belongs to no claim of this move, so that cannot end"
            );
            Reason::ClaimsLost.finding(cause).remedy(remedy).into()
        })
    }

    /// Whether a move has retained it, for a claim of one of these names.
    pub fn is_in_passage(&self, names: [&str; 2]) -> bool {
        self.is_retained() && names.contains(&self.reference()["name"].text())
    }

    fn reference(&self) -> &Value {
        &self.live["spec"]["claimRef"]
    }

    fn is_retained(&self) -> bool {
        self.live.annotation(POLICY).is_some()
    }

    pub fn is_of(&self, claim: &Claim) -> bool {
        self.reference()["uid"] == claim.uid()
    }

    fn patch(&self, mut patch: Value) -> Write {
        patch["metadata"]["resourceVersion"] = self.live.resource_version().into();
        Write::patch(self.live, CLAIMS, patch)
    }

    pub fn retention(&self) -> Write {
        let present = self.live["spec"]["persistentVolumeReclaimPolicy"].text();
        self.patch(json!({
            "metadata": {"annotations": {POLICY: self.live.annotation(POLICY).unwrap_or(present)}},
            "spec": {"persistentVolumeReclaimPolicy": "Retain"},
        }))
    }

    pub fn retain(&self) -> Next {
        let is_done =
            self.is_retained() && self.live["spec"]["persistentVolumeReclaimPolicy"] == "Retain";
        let words = format!("retain the volume {}", self.live.name());
        Next::writes((!is_done).then(|| self.retention()), words)
    }

    /// Keeps it for the next claim of a name, whoever creates that. `present` is not that one.
    pub fn reserve(&self, name: &str, present: Option<&Claim>) -> Next {
        let is_done =
            self.reference()["name"] == name && !present.is_some_and(|claim| self.is_of(claim));
        if is_done {
            return Next::Done;
        }
        self.point_at(name, None)
    }

    /// `Done` once the claim, which names this volume, is bound to it.
    pub fn bind(&self, claim: &Claim) -> Reading<Next> {
        if !self.is_of(claim) {
            return Ok(self.point_at(claim.name(), Some(claim.uid())));
        }
        await_binding(self.stock, claim)
    }

    fn point_at(&self, name: &str, uid: Option<&str>) -> Next {
        if let write @ Next::Write(..) = self.retain() {
            return write;
        }
        let reference = json!({"name": name, "uid": uid, "resourceVersion": null});
        let verb = if uid.is_some() { "give" } else { "promise" };
        let words = format!("{verb} the volume {} to the claim {name}", self.live.name());
        Next::write(self.patch(json!({"spec": {"claimRef": reference}})), words)
    }

    /// A provisioner deletes a volume under `Delete` that it still takes for released.
    pub fn restore(&self, claim: &Claim) -> Next {
        let (name, Some(policy)) = (self.live.name(), self.live.annotation(POLICY)) else {
            return Next::Done;
        };
        let is_bound =
            self.is_of(claim) && claim.is_bound() && self.live["status"]["phase"] == "Bound";
        if !is_bound {
            return self.stock.wait(format!(
                "the volume {name} is not bound to {} yet",
                claim.name()
            ));
        }
        let patch = json!({
            "metadata": {"annotations": {POLICY: null}},
            "spec": {"persistentVolumeReclaimPolicy": policy},
        });
        Next::write(
            self.patch(patch),
            format!("give the volume {name} its reclaim policy back"),
        )
    }
}
