//! The stored form of a sync's state.

mod tables;
mod v1;

use std::{
    cell::RefCell,
    io::{BufWriter, Cursor, Read, Write},
};

use flate2::{Compression, bufread::GzDecoder, write::GzEncoder};
use serde::{Deserialize, Serialize};

use crate::{
    model::{Checkpoint, Digest, Digester, Health, History, Inventory, prelude::*},
    rollout::{Journal, permit::Permit},
};

const VERSION: u64 = 1;
/// Whoever may write the Secret could make it unpack to any size.
const LARGEST: u64 = 256 << 20;

thread_local! {
    /// Its window is an aligned block, whose place glibc does not give to the next one. A start reads every state.
    static DECODER: RefCell<GzDecoder<Cursor<Vec<u8>>>> = RefCell::new(GzDecoder::new(Cursor::default()));
}

#[derive(Default)]
pub struct State {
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

#[derive(Deserialize)]
struct Head {
    version: Option<u64>,
}

impl State {
    /// Its text is far larger than it is when compressed, and so is never held whole.
    fn write<W: Write>(&self, writer: W) -> W {
        #[derive(Serialize)]
        struct Versioned<'a> {
            version: u64,
            #[serde(flatten)]
            state: &'a State,
        }
        let (mut buffer, state) = (
            BufWriter::new(writer),
            Versioned {
                version: VERSION,
                state: self,
            },
        );
        serde_json::to_writer(&mut buffer, &state).expect("plain data has a JSON form");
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

    /// The errors quote nothing, since the state holds Secrets.
    pub fn parse(text: &str) -> Result<Self, Finding> {
        let Head { version } = serde_json::from_str(text).map_err(|_| corrupt("it is not JSON"))?;
        match version {
            Some(VERSION) => serde_json::from_str(text)
                .map_err(|_| corrupt("it does not have the expected fields")),
            Some(newer) if newer > VERSION => Err(Reason::StateTooNew
                .finding(format!(
                    "the sync's state has format {newer}, and this repot reads up to {VERSION}"
                ))
                .remedy("run the newer repot that wrote it")),
            _ => Err(corrupt("it has no format version")),
        }
    }
}

pub fn decompress(bytes: Vec<u8>) -> Result<String, Finding> {
    let text = DECODER.with_borrow_mut(|decoder| {
        decoder.reset(Cursor::new(bytes));
        let text = std::io::read_to_string(decoder.take(LARGEST));
        decoder.reset(Cursor::default());
        text
    });
    text.map_err(|_| corrupt("it is not gzipped text"))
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

    #[test]
    fn a_state_of_each_format_opens_whole() {
        let text = include_str!("../../../tests/fixtures/state-1.json");
        let state = State::parse(text).unwrap();
        assert_eq!(state.journals[0].swaps().count(), 1);
        assert_eq!(state.render.as_ref().unwrap().hooks().count(), 1);
        let again = decompress(state.compressed()).unwrap();
        assert_eq!(state.digest(), Digest::of_json(&again));
        let again: Value = again.parse().unwrap();
        assert_eq!(again, text.parse::<Value>().unwrap());
    }

    #[test]
    fn a_state_that_is_cut_short_or_damaged_spoils_no_later_read() {
        let state = State::parse(include_str!("../../../tests/fixtures/state-1.json")).unwrap();
        let whole = state.compressed();
        for place in [0, 5, whole.len() / 2, whole.len() - 6] {
            let mut damaged = whole.clone();
            damaged[place.max(whole.len() / 2)] ^= 1;
            for bad in [whole[..place].to_vec(), damaged] {
                assert_eq!(decompress(bad).unwrap_err().reason, Reason::StateCorrupt);
                let text = decompress(whole.clone()).unwrap();
                assert_eq!(Digest::of_json(&text), state.digest());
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
                let state = State::parse(&stored.to_string()).unwrap();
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
