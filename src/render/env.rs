//! A chart may repeat a name in `env`. The kubelet takes the last, and an apply refuses both.

use serde_json::Value;

use crate::model::prelude::*;

pub fn deduplicate(manifest: &mut Manifest) -> Result<(), Finding> {
    let (mut dropped, mut fault) = (Vec::new(), None);
    let object = manifest.object.edit(|body| {
        for pod in [
            "/spec",
            "/spec/template/spec",
            "/spec/jobTemplate/spec/template/spec",
        ] {
            for key in ["containers", "initContainers"] {
                let list = body.pointer_mut(&format!("{pod}/{key}"));
                let containers = list.and_then(Value::as_array_mut).into_iter().flatten();
                for entries in
                    containers.filter_map(|container| container.get_mut("env")?.as_array_mut())
                {
                    for index in (0..entries.len()).rev() {
                        let name = entries[index]["name"].text().to_owned();
                        let Some(next) = entries[index + 1..]
                            .iter()
                            .position(|entry| entry["name"] == name)
                        else {
                            continue;
                        };
                        if entries[index + 1..=index + 1 + next]
                            .iter()
                            .any(|entry| entry["value"].text().contains(&format!("$({name})")))
                        {
                            fault = Some(name.clone());
                        }
                        entries.remove(index);
                        dropped.push(name);
                    }
                }
            }
        }
    });
    if let Some(name) = fault {
        let cause = format!("env has {name} twice, and $({name}) refers to the first");
        let remedy = "set it once, through the chart's own value for it";
        return Err(manifest.blame(Reason::InvalidManifest.finding(cause).remedy(remedy)));
    }
    manifest.object = object;
    manifest.notes.extend(
        dropped
            .into_iter()
            .map(|name| format!("env has {name} twice, so the last is kept")),
    );
    Ok(())
}
