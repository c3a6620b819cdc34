//! A guard for one namespace, and the custom resources of `examples/operators`.

use lab::{Behaviour, Operator, Port, wait_for};
use serde_json::{Value, json};

use super::{ROOT, Repot, Running, Site, controller::install};

pub fn example(name: &str) -> Value {
    let list = Repot::new(&[
        "render",
        &format!("{ROOT}/examples/operators/{name}.yaml"),
        "-o",
        "json",
    ])
    .run()
    .stdout;
    serde_json::from_str::<Value>(&list).unwrap()["items"][0].clone()
}

pub fn with(resource: &Value, pointer: &str, value: impl Into<Value>) -> Value {
    let mut changed = resource.clone();
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    changed.pointer_mut(parent).unwrap()[key] = value.into();
    changed
}

/// The built-in profiles, with less patience.
pub fn hasty(repot: Repot) -> Repot {
    ["dragonfly", "druid", "redis"].into_iter().fold(
        repot.args(&["--profiles", ".profiles"]),
        |repot, name| {
            let text =
                std::fs::read_to_string(format!("{ROOT}/config/profiles/{name}.yaml")).unwrap();
            repot.file(
                &format!(".profiles/{name}.yaml"),
                text.replace("\nsets:", "\npatience: 3s\nsets:"),
            )
        },
    )
}

impl Site<'_> {
    pub fn operator(&self, behaviour: Behaviour) -> Operator {
        Operator::start(self.lab, &self.ns, behaviour)
    }

    pub fn set_strategy(&self, strategy: &str) {
        self.ns.kubectl(
            &[
                "annotate",
                "--overwrite",
                "namespace",
                self.ns.name(),
                &format!("repot.dev/strategy={strategy}"),
            ],
            "",
        );
    }

    /// A replica of this namespace's guard, with the installation's service account.
    pub fn guard(&self, listen: &Port, registered: &Port) -> Repot {
        install(self);
        self.ns.kubectl(
            &[
                "label",
                "namespace",
                self.ns.name(),
                "repot.dev/guard=enabled",
            ],
            "",
        );
        let (address, url) = (
            listen.address().to_string(),
            format!("https://{}", registered.address()),
        );
        Repot::new(&[
            "guard",
            "--listen",
            &address,
            "--url",
            &url,
            "--watch-namespace",
            self.ns.name(),
        ])
        .env(
            "KUBECONFIG",
            self.ns.kubeconfig_of("repot-system", "repot-guard"),
        )
    }

    #[track_caller]
    pub fn guarded(&self) -> (Running, Port) {
        let port = Port::reserve().unwrap();
        let mut guard = self
            .guard(&port, &port)
            .args(&["--mover-image", super::moving::IMAGE])
            .spawn();
        guard.wait_until_it_says("leading");
        self.wait_for_guard();
        (guard, port)
    }

    /// Waits until the API server asks the guard, which refuses to let a set be created under a migration's Lease.
    #[track_caller]
    pub fn wait_for_guard(&self) {
        let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "repot.statefulset.probe"}, "spec": {"renewTime": "2999-01-01T00:00:00.000000Z"}});
        self.apply_with_kubectl(&[&lease], &[]);
        wait_for("the guard to be asked", || {
            self.is_guard_asked().then_some(())
        });
    }

    pub fn is_guard_asked(&self) -> bool {
        let set = super::redis::Redis::new().named("probe").set.to_string();
        self.ns
            .try_kubectl(&["create", "--dry-run=server", "-f", "-"], &set)
            .is_err_and(|it| it.to_string().contains("try again in a moment"))
    }

    /// Waits until the guard has neither a migration nor a hold, and has tidied up.
    #[track_caller]
    pub fn wait_until_settled(&self) {
        wait_for("the guard to finish", || {
            let kinds = "sts,deploy,rs,ds,svc,pdb,netpol";
            let objects = self
                .ns
                .kubectl(&["get", kinds, "-o", "json", "--show-managed-fields"], "");
            (!objects.contains("guard.repot.dev")
                && !objects.contains("repot/guard")
                && !objects.contains("Reconciling")
                && self.ns.get("configmaps", "repot-guard").is_none())
            .then_some(())
        });
    }

    #[track_caller]
    pub fn wait_for_notice(&self, words: &str) {
        wait_for(&format!("the notice {words}"), || {
            self.ns
                .get("configmaps", "repot-guard")?
                .to_string()
                .contains(words)
                .then_some(())
        });
    }
}
