//! Secret values, which are bytes, and the many texts in which they can show.

use std::ops::Range;

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, STANDARD_NO_PAD},
};
use serde_json::Value;

use super::Json;

const HIDDEN: &str = "***";
/// A shorter word would be found in any text.
const SHORTEST: usize = 4;
/// The same, for a part of a value.
const SHORTEST_PART: usize = 6;

/// As the server reads base64, which Kustomize and the `base64` program break into lines.
pub fn decode(text: &str) -> Option<Vec<u8>> {
    STANDARD.decode(text.replace(['\r', '\n'], "")).ok()
}

/// The values in a Secret's `data`.
pub fn values(secret: &Value) -> impl Iterator<Item = Vec<u8>> {
    let data = secret["data"].as_object().into_iter().flatten();
    data.filter_map(|(_, value)| decode(value.text()))
}

/// A value as text, if it is one, and in base64.
pub fn whole(value: &[u8]) -> Vec<String> {
    let text = str::from_utf8(value).ok().map(str::trim);
    let words = text.map(str::to_owned).into_iter();
    let forms = words.chain([STANDARD.encode(value)]);
    forms.filter(|word| word.len() >= SHORTEST).collect()
}

/// The whole, and each line, since a message may quote one alone.
pub fn with_lines(value: &[u8]) -> Vec<String> {
    with_parts(value, |character| character == '\n')
}

/// The whole, and what a template may pick from it, such as the password of a URL or of a JSON text.
pub fn with_fields(value: &[u8]) -> Vec<String> {
    with_parts(value, |character| {
        character.is_whitespace() || "\"'=:,;@/{}[]".contains(character)
    })
}

fn with_parts(value: &[u8], is_separator: fn(char) -> bool) -> Vec<String> {
    let parts = str::from_utf8(value)
        .unwrap_or_default()
        .split(is_separator);
    let parts = parts
        .map(str::trim)
        .filter(|part| part.len() >= SHORTEST_PART);
    let mut words = whole(value);
    words.extend(parts.map(str::to_owned));
    words.sort_unstable();
    words.dedup();
    words
}

/// A text without what quoting, indenting and line breaking add to it.
pub struct Squeezed(String);

impl Squeezed {
    pub fn new(text: &str) -> Self {
        Self(essentials(text).map(|(_, character)| character).collect())
    }
}

fn essentials(text: &str) -> impl Iterator<Item = (usize, char)> {
    text.char_indices()
        .filter(|&(at, character)| match character {
            'n' | 'r' | 't' => !text[..at].ends_with('\\'),
            '\\' | '"' | '\'' => false,
            _ => !character.is_whitespace(),
        })
}

/// Finds words as they are, quoted, broken into lines, in a URL, and anywhere inside base64.
pub struct Mask {
    forms: Vec<String>,
    /// These count only where they are a whole text.
    short: Vec<String>,
}

impl Mask {
    pub fn new<'a>(words: impl IntoIterator<Item = &'a String>) -> Self {
        let is_long = |word: &&String| word.len() >= SHORTEST && essentials(word).count() > 2;
        let (long, short): (Vec<_>, Vec<_>) = words.into_iter().partition(is_long);
        let forms = long.into_iter().flat_map(|word| forms(word));
        let mut forms: Vec<_> = forms.map(|form| Squeezed::new(&form).0).collect();
        forms.sort_unstable();
        forms.dedup();
        Self {
            forms,
            short: short.into_iter().cloned().collect(),
        }
    }

    pub fn is_inside(&self, text: &Squeezed) -> bool {
        self.forms.iter().any(|form| text.0.contains(form))
    }

    pub fn covers(&self, text: &str) -> bool {
        self.short.iter().any(|word| word == text) || self.is_inside(&Squeezed::new(text))
    }

    pub fn hide(&self, text: &str) -> String {
        let squeezed = Squeezed::new(text).0;
        // For each byte of the squeezed text, where its character is in the whole.
        let places: Vec<Range<usize>> = essentials(text)
            .flat_map(|(at, character)| {
                std::iter::repeat_n(at..at + character.len_utf8(), character.len_utf8())
            })
            .collect();
        let mut found: Vec<_> = (self.forms.iter())
            .flat_map(|form| squeezed.match_indices(form.as_str()))
            .map(|(at, form)| places[at].start..places[at + form.len() - 1].end)
            .collect();
        found.sort_by_key(|place| place.start);
        let (mut result, mut done) = (String::new(), 0);
        for place in found {
            if place.start >= done {
                result.extend([&text[done..place.start], HIDDEN]);
            }
            done = done.max(place.end);
        }
        result + &text[done..]
    }
}

fn forms(word: &str) -> Vec<String> {
    let in_go_json = ['<', '>', '&'].iter().fold(word.to_owned(), |text, sign| {
        text.replace(*sign, &format!("\\u{:04x}", u32::from(*sign)))
    });
    let in_url = url::form_urlencoded::byte_serialize(word.as_bytes()).collect();
    let inside_base64 = (0..3).map(|offset| inside_base64(word, offset));
    [word.to_owned(), STANDARD.encode(word), in_go_json, in_url]
        .into_iter()
        .chain(inside_base64.filter(|form| form.len() >= SHORTEST_PART))
        .collect()
}

/// The characters that a word alone decides, where it follows `offset` bytes of a group of three.
fn inside_base64(word: &str, offset: usize) -> String {
    let encoded = STANDARD_NO_PAD.encode([&[0; 2][..offset], word.as_bytes()].concat());
    encoded[(offset * 4).div_ceil(3)..(offset + word.len()) * 4 / 3].to_owned()
}

#[test]
fn a_value_is_hidden_however_it_is_written() {
    let value = "p<w \"x\"/é\nsecond line";
    let mask = Mask::new(&with_lines(value.as_bytes()));
    let encoded = STANDARD.encode(value);
    for (text, expected) in [
        (format!("is {value}."), "is ***."),
        (format!("is {value:?}."), "is \"***\"."),
        ("is p\\u003cw \\\"x\\\"/é.".to_owned(), "is ***."),
        ("is p%3Cw+%22x%22%2F%C3%A9.".to_owned(), "is ***."),
        ("is second line.".to_owned(), "is ***."),
        (format!("is {encoded}."), "is ***."),
        (format!("{}\n  {}", &encoded[..9], &encoded[9..]), "***"),
        (format!("{}\\n{}", &encoded[..9], &encoded[9..]), "***"),
        (STANDARD.encode(&encoded), "***"),
        ("a second time".to_owned(), "a second time"),
    ] {
        assert_eq!(mask.hide(&text), expected, "{text}");
    }
    for before in ["a", "ab", "abc"] {
        assert!(mask.covers(&STANDARD.encode(format!("{before}{value}!"))));
    }
    let short = Mask::new(&["ab".to_owned()]);
    assert!(short.covers("ab") && !short.covers("abc"));
}
