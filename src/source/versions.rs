//! A range of versions, which picks one of a source's tags.

use std::fmt;

use nodejs_semver::{Range, Version};

use crate::model::prelude::*;

#[derive(Clone)]
pub struct Versions {
    text: String,
    range: Range,
}

impl Versions {
    pub fn parse(text: &str) -> Result<Self, Finding> {
        let range = Range::parse(text.replace(',', " ")).ok();
        // The parser passes over a part that it does not understand, which would widen the range.
        let mut parts = text.split([' ', ',', '|']).filter(|part| part.len() > 2);
        let is_whole = !text.contains('!') && parts.all(|part| Range::parse(part).is_ok());
        let text = text.to_owned();
        match range.filter(|_| is_whole) {
            Some(range) => Ok(Self { text, range }),
            None => Err(Reason::InvalidSettings
                .finding(format!("{text} is no range of versions"))
                .remedy("write it as 1.x, ~1.2, ^1.2.3 or >=1.2.0 <2.0.0")),
        }
    }

    /// A pre-release counts only if the range names one.
    pub fn newest<'a>(
        &self,
        tags: impl IntoIterator<Item = &'a str>,
        source: &impl fmt::Display,
    ) -> Result<&'a str, Finding> {
        let has_pre_release = self.text.replace(" - ", " ").contains('-');
        // A registry's tag cannot hold a plus sign.
        let version = |tag: &'a str| Some((Version::parse(tag.replace('_', "+")).ok()?, tag));
        let versions = tags.into_iter().filter_map(version);
        let newest = versions
            .filter(|(version, _)| {
                self.range
                    .satisfies_with_prerelease(version, has_pre_release)
            })
            .max();
        newest.map(|(_, tag)| tag).ok_or_else(|| {
            Reason::RefNotFound
                .finding(format!("{source} has no tag in the range {self}"))
                .remedy("push one, or correct semver")
        })
    }
}

impl fmt::Display for Versions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[test]
fn a_range_picks_its_highest_tag() {
    let tags = [
        "latest",
        "1.2.0",
        "v1.10.0",
        "1.9.3_b5",
        "2.0.0",
        "2.1.0-rc.1",
        "20240101",
    ];
    for (range, expected) in [
        ("1.x", Some("v1.10.0")),
        ("~1.9", Some("1.9.3_b5")),
        (">=1.0.0, <1.5.0", Some("1.2.0")),
        (">= 1.0.0 < 2.0.0", Some("v1.10.0")),
        (">=1.0.0", Some("2.0.0")),
        ("*", Some("2.0.0")),
        (">=1.0.0-0", Some("2.1.0-rc.1")),
        ("3.x", None),
    ] {
        let newest = Versions::parse(range).unwrap().newest(tags, &"it").ok();
        assert_eq!(newest, expected, "{range}");
    }
    for range in ["latest", ">=1.0.0 !=1.2.0", ">=1.0.0 <two"] {
        assert!(Versions::parse(range).is_err(), "{range}");
    }
}
