//! The steps of a Service's move, each with its test for done.
//!
//! Pods and Services reach the EndpointSlice controller on separate watches, so it may act on a new
//! selector with old pods, or the reverse. Each step therefore waits for proof that the controller
//! has seen the last. A Service's labels are copied to its slices, so a label written with the
//! selector proves the selector. A throwaway Service that lists the pods proves their labels.

use std::{collections::HashSet, fmt};

use serde_json::json;

use super::{
    forms::{Bridge, Move, routed},
    pod_change::MARK,
};
use crate::model::{
    FieldSet,
    fields::{SCRATCH, changes_nothing},
    labels::{self, demanding, includes, show},
    prelude::*,
};

/// The label that tells which form of which move a Service has.
pub const FORM: &str = "repot.dev/move";

/// What a probe's name has before the start of its Service's UID.
pub const PROBE: &str = "repot-probe-";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServiceStep {
    Hold,
    Mark,
    Probe(Form),
    Point(Form),
    Unmark,
    DropProbe,
    Release,
}

/// How far a Service has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    Old,
    Held,
    Marked,
    Relabelled,
    /// In its last form, or gone.
    Released,
}

impl ServiceStep {
    /// The steps of a bridge that come before the pods are relabelled.
    pub const APPROACH: [Self; 3] = [
        Self::Mark,
        Self::Probe(Form::Marked),
        Self::Point(Form::Marked),
    ];
    /// Those that come after.
    pub const EXIT: [Self; 4] = [
        Self::Probe(Form::Relabelled),
        Self::Point(Form::Relabelled),
        Self::Unmark,
        Self::DropProbe,
    ];
}

impl fmt::Display for ServiceStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Hold => "hold its selector and ports for the rollout",
            Self::Mark => "give its pods a temporary label",
            Self::Probe(Form::Marked) => "probe for the temporary label",
            Self::Probe(_) => "probe for the new labels",
            Self::Point(Form::Marked) => "select by the temporary label",
            Self::Point(_) => "select by the new labels",
            Self::Unmark => "take the temporary label off its pods",
            Self::DropProbe => "remove the probe",
            Self::Release => "release the held changes",
        })
    }
}

impl Move {
    pub fn next(&self, step: ServiceStep, seen: &Observed, manager: &str) -> Reading<Next> {
        let live = seen
            .service(&self.last.target())?
            .filter(|live| live.uid() == self.uid);
        let reached = live.map_or(Ok(Form::Released), |live| self.reached(seen, live, manager))?;
        let apply = |body: &Object, words: String| {
            Next::write(Write::apply(body, live.map(|live| &live.0), manager), words)
        };
        let point = |form, selector: &Labels| {
            let words = format!("{step} ({})", show(selector));
            apply(&self.form(form, selector), words)
        };
        let words = step.to_string();
        let bridge = self.bridge.as_ref().filter(|bridge| bridge.is_crossed);
        Ok(match (step, bridge, live) {
            (ServiceStep::Hold, ..) if reached == Form::Old => {
                point(Form::Held, &self.first.as_service().selector())
            }
            (ServiceStep::Hold, _, Some(live)) if reached == Form::Held => proof(seen, live, &[])?,
            (ServiceStep::Mark, Some(bridge), _) if reached < Form::Relabelled => {
                let mut unmarked = self.pods(seen, &bridge.from)?;
                let new = self.pods(seen, &bridge.to)?.into_iter();
                unmarked.extend(new.filter(|pod| !includes(&pod.labels(), &bridge.from)));
                unmarked.retain(|pod| pod.is_active() && !includes(&pod.labels(), &self.mark()));
                Next::writes(unmarked.iter().map(|pod| self.marking(pod)), words)
            }
            (ServiceStep::Probe(form), Some(bridge), _) if reached < form => {
                self.probe(seen, form, bridge)?
            }
            (ServiceStep::Point(form), Some(bridge), _) if reached < form => {
                let mut selector = self.selector(form, bridge);
                selector.extend(bridge.kept.clone());
                point(form, &selector)
            }
            (ServiceStep::Point(form), _, Some(live)) if reached == form => proof(seen, live, &[])?,
            (ServiceStep::Unmark, ..) => {
                let marked = self.pods(seen, &self.mark())?;
                Next::writes(
                    marked.iter().map(|pod| unmarking(pod, &self.mark_key())),
                    words,
                )
            }
            (ServiceStep::DropProbe, ..) => {
                let probe = self.probe_service(Form::Marked, &self.mark()).target();
                let probe = seen.get(&probe)?.filter(|probe| !probe.is_terminating());
                Next::writes(probe.map(Write::delete), words)
            }
            (ServiceStep::Release, _, Some(live)) if reached < Form::Released => {
                // The controller must know the new pods before it hears of a selector for them alone.
                let mut pods = self.pods(seen, &live.selector())?;
                pods.retain(|pod| includes(&pod.labels(), &self.last.as_service().selector()));
                match proof(seen, live, &pods)? {
                    Next::Done => apply(&self.last, words),
                    wait => wait,
                }
            }
            _ => Next::Done,
        })
    }

    /// The move that takes the Service back to its old selector and ports.
    pub fn reversed(&self, seen: &Observed, manager: &str) -> Reading<Self> {
        let reached = seen
            .service(&self.last.target())?
            .map_or(Ok(Form::Old), |live| self.reached(seen, live, manager))?;
        let bridge = self.bridge.clone().map(|bridge| Bridge {
            from: bridge.to,
            to: bridge.from,
            kept: bridge.kept,
            is_crossed: reached > Form::Held,
        });
        Ok(Self {
            bridge,
            last: routed(self.first.as_service(), &self.old),
            ..self.clone()
        })
    }

    /// The write that gives a pod the bridge's temporary label.
    pub fn marking(&self, pod: &Pod) -> Write {
        Write::patch(pod, SCRATCH, json!({"metadata": {"labels": self.mark()}}))
    }

    /// The headless Service that proves what the EndpointSlice controller knows of the pods.
    pub fn probe_service(&self, form: Form, selector: &Labels) -> Object {
        Object::new(json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {
                "name": format!("{PROBE}{:.8}", self.uid),
                "namespace": self.last.namespace(),
                "labels": {FORM: self.stamp(form)},
            },
            "spec": {"clusterIP": "None", "selector": selector},
        }))
    }

    fn probe(&self, seen: &Observed, form: Form, bridge: &Bridge) -> Reading<Next> {
        let selector = self.selector(form, bridge);
        let wanted = self.probe_service(form, &selector);
        match seen.get(&wanted.target())? {
            Some(probe) if includes(&probe.labels(), &wanted.labels()) => {
                proof(seen, probe.as_service(), &self.pods(seen, &selector)?)
            }
            other => Ok(Next::write(
                Write::apply(&wanted, other, SCRATCH),
                ServiceStep::Probe(form).to_string(),
            )),
        }
    }

    fn reached(&self, seen: &Observed, live: &Object, manager: &str) -> Reading<Form> {
        let stamp = live.label(FORM);
        if let Some(form) = [Form::Held, Form::Marked, Form::Relabelled]
            .into_iter()
            .find(|form| self.stamp(*form) == stamp)
        {
            return Ok(form);
        }
        let predicted = seen.dry_run(Write::apply(&self.last, None, manager))?;
        Ok(
            if predicted.is_ok_and(|answer| changes_nothing(live, answer, manager)) {
                Form::Released
            } else {
                Form::Old
            },
        )
    }

    /// An open journal finds its place by this label, so its text never changes.
    fn stamp(&self, form: Form) -> String {
        let word = match form {
            Form::Old => "old",
            Form::Held => "held",
            Form::Marked => "marked",
            Form::Relabelled => "relabelled",
            Form::Released => "released",
        };
        format!("{}-{word}", self.id())
    }

    fn form(&self, form: Form, selector: &Labels) -> Object {
        self.first.edit(|body| {
            body["metadata"]["labels"][FORM] = self.stamp(form).into();
            body["spec"]["selector"] = json!(selector);
        })
    }

    fn selector(&self, form: Form, bridge: &Bridge) -> Labels {
        if form == Form::Marked {
            self.mark()
        } else {
            bridge.to.clone()
        }
    }

    fn mark_key(&self) -> String {
        format!("{MARK}{}", self.last.name())
    }

    pub fn mark(&self) -> Labels {
        [(self.mark_key(), "true".to_owned())].into()
    }

    fn pods<'a>(&self, seen: &'a Observed, selector: &Labels) -> Reading<Vec<&'a Pod>> {
        let pods = seen.select_pods(self.last.namespace(), demanding(selector))?;
        Ok(pods.iter().collect())
    }
}

pub fn unmarking(pod: &Pod, key: &str) -> Write {
    Write::patch(pod, SCRATCH, json!({"metadata": {"labels": {key: null}}}))
}

/// Whether the Service is in a move of this manager's.
pub fn is_held_by(service: &Service, manager: &str) -> bool {
    FieldSet::applied_by(service, manager).holds(&["metadata", "labels", FORM])
}

/// The write that takes a move's label off a Service whose move will not be finished.
pub fn unmark(service: &Service) -> Option<Write> {
    let patch = json!({"metadata": {"labels": {FORM: null}}});
    (service.is(&Kind::SERVICE) && service.labels().contains_key(FORM))
        .then(|| Write::patch(service, SCRATCH, patch))
}

/// Waits until a Service's slices show its present form, and list those of `pods` that are ready.
pub fn proof(seen: &Observed, service: &Service, pods: &[&Pod]) -> Reading<Next> {
    let own = json!({
        "kubernetes.io/service-name": service.name(),
        "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io",
    });
    let slices = seen.select(
        &Kind::ENDPOINT_SLICE,
        service.namespace(),
        demanding(&labels::read(&own)),
    )?;
    let is_current =
        |slice: &Object| slice["metadata"]["labels"][FORM] == service["metadata"]["labels"][FORM];
    let endpoints = slices.iter().flat_map(|slice| slice["endpoints"].items());
    let uids = endpoints.map(|endpoint| endpoint["targetRef"]["uid"].text());
    let listed: HashSet<_> = uids.collect();
    if !slices.is_empty()
        && slices.iter().all(is_current)
        && pods
            .iter()
            .all(|pod| !pod.is_ready() || listed.contains(pod.uid()))
    {
        return Ok(Next::Done);
    }
    let cause = "the EndpointSlice controller has not seen the last step";
    Ok(Next::wait(service.id(), cause))
}

/// Ends the hold of a Service that left the revision in the middle of its move.
pub fn let_go(left: &Object) -> Option<Task> {
    unmark(left.as_service()).map(|write| Task::groundwork(write, "remove a temporary label"))
}
