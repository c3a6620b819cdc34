//! Replicas whose volumes hold files, and the moves of those.

use std::{fs, path::Path};

use lab::{Run, wait_for};
use serde_json::{Value, json};

use super::{
    CLAIMS, Repot, Site,
    objects::{deployment, object},
    redis::Redis,
};

pub const IMAGE: &str = "repot:test";
pub const DATA: [&str; 3] = ["data-redis-0", "data-redis-1", "data-redis-2"];

pub fn is_last(mover: &Value) -> bool {
    mover["spec"]["containers"][0]["args"][1] == "last"
}

/// A Deployment `web`, and the plain claim `files` that it mounts.
pub fn web() -> (Value, Value) {
    let mut web = deployment("web:1");
    web["spec"]["replicas"] = 1.into();
    let pod = &mut web["spec"]["template"]["spec"];
    pod["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "files"}}]);
    pod["containers"][0]["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
    let claim = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "files", "labels": {"app": "web"}},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    });
    (web, claim)
}

pub fn in_class(claim: &Value, class: &str) -> Value {
    let mut claim = claim.clone();
    claim["metadata"]["annotations"] =
        json!({"repot.dev/strategy": "orphan", "repot.dev/volumes": "move"});
    claim["spec"]["storageClassName"] = class.into();
    claim
}

impl Redis {
    pub fn moving(&self) -> Self {
        self.orphan().annotate("volumes", "move")
    }

    pub fn class(&self, class: &str) -> Self {
        self.claim("storageClassName", class)
    }

    /// Its first claim template under another name, at the same path.
    pub fn template_named(&self, name: &str) -> Self {
        self.edit(|it| {
            let spec = &mut it.set["spec"];
            spec["volumeClaimTemplates"][0]["metadata"]["name"] = name.into();
            spec["template"]["spec"]["containers"][0]["volumeMounts"][0]["name"] = name.into();
        })
    }

    pub fn renamed(&self, name: &str) -> Self {
        let old = self.set["metadata"]["name"].as_str().unwrap();
        self.moving().annotate("moved-from", old).named(name)
    }

    /// As `deploy`, with a file on each volume.
    #[track_caller]
    pub fn deploy_with_data(&self, prefix: &str) -> Site<'static> {
        let site = self.deploy(prefix);
        site.fill();
        site
    }
}

impl Site<'_> {
    /// Writes each claim's name to its volume, and lets the node run movers.
    pub fn fill(&self) {
        self.ns
            .run_image(IMAGE, Path::new(env!("CARGO_BIN_EXE_repot")));
        for claim in self.names(CLAIMS) {
            let claim = claim.as_str().unwrap();
            self.write(claim, "origin", claim);
        }
    }

    pub fn write(&self, claim: &str, file: &str, text: &str) {
        fs::write(self.ns.volume(claim).join(file), text).unwrap();
    }

    pub fn read(&self, claim: &str, file: &str) -> String {
        fs::read_to_string(self.ns.volume(claim).join(file)).unwrap_or_default()
    }

    #[track_caller]
    pub fn copy_of(&self, claim: &str) -> String {
        let names = self.names(CLAIMS);
        let mut names = names.iter().map(|name| name.as_str().unwrap());
        let prefix = format!("{claim}-repot-copy-");
        names.find(|name| name.starts_with(&prefix)).unwrap().into()
    }

    /// A bare pod that mounts a claim.
    pub fn share(&self, claim: &str) {
        let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]);
        let spec = json!({"containers": [{"name": "a", "image": "a"}], "volumes": volumes});
        self.create(&object("v1", "Pod", "backup", spec));
    }

    pub fn moving(&self, objects: &[&Value]) -> Repot {
        self.applying(objects).args(&["--mover-image", IMAGE])
    }

    pub fn classes(&self, claims: &[&str]) -> Vec<Value> {
        let class = |claim: &&str| self.get(CLAIMS, claim)["spec"]["storageClassName"].clone();
        claims.iter().map(class).collect()
    }

    /// Has the last copy of this replica go that way, and every other run.
    pub fn on_last_copy(&self, replica: &str, run: fn() -> Run) {
        let name = format!("repot-mover-{replica}");
        self.ns.on_run(move |pod| {
            if pod["metadata"]["name"] == name && is_last(pod) {
                run()
            } else {
                Run::Program
            }
        });
    }

    #[track_caller]
    pub fn wait_for_last_copy(&self, replica: &str) {
        wait_for(&format!("the last copy of {replica}"), || {
            let mover = self.ns.get("pods", &format!("repot-mover-{replica}"))?;
            (is_last(&mover) && mover["status"]["phase"] == "Running").then_some(())
        });
    }

    #[track_caller]
    pub fn wait_for_pods(&self, names: &[&str]) {
        wait_for(
            &format!("{names:?} to be ready, and no other pod to exist"),
            || {
                let pods = self.ns.list("pods");
                let is_ready = |pod: &Value| {
                    pod["status"]["containerStatuses"][0]["ready"] == true
                        && pod["metadata"]["deletionTimestamp"].is_null()
                };
                (pods.iter().map(|pod| &pod["metadata"]["name"]).eq(names)
                    && pods.iter().all(is_ready))
                .then_some(())
            },
        );
    }

    /// Each of `claims` has the data that `fill` gave to its peer in `origins`. The other claims are
    /// `kept`, and all are bound to volumes that would be reclaimed as before.
    #[track_caller]
    pub fn assert_data(&self, claims: &[&str], origins: &[&str], kept: &[&str]) {
        let found: Vec<_> = claims
            .iter()
            .map(|claim| self.read(claim, "origin"))
            .collect();
        assert_eq!(found, origins);
        let mut expected = [claims, kept].concat();
        expected.sort_unstable();
        wait_for(&format!("the claims to be {expected:?}"), || {
            (self.names(CLAIMS) == expected).then_some(())
        });
        for claim in self.ns.list(CLAIMS) {
            let name = claim["spec"]["volumeName"].as_str().unwrap();
            let volume: Value = self
                .ns
                .kubectl(&["get", "pv", name, "-o", "json"], "")
                .parse()
                .unwrap();
            assert_eq!(claim["status"]["phase"], "Bound");
            assert_eq!(volume["spec"]["claimRef"]["uid"], claim["metadata"]["uid"]);
            assert_eq!(volume["spec"]["persistentVolumeReclaimPolicy"], "Delete");
            assert!(
                !json!([claim, volume])
                    .to_string()
                    .contains("move.repot.dev")
            );
        }
    }
}
