//! What the guard answers to one request.

use k8s_openapi::jiff::SignedDuration;
use serde_json::json;

use super::{
    agenda::{arrange, swap},
    holds::{self, SELECTOR, is_moving, selector},
};
use crate::{
    health::pods,
    model::{
        Capture, Finding, Halt, Json, Kind, Notice, NoticeKind, Object, Observed, Policy, Reading,
        Refusal, Services, Write, all, digest,
        fields::{self, SCRATCH},
        guard::{CAPTURE, HELD, MANAGER},
        labels::includes,
        workload::{self, is_ready},
    },
    rollout::{classify::Forbidden, foreign, journal, permissions},
    traffic::{FORM, IDENTITY},
};

/// A migration's Lease that is older than this has lost its runner, and must keep nobody from healing the set.
const ABANDONED: SignedDuration = SignedDuration::from_secs(30);

pub struct Update {
    pub old: Object,
    pub new: Object,
    /// The field manager, if the request names one or has changed anything.
    pub manager: Option<String>,
}

pub enum Response {
    Pass,
    /// This object is stored in place of the requested one.
    Admit(Object, Option<Finding>),
    Deny(Finding),
}

/// What an update of a workload is.
pub enum UpdateKind {
    Answered(Response),
    Allowed,
    Forbidden(Forbidden, Policy, Option<Object>),
}

fn retry() -> Response {
    Response::Deny(
        Finding::new("repot is replacing this StatefulSet under its pods")
            .remedy("try again in a moment"),
    )
}

fn is_being_replaced(seen: &Observed, set: &Object) -> Reading<bool> {
    let renewed = seen
        .get(&journal::lease(&set.target()))?
        .and_then(|it| pods::time(&it["spec"]["renewTime"]));
    renewed.map_or(Ok(false), |it| {
        Ok(seen.now()?.duration_since(it) < ABANDONED)
    })
}

pub fn creation(seen: &Observed, set: &Object) -> Reading<Response> {
    Ok(if !set.name().is_empty() && is_being_replaced(seen, set)? {
        retry()
    } else {
        Response::Pass
    })
}

impl Update {
    pub fn new(old: Object, new: Object, named: &str) -> Self {
        let touched = fields::entries(&new)
            .iter()
            .filter(|it| !fields::entries(&old).contains(it))
            .max_by_key(|it| it["time"].text());
        let manager = Some(named)
            .filter(|it| !it.is_empty())
            .or(touched.map(|it| it["manager"].text()))
            .map(str::to_owned);
        Self { old, new, manager }
    }

    /// Whether it comes from whoever wrote the selector, and so stands for all that they asked before.
    pub fn is_by_writer(&self) -> bool {
        self.manager
            .as_deref()
            .is_some_and(|it| fields::owners(&self.old, &SELECTOR).contains(&it))
    }

    /// Leaves out the annotations, in which some operators keep the object's last version.
    pub fn digest(&self) -> String {
        digest(&(self.old.uid(), &self.new["spec"], self.new.labels()))
    }

    pub fn capture(&self) -> Capture {
        Capture {
            set: fields::with_owners(&self.new),
            replicas: self.old["spec"]["replicas"].number(),
        }
    }

    /// The live set with the capture's digest. Its writer sees that nothing has changed yet.
    pub fn captured(&self) -> Response {
        let admitted = self
            .old
            .annotated(CAPTURE, Some(&self.digest()))
            .edit(|body| body["metadata"]["resourceVersion"] = self.new.resource_version().into());
        let cause = "Kubernetes forbids this update, so repot will replace the StatefulSet under its running pods";
        let remedy = format!("`repot status -n {}` follows it", self.old.namespace());
        Response::Admit(admitted, Some(Finding::new(cause).remedy(remedy)))
    }

    /// The answer to an update that Kubernetes allows.
    pub fn allowed(&self) -> Response {
        self.superseding(CAPTURE, self.is_by_writer())
    }

    fn superseding(&self, key: &str, supersedes: bool) -> Response {
        if supersedes && self.new.annotation(key).is_some() {
            Response::Admit(self.new.annotated(key, None), None)
        } else {
            Response::Pass
        }
    }

    /// Why an update that Kubernetes allows has to be refused, if it leaves storage behind.
    pub fn storage_refusal(&self, seen: &Observed) -> Reading<Option<(Finding, Notice)>> {
        let Self { old, new, .. } = self;
        let check = |policy| Halt::catch(foreign::check_storage(seen, old, new, policy));
        // Most updates pass without a read.
        if check(Policy::default())?.is_ok() {
            return Ok(None);
        }
        let Err(mut findings) = check(foreign::policy_by_cluster(seen, new)?)? else {
            return Ok(None);
        };
        let (finding, owner) = (findings.remove(0), foreign::owner(seen, old)?);
        let notice = Notice::new(NoticeKind::Refused, old, owner, finding.clone());
        Ok(Some((finding, notice)))
    }

    pub fn classify(&self, seen: &Observed) -> Reading<UpdateKind> {
        let Self { old, new, .. } = self;
        if old["spec"] == new["spec"] || !new.is(&Kind::STATEFUL_SET) {
            return Ok(UpdateKind::Allowed);
        }
        if old.annotation(CAPTURE) == Some(&self.digest()) && !old.is_terminating() {
            return Ok(UpdateKind::Answered(self.captured()));
        }
        // The update would land on a doomed object, undo its `Retain`, or carry that along.
        if (old.is_terminating() || fields::has_manager(old, SCRATCH))
            && is_being_replaced(seen, old)?
        {
            return Ok(UpdateKind::Answered(retry()));
        }
        let rest = |set: &Object| {
            set.edit(|body| {
                body["spec"].forget("template");
                body["spec"].forget("replicas");
            })
        };
        let Some(forbidden) = Forbidden::between(&rest(old), &rest(new)) else {
            return Ok(UpdateKind::Allowed);
        };
        let unconditional = new.edit(|body| body["metadata"].forget("resourceVersion"));
        if !seen
            .dry_run(Write::replace(&unconditional, MANAGER))?
            .is_err_and(Refusal::is_forbidden_update)
        {
            return Ok(UpdateKind::Allowed);
        }
        Ok(UpdateKind::Forbidden(
            forbidden,
            foreign::policy_by_cluster(seen, new)?,
            foreign::owner(seen, old)?.cloned(),
        ))
    }

    /// Checks the migration, and gives the powers that its requester must have.
    pub fn preflight(
        &self,
        seen: &Observed,
    ) -> Reading<Vec<(&'static str, &'static str, &'static str)>> {
        let namespace = self.old.namespace();
        check_argo(seen, &self.old, &self.new)?;
        let plan = arrange(
            seen,
            namespace,
            &[swap(seen, &self.old, &self.capture())?],
            &[],
        )?;
        Ok(all(plan
            .journals
            .iter()
            .filter(|it| it.member(&self.old.id()).is_some())
            .map(|it| permissions::powers(seen, it)))?
        .concat())
    }

    pub fn of_service(&self, seen: &Observed) -> Reading<Response> {
        let Self { old, new, .. } = self;
        let is_changed = selector(old) != selector(new);
        let holding = || {
            new.annotated(HELD, Some(&new["spec"]["selector"].to_string()))
                .edit(|body| body["spec"]["selector"] = old["spec"]["selector"].clone())
        };
        if is_moving(old) && !selector(new).is_empty() {
            // Whoever sends the whole Service, or applies it, says what its selector is to be.
            let is_apply = self
                .manager
                .as_deref()
                .is_some_and(|it| fields::applied_entry(new, it).is_some());
            if !is_changed && is_moving(new) && !(is_apply && self.is_by_writer()) {
                return Ok(Response::Pass);
            }
            let others = fields::entries(new)
                .iter()
                .filter(|it| it["manager"] != MANAGER);
            let admitted = holding().edit(|body| {
                body["metadata"]["labels"][FORM] = old["metadata"]["labels"][FORM].clone();
                body["metadata"]["managedFields"] = others
                    .chain(fields::applied_entry(old, MANAGER))
                    .cloned()
                    .collect();
            });
            return Ok(Response::Admit(
                admitted,
                Some(holds::explain(&selector(new))),
            ));
        }
        if is_changed && self.loses_pods(seen)? {
            return Ok(Response::Admit(
                holding(),
                Some(holds::explain(&selector(new))),
            ));
        }
        Ok(self.superseding(HELD, is_changed || self.is_by_writer()))
    }

    /// A move to other pods that are ready, or from one pod of a set to another, is meant, and passes.
    fn loses_pods(&self, seen: &Observed) -> Reading<bool> {
        let (old, new, namespace) = (
            selector(&self.old),
            selector(&self.new),
            self.old.namespace(),
        );
        let is_failover = old
            .keys()
            .chain(new.keys())
            .all(|key| old.get(key) == new.get(key) || IDENTITY.contains(&key.as_str()));
        if old.is_empty()
            || new.is_empty()
            || is_failover
            || foreign::policy_by_cluster(seen, &self.new)?.services == Services::Immediate
        {
            return Ok(false);
        }
        let lists = all([Kind::POD, Kind::STATEFUL_SET].map(|kind| seen.list(&kind, namespace)))?;
        let has_other_pods = lists[0]
            .iter()
            .any(|pod| is_ready(pod) && includes(&pod.labels(), &new));
        let lost = lists[0].iter().filter(|pod| {
            let labels = pod.labels();
            workload::is_active(pod)
                && labels.contains_key(IDENTITY[1])
                && includes(&labels, &old)
                && !includes(&labels, &new)
        });
        let verdicts = all(lost.map(|pod| {
            let Some(set) = lists[1].iter().find(|set| pod.is_controlled_by(set)) else {
                return Ok(!has_other_pods);
            };
            let successor = pod
                .labels()
                .into_iter()
                .chain(workload::template_labels(set))
                .collect();
            Ok((!has_other_pods || includes(&successor, &new))
                && foreign::policy_by_cluster(seen, set)?.services != Services::Immediate)
        }))?;
        Ok(verdicts.contains(&true))
    }
}

/// Argo CD takes an ownerless pod that has an Application's tracking label for one that has left Git.
/// One that tracks by annotation does not, and that annotation may first come with this very update.
fn check_argo(seen: &Observed, set: &Object, next: &Object) -> Reading<()> {
    let labels = workload::template_labels(set);
    let tracked: Vec<_> = ["app.kubernetes.io/instance", "argocd.argoproj.io/instance"]
        .iter()
        .filter_map(|key| labels.get(*key))
        .collect();
    let is_annotated = |form: &Object| form.annotation("argocd.argoproj.io/tracking-id").is_some();
    if tracked.is_empty() || is_annotated(set) || is_annotated(next) {
        return Ok(());
    }
    let prunes_them = |it: &&Object| {
        let names = [
            it.name().to_owned(),
            format!("{}_{}", it.namespace(), it.name()),
        ];
        it["spec"]["syncPolicy"]["automated"]["prune"] == json!(true)
            && tracked.iter().any(|value| names.contains(value))
    };
    match seen.list(&Kind::APPLICATION, "")?.iter().find(prunes_them) {
        Some(it) => Err(Finding::new(format!("its pods carry the tracking label of the {}, which would prune them while they have no owner", it.id())).remedy("have Argo CD track by annotation, or turn its automated pruning off for this change").into()),
        None => Ok(()),
    }
}
