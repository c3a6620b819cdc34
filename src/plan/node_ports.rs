//! Hands a node port from one of the sync's Services to another.
//!
//! No two can hold it at once, and pruning comes last. So the new Service is validated and applied
//! without it, the old one serves until all else is healthy, and the plan after that moves the port.

use std::collections::HashMap;

use serde_json::Value;

use super::{
    assessed::{Assessed, Verdict},
    input::Input,
    prune::{self, Pruning},
};
use crate::model::{Conflicts, Resolved, prelude::*};

fn holds(service: &Service, port: &Value) -> bool {
    service.node_ports().any(|own| *port == own)
}

/// Leaves out of a Service the node ports that another is about to give up.
pub fn postpone(
    seen: &Observed,
    input: Input,
    assessed: &mut Assessed,
    revision: &[Resolved],
) -> Reading<()> {
    if !assessed.body.is(&Kind::SERVICE) {
        return Ok(());
    }
    let manifest = assessed.body.opened();
    let ports = manifest.as_service().ports().iter().enumerate();
    let wanted = ports.map(|(index, port)| (index, &port["nodePort"]));
    let wanted: Vec<_> = wanted
        .filter(|(_, port)| port.number() != 0)
        .filter(|(_, port)| {
            !assessed
                .live
                .as_ref()
                .is_some_and(|live| holds(live.as_service(), port))
        })
        .collect();
    if wanted.is_empty() {
        return Ok(());
    }
    let targets = input.inventory.entries().map(|entry| &entry.target);
    let services = targets.filter(|target| target.kind == Kind::SERVICE);
    let services = all(services.map(|target| seen.get_if_permitted(target)))?;
    for (index, port) in wanted {
        let mut existing = services.iter().flatten();
        let holder = existing.find(|other| holds(other.as_service(), port));
        let Some(holder) = holder else { continue };
        if gives_up(seen, input, holder, port, revision)? {
            // With 0 the sync owns the field, and the server chooses or keeps its value.
            let unset = |body: &mut Value| body["spec"]["ports"][index]["nodePort"] = 0.into();
            assessed.body = assessed.body.edit(unset);
            assessed.port_holders.push(holder.id());
            let cause = format!(
                "it gets the node port {port} once {} has given it up, and for a moment neither has it",
                holder.id()
            );
            assessed.notes.push(Reason::Disruption.finding(cause));
        } else {
            let cause = format!(
                "the node port {port} is already allocated to {}",
                holder.id()
            );
            let remedy =
                "choose another port, or have that Service give it up in an earlier commit";
            let field = format!("spec.ports[{index}].nodePort");
            return Err(assessed
                .manifest
                .blame_field(&field, Reason::PortTaken.finding(cause).remedy(remedy))
                .into());
        }
    }
    Ok(())
}

fn gives_up(
    seen: &Observed,
    input: Input,
    holder: &Object,
    port: &Value,
    revision: &[Resolved],
) -> Reading<bool> {
    let id = holder.id();
    let Some(next) = revision.iter().find(|resolved| *resolved.id == id) else {
        return Ok(prune::is_due(input, holder));
    };
    let (manifest, settings) = (&next.manifest.object, input.settings);
    let forces = settings.policy(manifest).conflicts == Conflicts::Force;
    let apply = Write::apply(manifest, None, &settings.manager()).forced(forces);
    Ok(seen
        .dry_run(apply)?
        .is_ok_and(|next| !holds(next.as_service(), port)))
}

/// Refuses two Services that ask for one port or address. Each passes its own dry run.
pub fn check_distinct(assessed: &[Assessed]) -> Reading<()> {
    let mut asked = HashMap::new();
    let written = assessed
        .iter()
        .filter(|entry| !matches!(entry.verdict, Verdict::Unchanged));
    all(written
        .filter(|entry| entry.body.is(&Kind::SERVICE))
        .map(|service| {
            let manifest = service.manifest.object.opened();
            let address = manifest["spec"]["clusterIP"]
                .as_str()
                .filter(|address| !["", "None"].contains(address));
            let ports = manifest
                .as_service()
                .node_ports()
                .map(|port| format!("node port {port}"));
            for wanted in ports.chain(address.map(|address| format!("address {address}"))) {
                if let Some(other) = asked.insert(wanted.clone(), service.id())
                    && other != *service.id
                {
                    let finding =
                        Reason::PortTaken.finding(format!("{other} asks for the {wanted} too"));
                    let remedy = "give each its own";
                    return Err(service.manifest.blame(finding.remedy(remedy)).into());
                }
            }
            Ok(())
        }))?;
    Ok(())
}

/// Refuses to wait for a Service that has left Git, and that pruning spares after all.
pub fn check_given_up(assessed: &[Assessed], pruning: &Pruning) -> Reading<()> {
    all(assessed.iter().map(|service| {
        let spared = service.port_holders.iter().filter(|holder| {
            !pruning.doomed.contains(holder) && assessed.iter().all(|other| *other.id != **holder)
        });
        let spared = list(spared);
        if spared.is_empty() {
            return Ok(());
        }
        let cause =
            format!("it needs a node port of {spared}, which is paused or in use, and stays");
        let remedy = "delete that Service, or choose another port";
        let finding = Reason::PortTaken.finding(cause).remedy(remedy);
        Err(service.manifest.blame(finding).into())
    }))?;
    Ok(())
}

/// Whether one of these tasks frees an awaited port, so that another plan has to follow them.
pub fn frees_one(assessed: &[Assessed], tasks: &[Task]) -> bool {
    let mut holders = assessed.iter().flat_map(|service| &service.port_holders);
    holders.any(|holder| tasks.iter().any(|task| task.write.target.id() == *holder))
}
