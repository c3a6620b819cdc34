//! The Secrets in which Helm has stored a release.

use std::io::Read;

use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::read::GzDecoder;
use serde_json::Value;

use super::{labels, prelude::*};

/// The annotation in which Helm names an object's release.
pub const RELEASE: &str = "meta.helm.sh/release-name";

/// The owner of repot's copies of a release.
pub const COPY: &str = "repot";

/// The Secrets in which `helm`, or `COPY`, keeps a release, the oldest first.
pub fn records<'a>(
    seen: &'a Observed,
    namespace: &str,
    owner: &str,
    release: &str,
) -> Reading<Vec<&'a Object>> {
    let selector = labels::demanding(
        &[("owner", owner), ("name", release)]
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .into(),
    );
    let secrets = seen.select(&Kind::SECRET, namespace, selector)?;
    let mut records: Vec<_> = secrets.iter().collect();
    records.sort_by_key(|record| record.label("version").parse::<u64>().ok());
    Ok(records)
}

/// The record of what runs.
pub fn deployed<'a>(records: &[&'a Object]) -> Option<&'a Object> {
    records
        .iter()
        .copied()
        .rfind(|record| record.label("status") == "deployed")
}

pub fn decode(record: &Object) -> Option<Value> {
    let packed = STANDARD
        .decode(STANDARD.decode(record["data"]["release"].text()).ok()?)
        .ok()?;
    serde_json::from_reader(std::io::BufReader::new(
        GzDecoder::new(&*packed).take(64 << 20),
    ))
    .ok()
}
