//! Argo CD's Applications. Each of their sources that has objects becomes a sync.

use super::{
    Context, Draft,
    argo_sources::Source,
    fields::{Fields, Loss},
    links,
};
use crate::model::{FieldPath, prelude::*};

/// Those that ask for what repot does anyway.
const NEEDLESS: [&str; 7] = [
    "ApplyOutOfSyncOnly",
    "ClientSideApplyMigration",
    "FailOnSharedResource",
    "PruneLast",
    "PrunePropagationPolicy",
    "ServerSideApply",
    "SkipDryRunOnMissingResource",
];

pub fn application(context: &Context, object: &Object) -> Result<Vec<Draft>, Finding> {
    let mut fields = Fields::of(object);
    let sources: Vec<_> = match fields.look("sources").items().len() {
        0 => vec!["source".to_owned()],
        count => (0..count)
            .map(|index| format!("sources[{index}]"))
            .collect(),
    };
    let mut drafts = Vec::new();
    for (index, at) in sources.iter().enumerate() {
        let source = FieldPath::parse(at).read(&object["spec"]);
        if source["ref"].is_string() && source["path"].is_null() && source["chart"].is_null() {
            fields.take(at);
            continue;
        }
        let mut draft = Draft::new(object, context.home);
        if !drafts.is_empty() {
            draft.id.name = format!("{}-{}", object.name(), drafts.len() + 1);
        }
        let mut source = Source {
            application: object,
            fields: &mut fields,
            at,
            draft: &mut draft,
        };
        source.read(context, index)?;
        drafts.push(draft);
    }
    let mut shared = Draft::new(object, context.home);
    destination(&mut fields, &mut shared);
    policy(&mut fields, &mut shared);
    fields.accept("project", &["default"]);
    fields.finish(&mut shared);
    for draft in &mut drafts {
        for (key, value) in shared.spec.as_object().into_iter().flatten() {
            draft.set(key, value.clone());
        }
        draft.warnings.extend(shared.warnings.clone());
        draft.remarks.extend(shared.remarks.clone());
        draft.is_paused |= shared.is_paused;
    }
    Ok(drafts)
}

fn destination(fields: &mut Fields, draft: &mut Draft) {
    draft.set("targetNamespace", fields.take("destination.namespace"));
    let cluster = fields.text("destination.server") + &fields.text("destination.name");
    let cluster = cluster.trim_end_matches('/').trim_start_matches("https://");
    if !["", "in-cluster", "kubernetes.default.svc"].contains(&cluster) {
        let name = links::label(&format!("cluster-{cluster}"));
        let note = Reason::Advice.finding(format!("it deploys to the cluster {cluster}"));
        let secret = Kind::SECRET.at(&draft.id.namespace, &name).id();
        draft.warn(note.remedy(format!(
            "put that cluster's kubeconfig in the key value of the {secret}"
        )));
        draft.set("kubeConfig.secretRef.name", name);
    }
}

fn policy(fields: &mut Fields, draft: &mut Draft) {
    let is_manual = fields.look("syncPolicy.automated").is_null()
        || fields.take("syncPolicy.automated.enabled") == false;
    if is_manual {
        draft.pause("it was synced by hand, and repot applies each commit");
    }
    draft.set("prune", fields.take("syncPolicy.automated.prune"));
    let origin = draft.origin.clone();
    for option in fields
        .take("syncPolicy.syncOptions")
        .items()
        .iter()
        .map(Json::text)
    {
        let field = format!("the sync option {option}");
        match option.split_once('=').unwrap_or((option, "")) {
            ("CreateNamespace", value) => draft.set("createNamespace", value == "true"),
            ("Validate", "false") => {
                draft.lacks(&origin, &field, Loss::Behaviour, "repot always validates");
            }
            (name, value)
                if NEEDLESS.contains(&name)
                    || name == "Validate"
                    || (value == "false" && name != "Prune") =>
            {
                let remark = Reason::Ignored.finding(format!("not needed: {field}"));
                draft.remarks.push(remark.on(origin.clone()));
            }
            ("Replace" | "Force", _) => draft.lacks(
                &origin,
                &field,
                Loss::Behaviour,
                "choose a strategy in rules",
            ),
            _ => draft.lacks(&origin, &field, Loss::Outcome, ""),
        }
    }
}
