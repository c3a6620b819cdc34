//! The stored form of a sync's state.

mod tables;
mod v1;

use std::{
    cell::RefCell,
    io::{BufReader, BufWriter, Cursor, Read, Write},
};

use axum::body::Bytes;
use flate2::{Compression, bufread::GzDecoder, write::GzEncoder};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, DeserializeOwned},
};

use crate::{
    model::{Checkpoint, Digest, Digester, Digesting, Health, History, Inventory, prelude::*},
    rollout::{Journal, permit::Permit},
};

const VERSION: u64 = 1;
/// Whoever may write the Secret could make it unpack to any size.
const LARGEST: u64 = 256 << 20;

thread_local! {
    /// Its window is an aligned block, whose place glibc does not give to the next one. A start reads every state.
    static DECODER: RefCell<GzDecoder<Cursor<Bytes>>> = RefCell::new(GzDecoder::new(Cursor::default()));
}

#[derive(Default)]
pub struct State {
    version: Version,
    pub inventory: Inventory,
    /// The newest render that passed validation.
    pub render: Option<Render>,
    /// A digest of the repository and the path that it came from, if it came from Git.
    pub source: Option<String>,
    /// The branch, tag or commit that named it there.
    pub reference: Option<String>,
    /// Whether it came by a force-push, or from another source than the one before.
    pub is_rewritten: bool,
    /// Whether it has had a verdict that stands without a person's help.
    pub is_concluded: bool,
    /// Its newest verdict.
    pub health: Option<Health>,
    pub journals: Vec<Journal>,
    pub history: History,
    /// What the changes of the enforced revision wait for, or have been let through by.
    pub permits: Vec<Permit>,
    /// The sync's strategy and rules, which the guard reads from the Secret's metadata.
    pub defaults: Option<String>,
    pub checkpoint: Option<Checkpoint>,
}

/// It is written as `VERSION`, and no other number is read as it.
#[derive(Default)]
struct Version;

impl Serialize for Version {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        VERSION.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Version {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let is_known = u64::deserialize(source)? == VERSION;
        (is_known.then_some(Self)).ok_or_else(|| de::Error::custom("another format"))
    }
}

impl State {
    /// Its text is far larger than it is when compressed, and so is never held whole.
    fn write<W: Write>(&self, writer: W) -> W {
        let mut buffer = BufWriter::new(writer);
        serde_json::to_writer(&mut buffer, self).expect("plain data has a JSON form");
        buffer.into_inner().ok().expect("it is in memory")
    }

    /// That of its text.
    pub fn digest(&self) -> Digest {
        self.write(Digester::default()).finish()
    }

    pub fn compressed(&self) -> Vec<u8> {
        let encoder = self.write(GzEncoder::new(Vec::new(), Compression::fast()));
        encoder.finish().expect("it is in memory")
    }

    /// Also gives the digest of its text. The errors quote nothing, since the state holds Secrets.
    pub fn read(compressed: &Bytes) -> Result<(Self, Digest), Finding> {
        unpack(compressed).map_err(|_| fault(compressed))
    }
}

fn unpack<T: DeserializeOwned>(compressed: &Bytes) -> serde_json::Result<(T, Digest)> {
    DECODER.with_borrow_mut(|decoder| {
        decoder.reset(Cursor::new(compressed.clone()));
        let mut text = Digesting::new(decoder.take(LARGEST));
        let value = serde_json::from_reader(BufReader::new(&mut text));
        let digest = text.finish();
        decoder.reset(Cursor::default());
        Ok((value?, digest))
    })
}

/// Why these bytes are no state.
fn fault(compressed: &Bytes) -> Finding {
    #[derive(Deserialize)]
    struct Head {
        version: Option<u64>,
    }
    match unpack(compressed).map(|(Head { version }, _)| version) {
        Err(error) if error.is_io() => corrupt("it is not gzipped text"),
        Err(_) => corrupt("it is not JSON"),
        Ok(Some(VERSION)) => corrupt("it does not have the expected fields"),
        Ok(Some(newer)) if newer > VERSION => Reason::StateTooNew
            .finding(format!(
                "the sync's state has format {newer}, and this repot reads up to {VERSION}"
            ))
            .remedy("run the newer repot that wrote it"),
        Ok(_) => corrupt("it has no format version"),
    }
}

pub fn corrupt(how: &str) -> Finding {
    let cause = format!("the sync's state is corrupt: {how}");
    let remedy = "restore it from a backup; or, if every StatefulSet of the sync exists, delete it to start afresh";
    Reason::StateCorrupt.finding(cause).remedy(remedy)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::model::{Capture, Json};

    fn gzip(text: &str) -> Bytes {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap().into()
    }

    fn parse(text: &str) -> State {
        let (state, digest) = State::read(&gzip(text)).unwrap();
        assert_eq!(digest, Digest::of_json(text));
        state
    }

    #[test]
    fn a_text_that_is_no_state_of_this_format_is_refused_with_its_fault() {
        let fixture: Value = include_str!("../../../tests/fixtures/state-1.json")
            .parse()
            .unwrap();
        let with = |key: &str, value: Value| {
            let mut state = fixture.clone();
            crate::model::json::put(&mut state, key, &value);
            state.to_string()
        };
        for (text, expected) in [
            (with("version", 2.into()), "has format 2"),
            (with("version", 0.into()), "it has no format version"),
            (with("version", Value::Null), "it has no format version"),
            (with("inventory", 1.into()), "the expected fields"),
            (format!("{fixture} 1"), "it is not JSON"),
        ] {
            let fault = State::read(&gzip(&text)).err().unwrap();
            assert!(fault.cause.contains(expected), "{}", fault.cause);
        }
    }

    #[test]
    fn a_state_of_each_format_opens_whole() {
        let text = include_str!("../../../tests/fixtures/state-1.json");
        let state = parse(text);
        assert_eq!(state.journals[0].swaps().count(), 1);
        assert_eq!(state.render.as_ref().unwrap().hooks().count(), 1);
        let (again, digest): (Value, _) = unpack(&state.compressed().into()).unwrap();
        assert_eq!(state.digest(), digest);
        assert_eq!(again, text.parse::<Value>().unwrap());
    }

    #[test]
    fn a_state_that_is_cut_short_or_damaged_spoils_no_later_read() {
        let state = parse(include_str!("../../../tests/fixtures/state-1.json"));
        let whole = state.compressed();
        for place in [0, 5, whole.len() / 2, whole.len() - 6] {
            let mut damaged = whole.clone();
            damaged[place.max(whole.len() / 2)] ^= 1;
            for bad in [whole[..place].to_vec(), damaged] {
                let fault = State::read(&bad.into()).err().unwrap();
                assert_eq!(fault.reason, Reason::StateCorrupt);
                let (_, digest) = State::read(&whole.clone().into()).unwrap();
                assert_eq!(digest, state.digest());
            }
        }
    }

    #[test]
    fn a_released_journal_opens_whole_and_keeps_the_labels_of_its_services() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/journals-1");
        let mut moves = 0;
        for file in std::fs::read_dir(folder).unwrap() {
            let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
            let recording: Value = text.parse().unwrap();
            let writes = recording["parts"].items().iter().flat_map(Json::items);
            for [key, stored] in writes.filter_map(|write| write["record"].items().as_array()) {
                if key != "state" {
                    let capture = Capture::deserialize(stored).unwrap();
                    assert_eq!(serde_json::json!(capture), *stored);
                    continue;
                }
                let state = parse(&stored.to_string());
                assert_eq!(
                    serde_json::from_slice::<Value>(&state.write(Vec::new())).unwrap(),
                    *stored
                );
                for service in state.journals.iter().flat_map(|journal| &journal.services) {
                    assert!(text.contains(&service.id()), "{:?}", service.last);
                    moves += 1;
                }
            }
        }
        assert!(moves > 5);
    }
}
