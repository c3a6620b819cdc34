//! Flux's Kustomizations and `HelmRelease`s.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    Context, Draft,
    draft::relative,
    fields::{Fields, Loss},
    flux_sources::Reference,
};
use crate::model::prelude::*;

const FLUX_SYSTEM: &str = "flux-system";
const CONTROLLERS: [&str; 2] = ["kustomize-controller", "helm-controller"];

/// The account of `--default-service-account`, if this is one of Flux's controllers and has that flag.
pub fn default_account(object: &Object) -> Option<String> {
    let is_controller = object.is(&Kind::DEPLOYMENT) && CONTROLLERS.contains(&object.name());
    let containers = object["spec"]["template"]["spec"]["containers"]
        .items()
        .iter();
    let mut flags = containers
        .filter(|_| is_controller)
        .flat_map(|container| container["args"].items());
    let account = flags.find_map(|flag| flag.text().strip_prefix("--default-service-account="));
    account.map(str::to_owned)
}

/// Names what would break the sync if Flux were removed, or keep Flux installed.
pub fn name_ties(draft: &mut Draft) {
    let spec = &draft.spec;
    let references = [
        &spec["postBuild"]["substituteFrom"],
        &spec["helm"]["valuesFrom"],
    ];
    let is_tied =
        (references.into_iter().flat_map(Json::items)).any(|one| one["namespace"] == FLUX_SYSTEM);
    let installs_flux =
        ["flux2", "flux-instance", "flux-operator"].contains(&spec["helm"]["chart"].text());
    if is_tied || draft.id.namespace == FLUX_SYSTEM {
        let note = Reason::Advice.finding(format!(
            "the sync needs what is in the namespace {FLUX_SYSTEM}"
        ));
        draft.warn(note.remedy("keep that namespace when you remove Flux, or move those first"));
    }
    if installs_flux {
        draft.pause("it installs Flux itself");
    }
}

/// What the two kinds have alike. One that acts as a service account stays in its namespace, as a tenant.
fn begin(context: &Context, object: &Object) -> (Draft, Fields) {
    let (mut fields, own) = (Fields::of(object), object.namespace());
    let mut account = fields.text("serviceAccountName");
    if account.is_empty() {
        account = context.default_account.clone().unwrap_or_default();
    }
    // Flux's own accounts are administrators, as the controller is, and go with Flux.
    if own == FLUX_SYSTEM && CONTROLLERS.contains(&&*account) {
        account.clear();
    }
    let mut draft = Draft::new(
        object,
        if account.is_empty() {
            context.home
        } else {
            own
        },
    );
    let kubeconfig = fields.take("kubeConfig.secretRef");
    if !account.is_empty() && !kubeconfig.is_null() {
        let hint = "in the other cluster the sync is the kubeconfig's user; give that `as`";
        draft.lacks(&object.id(), "spec.serviceAccountName", Loss::Outcome, hint);
    }
    draft.set("serviceAccountName", account);
    draft.set_secret("kubeConfig.secretRef", kubeconfig, own);
    draft.set("timeout", fields.take("timeout"));
    if fields.take("suspend") == true {
        draft.pause("it is suspended");
    }
    for index in 0..fields.look("dependsOn").items().len() {
        let [namespace, name] =
            ["namespace", "name"].map(|key| fields.text(&format!("dependsOn[{index}].{key}")));
        let namespace = if namespace.is_empty() {
            own
        } else {
            &namespace
        };
        draft.needs.push(object.kind().at(namespace, &name).id());
    }
    (draft, fields)
}

/// `ConfigMap`s and Secrets stay where they are.
fn references(mut written: Value, object: &Object, draft: &Draft) -> Value {
    if object.namespace() != draft.id.namespace {
        for reference in written
            .as_array_mut()
            .into_iter()
            .flatten()
            .filter(|item| item.is_object())
        {
            reference["namespace"] = object.namespace().into();
        }
    }
    written
}

/// Kustomize's own fields for this would reach the pods, and restart them.
fn metadata_patch(fields: &mut Fields) -> Option<Value> {
    let mut metadata = fields.take("commonMetadata");
    metadata.as_object().filter(|map| !map.is_empty())?;
    metadata["name"] = "any".into();
    let patch = json!({"apiVersion": "v1", "kind": "CommonMetadata", "metadata": metadata});
    Some(json!({"patch": patch.to_string(), "target": {"name": ".*"}}))
}

pub fn kustomization(context: &Context, object: &Object) -> Result<Draft, Finding> {
    let (mut draft, mut fields) = begin(context, object);
    let source = Reference::new(&fields.take("sourceRef"), object.namespace());
    source.files(context, &fields.text("path"), &mut draft)?;
    draft.awaits_members = fields.look("wait") == true || !fields.look("healthChecks").is_null();
    draft.set("prune", fields.take("prune"));
    let namespace = fields.take("targetNamespace");
    draft.set("targetNamespace", namespace.clone());
    draft.set("kustomize.namespace", namespace);
    for key in [
        "patches",
        "images",
        "components",
        "namePrefix",
        "nameSuffix",
    ] {
        draft.set(&format!("kustomize.{key}"), fields.take(key));
    }
    if let Some(mut patch) = metadata_patch(&mut fields) {
        // Flux fills in no variable there.
        if !fields.look("postBuild").is_null() {
            patch["patch"] = patch["patch"].text().replace('$', "$$").into();
        }
        draft.push("kustomize.patches", patch);
    }
    draft.set("postBuild.substitute", fields.take("postBuild.substitute"));
    let sources = references(fields.take("postBuild.substituteFrom"), object, &draft);
    draft.set("postBuild.substituteFrom", sources);
    let keys = fields.take("decryption.secretRef");
    if !keys.is_null() {
        fields.take("decryption.provider");
    }
    draft.set_secret("decryption.secretRef", keys, object.namespace());
    fields.finish(&mut draft);
    Ok(draft)
}

pub fn release(context: &Context, object: &Object) -> Result<Draft, Finding> {
    let (mut draft, mut fields) = begin(context, object);
    let named = Reference::new(&fields.take("chartRef"), object.namespace());
    match &*named.kind {
        "" => chart(
            context,
            &mut fields,
            "chart.spec.",
            object.namespace(),
            &mut draft,
        )?,
        "HelmChart" => {
            let holder = named.find(context)?;
            let mut its_own = Fields::of(holder);
            chart(context, &mut its_own, "", holder.namespace(), &mut draft)?;
            its_own.finish(&mut draft);
        }
        "OCIRepository" => named.chart(context, "", "", &mut draft)?,
        _ => named.files(context, "", &mut draft)?,
    }
    let (target, name) = (fields.text("targetNamespace"), fields.text("releaseName"));
    let name = match (&*name, &*target) {
        ("", "") => shortened(object.name()),
        ("", target) => shortened(&format!("{target}-{}", object.name())),
        _ => name,
    };
    draft.set("helm.releaseName", name);
    draft.set(
        "targetNamespace",
        if target.is_empty() {
            object.namespace()
        } else {
            &target
        },
    );
    draft.set("prune", true);
    draft.set("createNamespace", fields.take("install.createNamespace"));
    draft.set("helm.values", fields.take("values"));
    let sources = references(fields.take("valuesFrom"), object, &draft);
    draft.set("helm.valuesFrom", sources);
    draft.set("helm.postRenderers", fields.take("postRenderers"));
    if let Some(patch) = metadata_patch(&mut fields) {
        draft.push(
            "helm.postRenderers",
            json!({"kustomize": {"patches": [patch]}}),
        );
    }
    let skips_crds =
        fields.take("install.skipCRDs") == true || fields.look("install.crds") == "Skip";
    draft.set("helm.skipCrds", skips_crds);
    fields.accept("install.crds", &["Skip", "Create", "CreateReplace"]);
    fields.accept(
        "upgrade.crds",
        &[if skips_crds { "Skip" } else { "CreateReplace" }],
    );
    let switches = ["install.disableHooks", "upgrade.disableHooks"];
    if switches.iter().all(|switch| fields.look(switch) == true) {
        draft.set("helm.hooks", "skip");
        for switch in switches {
            fields.take(switch);
        }
    }
    fields.finish(&mut draft);
    Ok(draft)
}

/// The spec of a `HelmChart`, whose fields begin with `start`.
fn chart(
    context: &Context,
    fields: &mut Fields,
    start: &str,
    namespace: &str,
    draft: &mut Draft,
) -> Result<(), Finding> {
    let at = |key: &str| format!("{start}{key}");
    let source = Reference::new(&fields.take(&at("sourceRef")), namespace);
    let (name, version) = (fields.text(&at("chart")), fields.text(&at("version")));
    if source.kind == "HelmRepository" {
        return source.chart(context, &name, &version, draft);
    }
    source.files(context, &name, draft)?;
    let files = fields.take(&at("valuesFiles"));
    let files = files
        .items()
        .iter()
        .map(|file| relative(&name, file.text()));
    draft.set("helm.valuesFiles", files.collect::<Value>());
    Ok(())
}

/// As Flux makes a release name fit Helm's limit.
fn shortened(name: &str) -> String {
    if name.len() <= 53 {
        return name.to_owned();
    }
    format!("{name:.40}-{:.12}", hex::encode(Sha256::digest(name)))
}
