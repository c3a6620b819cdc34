//! A text as the parts that a chart writes out, and the random holes between them.

use super::probe::MARKERS;

/// It has one text more than it has holes.
#[derive(Clone, PartialEq, Eq)]
pub struct Pattern(pub Vec<String>);

/// Where a hole's value is in a text of an earlier pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ancestor {
    At(usize),
    /// The hole is new.
    None,
    Unclear,
}

impl Pattern {
    /// The pattern of a text that is random throughout.
    pub fn one_hole() -> Self {
        Self(vec![String::new(); 2])
    }

    /// What two probes have in common. A time has none, or its date would count as written out.
    pub fn of(first: &str, second: &str) -> Option<Self> {
        let (first, second) = (pieces(first), pieces(second));
        let (mut texts, mut text) = (Vec::new(), String::new());
        for (one, other) in first.iter().zip(&second) {
            if one == other {
                text += one;
                continue;
            }
            let mut pairs = one.char_indices().zip(other.chars());
            let is_marker = |((_, a), b): &((usize, char), char)| [*a, *b] == MARKERS;
            let marked = pairs.find(is_marker).map(|((at, _), _)| at);
            match marked
                .filter(|at| one.get(..*at) == other.get(..*at) && one[at + 1..] == other[at + 1..])
            {
                Some(at) => {
                    let before = std::mem::replace(&mut text, one[at + 1..].to_owned());
                    texts.push(before + &one[..at]);
                }
                None if one.contains(|letter: char| {
                    letter.is_alphabetic() && letter != 'T' && letter != 'Z'
                }) =>
                {
                    texts.push(std::mem::take(&mut text));
                }
                None => return None,
            }
        }
        texts.push(text);
        (first.len() == second.len() && texts.len() > 1).then_some(Self(texts))
    }

    /// What a text has in the holes, if it has this pattern.
    pub fn holes<'a>(&self, text: &'a str) -> Option<Vec<&'a str>> {
        let [first, between @ .., last] = &self.0[..] else {
            return None;
        };
        let mut rest = text.strip_prefix(first)?.strip_suffix(last)?;
        let mut holes = Vec::new();
        for next in between {
            let earliest = pem_length(rest).unwrap_or(0);
            let end = earliest + rest[earliest..].find(next)?;
            holes.push(&rest[..end]);
            rest = &rest[end + next.len()..];
        }
        holes.push(rest);
        Some(holes)
    }

    pub fn filled(&self, holes: &[String]) -> String {
        let holes = holes.iter().map(String::as_str).chain([""]);
        let pairs = self.0.iter().zip(holes);
        pairs.flat_map(|(text, hole)| [text, hole]).collect()
    }

    /// A hole is known by the text before it, or else by the start of its line, or else by its order.
    pub fn ancestors(&self, earlier: &Self) -> Vec<Ancestor> {
        let signs: [fn(&str) -> &str; 2] = [
            |text| text,
            |text| text.rsplit('\n').next().unwrap_or_default().trim(),
        ];
        let mut ancestors = vec![Ancestor::None; self.0.len() - 1];
        let mut new: Vec<_> = (0..self.0.len() - 1).collect();
        let mut old: Vec<_> = (0..earlier.0.len() - 1).collect();
        for sign in signs {
            for hole in new.clone() {
                let alike = |pattern: &Self, holes: &[usize]| -> Vec<usize> {
                    let is_alike = |other: &usize| sign(&pattern.0[*other]) == sign(&self.0[hole]);
                    holes.iter().copied().filter(is_alike).collect()
                };
                if let ([_], [ancestor]) = (&alike(self, &new)[..], &alike(earlier, &old)[..]) {
                    ancestors[hole] = Ancestor::At(*ancestor);
                    new.retain(|other| *other != hole);
                    old.retain(|other| other != ancestor);
                }
            }
        }
        for (rank, hole) in new.iter().enumerate() {
            ancestors[*hole] = match old.len() {
                0 => Ancestor::None,
                count if count == new.len() => Ancestor::At(old[rank]),
                _ => Ancestor::Unclear,
            };
        }
        ancestors
    }
}

/// Words with the padding of base64, PEM blocks, and each character between those.
fn pieces(mut text: &str) -> Vec<&str> {
    let mut pieces = Vec::new();
    while let Some(first) = text.chars().next() {
        let after_word = text
            .trim_start_matches(char::is_alphanumeric)
            .trim_start_matches('=');
        let word = (text.len() - after_word.len()).max(first.len_utf8());
        let (piece, rest) = text.split_at(pem_length(text).unwrap_or(word));
        pieces.push(piece);
        text = rest;
    }
    pieces
}

/// The length of the PEM block with which a text starts.
fn pem_length(text: &str) -> Option<usize> {
    let (_, label) = text.strip_prefix("-----BEGIN")?.split_once("-----END")?;
    Some(text.len() - label.split_once("-----")?.1.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pattern of a text with a `?` for each random value.
    fn pattern(text: &str) -> Pattern {
        let [first, second] = MARKERS.map(|marker| text.replace('?', &marker.to_string()));
        Pattern::of(&first, &second).unwrap()
    }

    #[test]
    fn the_holes_of_a_text_are_found() {
        for (form, text, holes) in [
            ("?", "a:b@c", Some(vec!["a:b@c"])),
            ("db://u:?@host/q", "db://u:p@ss@host/q", Some(vec!["p@ss"])),
            ("key=?\nid=sq?x\n", "key=1\nid=sq2x\n", Some(vec!["1", "2"])),
            ("db://u:?@new", "db://u:pass@old", None),
        ] {
            assert_eq!(pattern(form).holes(text), holes, "{form}");
        }
    }

    #[test]
    fn a_time_has_no_pattern() {
        assert!(Pattern::of("2030-01-01T10:00:01Z", "2030-01-01T10:00:02Z").is_none());
    }

    #[test]
    fn a_hole_is_followed_through_a_change_of_the_text() {
        use Ancestor::{At, None, Unclear};
        for (old, new, ancestors) in [
            ("u:?@a", "v:?@b", vec![At(0)]),
            ("a: ?\nb: ?", "b: ?\na: ?", vec![At(1), At(0)]),
            ("a: ?", "new: ?\na: ?", vec![None, At(0)]),
            ("a: ?\nb: ?", "b: ?", vec![At(1)]),
            ("a: ?", "b: ?\nc: ?", vec![Unclear, Unclear]),
        ] {
            assert_eq!(pattern(new).ancestors(&pattern(old)), ancestors, "{new}");
        }
    }
}
