//! A resource of the lab's operator that has no profile.

use lab::{Behaviour, Operator, Ways};
use serde_json::{Value, json};

use super::{Site, guard::with, objects::object};

pub const HOT: &str = "db-hot";

/// Two pools with equal disks, and as much memory.
pub fn ledger() -> Value {
    let pool = |name, replicas| json!({"component": name, "replicas": replicas, "diskSize": "2Gi", "memory": "2Gi"});
    let pools = [pool("cold", 1), pool("hot", 2)];
    let spec = json!({"image": "ledger:1", "podLabels": {"team": "a"}, "nodePools": pools});
    object("ledger.example.com/v1", "Ledger", "db", spec)
}

/// With another value in the pool `hot`.
pub fn hot(resource: &Value, key: &str, value: &str) -> Value {
    with(resource, &format!("/spec/nodePools/1/{key}"), value)
}

pub fn start(prefix: &str, ways: Ways) -> (Site<'static>, Operator) {
    let site = Site::new(prefix);
    let operator = site.operator(Behaviour::Ledger(ways));
    site.apply(&[&ledger()]);
    (site, operator)
}
