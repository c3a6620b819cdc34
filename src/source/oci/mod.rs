//! Follows an artifact in an OCI registry, as `flux push artifact` writes it. Everything here blocks.

mod login;
mod registry;

use std::{
    fmt, fs,
    io::{self, Read},
    path::{Component, Path},
    sync::Arc,
};

use flate2::read::MultiGzDecoder;
use reqwest::Method;
use serde_json::Value;
use sha2::{Digest, Sha256};
use url::Url;

use self::registry::Registry;
use super::{
    Access, Versions,
    git::{BLOCK, Checkout, Fault, Workspace},
};
use crate::model::prelude::*;

pub use login::login_in;

pub const SCHEME: &str = "oci://";
pub const LATEST: &str = "latest";
const ALGORITHM: &str = "sha256:";
const FLUX_CONTENT: &str = "application/vnd.cncf.flux.content.v1.tar+gzip";

#[derive(Clone)]
pub struct Artifact {
    registry: Arc<Registry>,
    /// A tag or a digest.
    reference: Option<String>,
    versions: Option<Versions>,
    workspace: Arc<Workspace>,
}

impl fmt::Display for Artifact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.registry.fmt(f)
    }
}

impl Artifact {
    pub fn new(
        repo: &str,
        reference: Option<String>,
        versions: Option<Versions>,
        access: Access,
        workspace: Arc<Workspace>,
    ) -> Result<Self, Finding> {
        let is_tag = |text: &str| {
            !text.starts_with(['.', '-'])
                && (text.chars())
                    .all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter))
        };
        if let Some(text) =
            (reference.as_deref()).filter(|text| !is_tag(text) && hash_in(text).is_none())
        {
            return Err(Reason::InvalidSettings.finding(format!(
                "the ref {text} is neither a tag nor a sha256: digest"
            )));
        }
        Ok(Self {
            registry: Arc::new(Registry::new(repo, access)?),
            reference,
            versions,
            workspace,
        })
    }

    pub fn url(&self) -> &Url {
        &self.registry.base
    }

    /// Its range, tag or digest.
    pub fn wanted(&self) -> String {
        let named = || self.reference.as_deref().unwrap_or(LATEST).to_owned();
        self.versions
            .as_ref()
            .map_or_else(named, ToString::to_string)
    }

    /// The hash of the manifest that it names now.
    pub fn fetch(&self) -> Result<String, Finding> {
        let reference = match &self.versions {
            Some(versions) => {
                let tags = self.registry.tags()?;
                versions
                    .newest(tags.iter().map(String::as_str), self)?
                    .to_owned()
            }
            None => self.wanted(),
        };
        if let Some(hash) = hash_in(&reference) {
            return Ok(hash.to_owned());
        }
        // Some registries count each GET of a manifest as a pull.
        let path = format!("manifests/{reference}");
        let head = self.registry.send(&Method::HEAD, &path)?;
        let told = head.headers().get("docker-content-digest");
        match told.and_then(|digest| hash_in(digest.to_str().ok()?)) {
            Some(hash) => Ok(hash.to_owned()),
            None => Ok(hex::encode(Sha256::digest(self.registry.document(&path)?))),
        }
    }

    pub fn checkout(&self, hash: &str) -> Result<Checkout, Fault> {
        let invalid = |reason: Reason, cause: &str| {
            Fault::Invalid(reason.finding(format!("the artifact {self} {cause}")))
        };
        let manifest = self
            .registry
            .document(&format!("manifests/{ALGORITHM}{hash}"))?;
        self.compare(&Sha256::digest(&manifest), hash)?;
        let manifest: Value = serde_json::from_slice(&manifest).unwrap_or_default();
        let layers = manifest["layers"].items();
        let content = layers
            .iter()
            .find(|layer| layer["mediaType"] == FLUX_CONTENT);
        let Some(hash) = content
            .or(layers.first())
            .and_then(|layer| hash_in(layer["digest"].text()))
        else {
            return Err(invalid(Reason::NoManifests, "has no layer"));
        };
        let limit = self.workspace.limit;
        let too_large = || {
            invalid(
                Reason::LimitExceeded,
                &format!("is larger than the limit of {limit}, which --max-repo-size sets"),
            )
        };
        let mut archive = tempfile::tempfile_in(&self.workspace.folder).map_err(local)?;
        let answer = self
            .registry
            .send(&Method::GET, &format!("blobs/{ALGORITHM}{hash}"))?;
        let mut hashed = Hashed(answer.take(limit.as_u64().saturating_add(1)), Sha256::new());
        let size =
            io::copy(&mut hashed, &mut archive).map_err(|error| self.registry.failure(&error))?;
        if size > limit.as_u64() {
            return Err(too_large());
        }
        self.compare(&hashed.1.finalize(), hash)?;
        io::Seek::rewind(&mut archive).map_err(local)?;
        let mut checkout = Checkout::empty(&self.workspace)?;
        match unpack(MultiGzDecoder::new(archive), &checkout.root, limit.as_u64()) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => return Err(too_large()),
            Err(error) => {
                return Err(invalid(
                    Reason::UnreadableFile,
                    &format!("cannot be unpacked as a tar.gz: {error}"),
                ));
            }
        }
        let origin = manifest["annotations"]["org.opencontainers.image.revision"].text();
        checkout.subject = format!("{origin:.200}");
        Ok(checkout)
    }

    fn compare(&self, found: &[u8], hash: &str) -> Result<(), Finding> {
        if hex::encode(found) == hash {
            return Ok(());
        }
        Err(self.registry.failure(&format!(
            "what it sends for {ALGORITHM}{hash} has another digest"
        )))
    }
}

fn hash_in(digest: &str) -> Option<&str> {
    let is_hex = |hash: &str| {
        hash.bytes()
            .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    };
    digest
        .strip_prefix(ALGORITHM)
        .filter(|hash| hash.len() == 64 && is_hex(hash))
}

#[expect(clippy::needless_pass_by_value, reason = "it is given to map_err")]
fn local(error: io::Error) -> Finding {
    Reason::LocalFailure.finding(format!("cannot write a temporary file: {error}"))
}

struct Hashed<R>(R, Sha256);

impl<R: Read> Read for Hashed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1.update(&buffer[..length]);
        Ok(length)
    }
}

/// It writes only plain files and folders, so no entry can lead out of `root`.
fn unpack(archive: impl Read, root: &Path, limit: u64) -> io::Result<()> {
    let mut size = 0_u64;
    // The reader keeps a long name in memory.
    for entry in tar::Archive::new(archive.take(limit)).entries()? {
        let mut entry = entry?;
        let (path, kind) = (entry.path()?.into_owned(), entry.header().entry_type());
        size = size.saturating_add(entry.size().saturating_add(BLOCK));
        if size > limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let mut parts = path.components();
        if !parts.all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(io::Error::other(format!(
                "{} leads out of it",
                path.display()
            )));
        }
        let place = root.join(&path);
        if kind.is_dir() {
            fs::create_dir_all(place)?;
        } else if kind.is_file() {
            fs::create_dir_all(place.parent().unwrap_or(root))?;
            io::copy(&mut entry, &mut fs::File::create(place)?)?;
        } else if !kind.is_pax_global_extensions() {
            return Err(io::Error::other(format!(
                "{} is a link or a device",
                path.display()
            )));
        }
    }
    Ok(())
}

#[test]
fn an_archive_writes_nothing_outside_its_folder_and_no_more_than_the_limit() {
    use tar::EntryType::{Regular, Symlink};
    for (name, kind, size, expected) in [
        ("./a/b.yaml", Regular, 10, "Ok"),
        ("../b.yaml", Regular, 10, "leads out"),
        ("/b.yaml", Regular, 10, "leads out"),
        ("a", Symlink, 0, "a link"),
        ("b.yaml", Regular, 50_000, "FileTooLarge"),
    ] {
        let mut header = tar::Header::new_old();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_cksum();
        let mut builder = tar::Builder::new(Vec::new());
        builder
            .append(&header, io::repeat(b'x').take(size))
            .unwrap();
        let folder = tempfile::tempdir().unwrap();
        let result = unpack(
            &*builder.into_inner().unwrap(),
            &folder.path().join("root"),
            20_000,
        );
        assert!(
            format!("{result:?}").contains(expected),
            "{name}: {result:?}"
        );
        assert_eq!(
            folder.path().read_dir().unwrap().count(),
            usize::from(result.is_ok())
        );
    }
}
