//! The `${…}` expressions of Flux's variable substitution, which are a part of the shell's.

use wildmatch::WildMatch;

const DEEPEST: usize = 16;

/// Why a text cannot be expanded. Neither quotes the text, which may be a secret.
#[derive(Debug, PartialEq, Eq)]
pub enum Fault {
    Undefined(String),
    Syntax,
}

#[derive(Clone, Copy)]
pub struct Lookup<'a> {
    pub value: &'a dyn Fn(&str) -> Option<String>,
    /// It is told the name of each expression's variable, and what has been made of its value.
    pub result: &'a dyn Fn(&str, &str),
}

/// `$$` is one `$`, and a `$` before anything but a brace is itself.
pub fn expand(text: &str, lookup: Lookup) -> Result<String, Fault> {
    nested(text, lookup, 0)
}

fn nested(text: &str, lookup: Lookup, depth: usize) -> Result<String, Fault> {
    let (mut result, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('$') {
        result.push_str(before);
        rest = if let Some(inside) = after.strip_prefix('{') {
            let end = closing_brace(inside).filter(|_| depth < DEEPEST);
            let end = end.ok_or(Fault::Syntax)?;
            result.push_str(&evaluate(&inside[..end], lookup, depth + 1)?);
            &inside[end + 1..]
        } else {
            result.push('$');
            after.strip_prefix('$').unwrap_or(after)
        };
    }
    Ok(result + rest)
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut open = 0_usize;
    text.char_indices().find_map(|(at, letter)| {
        match letter {
            '{' if text[..at].ends_with('$') => open += 1,
            '}' if open == 0 => return Some(at),
            '}' => open -= 1,
            _ => {}
        }
        None
    })
}

fn evaluate(expression: &str, lookup: Lookup, depth: usize) -> Result<String, Fault> {
    let body = expression.strip_prefix('#').unwrap_or(expression);
    let end = body.find(|letter: char| !letter.is_alphanumeric() && letter != '_');
    let (name, operation) = body.split_at(end.unwrap_or(body.len()));
    let is_length = body != expression;
    if name.is_empty() || (is_length && !operation.is_empty()) {
        return Err(Fault::Syntax);
    }
    let value = (lookup.value)(name);
    let mut signs = [":=", ":-", "="].into_iter();
    if let Some(default) = signs.find_map(|sign| operation.strip_prefix(sign)) {
        let value = value.filter(|value| !value.is_empty());
        let value = value.inspect(|value| (lookup.result)(name, value));
        return value.map_or_else(|| nested(default, lookup, depth), Ok);
    }
    let operation = nested(operation, lookup, depth)?;
    let result =
        transform(value.as_deref().unwrap_or_default(), &operation).ok_or(Fault::Syntax)?;
    value.ok_or_else(|| Fault::Undefined(name.to_owned()))?;
    if is_length {
        return Ok(result.len().to_string());
    }
    (lookup.result)(name, &result);
    Ok(result)
}

fn transform(value: &str, operation: &str) -> Option<String> {
    const SIGNS: [&str; 14] = [
        "^^", "^", ",,", ",", "##", "#", "%%", "%", "//", "/#", "/%", "/", ":", "",
    ];
    let (sign, operand) =
        (SIGNS.into_iter()).find_map(|sign| Some((sign, operation.strip_prefix(sign)?)))?;
    let (first, rest) = value.split_at(value.chars().next().map_or(0, char::len_utf8));
    let cuts = (0..=value.len()).filter_map(|at| value.split_at_checked(at));
    let pattern = WildMatch::new(operand);
    let mut tails = cuts.clone().filter(|(head, _)| pattern.matches(head));
    let mut heads = cuts.filter(|(_, tail)| pattern.matches(tail));
    // A slash in the old text is written `\/`.
    let escaped = operand.replace("\\/", "\0");
    let (old, new) = escaped.split_once('/').unwrap_or((&escaped, ""));
    let [old, new] = [old, new].map(|text| text.replace('\0', "/"));
    let whole = || value.to_owned();
    Some(match (sign, operand) {
        ("", "") => whole(),
        ("^^", "") => value.to_uppercase(),
        ("^", "") => first.to_uppercase() + rest,
        (",,", "") => value.to_lowercase(),
        (",", "") => first.to_lowercase() + rest,
        ("#", _) => tails.next().map_or(value, |cut| cut.1).to_owned(),
        ("##", _) => tails.next_back().map_or(value, |cut| cut.1).to_owned(),
        ("%", _) => heads.next_back().map_or(value, |cut| cut.0).to_owned(),
        ("%%", _) => heads.next().map_or(value, |cut| cut.0).to_owned(),
        ("//", _) => value.replace(&old, &new),
        ("/", _) => value.replacen(&old, &new, 1),
        ("/#", _) => (value.strip_prefix(&old)).map_or_else(whole, |tail| new + tail),
        ("/%", _) => (value.strip_suffix(&old)).map_or_else(whole, |head| head.to_owned() + &new),
        (":", _) => {
            let (start, length) = match operand.split_once(':') {
                Some((start, length)) => (start, length.parse().ok()?),
                None => (operand, usize::MAX),
            };
            value
                .chars()
                .skip(start.parse().ok()?)
                .take(length)
                .collect()
        }
        _ => return None,
    })
}

#[test]
fn an_expression_gives_what_it_does_in_flux() {
    let value = |name: &str| match name {
        "env" => Some("prod".to_owned()),
        "file" => Some("a/b.tar.gz".to_owned()),
        "empty" => Some(String::new()),
        _ => None,
    };
    let lookup = Lookup {
        value: &value,
        result: &|_, _| {},
    };
    for (text, expected) in [
        ("x-${env}-${env}", "x-prod-prod"),
        ("$env $(env) $ 5$", "$env $(env) $ 5$"),
        ("$${env} $$$${env} $$${env}", "${env} $${env} $prod"),
        ("${no:=dev} ${no:-a:b} ${no=} ${empty:=e}", "dev a:b  e"),
        ("${no:=${other:=${env}}} ${env:=${no}}", "prod prod"),
        ("${#env} ${env^} ${env^^} ${env,,}", "4 Prod PROD prod"),
        ("${env:1} ${env:0:2} ${env:9}", "rod pr "),
        ("${file#*.} ${file##*.}", "tar.gz gz"),
        ("${file%.*} ${file%%.*} ${file%x}", "a/b.tar a/b a/b.tar.gz"),
        ("${file/./-} ${file//./-}", "a/b-tar.gz a/b-tar-gz"),
        (
            "${file/\\//_} ${env/#p/b} ${env/%d/}",
            "a_b.tar.gz brod pro",
        ),
    ] {
        assert_eq!(expand(text, lookup).as_deref(), Ok(expected), "{text}");
    }
    assert_eq!(expand("${no}", lookup), Err(Fault::Undefined("no".into())));
    let deep = format!("{}{}", "${no:=".repeat(10_000), "}".repeat(10_000));
    for text in ["${env", "${}", "${no[@]}", "${env:x}", "${!env}", &deep] {
        assert_eq!(expand(text, lookup), Err(Fault::Syntax), "{text:.20}");
    }
}
