//! What a YAML scalar means to kubectl, which follows YAML 1.1 and then passes through JSON.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

/// `tag` is the name of a `!!` tag. The errors do not quote the text, which may be a secret.
pub fn resolve(text: &str, is_plain: bool, tag: Option<&str>) -> Result<Value, String> {
    let value = match tag {
        Some("binary") => {
            let bytes = STANDARD
                .decode(text.replace(char::is_whitespace, ""))
                .map_err(|_| "a !!binary value is not base64")?;
            return Ok(String::from_utf8_lossy(&bytes).into());
        }
        Some("null" | "bool" | "int" | "float") => plain(text)?,
        None if is_plain => plain(text)?,
        _ => return Ok(text.into()),
    };
    match (tag, &value) {
        (None, _)
        | (Some("null"), Value::Null)
        | (Some("bool"), Value::Bool(_))
        | (Some("int" | "float"), Value::Number(_)) => Ok(value),
        (Some(tag), _) => Err(format!("the value does not fit its tag !!{tag}")),
    }
}

fn plain(text: &str) -> Result<Value, &'static str> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            false.into()
        }
        _ if matches!(text, ".nan" | ".NaN" | ".NAN")
            || matches!(unsigned(text), ".inf" | ".Inf" | ".INF") =>
        {
            return Err("JSON has no such number; put the value in quotes");
        }
        _ if text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => {
            let digits = text.replace('_', "");
            integer(&digits)
                .or_else(|| float(&digits))
                .unwrap_or_else(|| text.into())
        }
        _ => text.into(),
    })
}

fn unsigned(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

fn integer(text: &str) -> Option<Value> {
    let (radix, digits) = match unsigned(text).split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ => (
            if unsigned(text).starts_with('0') {
                8
            } else {
                10
            },
            unsigned(text),
        ),
    };
    let magnitude = i128::from(
        u64::from_str_radix(digits, radix)
            .ok()
            .filter(|_| !digits.starts_with('+'))?,
    );
    serde_json::Number::from_i128(if text.starts_with('-') {
        -magnitude
    } else {
        magnitude
    })
    .map(Value::Number)
}

/// A whole number comes out of JSON as an integer, however it was written.
fn float(text: &str) -> Option<Value> {
    let parsed = text.parse::<f64>();
    let number = parsed.ok().filter(|number| number.is_finite())?;
    let whole = number.to_string().parse::<i64>();
    Some(whole.map_or_else(|_| number.into(), Value::from))
}
