//! The status of a `GitSync`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Migration, Object, Resolution};

// The two parts have a writer each.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WholeStatus {
    #[serde(flatten)]
    report: Status,
    run_by: Option<RunBy>,
}

/// Who runs the sync. A controller is named by its Lease.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunBy {
    pub controller: Option<String>,
    /// The account of the spec under which a migration may have begun.
    pub service_account_name: Option<String>,
    /// Another controller whose shard overlaps, and which stands aside.
    pub also_selected_by: Option<String>,
    /// Set by the other controller, and removed by the one that runs the sync to show that it still does.
    pub is_questioned: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The newest commit that was healthy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied_revision: Option<String>,
    /// The newest commit that was fetched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempted_revision: Option<String>,
    /// The newest request of "repot reconcile" that has been taken up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reconcile_request: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub migrations: Vec<Migration>,
    /// The version in use of each chart that has a range.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub charts: Vec<Resolution>,
    /// Ready, Reconciling and Stalled, as kstatus reads them, and Degraded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub name: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub observed_generation: Option<i64>,
    #[schemars(extend("format" = "date-time"))]
    pub last_transition_time: String,
}

impl Status {
    pub fn of(sync: &Object) -> Self {
        Self::deserialize(&sync["status"]).unwrap_or_default()
    }
}
