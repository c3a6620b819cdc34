//! Renders a chart with the chance taken out of it, which shows what each random field is made from.
//!
//! Helm's functions cannot be replaced, so their names are rewritten in the staged templates.

use std::{
    collections::HashMap,
    fs,
    io::{Read, Write},
    path::{Path, PathBuf},
};

use flate2::{Compression, read::MultiGzDecoder, write::GzEncoder};
use walkdir::WalkDir;

use crate::{
    model::prelude::*,
    render::stage::{unwritable, write},
};

/// What every random function gives in the first and in the second render of a pair.
pub const MARKERS: [char; 2] = ['q', 'z'];
const RANDOM: [&str; 7] = [
    "randAlphaNum",
    "randAlpha",
    "randNumeric",
    "randAscii",
    "randBytes",
    "shuffle",
    "uuidv4",
];
/// These give another result at each call, but each result stands for its arguments.
const SALTED: [&str; 3] = ["htpasswd", "bcrypt", "encryptAES"];
const LARGEST_ARCHIVE: u64 = 128 << 20;

/// Two renders that differ in their marker.
pub type Pair = [HashMap<ObjectId, Object>; 2];

/// A pair is absent if the chart does not render so.
#[derive(Default)]
pub struct Probes {
    /// The salted functions give the marker too.
    pub masked: Option<Pair>,
    /// The salted functions give their arguments. It is absent too if the chart calls none.
    pub unsalted: Option<Pair>,
    /// Whether a pair that was needed is absent.
    pub has_failed: bool,
}

/// A staged file that calls one of the functions.
struct Template {
    path: PathBuf,
    original: Vec<u8>,
    /// Of an archive, the tar inside.
    text: Vec<u8>,
}

impl Probes {
    /// `build` renders what is under `stage`, which is left as it was.
    pub fn take(stage: &Path, build: &dyn Fn() -> Option<Vec<Manifest>>) -> Result<Self, Finding> {
        let templates: Vec<_> = WalkDir::new(stage)
            .into_iter()
            .flatten()
            .filter(|entry| entry.file_type().is_file())
            .filter_map(|entry| Template::read(entry.path()))
            .collect();
        let render = |marker, shows_arguments| {
            for template in &templates {
                template.store(&rewritten(&template.text, marker, shows_arguments))?;
            }
            let objects = |manifests: Vec<Manifest>| {
                let objects = manifests.into_iter().map(|manifest| manifest.object);
                objects
                    .map(|object| (object.id(), object.folded()))
                    .collect()
            };
            Ok::<_, Finding>(build().map(objects))
        };
        let pair = |shows_arguments| {
            let [first, second] = MARKERS.map(|marker| render(marker, shows_arguments));
            Ok::<_, Finding>(first?.zip(second?).map(Pair::from))
        };
        let is_salted = templates.iter().any(Template::is_salted);
        let masked = pair(false)?;
        let unsalted = if is_salted { pair(true)? } else { None };
        for template in &templates {
            write(&template.path, &template.original)?;
        }
        Ok(Self {
            has_failed: masked.is_none() || (is_salted && unsalted.is_none()),
            masked,
            unsalted,
        })
    }
}

impl Template {
    fn read(path: &Path) -> Option<Self> {
        let original = fs::read(path).ok()?;
        let mut text = Vec::new();
        if is_archive(path) {
            let mut tar = MultiGzDecoder::new(&*original).take(LARGEST_ARCHIVE);
            tar.read_to_end(&mut text).ok()?;
        } else {
            text.clone_from(&original);
        }
        (rewritten(&text, MARKERS[0], false) != text).then(|| Self {
            path: path.to_owned(),
            original,
            text,
        })
    }

    fn is_salted(&self) -> bool {
        rewritten(&self.text, MARKERS[0], false) != rewritten(&self.text, MARKERS[0], true)
    }

    fn store(&self, text: &[u8]) -> Result<(), Finding> {
        if !is_archive(&self.path) {
            return write(&self.path, text);
        }
        let mut archive = GzEncoder::new(Vec::new(), Compression::fast());
        archive.write_all(text).map_err(unwritable)?;
        write(&self.path, archive.finish().map_err(unwritable)?)
    }
}

fn is_archive(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "tgz")
}

/// `or` gives its first argument and `cat` all of them, whatever follows or is piped in. The length
/// stays the same, so that a tar stays valid.
fn rewritten(text: &[u8], marker: char, shows_arguments: bool) -> Vec<u8> {
    let (mut result, mut is_in_action) = (text.to_vec(), false);
    for at in 1..text.len() {
        match &text[at - 1..=at] {
            b"{{" => is_in_action = true,
            b"}}" | [_, 0] => is_in_action = false,
            [before, letter]
                if is_in_action && letter.is_ascii_lowercase() && b"{(|= \t\n".contains(before) =>
            {
                let mut words = text[at..].split(|byte| b"})| \t\r\n".contains(byte));
                let word = str::from_utf8(words.next().unwrap_or_default()).unwrap_or_default();
                let call = if shows_arguments && SALTED.contains(&word) {
                    "cat".to_owned()
                } else if RANDOM.contains(&word) || SALTED.contains(&word) {
                    format!("or `{marker}`")
                } else {
                    continue;
                };
                let length = word.len();
                result[at..at + length].copy_from_slice(format!("{call:length$}").as_bytes());
            }
            _ => {}
        }
    }
    result
}

#[test]
fn only_calls_are_rewritten() {
    for (template, expected) in [
        (
            "{{randAlpha 8}} {{ uuidv4 }}",
            "{{or `q`    8}} {{ or `q` }}",
        ),
        ("{{ $a := (.p | bcrypt) }}", "{{ $a := (.p | cat   ) }}"),
        (
            " htpasswd {{ .bcrypt $bcrypt }}",
            " htpasswd {{ .bcrypt $bcrypt }}",
        ),
        ("{{\0 bcrypt }}", "{{\0 bcrypt }}"),
    ] {
        let result = rewritten(template.as_bytes(), 'q', true);
        assert_eq!(String::from_utf8_lossy(&result), expected);
    }
}
