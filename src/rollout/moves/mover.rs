//! The pod that copies a replica's volumes, and what it reports.

use bytesize::ByteSize;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{copies, place::Place, stock::Stock, volumes::Volume};
use crate::{
    health::pods,
    model::{
        Mover, digest,
        fields::PODS,
        mover::{Activity, CONTAINER, MoverFailure, MoverProgress},
        prelude::*,
    },
    rollout::claims,
};

/// Its value is the pass.
const LABEL: &str = "move.repot.dev/mover";
/// A digest of all that makes its result count.
const JOB: &str = "move.repot.dev/job";
const NODE: &str = "move.repot.dev/node";
/// For the clocks of the nodes and of a file server, which may lag behind the API server's.
const MARGIN: SignedDuration = SignedDuration::from_mins(1);
/// What it takes to read every file, and to give a copy any owner, mode and attribute. The baseline standard allows them.
const CAPABILITIES: [&str; 6] = [
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "MKNOD",
    "SETFCAP",
];

pub enum Pass {
    /// While the replica runs. Away from that, it only shows that some node can have both volumes.
    Warm,
    /// While nothing can write. The text changes if anything could have.
    Last(String),
}

pub struct Job<'a> {
    pub replica: &'a str,
    pub pass: Pass,
    /// Each source with its copy.
    pub pairs: Vec<(&'a Claim, &'a Claim)>,
    pub place: Place<'a>,
    pub mover: &'a Mover,
}

pub fn is_one(pod: &Pod) -> bool {
    !pod.label(LABEL).is_empty()
}

pub fn is_warm(pod: &Pod) -> bool {
    pod.label(LABEL) == "warm"
}

pub fn name(replica: &str) -> String {
    format!("repot-mover-{replica}")
}

/// Deletes the movers that mount any of these copies.
pub fn remove<'a>(stock: Stock, copies: impl Iterator<Item = &'a Claim>) -> Next {
    let copies: Vec<_> = copies.collect();
    let is_meant = |pod: &&Pod| {
        is_one(pod) && !pod.is_terminating() && copies.iter().any(|copy| pod.has_claim(copy.name()))
    };
    let movers: Vec<_> = stock.pods.iter().filter(is_meant).collect();
    let names = list(movers.iter().map(|pod| pod.name()));
    Next::writes(
        movers.iter().map(|pod| Write::delete(pod)),
        format!("delete the mover {names}"),
    )
}

/// Whether a warm copy keeps a volume on a node that the replica has left, so that this cannot start.
pub fn is_astray(stock: Stock, copy: &Claim) -> bool {
    let original = copies::original_name(copy).and_then(|name| stock.claim(name));
    let writers = original
        .map(|claim| stock.writers(claim))
        .unwrap_or_default();
    let is_running = |pod: &Pod| pod.phase() == "Running";
    let strays = |mover: &Pod| {
        let pinned = mover.annotation(NODE);
        let node = pinned.or(mover.node());
        let is_beside = |pod: &&Pod| pod.node() == node && is_running(pod);
        let is_away = |pod: &&Pod| {
            pod.node().is_some() && pod.node() != node && (pinned.is_some() || !is_running(pod))
        };
        node.is_some() && !writers.iter().any(is_beside) && writers.iter().any(is_away)
    };
    let mut movers = stock.pods.iter();
    movers.any(|pod| pod.has_claim(copy.name()) && pod.is_active() && strays(pod))
}

/// How its container has ended. A sidecar that admission has added may keep the pod itself running.
fn ending(pod: &Pod) -> Option<&Value> {
    let mut statuses = pod["status"]["containerStatuses"].items().iter();
    statuses.find(|status| status["name"] == CONTAINER)?["state"].get("terminated")
}

pub fn finished_at(pod: &Pod) -> Option<Timestamp> {
    ending(pod)?["finishedAt"].time()
}

impl Job<'_> {
    fn words(&self) -> String {
        match self.pass {
            Pass::Warm => format!("the warm copy of {}", self.replica),
            Pass::Last(_) => format!("the last copy of {}", self.replica),
        }
    }

    fn digest(&self) -> String {
        let uids = self.pairs.iter().map(|(from, to)| [from.uid(), to.uid()]);
        let (stillness, bandwidth) = match &self.pass {
            Pass::Warm => (None, self.mover.bandwidth),
            Pass::Last(stillness) => (Some(stillness), None),
        };
        digest(&(
            uids.collect::<Vec<_>>(),
            stillness,
            self.place.node.is_some(),
            bandwidth,
            &self.mover.image,
        ))
    }

    /// `Done` once it has succeeded. A replica's movers have one name, so no two write to a copy at once.
    pub fn run(&self, stock: Stock) -> Reading<Next> {
        let words = self.words();
        let Some(pod) = stock.pod(&name(self.replica)) else {
            return Ok(Next::write(
                Write::create(&self.pod(), PODS),
                format!("begin {words}"),
            ));
        };
        if !is_one(pod) {
            return Ok(stock.wait(format!("the pod {} has the name of its mover", pod.name())));
        }
        let is_this = pod.annotation(JOB) == Some(&self.digest());
        if pod.is_terminating() {
            let how = if is_this {
                "was evicted or deleted, and starts again"
            } else {
                "starts"
            };
            return Ok(stock.wait(format!("{words} {how} once {} is gone", pod.name())));
        }
        if !is_this {
            return Ok(Next::write(
                Write::delete(pod),
                format!("make way for {words}"),
            ));
        }
        let (is_warm, copies) = (is_warm(pod), self.pairs.iter().map(|(_, to)| *to));
        let failure = match ending(pod) {
            Some(end) if end["exitCode"] == 0 => return Ok(Next::Done),
            Some(end) if end["exitCode"] == MoverFailure::Overlaps as i64 => {
                // To reclaim the copy's volume would delete the data.
                for copy in copies.clone() {
                    finish!(Volume::read(stock, copy.volume())?.retain());
                }
                self.failure(pod)
            }
            None if !is_warm && pods::is_failing(pod) => {
                Reason::MoveFailed.finding(format!("{words} cannot start: {}", pods::explain(pod)))
            }
            None if !pod.has_ended() => {
                let is_trial = is_warm && self.place.node.is_none();
                if is_trial && pod.node().is_some() && !pods::is_failing(pod) {
                    return Ok(Next::Done);
                }
                return self.progress(stock, pod).map(Next::Wait);
            }
            _ => self.failure(pod),
        };
        Ok(copies::fail(copies, &failure))
    }

    /// The mover's own words may name files, so they go only into the details, which no forge gets.
    fn failure(&self, pod: &Pod) -> Finding {
        let end = ending(pod).unwrap_or(&Value::Null);
        let (code, status) = (end["exitCode"].number(), &pod["status"]);
        let is = |failure: MoverFailure| code == failure as i64;
        let how = match status["reason"].text() {
            "" if is(MoverFailure::Full) => {
                let sizes = self.pairs.iter().map(|(_, to)| to.requested());
                format!(
                    "has found that the data does not fit the new volume, which asks for {}",
                    list(sizes)
                )
            }
            "" if is(MoverFailure::Unreadable) => "cannot read a file".to_owned(),
            "" if is(MoverFailure::Differs) => "differs from the original".to_owned(),
            "" if is(MoverFailure::Overlaps) => {
                "has found that the new volume, which is now retained, shares files with the old"
                    .to_owned()
            }
            "" => format!("has ended with status {code} ({})", end["reason"].text()),
            reason => format!("has lost its mover: {reason}"),
        };
        let said = [&end["message"], &status["message"]].map(Json::text);
        let details = said.into_iter().flat_map(str::lines).take(10);
        let finding = Reason::MoveFailed.finding(format!("{} {how}", self.words()));
        finding.details(details.map(|line| format!("{line:.500}")))
    }

    fn progress(&self, stock: Stock, pod: &Pod) -> Reading<Wait> {
        let (owner, words) = (stock.owner.id(), self.words());
        if !pod.is_running(CONTAINER) {
            let unbound = self.pairs.iter().find(|(_, to)| !to.is_bound());
            let why = unbound.map_or(Ok(None), |(_, to)| claims::why_unbound(stock.seen, to))?;
            let why = why.or_else(|| Some(pods::explain(pod)));
            return Ok(Wait::new(owner, format!("{words} has yet to start")).because(why));
        }
        let wait = Wait::new(owner, format!("{words} runs")).with_reason(Reason::Copying);
        let Some(line) = stock.seen.last_log_line(pod)? else {
            // A mover that stalls ends by itself, and one on a lost node is not ready.
            let second = pod.is_ready().then_some(stock.seen.now()?.as_second());
            return Ok(Wait {
                milestone: format!("{words} {second:?}"),
                ..wait
            });
        };
        let progress = MoverProgress::deserialize(line).ok();
        Ok(Wait {
            milestone: format!("{} {progress:?}", pod.uid()),
            ..wait.because(progress.map(describe))
        })
    }

    fn arguments(&self) -> Vec<String> {
        let made = self
            .pairs
            .iter()
            .filter_map(|(_, to)| to["metadata"]["creationTimestamp"].time());
        let since = made.min().and_then(|time| time.checked_sub(MARGIN).ok());
        let pass = match (&self.pass, self.mover.bandwidth) {
            (Pass::Warm, Some(limit)) => format!("warm --bandwidth {limit}"),
            (Pass::Warm, None) => "warm".to_owned(),
            (Pass::Last(_), _) => "last".to_owned(),
        };
        let copies = self.pairs.iter().map(|(from, to)| {
            let (name, size) = (
                copies::original_name(to).unwrap_or(from.name()),
                to.requested(),
            );
            format!(" --copy /from/{name} /to/{name} {}", size.units())
        });
        let since = since.unwrap_or_default();
        let line = format!("mover {pass} --since {since} --report /dev/termination-log");
        // Neither a claim's name nor a time has a space.
        let line = line + &copies.collect::<String>();
        line.split(' ').map(str::to_owned).collect()
    }

    /// It has none of the replica's labels, and no `fsGroup`, under which the kubelet would change the files.
    pub fn pod(&self) -> Object {
        let (mut volumes, mut mounts) = (Vec::new(), Vec::new());
        for (index, (from, to)) in self.pairs.iter().enumerate() {
            let name = copies::original_name(to).unwrap_or(from.name());
            for (side, claim) in [("from", from), ("to", to)] {
                let volume = format!("{side}-{index}");
                let source = json!({"claimName": claim.name(), "readOnly": side == "from"});
                volumes.push(json!({"name": volume, "persistentVolumeClaim": source}));
                mounts.push(json!({"name": volume, "mountPath": format!("/{side}/{name}"), "readOnly": side == "from"}));
            }
        }
        volumes.push(json!({"name": "tmp", "emptyDir": {}}));
        mounts.push(json!({"name": "tmp", "mountPath": "/tmp"}));
        let Place { node, model } = self.place;
        let pass = match self.pass {
            Pass::Warm => "warm",
            Pass::Last(_) => "last",
        };
        let mut annotations = json!({JOB: self.digest(), "linkerd.io/inject": "disabled"});
        if let Some(node) = node {
            annotations[NODE] = node.into();
        }
        Object::new(json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "namespace": self.pairs[0].0.namespace(),
                "name": name(self.replica),
                "labels": {LABEL: pass, "sidecar.istio.io/inject": "false"},
                "annotations": annotations,
            },
            "spec": {
                "restartPolicy": "Never",
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "imagePullSecrets": model["imagePullSecrets"],
                "nodeSelector": model["nodeSelector"],
                "affinity": self.place.affinity(self.replica),
                "tolerations": self.place.tolerations(),
                "securityContext": {
                    "runAsUser": 0,
                    "seLinuxOptions": model["securityContext"]["seLinuxOptions"],
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
                "containers": [self.container(&mounts)],
                "volumes": volumes,
            },
        }))
    }

    fn container(&self, mounts: &[Value]) -> Value {
        json!({
            "name": CONTAINER,
            "image": self.mover.image,
            "command": ["repot"],
            "args": self.arguments(),
            "volumeMounts": mounts,
            "resources": {
                "requests": {"cpu": "100m", "memory": "128Mi"},
                "limits": {"cpu": "2", "memory": "1Gi"},
            },
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"], "add": CAPABILITIES},
            },
        })
    }
}

fn describe(progress: MoverProgress) -> String {
    let verb = match progress.activity {
        Activity::Scanning => "found",
        Activity::Copying => "copied",
        Activity::Verifying => "verified",
    };
    let total = progress
        .total
        .map(|total| format!(" of {}", ByteSize(total)));
    format!(
        "{}{} {verb}",
        ByteSize(progress.bytes),
        total.unwrap_or_default()
    )
}
