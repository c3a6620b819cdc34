use serde_json::{Value, json};

use super::*;
use crate::render;

const GIT: &str = "
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata: {name: fleet, namespace: flux-system}
spec: {url: 'https://git.example.com/fleet', interval: 2m, ref: {branch: main}, secretRef: {name: git}}
";

fn of(texts: &[&str]) -> Imported {
    import(render::built_in(&texts.join("\n---\n")), "home", None)
}

fn kustomization(name: &str, more: &str) -> String {
    let head = "apiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization";
    let source = "sourceRef: {kind: GitRepository, name: fleet, namespace: flux-system}";
    let (namespace, name) = name.split_once('/').unwrap_or(("flux-system", name));
    format!(
        "{head}\nmetadata: {{name: {name}, namespace: {namespace}}}\nspec: {{{source}, {more}}}"
    )
}

fn application(spec: &Value) -> Imported {
    let mut spec = spec.clone();
    spec["syncPolicy"] = json!({"automated": {}});
    let metadata = json!({"name": "my.app", "namespace": "argocd"});
    let body = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": metadata, "spec": spec});
    import(vec![Object::new(body)], "home", None)
}

fn words(draft: &Draft) -> String {
    draft.document().unwrap()
}

#[test]
fn a_kustomizations_fields_are_carried_or_named_and_an_unknown_one_pauses_the_sync() {
    let more = "path: ./apps/prod/, prune: true, interval: 1h, force: true, targetNamespace: shop, \
        images: [{name: a, newTag: b}], postBuild: {substituteFrom: [{kind: Secret, name: vars}]}";
    let imported = of(&[
        GIT,
        &kustomization("a", more),
        &kustomization("b", "future: {knob: 1}"),
    ]);
    let [a, b] = &imported.syncs[..] else {
        panic!("{:?}", imported.failures);
    };
    let expected = json!({
        "repo": "https://git.example.com/fleet", "ref": "main", "path": "apps/prod", "interval": "2m",
        "secretRef": {"name": "git"}, "prune": true, "adopt": true, "targetNamespace": "shop",
        "kustomize": {"namespace": "shop", "images": [{"name": "a", "newTag": "b"}]},
        "postBuild": {"substituteFrom": [{"kind": "Secret", "name": "vars", "namespace": "flux-system"}]},
    });
    assert_eq!(
        (&a.spec, a.is_paused, b.is_paused),
        (&expected, false, true)
    );
    for part in [
        "not carried: spec.force",
        "not needed: spec.interval",
        "flux-system/git: the sync needs it in the namespace home",
    ] {
        assert!(words(a).contains(part), "{part}: {}", words(a));
    }
    assert!(words(b).contains("not carried: spec.future.knob, so the sync is paused"));
    assert_eq!(render::built_in(&words(a))[0]["spec"], expected);
}

#[test]
fn a_tenant_stays_in_its_namespace_and_is_allowed_its_dependency() {
    let tenant = "serviceAccountName: deployer, dependsOn: [{name: base, namespace: flux-system}]";
    let imported = of(&[
        GIT,
        &kustomization("base", ""),
        &kustomization("shop/base", tenant),
        &kustomization("other/base", ""),
    ]);
    let ids: Vec<_> = imported
        .syncs
        .iter()
        .map(|draft| draft.id.to_string())
        .collect();
    assert_eq!(ids, ["home/base", "shop/base", "home/other-base"]);
    assert_eq!(imported.syncs[0].spec["allowDependents"], json!(["shop"]));
    assert_eq!(
        imported.syncs[1].spec["dependsOn"],
        json!([{"name": "base", "namespace": "home"}])
    );
}

#[test]
fn a_release_takes_its_parents_place_among_the_dependencies() {
    let parent = kustomization("infra", "wait: true")
        + "\nstatus: {inventory: {entries: [{id: db_pg_helm.toolkit.fluxcd.io_HelmRelease}]}}";
    let release = "
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: pg, namespace: db}
spec:
  targetNamespace: data
  chart: {spec: {chart: ./charts/pg, valuesFiles: [charts/pg/a.yaml, env/b.yaml], sourceRef: {kind: GitRepository, name: fleet, namespace: flux-system}}}
";
    let imported = of(&[
        GIT,
        &parent,
        release,
        &kustomization("apps", "dependsOn: [{name: infra}]"),
    ]);
    let [pg, apps] = &imported.syncs[..] else {
        panic!("{:?}", imported.failures);
    };
    let helm = json!({"releaseName": "data-pg", "valuesFiles": ["a.yaml", "../../env/b.yaml"]});
    assert_eq!(
        (&pg.spec["helm"], &pg.spec["path"]),
        (&helm, &json!("charts/pg"))
    );
    assert_eq!(apps.spec["dependsOn"], json!([{"name": "pg"}]));
}

#[test]
fn a_chart_of_argo_cd_gets_its_parameters_and_the_values_files_of_another_source() {
    let parameters = json!([
        {"name": "image.tag", "value": "1.10"},
        {"name": "replicas", "value": "3"},
        {"name": "id", "value": "7", "forceString": true},
        {"name": "labels.a\\.b/c", "value": "true"},
    ]);
    let helm = json!({"values": "image: {name: a}", "parameters": parameters, "valueFiles": ["$values/prod/db.yaml"]});
    let imported = application(&json!({"sources": [
        {"repoURL": "registry.example.com/charts", "chart": "db", "targetRevision": "1.*", "helm": helm},
        {"repoURL": "https://git.example.com/fleet", "targetRevision": "HEAD", "ref": "values"},
    ]}));
    let values = json!({"image": {"name": "a", "tag": "1.10"}, "replicas": 3, "id": "7", "labels": {"a.b/c": true}});
    let expected = json!({
        "adopt": true, "repo": "https://git.example.com/fleet", "ignore": ["*"],
        "helm": {
            "repo": "oci://registry.example.com/charts", "chart": "db", "version": "1.*",
            "releaseName": "my.app", "valuesFiles": ["prod/db.yaml"], "values": values,
        },
    });
    let draft = &imported.syncs[0];
    assert_eq!(
        (&draft.spec, &*draft.id.name, draft.is_paused),
        (&expected, "my-app", false)
    );
}

#[test]
fn an_applications_images_folder_and_cluster_are_carried_and_a_plugin_is_named() {
    let source = |more: Value| {
        let mut source = more;
        (source["repoURL"], source["path"]) =
            ("https://git.example.com/fleet".into(), "app".into());
        application(&json!({"source": source, "destination": {"name": "prod"}}))
    };
    let images = source(json!({"kustomize": {"images": ["a=host:5000/b:2", "c@sha256:1"]}}));
    let expected = json!([{"name": "a", "newName": "host:5000/b", "newTag": "2"}, {"name": "c", "digest": "sha256:1"}]);
    assert_eq!(images.syncs[0].spec["kustomize"]["images"], expected);
    assert_eq!(
        images.syncs[0].spec["kubeConfig"]["secretRef"]["name"],
        "cluster-prod"
    );
    let folder = source(json!({"directory": {"exclude": "{a.yaml,*.json}"}}));
    assert_eq!(
        folder.syncs[0].spec["ignore"],
        json!(["/app/a.yaml", "/app/**/*.json", "/app/*/"])
    );
    let listed =
        source(json!({"helm": {"parameters": [{"name": "hosts[1].name", "value": "a\\,b"}]}}));
    assert_eq!(
        listed.syncs[0].spec["helm"]["values"],
        json!({"hosts": [null, {"name": "a,b"}]})
    );
    let plugin = source(json!({"plugin": {}}));
    assert!(plugin.syncs.is_empty() && plugin.failures[0].cause.contains("does not run plugins"));
}

#[test]
fn what_could_give_other_objects_or_more_rights_pauses_the_sync() {
    let helm = |name: &str, value: &str| json!({"valueFiles": ["prod.yaml"], "parameters": [{"name": name, "value": value}]});
    for (helm, project, is_paused) in [
        (helm("host", "a"), "default", false),
        (helm("host", "a"), "team", true),
        (helm("hosts[0].name", "a"), "default", true),
        (helm("host", "${ARGOCD_APP_NAME}"), "default", true),
        (Value::Null, "default", true),
    ] {
        let source =
            json!({"repoURL": "https://git.example.com/fleet", "path": "app", "helm": helm});
        let imported = application(&json!({"source": source, "project": project}));
        assert_eq!(imported.syncs[0].is_paused, is_paused, "{source} {project}");
    }
    let parent = kustomization("team/apps", "serviceAccountName: team")
        + "\nstatus: {inventory: {entries: [{id: team_inner_kustomize.toolkit.fluxcd.io_Kustomization}]}}";
    let imported = of(&[GIT, &parent, &kustomization("team/inner", "")]);
    assert!(words(&imported.syncs[0]).contains("it would have the controller's rights"));
}

#[test]
fn under_fluxs_lockdown_only_its_own_account_gets_the_controllers_rights() {
    let flux = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: kustomize-controller}, \
        spec: {template: {spec: {containers: [{args: [--default-service-account=default]}]}}}}";
    let admin = kustomization("infra", "serviceAccountName: kustomize-controller");
    let imported = of(&[GIT, flux, &admin, &kustomization("team/apps", "")]);
    let place = |draft: &Draft| format!("{} {}", draft.id, draft.spec["serviceAccountName"].text());
    assert_eq!(
        imported.syncs.iter().map(place).collect::<Vec<_>>(),
        ["home/infra ", "team/apps default"]
    );
}
