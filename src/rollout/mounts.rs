//! What the containers of a workload see of their volumes, and whether a change keeps that.

use serde_json::Value;

use crate::model::{json::containers, ordinal, prelude::*};

/// The kinds of volume that outlive a pod without a claim, each with the keys that say where it is.
const INLINE: [(&str, &[&str]); 7] = [
    ("awsElasticBlockStore", &["volumeID"]),
    ("azureDisk", &["diskName"]),
    ("azureFile", &["shareName"]),
    ("gcePersistentDisk", &["pdName"]),
    ("hostPath", &["path"]),
    ("iscsi", &["targetPortal", "iqn"]),
    ("nfs", &["server", "path"]),
];

/// The folders of a node that are its own, and hold no data of a pod.
const OF_THE_NODE: [&str; 12] = [
    "/dev/",
    "/etc/",
    "/lib/",
    "/proc/",
    "/run/",
    "/sys/",
    "/tmp/",
    "/usr/",
    "/var/lib/docker/",
    "/var/lib/kubelet/",
    "/var/log/",
    "/var/run/",
];

/// A volume, or a part of one, as one container sees it.
#[derive(PartialEq)]
pub struct Mount<'a> {
    pub container: &'a str,
    role: Role,
    pub path: &'a str,
    pub volume: &'a str,
    pub source: Source<'a>,
    pub sub_path: Vec<String>,
    is_read_only: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// The first container.
    Main,
    Sidecar,
    /// It ends before the others start.
    Init,
}

#[derive(Clone, PartialEq)]
pub enum Source<'a> {
    Claim(&'a str),
    /// The claim `STEM-ORDINAL` of each replica.
    Template(String),
    /// A disk or a folder that the pod names itself.
    Inline(String),
    /// One that keeps no data.
    Other,
}

/// What one form of a workload sees, or all that take its place.
pub struct View<'a> {
    pub mounts: Vec<Mount<'a>>,
    /// The names of the first containers.
    mains: Vec<&'a str>,
}

impl Source<'_> {
    pub fn is(&self, claim: &Claim) -> bool {
        self.is_named(claim.name())
    }

    pub fn is_named(&self, claim: &str) -> bool {
        match self {
            Self::Claim(name) => *name == claim,
            Self::Template(stem) => ordinal(stem, claim).is_some(),
            Self::Inline(_) | Self::Other => false,
        }
    }
}

impl<'a> View<'a> {
    pub fn of(workloads: &[&'a Workload]) -> Self {
        let main =
            |workload: &&'a Workload| workload.template()["spec"]["containers"][0]["name"].text();
        let mounted = workloads.iter().flat_map(|workload| mounts(workload));
        Self {
            mounts: mounted.collect(),
            mains: workloads.iter().map(main).collect(),
        }
    }

    pub fn shows(&self, claim: &Claim) -> bool {
        self.mounts.iter().any(|mount| mount.source.is(claim))
    }

    /// The mounts in the same container and at the same path.
    pub fn at(&self, place: &Mount) -> impl Iterator<Item = &Mount<'a>> {
        let is_there =
            |mount: &&Mount| (mount.container, mount.path) == (place.container, place.path);
        self.mounts.iter().filter(is_there)
    }

    /// The first mount of one volume whose files its program would no longer find.
    pub fn lost(&self, after: &View, is_it: impl Fn(&Source) -> bool) -> Option<&Mount<'a>> {
        let mut own = self.mounts.iter().filter(|mount| is_it(&mount.source));
        own.find(|mount| !self.keeps(mount, after, &is_it))
    }

    /// As `lost`, for the volumes that are no claims. One that was only read loses nothing.
    pub fn lost_inline(&self, after: &View) -> Option<(&Mount<'a>, &str)> {
        let mut written = self.mounts.iter().filter(|mount| !mount.is_read_only);
        written.find_map(|mount| {
            let Source::Inline(volume) = &mount.source else {
                return None;
            };
            let is_kept = self.keeps(mount, after, &|source| *source == mount.source);
            (!is_kept).then_some((mount, volume.as_str()))
        })
    }

    fn keeps(&self, old: &Mount, after: &View, is_it: &dyn Fn(&Source) -> bool) -> bool {
        let mut same = after.mounts.iter().filter(|new| is_it(&new.source));
        let covers = |new: &Mount| old.sub_path.starts_with(&new.sub_path);
        if old.role == Role::Init {
            return same.any(|new| new.role != Role::Init || covers(new));
        }
        // No view elsewhere helps a program that finds other files where it looks.
        if after.at(old).next().is_some() {
            return after
                .at(old)
                .any(|new| is_it(&new.source) && new.sub_path == old.sub_path);
        }
        let is_still_main = old.role == Role::Main && after.mains.contains(&old.container);
        same.filter(|new| new.role != Role::Init).any(|new| {
            let is_heir = covers(new) && (new.container == old.container || !is_still_main);
            // A helper, such as an exporter, may have seen more than the program that stays.
            let was_its_helper = old.role == Role::Sidecar
                && new.sub_path.starts_with(&old.sub_path)
                && self.mounts.contains(new);
            is_heir || was_its_helper
        })
    }
}

fn mounts(workload: &Workload) -> Vec<Mount<'_>> {
    let (pod, mut mounts) = (&workload.template()["spec"], Vec::new());
    for (index, container) in containers(workload.template()).enumerate() {
        let is_init = index >= pod["containers"].items().len();
        let role = match index {
            _ if is_init && container["restartPolicy"] != "Always" => Role::Init,
            0 => Role::Main,
            _ => Role::Sidecar,
        };
        let uses = ["volumeMounts", "volumeDevices"].map(|key| container[key].items());
        mounts.extend(uses.into_iter().flatten().map(|usage| Mount {
            container: container["name"].text(),
            role,
            path: either(usage, ["mountPath", "devicePath"]).trim_end_matches('/'),
            volume: usage["name"].text(),
            source: source(workload, usage["name"].text()),
            sub_path: sub_path(container, usage),
            is_read_only: usage["readOnly"] == true,
        }));
    }
    mounts
}

pub fn source<'a>(workload: &'a Workload, name: &str) -> Source<'a> {
    // A claim template takes the place of a volume of its name.
    if let Some(found) = workload.claim_template(name) {
        return Source::Template(workload.claim_stem(found));
    }
    let mut volumes = workload.template()["spec"]["volumes"].items().iter();
    let Some(volume) = volumes.find(|volume| volume["name"] == name) else {
        return Source::Other;
    };
    if let Some(claim) = volume["persistentVolumeClaim"]["claimName"].as_str() {
        return Source::Claim(claim);
    }
    let inline = INLINE.iter().find(|(kind, _)| volume[kind].is_object());
    inline
        .filter(|_| !is_of_the_node(workload, &volume["hostPath"]))
        .map_or(Source::Other, |(kind, keys)| {
            let place = keys
                .iter()
                .map(|key| volume[kind][key].text().trim_end_matches('/'));
            Source::Inline(format!("{kind} {}", place.collect::<Vec<_>>().join(":")))
        })
}

/// A DaemonSet mounts a node's folders to serve the node.
fn is_of_the_node(workload: &Workload, host_path: &Value) -> bool {
    let path = format!("{}/", host_path["path"].text().trim_end_matches('/'));
    let is_system = path == "/" || OF_THE_NODE.iter().any(|folder| path.starts_with(folder));
    host_path.is_object() && (is_system || workload.is(&Kind::DAEMON_SET))
}

/// A variable of a `subPathExpr` stands for its value, or for where that comes from.
fn sub_path(container: &Value, usage: &Value) -> Vec<String> {
    let mut text = usage["subPathExpr"].text().to_owned();
    // A value may name the variables before it.
    for variable in container["env"].items().iter().rev() {
        let from = &variable["valueFrom"];
        let value = match from["fieldRef"]["fieldPath"].as_str() {
            Some(field) => format!("<{field}>"),
            None if from.is_object() => format!("<{from}>"),
            None => variable["value"].text().to_owned(),
        };
        text = text.replace(&format!("$({})", variable["name"].text()), &value);
    }
    text.push_str(usage["subPath"].text());
    let names = text.split('/').filter(|name| !["", "."].contains(name));
    names.map(str::to_owned).collect()
}

fn either<'a>(map: &'a Value, keys: [&str; 2]) -> &'a str {
    let mut texts = keys.into_iter().map(|key| map[key].text());
    texts.find(|text| !text.is_empty()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each mount is `CONTAINER PATH SUBPATH`, of the claim `files`. A part in brackets is the
    /// value of a variable, and `-` is a mount of another volume.
    fn deployment(mounts: &[&str]) -> Object {
        let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "files"}}]);
        let (mut init, mut containers) = (Vec::new(), Vec::new());
        for words in mounts
            .iter()
            .map(|mount| mount.split(' ').collect::<Vec<_>>())
        {
            let part = words.get(2).copied().unwrap_or_default();
            let mut mount = match part {
                "-" => json!({"name": "scratch"}),
                _ if part.starts_with('[') => json!({"name": "data", "subPathExpr": "$(PART)"}),
                _ => json!({"name": "data", "subPath": part}),
            };
            mount["mountPath"] = words[1].into();
            let env = json!([{"name": "PART", "value": part.trim_matches(['[', ']'])}]);
            let list = if words[0] == "init" {
                &mut init
            } else {
                &mut containers
            };
            list.push(json!({"name": words[0], "env": env, "volumeMounts": [mount]}));
        }
        let pod = json!({"volumes": volumes, "initContainers": init, "containers": containers});
        Object::new(json!({"spec": {"template": {"spec": pod}}}))
    }

    #[test]
    fn storage_is_left_behind_when_no_lasting_mount_shows_it_where_it_is_looked_for() {
        let claim = Object::new(json!({"metadata": {"name": "files"}}));
        let cases: [(&[&str], &[&str], bool); 20] = [
            (&["db /data a", "init /data"], &["db /data a"], false),
            (&["db /data a", "exporter /in"], &["db /data a"], false),
            (&["db /data a", "logs /in b"], &["db /data a"], true),
            (&["db /data"], &["db /data -", "db /old"], true),
            (&["db /data"], &["db /tmp -", "metrics /data"], true),
            (
                &["db /data a", "db /wal b"],
                &["db /data b", "db /wal a"],
                true,
            ),
            (&["db /data [a]"], &["db /data a"], false),
            (&["db /data [a]"], &["db /data [b]"], true),
            (
                &["db /data", "backup /in"],
                &["db /data -", "backup /in"],
                true,
            ),
            (&["db /data"], &["db /var/lib/db"], false),
            (&["db /data a"], &["renamed /data ./a/"], false),
            (&["db /data/a a"], &["db /data"], false),
            (&["db /data", "backup /in"], &["db /data"], false),
            (&["db /data", "db /etc/db conf"], &["db /data"], false),
            (&["db /data"], &[], true),
            (&["db /data"], &["db /data a"], true),
            (&["db /data a"], &["db /data"], true),
            (&["db /data a"], &["db /data b"], true),
            (
                &["db /data a", "backup /in"],
                &["db /data b", "backup /in"],
                true,
            ),
            (&["db /data", "init /data"], &["init /data"], true),
        ];
        for (old, new, is_lost) in cases {
            let forms = [old, new].map(deployment);
            let [before, after] = forms.each_ref().map(|form| View::of(&[form.as_workload()]));
            let lost = before.lost(&after, |source| source.is(claim.as_claim()));
            assert_eq!(lost.is_some(), is_lost, "{old:?} to {new:?}");
        }
    }

    #[test]
    fn a_folder_of_data_on_a_node_or_a_server_is_storage_too() {
        let with = |mut volume: Value| {
            volume["name"] = "data".into();
            deployment(&["db /data"])
                .edit(|body| body["spec"]["template"]["spec"]["volumes"] = json!([volume]))
        };
        let host = |path: &str| json!({"hostPath": {"path": path}});
        let nfs = json!({"nfs": {"server": "a", "path": "/b"}});
        let empty = json!({"emptyDir": {}});
        for (old, new, is_lost) in [
            (host("/mnt/db"), host("/mnt/db/"), false),
            (host("/var/run/docker.sock"), empty.clone(), false),
            (empty.clone(), nfs.clone(), false),
            (host("/mnt/db"), host("/mnt/other"), true),
            (nfs, empty, true),
        ] {
            let forms = [old.clone(), new.clone()].map(with);
            let [before, after] = forms.each_ref().map(|form| View::of(&[form.as_workload()]));
            assert_eq!(
                before.lost_inline(&after).is_some(),
                is_lost,
                "{old} to {new}"
            );
        }
    }
}
