//! Reads operator profiles: the built-in ones, and then the user's.

use std::{path::Path, sync::Arc};

use super::{Input, files::Found, yaml};
use crate::model::{Profile, prelude::*, procedure};

const BUILT_IN: [&str; 3] = [
    include_str!("../../config/profiles/dragonfly.yaml"),
    include_str!("../../config/profiles/druid.yaml"),
    include_str!("../../config/profiles/redis.yaml"),
];

/// `own` is a file or a folder.
pub fn profiles(own: Option<&Path>) -> Result<Arc<[Profile]>, Finding> {
    let mut profiles = Vec::new();
    for text in BUILT_IN {
        profiles.extend(parse("", text)?);
    }
    for file in own
        .into_iter()
        .flat_map(|path| Input::Path(path.to_owned()).files(&[]))
    {
        if let Found::File(file) = file? {
            profiles.extend(parse(&file.name, &file.text)?);
        }
    }
    Ok(profiles.into())
}

fn parse(file: &str, text: &str) -> Result<Vec<Profile>, Finding> {
    let read = |node: yaml::Node| {
        let invalid = |error: &str| {
            Reason::InvalidProfile
                .finding(format!("the profile is not valid: {error}"))
                .at(Origin::line(file, node.lines.line))
        };
        let profile: Profile = serde_path_to_error::deserialize(&node.value)
            .map_err(|error| invalid(&error.to_string()))?;
        if let Some((setting, fault)) = procedure::faults(&profile.layer()).pop() {
            let lines = node.lines.inside.get(&setting.key()).unwrap_or(&node.lines);
            return Err(fault
                .with_reason(Reason::InvalidProfile)
                .at(Origin::line(file, lines.line)));
        }
        profile
            .fault()
            .map_or(Ok(profile), |fault| Err(invalid(&fault)))
    };
    yaml::documents(file, text)?.into_iter().map(read).collect()
}
