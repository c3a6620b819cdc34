//! Puts a copy's volume under the name of its original, and keeps the old volume under another.
//!
//! The claim that keeps the old volume is made first, and has the record of all that follows. Until
//! the original claim is gone, the exchange can still end on the original volume.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    copies,
    fit::{self, Misfit},
    hold, mover,
    stock::{Stock, is_claim_of},
    volumes::{self, Volume},
};
use crate::model::{
    FieldSet,
    fields::{self, CLAIMS, GROWN, KEPT},
    ordinal,
    prelude::*,
};

const RECORD: &str = "move.repot.dev/exchange";
/// `copy` or `original`. A plain claim's exchange has none until its last copy has ended.
const OUTCOME: &str = "move.repot.dev/outcome";

/// People read this, and a later release has to.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    claim: String,
    uid: String,
    copy: String,
    /// Where its pod ran, if the next one is to run there too.
    node: Option<String>,
    /// The labels, annotations and owners of the claim.
    metadata: Value,
    /// What the sync has applied of it, for the case that it is made anew on its old volume.
    applied: Option<Value>,
    /// Its next spec, which names the copy's volume once that is known.
    spec: Value,
    is_grown_by_others: bool,
    /// As `Stock::stillness` during the last copy.
    stillness: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Copy,
    Original,
}

impl Outcome {
    fn word(self) -> &'static str {
        match self {
            Self::Copy => "copy",
            Self::Original => "original",
        }
    }
}

/// Where an exchange begins.
#[derive(Clone, Copy)]
pub enum Opening<'a> {
    /// Before a last copy, which is to run on this node.
    Undecided(Option<&'a str>),
    /// After the last copy to this claim.
    Copied(&'a Claim),
}

pub struct Exchange<'a> {
    pub kept: &'a Claim,
    record: Record,
    pub outcome: Option<Outcome>,
}

/// What a claim that takes another's place inherits of it. What `manager` has applied comes back with
/// its manifest. A set's controller makes itself the owner again, and an owner that has gone would take the claim along.
pub fn heritage(claim: &Claim, manager: &str) -> Value {
    let applied = FieldSet::applied_by(claim, manager);
    let own = |field: &str, mut entries: Labels| {
        entries.retain(|key, _| {
            !volumes::is_of_the_binding(key) && !applied.holds(&["metadata", field, key])
        });
        entries
    };
    let is_lasting = |owner: &&Value| !["StatefulSet", "Pod"].contains(&owner["kind"].text());
    json!({
        "labels": own("labels", claim.labels()),
        "annotations": own("annotations", claim.annotations()),
        "ownerReferences": claim.owners().iter().filter(is_lasting).collect::<Vec<_>>(),
    })
}

fn applied(claim: &Claim, manager: &str) -> Option<Value> {
    let fields = FieldSet::applied_by(claim, manager);
    let part = |path: &[&str], map: &Value| -> Value {
        let entries = map.as_object().cloned().into_iter().flatten();
        let is_applied = |key: &str| {
            !fields
                .clone()
                .inside(&FieldSet::at(&[path, &[key]].concat()))
                .is_empty()
        };
        entries.filter(|(key, _)| is_applied(key)).collect()
    };
    (!fields.is_empty()).then(|| {
        json!({
            "labels": part(&["metadata", "labels"], &claim["metadata"]["labels"]),
            "annotations": part(&["metadata", "annotations"], &claim["metadata"]["annotations"]),
            "spec": part(&["spec"], &claim["spec"]),
        })
    })
}

/// A claim with nothing else of `metadata` than a heritage has.
pub fn heir(namespace: &str, name: &str, metadata: &Value, spec: &Value) -> Object {
    Object::new(json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {
            "namespace": namespace,
            "name": name,
            "labels": metadata["labels"],
            "annotations": metadata["annotations"],
            "ownerReferences": metadata["ownerReferences"],
        },
        "spec": spec,
    }))
}

/// The claim that is to keep a misfit's volume, with the record. It stays pending while the misfit has that.
pub fn keeper(stock: Stock, misfit: &Misfit, opening: Opening, manager: &str) -> Object {
    let claim = misfit.claim;
    let stem = format!("{}-old", claim.name());
    let numbers = stock
        .claims
        .iter()
        .filter_map(|other| ordinal(&stem, other.name()));
    let name = format!(
        "{stem}-{}",
        numbers.max().unwrap_or_default().saturating_add(1)
    );
    let mut record = Record {
        claim: claim.name().to_owned(),
        uid: claim.uid().to_owned(),
        copy: misfit.copy_name(),
        node: None,
        metadata: heritage(claim, manager),
        applied: applied(claim, manager),
        spec: misfit.spec.clone(),
        is_grown_by_others: fit::heir_manager(claim) == GROWN,
        stillness: stock.stillness(claim),
    };
    let marks = match opening {
        Opening::Copied(copy) => record.marks(copy),
        Opening::Undecided(node) => {
            record.node = node.map(str::to_owned);
            json!({RECORD: json!(record).to_string()})
        }
    };
    heir(
        claim.namespace(),
        &name,
        &json!({"annotations": marks}),
        &claim["spec"],
    )
}

pub fn open(keepers: &[Object], replica: &str) -> Next {
    let writes = keepers.iter().map(|keeper| Write::create(keeper, KEPT));
    Next::writes(
        writes,
        format!("create the claims that keep the old volumes of {replica}"),
    )
}

impl Record {
    /// The annotations that decide for a finished copy.
    fn marks(&mut self, copy: &Claim) -> Value {
        self.spec["volumeName"] = copy.volume().into();
        json!({RECORD: json!(self).to_string(), OUTCOME: Outcome::Copy.word()})
    }
}

impl<'a> Exchange<'a> {
    pub fn read(kept: &'a Claim) -> Option<Self> {
        let record = kept.annotation(RECORD).filter(|_| !kept.is_terminating())?;
        let record: Record = serde_json::from_str(record).ok()?;
        let mut outcomes = [Outcome::Copy, Outcome::Original].into_iter();
        let outcome = outcomes.find(|outcome| kept.annotation(OUTCOME) == Some(outcome.word()));
        (record.spec.is_object()).then_some(Self {
            kept,
            record,
            outcome,
        })
    }

    pub fn all(stock: Stock<'a>) -> Vec<Self> {
        let exchanges = stock.claims.iter().filter_map(Self::read);
        exchanges
            .filter(|exchange| is_claim_of(stock.owner, exchange.name()))
            .collect()
    }

    /// That of the claim whose volume is exchanged.
    pub fn name(&self) -> &str {
        &self.record.claim
    }

    pub fn original(&self, stock: Stock<'a>) -> Option<&'a Claim> {
        stock
            .claim(self.name())
            .filter(|claim| claim.uid() == self.record.uid && claim.volume() == self.kept.volume())
    }

    pub fn copy(&self, stock: Stock<'a>) -> Option<&'a Claim> {
        let copy = stock.claim(&self.record.copy);
        copy.filter(|copy| copies::original_name(copy) == Some(self.name()))
    }

    pub fn node(&self) -> Option<&str> {
        self.record.node.as_deref()
    }

    /// Whether a failure of its copy would still end it on the original volume.
    pub fn can_go_back(&self, stock: Stock<'a>) -> bool {
        let is_whole = (self.original(stock)).is_some_and(|claim| !claim.is_terminating());
        self.outcome.is_none() || (self.outcome == Some(Outcome::Copy) && is_whole)
    }

    fn annotate(&self, annotations: &Value, words: String) -> Next {
        let patch = json!({"metadata": {"annotations": annotations}});
        Next::write(Write::patch(self.kept, KEPT, patch), words)
    }

    pub fn choose_copy(mut self, copy: &Claim) -> Next {
        let marks = self.record.marks(copy);
        self.annotate(
            &marks,
            format!("record that the copy of {} is complete", self.name()),
        )
    }

    pub fn choose_original(&self, why: &str) -> Next {
        let words = format!("leave {} on its volume, since {why}", self.name());
        self.annotate(&json!({OUTCOME: Outcome::Original.word()}), words)
    }

    /// `Done` once the name is bound to the copy's volume.
    pub fn take_copy(&self, stock: Stock<'a>) -> Reading<Next> {
        let original = self.original(stock);
        let is_stale = original.is_some_and(|claim| {
            !stock.writers(claim).is_empty()
                || (!claim.is_terminating() && stock.stillness(claim) != self.record.stillness)
        });
        if is_stale {
            return Ok(self.choose_original("a pod may have written to it after the last copy"));
        }
        let copy = self.copy(stock);
        if self.can_go_back(stock) && copy.is_some_and(copies::has_failed) {
            return Ok(self.choose_original("its copy has failed"));
        }
        let new = Volume::read(stock, self.record.spec["volumeName"].text())?;
        if original.is_some() {
            finish!(Volume::read(stock, self.kept.volume())?.retain());
        }
        finish!(mover::remove(stock, copy.into_iter()));
        // In this order, whoever creates the claim next gets the copy, and never an empty volume.
        finish!(new.reserve(self.name(), original));
        let remove = |claim| volumes::remove_claim(stock, claim);
        finish!(original.map_or(Ok(Next::Done), remove)?);
        // The copy has lost its volume, so nobody's finalizer on it keeps the replica down.
        if let write @ Next::Write(..) = copy.map_or(Ok(Next::Done), remove)? {
            return Ok(write);
        }
        self.create(stock, &self.record.spec)
    }

    /// What is left after `take_copy`, for which no pod waits.
    pub fn keep_original(&self, stock: Stock<'a>) -> Reading<Next> {
        let old = Volume::read(stock, self.kept.volume())?;
        finish!(old.bind(self.kept)?);
        finish!(old.restore(self.kept));
        if let Some(claim) = stock.claim(self.name()) {
            finish!(Volume::read(stock, claim.volume())?.restore(claim));
        }
        let words = format!("keep the old volume as the claim {}", self.kept.name());
        Ok(self.annotate(&json!({RECORD: null, OUTCOME: null}), words))
    }

    /// Leaves all as it was before the exchange.
    pub fn undo(&self, stock: Stock<'a>, manager: &str) -> Reading<Next> {
        if let Some(copy) = self.copy(stock).filter(|copy| !copy.volume().is_empty())
            && let Some(new) = Volume::find(stock, copy.volume())?
            && new.is_in_passage([self.name(), copy.name()])
        {
            finish!(new.bind(copy)?);
            finish!(new.restore(copy));
        }
        finish!(mover::remove(stock, self.copy(stock).into_iter()));
        let old = Volume::read(stock, self.kept.volume())?;
        match self.original(stock) {
            Some(claim) if !claim.is_terminating() => finish!(hold::release(claim)),
            // No deletion can be taken back, so the claim is made anew.
            original => {
                finish!(old.reserve(self.name(), original));
                if let Some(claim) = original {
                    finish!(hold::take_writers_down(stock, claim)?);
                    finish!(volumes::remove_claim(stock, claim)?);
                }
                finish!(self.create(stock, &self.kept["spec"])?);
            }
        }
        if let Some(claim) = stock.claim(self.name()) {
            finish!(old.restore(claim));
            if let Some(applied) = self
                .record
                .applied
                .as_ref()
                .filter(|_| !fields::has_manager(claim, manager))
            {
                let body = heir(claim.namespace(), claim.name(), applied, &applied["spec"])
                    .edit(|body| body["metadata"].forget("ownerReferences"));
                let words = format!("apply to {} what it had from its manifest", claim.name());
                return Ok(Next::write(
                    Write::apply(&body, Some(claim), manager),
                    words,
                ));
            }
        }
        let words = format!("delete the claim {}, which has no volume", self.kept.name());
        Ok(Next::write(Write::delete(self.kept), words))
    }

    /// `Done` once a claim of the name is bound to the volume that `spec` names.
    fn create(&self, stock: Stock, spec: &Value) -> Reading<Next> {
        let (name, volume) = (self.name(), spec["volumeName"].text());
        let Some(claim) = stock.claim(name) else {
            let claim = heir(self.kept.namespace(), name, &self.record.metadata, spec);
            let manager = if self.record.is_grown_by_others {
                GROWN
            } else {
                CLAIMS
            };
            let words = format!("create the claim {name} for the volume {volume}");
            return Ok(Next::write(Write::create(&claim, manager), words));
        };
        if !["", volume].contains(&claim.volume()) {
            let cause = format!(
                "someone has created the claim {name} on another volume than {volume}, which has its data"
            );
            let remedy = "stop its pods and delete that claim";
            return Err(Reason::ClaimsLost.finding(cause).remedy(remedy).into());
        }
        volumes::await_binding(stock, claim)
    }
}
