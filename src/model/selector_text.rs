//! Reads a label selector as `kubectl -l` takes it.

use kube::core::Expression;

use super::{Selector, settings::is_dns_label};

pub fn parse(text: &str) -> Option<Selector> {
    let mut is_in_list = false;
    let terms = text.split(|character| {
        is_in_list = character == '(' || (is_in_list && character != ')');
        character == ',' && !is_in_list
    });
    terms.map(|term| expression(term.trim())).collect()
}

fn expression(term: &str) -> Option<Expression> {
    if let Some((head, values)) = term.split_once('(') {
        let values = values.strip_suffix(')')?.split(',').map(value);
        let values = values.collect::<Option<_>>()?;
        return match head.split_whitespace().collect::<Vec<_>>()[..] {
            [name, "in"] => Some(Expression::In(key(name)?, values)),
            [name, "notin"] => Some(Expression::NotIn(key(name)?, values)),
            _ => None,
        };
    }
    if let Some((name, text)) = term.split_once("!=") {
        return Some(Expression::NotEqual(key(name)?, value(text)?));
    }
    if let Some((name, text)) = term.split_once("==").or(term.split_once('=')) {
        return Some(Expression::Equal(key(name)?, value(text)?));
    }
    Some(match term.strip_prefix('!') {
        Some(name) => Expression::DoesNotExist(key(name)?),
        None => Expression::Exists(key(term)?),
    })
}

fn key(text: &str) -> Option<String> {
    let text = text.trim();
    let (domain, name) = text.split_once('/').unwrap_or(("none", text));
    let is_valid = domain.len() <= 253 && domain.split('.').all(is_dns_label) && is_word(name);
    is_valid.then(|| text.to_owned())
}

fn value(text: &str) -> Option<String> {
    let text = text.trim();
    (text.is_empty() || is_word(text)).then(|| text.to_owned())
}

fn is_word(text: &str) -> bool {
    const INNER: [char; 3] = ['-', '_', '.'];
    let allowed = |character: char| character.is_ascii_alphanumeric() || INNER.contains(&character);
    (1..=63).contains(&text.len()) && text.chars().all(allowed) && text.trim_matches(INNER) == text
}

#[test]
fn a_selector_is_read_as_kubectl_reads_it() {
    for (text, expected) in [
        ("role=master", Some("role=master")),
        (" a.io/role == Master , b!=\n", Some("a.io/role=Master,b!=")),
        (
            "role in (b, a),!gone,here",
            Some("role in (a,b),!gone,here"),
        ),
        ("role notin(a)", Some("role notin (a)")),
        ("role: master", None),
        ("role=master,", None),
        ("role=a b", None),
        ("role in (a", None),
        ("role=\"a\"", None),
        ("=a", None),
    ] {
        let shown = parse(text).map(|selector| selector.to_string());
        assert_eq!(shown.as_deref(), expected, "{text}");
    }
}
