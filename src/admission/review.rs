//! What the guard answers to one request.

use std::collections::BTreeMap;

use k8s_openapi::jiff::SignedDuration;
use serde_json::json;

use super::{
    agenda::{Trust, arrange, swap},
    claims,
    holds::SELECTOR,
    progress, rolls,
};
use crate::{
    model::{
        Capture, Mover, Notice, NoticeKind, Policy, Profile,
        annotations::{self, MOVED_FROM},
        digest,
        fields::{self, SCRATCH},
        guard::{CAPTURE, MANAGER, SERVICE_ACCOUNTS},
        prelude::*,
    },
    ownership::managers::may_be_an_operator,
    rollout::{
        classify::Forbidden,
        foreign, journal,
        moves::Moves,
        permissions::{self, Right},
    },
};

/// A migration's Lease that is older than this has lost its runner, and must keep nobody from healing the set.
const ABANDONED: SignedDuration = SignedDuration::from_secs(30);

pub struct Update {
    pub old: Object,
    pub new: Object,
    /// The field manager, if the request names one or has changed anything.
    pub manager: Option<String>,
    pub user: String,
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

fn retry(workload: &Object) -> Response {
    let cause = format!(
        "repot is replacing this {} under its pods",
        workload.kind().name
    );
    let remedy = "try again in a moment";
    Response::Deny(Reason::MigrationOpen.finding(cause).remedy(remedy))
}

fn is_being_replaced(seen: &Observed, set: &Workload) -> Reading<bool> {
    let renewed = seen
        .get(&journal::lease(&set.target()))?
        .and_then(|lease| lease["spec"]["renewTime"].time());
    renewed.map_or(Ok(false), |time| {
        Ok(seen.now()?.duration_since(time) < ABANDONED)
    })
}

pub fn creation(seen: &Observed, set: &Workload) -> Reading<Response> {
    let named = annotations::moved_from(set);
    if let Some(old) = named.map_or(Ok(None), |named| seen.get_if_permitted(&named))? {
        let cause = format!(
            "it would start without the data of {}, since only a sync follows {MOVED_FROM}",
            old.id()
        );
        let remedy = "keep the name, or make this change with `repot apply --adopt`";
        return Ok(Response::Deny(
            Reason::StorageLeftBehind.finding(cause).remedy(remedy),
        ));
    }
    Ok(if !set.name().is_empty() && is_being_replaced(seen, set)? {
        retry(set)
    } else {
        Response::Pass
    })
}

impl Update {
    pub fn new(old: Object, new: Object, named: &str, user: &str) -> Self {
        let touched = fields::entries(&new)
            .iter()
            .filter(|entry| !fields::entries(&old).contains(entry))
            .max_by_key(|entry| entry["time"].text());
        let manager = Some(named)
            .filter(|name| !name.is_empty())
            .or(touched.map(|entry| entry["manager"].text()))
            .map(str::to_owned);
        Self {
            old,
            new,
            manager,
            user: user.to_owned(),
        }
    }

    /// Whether it comes from whoever wrote the selector, or a claim's access modes, and so stands for all that they asked before.
    pub fn is_by_writer(&self) -> bool {
        let field = match self.old.group_kind().1 {
            "PersistentVolumeClaim" => ["spec", "accessModes"],
            "NetworkPolicy" => ["spec", "podSelector"],
            _ => SELECTOR,
        };
        self.manager
            .as_deref()
            .is_some_and(|manager| fields::owners(&self.old, &field).contains(&manager))
    }

    /// The user, if it is an operator and neither a person nor a tool that deploys.
    pub fn operator(&self) -> Option<String> {
        let is_account = self.user.starts_with(SERVICE_ACCOUNTS);
        let is_operator = match self.old.controller() {
            Some(_) => is_account || self.is_by_writer(),
            None => is_account && self.manager.as_deref().is_some_and(may_be_an_operator),
        };
        is_operator.then(|| self.user.clone())
    }

    /// Leaves out the annotations, in which some operators keep the object's last version.
    pub fn digest(&self) -> String {
        digest(&(self.old.uid(), &self.new["spec"], self.new.labels()))
    }

    pub fn capture(&self) -> Capture {
        Capture {
            set: fields::with_owners(&self.new),
            replicas: self.old.as_workload().replicas().unwrap_or_default(),
            operator: self.operator(),
        }
    }

    /// The live set with the capture's digest. Its writer sees that nothing has changed yet.
    pub fn captured(&self) -> Response {
        // The guard's own write to the status is no conflict.
        let based_on = if progress::is_capturing(&self.old) {
            &self.old
        } else {
            &self.new
        };
        let admitted = self
            .old
            .annotated(CAPTURE, Some(&self.digest()))
            .edit(|body| body["metadata"]["resourceVersion"] = based_on.resource_version().into());
        let deed = match self.old.group_kind().1 {
            "PersistentVolumeClaim" => {
                "copy the claim's data, and stop its pods for the last of it".to_owned()
            }
            kind => format!("replace the {kind} under its running pods"),
        };
        let cause = format!("Kubernetes forbids this update, so repot will {deed}");
        let remedy = format!("`repot status -n {}` follows it", self.old.namespace());
        Response::Admit(
            admitted,
            Some(Reason::UpdateForbidden.finding(cause).remedy(remedy)),
        )
    }

    /// The answer to an update that Kubernetes allows.
    pub fn allowed(&self) -> Response {
        self.superseding(CAPTURE, self.is_by_writer())
    }

    pub(super) fn superseding(&self, key: &str, supersedes: bool) -> Response {
        if supersedes && self.new.annotation(key).is_some() {
            Response::Admit(self.new.annotated(key, None), None)
        } else {
            Response::Pass
        }
    }

    /// Why an update that Kubernetes allows has to be refused, if it leaves storage behind.
    pub fn storage_refusal(&self, seen: &Observed) -> Reading<Option<(Finding, Notice)>> {
        let Self { old, new, .. } = self;
        let check = |policy: Policy| {
            Halt::catch(foreign::check_storage(
                seen,
                old.as_workload(),
                new.as_workload(),
                &policy,
            ))
        };
        // Most updates pass without a read.
        if check(Policy::default())?.is_ok() {
            return Ok(None);
        }
        let Err(mut findings) = check(foreign::policy_by_cluster(seen, new, &[])?)? else {
            return Ok(None);
        };
        let (finding, owner) = (findings.remove(0), foreign::owner(seen, old)?);
        let notice = Notice::new(NoticeKind::Refused, old, owner, finding.clone());
        Ok(Some((finding, notice)))
    }

    pub fn classify(&self, seen: &Observed) -> Reading<UpdateKind> {
        let Self { old, new, .. } = self;
        if new.is(&Kind::CLAIM) {
            return self.of_claim(seen);
        }
        if old["spec"] == new["spec"] {
            return Ok(UpdateKind::Allowed);
        }
        if old.annotation(CAPTURE) == Some(&self.digest()) && !old.is_terminating() {
            return Ok(UpdateKind::Answered(self.captured()));
        }
        // The update would land on a doomed object, undo its `Retain`, or carry that along.
        if (old.is_terminating() || fields::has_manager(old, SCRATCH))
            && is_being_replaced(seen, old.as_workload())?
        {
            return Ok(UpdateKind::Answered(retry(old)));
        }
        let rest = |set: &Workload| {
            set.edit(|body| {
                body["spec"].forget("template");
                body["spec"].forget("replicas");
            })
        };
        let may_be_forbidden =
            new.is(&Kind::STATEFUL_SET) || old["spec"]["selector"] != new["spec"]["selector"];
        let differences = Forbidden::between(&rest(old.as_workload()), &rest(new.as_workload()));
        let Some(forbidden) = differences.filter(|_| may_be_forbidden) else {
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
            foreign::policy_by_cluster(seen, new, &[])?,
            foreign::owner(seen, old)?.cloned(),
        ))
    }

    /// Checks the migration, and gives the powers that its requester must have.
    pub fn preflight(
        &self,
        seen: &Observed,
        profiles: &[Profile],
        mover: &Mover,
    ) -> Reading<Vec<Right>> {
        let (old, new) = (self.old.as_workload(), self.new.as_workload());
        let captures = &BTreeMap::new();
        let trust = Trust {
            profiles,
            mover,
            captures,
        };
        rolls::check_approval_stays(seen, old, new, profiles)?;
        if new.is(&Kind::CLAIM) {
            claims::journals(seen, old.as_claim(), Some(&self.capture()), trust, &[])?;
            return Ok(permissions::OF_A_PLAIN_MOVE.into());
        }
        check_argo(seen, old, new)?;
        let swaps = [swap(seen, old, &self.capture())?];
        let agenda = arrange(seen, old.namespace(), &swaps, trust, &[])?;
        let journals = agenda.journals.iter();
        let (own, members): (Vec<_>, Vec<_>) = journals
            .filter_map(|journal| Some((journal, journal.member(&old.id())?)))
            .unzip();
        let mut planned = members.iter().filter_map(|member| member.moves.as_ref());
        if new.first_rolling_ordinal() > new.ordinals().start && planned.any(Moves::copies) {
            let cause =
                "its partition would hold claims back, and the guard does not move them later";
            let finding = Reason::ClaimCannotFollow.finding(cause);
            return Err(finding.remedy("set the partition to 0").into());
        }
        let mut powers =
            all(own.iter().map(|journal| permissions::powers(seen, journal)))?.concat();
        let policy = foreign::policy_by_cluster(seen, new, profiles)?;
        powers.extend(rolls::voucher(seen, new, &policy, profiles)?.map(|_| permissions::EXEC[0]));
        Ok(powers)
    }
}

/// Argo CD takes an ownerless pod that has an Application's tracking label for one that has left Git.
/// One that tracks by annotation does not, and that annotation may first come with this very update.
fn check_argo(seen: &Observed, set: &Workload, next: &Object) -> Reading<()> {
    let labels = set.template_labels();
    let keys = ["app.kubernetes.io/instance", "argocd.argoproj.io/instance"].iter();
    let tracked: Vec<_> = keys.filter_map(|key| labels.get(*key)).collect();
    let is_annotated = |form: &Object| form.annotation("argocd.argoproj.io/tracking-id").is_some();
    if tracked.is_empty() || is_annotated(set) || is_annotated(next) {
        return Ok(());
    }
    let prunes_them = |app: &&Object| {
        let names = [
            app.name().to_owned(),
            format!("{}_{}", app.namespace(), app.name()),
        ];
        app["spec"]["syncPolicy"]["automated"]["prune"] == json!(true)
            && tracked.iter().any(|value| names.contains(value))
    };
    match seen.list(&Kind::APPLICATION, "")?.iter().find(prunes_them) {
        Some(app) => {
            let cause = format!(
                "its pods carry the tracking label of the {}, which would prune them while they have no owner",
                app.id()
            );
            let remedy = "have Argo CD track by annotation, or turn its automated pruning off for this change";
            Err(Reason::OwnedByTool.finding(cause).remedy(remedy).into())
        }
        None => Ok(()),
    }
}
