//! Answers one admission request. Whatever fails here leaves the request as if there were no guard.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Guard, captures,
    refusals::{Refusals, Remembered},
};
use crate::{
    admission::{
        deletion::Deletion,
        progress,
        review::{self, Response, Update, UpdateKind},
        rolls,
    },
    cluster::Trouble,
    model::{
        Attempts, Health, Notice, NoticeKind, Permission, Phase, Policy, Strategy,
        guard::{CAPTURE, MANAGER},
        prelude::*,
    },
    observe::decide,
    report::{Recorder, log, printable},
    rollout::{
        classify::Forbidden,
        foreign,
        permissions::{EXEC, Right},
    },
    traffic::selects_pods,
};

/// What the webhook registers, in seconds.
pub const TIMEOUT: u64 = 10;
const DEADLINE: Duration = Duration::from_secs(TIMEOUT - 3);

pub struct Review<'a> {
    pub guard: &'a Guard,
    pub refusals: &'a Refusals,
    /// The `request` of an `AdmissionReview`.
    pub request: &'a Value,
}

impl Review<'_> {
    pub async fn respond(&self) -> Value {
        let late = || Trouble::Passing(Reason::ClusterBusy.finding("it took too long"));
        let parts: &[&str] = if self.is_of_status() {
            &["status"]
        } else {
            &["metadata", "spec"]
        };
        let answer = tokio::time::timeout(DEADLINE, self.answer())
            .await
            .unwrap_or_else(|_| Err(late()));
        let say = |finding: &Finding| format!("repot: {}", printable(&finding.brief()));
        let mut response = json!({"uid": self.request["uid"], "allowed": true});
        match answer {
            Ok(Response::Pass) => {}
            Ok(Response::Admit(object, warning)) => {
                let replace = |key: &&str| json!({"op": "add", "path": format!("/{key}"), "value": object[key]});
                let patch: Vec<_> = parts.iter().map(replace).collect();
                response["patchType"] = "JSONPatch".into();
                response["patch"] = STANDARD.encode(json!(patch).to_string()).into();
                response["warnings"] = warning.iter().map(say).collect();
            }
            Ok(Response::Deny(finding)) => {
                response["allowed"] = false.into();
                response["status"] = json!({"code": 403, "message": say(&finding)});
            }
            Err(trouble) => {
                let warning = say(&Reason::NotVerified.finding(format!(
                    "the guard could not check this request: {}",
                    Finding::from(trouble)
                )));
                tracing::warn!("{warning}");
                if self.has_effect() && self.request["oldObject"].is_object() {
                    let recorder = Recorder::start(
                        self.guard.cluster.clone(),
                        &Object::new(self.request["oldObject"].clone()),
                        &self.guard.instance,
                    );
                    recorder.record(&Health::new(Phase::Stalled, "Unchecked", &warning));
                }
                response["warnings"] = json!([warning]);
            }
        }
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }

    fn has_effect(&self) -> bool {
        self.request["dryRun"] != true
    }

    fn is_of_status(&self) -> bool {
        self.request["subResource"] == "status"
    }

    async fn answer(&self) -> Result<Response, Trouble> {
        let cluster = &self.guard.cluster;
        let manager = self.request["options"]["fieldManager"].text();
        let [old, new] = ["oldObject", "object"].map(|key| Object::new(self.request[key].clone()));
        let user = self.request["userInfo"]["username"].text();
        if self.request["operation"] == "DELETE" {
            return self.deletion(old.as_workload(), user).await;
        }
        if manager.starts_with("repot/") || !new["spec"].is_object() {
            return Ok(Response::Pass);
        }
        if !old.is_object() {
            return decide(cluster, |seen| review::creation(seen, new.as_workload())).await;
        }
        if self.is_of_status() {
            let status = progress::in_place_of(&old, &new, Timestamp::now());
            let admitted = status.map(|status| new.edit(|body| body["status"] = status));
            return Ok(admitted.map_or(Response::Pass, |admitted| Response::Admit(admitted, None)));
        }
        let update = Update::new(old, new, manager, user);
        match update.new.group_kind().1 {
            // With a held selector, Flux's dry run would show it no difference to send.
            _ if selects_pods(&update.new) && !self.has_effect() => return Ok(Response::Pass),
            "Service" => return decide(cluster, |seen| update.of_service(seen)).await,
            _ if selects_pods(&update.new) => {
                return decide(cluster, |seen| update.of_cover(seen)).await;
            }
            _ => {}
        }
        match decide(cluster, |seen| update.classify(seen)).await? {
            UpdateKind::Answered(answer) => Ok(answer),
            UpdateKind::Allowed => self.allowed(&update).await,
            UpdateKind::Forbidden(forbidden, policy, owner) => {
                self.forbidden(&update, &forbidden, policy, owner.as_ref())
                    .await
            }
        }
    }

    async fn deletion(&self, set: &Workload, user: &str) -> Result<Response, Trouble> {
        let (Guard { cluster, home, .. }, options) = (self.guard, &self.request["options"]);
        if options["propagationPolicy"] == "Orphan" || options["orphanDependents"] == true {
            return Ok(Response::Pass);
        }
        let capture = match set.annotation(CAPTURE) {
            Some(digest) => captures::find(cluster, home, digest).await?,
            None => None,
        };
        let deletion = Deletion {
            set,
            user,
            captured_from: capture
                .as_ref()
                .and_then(|capture| capture.operator.as_deref()),
        };
        let answer = decide(cluster, |seen| deletion.review(seen)).await?;
        let (Response::Deny(finding), true) = (&answer, self.has_effect()) else {
            return Ok(answer);
        };
        // The refusal stands even if it cannot be told.
        let _ = self.post_refused_deletion(set, finding).await;
        if self.refusals.is_news(set.uid(), finding) {
            let finding = finding.clone().on(set.id());
            log(None)(Event::Warning(
                finding.clone().after("its deletion is refused"),
            ));
            let health = Health::new(Phase::Stalled, "DeletionRefused", finding.brief());
            Recorder::start(cluster.clone(), set, &self.guard.instance)
                .record(&health.due_to(Some(&finding)));
        }
        Ok(answer)
    }

    /// So a sync learns that its operator is stuck. The notice of a refused update says more, and stays.
    async fn post_refused_deletion(
        &self,
        set: &Workload,
        finding: &Finding,
    ) -> Result<bool, Trouble> {
        let (cluster, finding) = (
            &self.guard.cluster,
            finding.clone().after("its deletion is refused"),
        );
        let notice = decide(cluster, |seen| {
            let owner = foreign::owner(seen, set)?;
            Ok(Notice::new(
                NoticeKind::Refused,
                set,
                owner,
                finding.clone(),
            ))
        });
        let (key, notice) = (
            Notice::key(NoticeKind::Refused, &set.target()),
            notice.await?,
        );
        let post = self.guard.post(cluster, set.namespace(), |notices| {
            notices.entry(key.clone()).or_insert_with(|| notice.clone());
        });
        post.await
    }

    async fn allowed(&self, update: &Update) -> Result<Response, Trouble> {
        let (cluster, old) = (&self.guard.cluster, &update.old);
        let refusal = decide(cluster, |seen| update.storage_refusal(seen)).await?;
        if self.has_effect() && (refusal.is_some() || update.is_by_writer()) {
            let key = Notice::key(NoticeKind::Refused, &old.target());
            let post = self
                .guard
                .post(cluster, old.namespace(), |notices| match &refusal {
                    Some((_, notice)) => drop(notices.insert(key.clone(), notice.clone())),
                    None if notices
                        .get(&key)
                        .is_some_and(|notice| notice.object != old.target()) => {}
                    None => drop(notices.remove(&key)),
                });
            // A refusal stands even if it cannot be told.
            if let (Err(trouble), None) = (post.await, &refusal) {
                return Err(trouble);
            }
        }
        if let Some((finding, _)) = refusal {
            return Ok(Response::Deny(finding));
        }
        match self.drive(update).await {
            Err(refusal @ Trouble::Refused(_)) => Ok(Response::Deny(refusal.into())),
            answer => answer,
        }
    }

    /// Admits an allowed update under `OnDelete`, if its roll is the guard's to drive.
    async fn drive(&self, update: &Update) -> Result<Response, Trouble> {
        let Guard {
            cluster,
            home,
            profiles,
            ..
        } = self.guard;
        let answer = update.allowed();
        let new = match &answer {
            Response::Admit(admitted, _) => admitted.as_workload(),
            _ => update.new.as_workload(),
        };
        let old = update.old.as_workload();
        let Some(driven) = decide(cluster, |seen| rolls::driven(seen, old, new, profiles)).await?
        else {
            let warned = rolls::warning(old, new)
                .map(|warning| Response::Admit(new.0.clone(), Some(warning)));
            return Ok(warned.unwrap_or(answer));
        };
        if let Some(voucher) = driven.voucher {
            self.demand(&EXEC[..1], old.namespace(), "its commands take")
                .await?;
            if self.has_effect() {
                captures::store(cluster, home, &voucher, &update.capture()).await?;
            }
        }
        let cause =
            "repot will restart the pods of this StatefulSet, which has OnDelete until then";
        let remedy = format!("`repot status -n {}` follows it", old.namespace());
        let warning = Reason::Advice.finding(cause).remedy(remedy);
        Ok(Response::Admit(
            driven.set,
            rolls::warning(old, new).or((!old.is_driven()).then_some(warning)),
        ))
    }

    async fn forbidden(
        &self,
        update: &Update,
        forbidden: &Forbidden,
        policy: Policy,
        owner: Option<&Object>,
    ) -> Result<Response, Trouble> {
        let Guard { cluster, home, .. } = self.guard;
        let is_orphan = policy.strategy() == Strategy::Orphan;
        let refuse = |finding| {
            if is_orphan {
                Response::Deny(finding)
            } else {
                Response::Pass
            }
        };
        let key = format!("{} {policy:?} {}", update.digest(), update.user);
        let last = self.refusals.get(&key);
        if let Some(last) = last.as_ref().filter(|refusal| refusal.is_fresh()) {
            return Ok(refuse(last.finding.clone()));
        }
        let checked = if is_orphan {
            self.preflight(update).await
        } else {
            let cause = format!("Kubernetes forbids changing {}", forbidden.names());
            let remedy = "set repot.dev/strategy: orphan on it, its owner or its namespace, to replace it under its running pods";
            let finding = Reason::UpdateForbidden.finding(cause).remedy(remedy);
            Err(Trouble::Refused(vec![finding]))
        };
        let finding = match checked {
            Ok(()) => {
                if self.has_effect() {
                    captures::store(cluster, home, &update.digest(), &update.capture()).await?;
                    self.show_capture(update).await?;
                }
                return Ok(update.captured());
            }
            Err(refusal @ Trouble::Refused(_)) => {
                Finding::from(refusal).details(forbidden.changes(&update.old))
            }
            Err(passing) => return Err(passing),
        };
        if self.has_effect() {
            let mut notice = Notice::new(NoticeKind::Refused, &update.old, owner, finding.clone());
            let now = Timestamp::now().as_second();
            notice.attempts = update.operator().map(|user| Attempts {
                user,
                first: now,
                last: now,
            });
            self.remember(key, notice, &finding, last).await?;
        }
        Ok(refuse(finding))
    }

    /// The API server then starts the update again from the new status, and asks once more.
    async fn show_capture(&self, update: &Update) -> Result<(), Trouble> {
        let Update { old, new, .. } = update;
        let is_current = ["", old.resource_version()].contains(&new.resource_version());
        if let Some(patch) = progress::before_capture(old, Timestamp::now()).filter(|_| is_current)
        {
            match self.guard.cluster.patch_status(old, MANAGER, patch).await? {
                Err(refusal) if !refusal.is_stale() => return Err(refusal.into()),
                _ => {}
            }
        }
        Ok(())
    }

    /// Keeps a refusal for the writer's next try, and posts it.
    async fn remember(
        &self,
        key: String,
        mut notice: Notice,
        finding: &Finding,
        last: Option<Remembered>,
    ) -> Result<(), Trouble> {
        self.refusals.insert(key, notice.owner.clone(), finding);
        // An operator in a loop may not have seen its resource's change yet. If it has, it will be back.
        if let Some(last) = last {
            notice.owner = last.owner;
        }
        let key = Notice::key(NoticeKind::Refused, &notice.object);
        let (guard, namespace) = (self.guard, &notice.object.namespace);
        let posted = guard.post(&guard.cluster, namespace, |notices| {
            let mut notice = notice.clone();
            let is_same =
                |earlier: &&Notice| (&earlier.uid, &earlier.owner) == (&notice.uid, &notice.owner);
            let earlier = notices
                .get(&key)
                .filter(is_same)
                .and_then(|earlier| earlier.attempts.as_ref());
            if let Some((earlier, attempts)) = earlier.zip(notice.attempts.as_mut()) {
                attempts.first = earlier.first;
            }
            notices.insert(key.clone(), notice);
        });
        posted.await.map(drop)
    }

    async fn preflight(&self, update: &Update) -> Result<(), Trouble> {
        let Guard {
            cluster, profiles, ..
        } = self.guard;
        let powers = decide(cluster, |seen| {
            update.preflight(seen, profiles, &self.guard.mover)
        })
        .await?;
        self.demand(&powers, update.old.namespace(), "its replacement takes")
            .await
    }

    /// The guard lends its powers to nobody: the requester must have them too.
    async fn demand(
        &self,
        powers: &[Right],
        namespace: &str,
        purpose: &str,
    ) -> Result<(), Trouble> {
        let (cluster, user) = (&self.guard.cluster, &self.request["userInfo"]);
        let mut denied = Vec::new();
        for &(verb, group, resource) in powers {
            let allows = |verb| async move {
                cluster
                    .allows(
                        &Permission {
                            verb,
                            group,
                            resource,
                            namespace: namespace.to_owned(),
                        },
                        Some(user),
                    )
                    .await
            };
            if !(allows(verb).await?? || (verb == "patch" && allows("update").await??)) {
                denied.push(format!("{verb} {resource}"));
            }
        }
        if denied.is_empty() {
            return Ok(());
        }
        Err(Trouble::Refused(vec![
            Reason::PermissionMissing
                .finding(format!(
                    "{} may not {}, which {purpose}",
                    user["username"].text(),
                    list(denied)
                ))
                .remedy("grant that, or send the update as another user"),
        ]))
    }
}
