//! Tells which generated certificates no longer say what the chart asks for, and what must go with them.

use std::collections::HashSet;

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::jiff::civil::DateTime;
use ring::signature::{Ed25519KeyPair, KeyPair};

/// The object identifier of the extension that lists the host names.
const HOST_NAMES: [u8; 3] = [0x55, 0x1d, 0x11];

struct Certificate {
    request: Request,
    public_key: Vec<u8>,
}

/// All of a certificate that a chart chooses.
#[derive(PartialEq, Eq)]
struct Request {
    issuer: Vec<u8>,
    subject: Vec<u8>,
    host_names: Vec<u8>,
    days: i64,
}

/// Of random values, each with the one in use, those that must be taken as rendered. A new certificate
/// needs its own key and its own authority, and a new authority has signed none of the old certificates.
pub fn renewed<'a>(values: &[(&'a str, Option<&str>)]) -> HashSet<&'a str> {
    let parsed = |(text, kept): &(&'a str, _)| Some((*text, Certificate::parse(text)?, *kept));
    let certificates: Vec<(_, _, Option<&str>)> = values.iter().filter_map(parsed).collect();
    let mut renewed = HashSet::new();
    let mut bonds = Vec::new();
    for (text, certificate, kept) in &certificates {
        let differs =
            |kept| Certificate::parse(kept).is_some_and(|kept| kept.request != certificate.request);
        if kept.is_none_or(differs) {
            renewed.insert(*text);
        }
        for (key, kept) in values.iter().filter(|(key, _)| certificate.is_for(key)) {
            renewed.extend(kept.is_none().then_some(*key));
            bonds.push([*text, *key]);
        }
        for (authority, other, _) in &certificates {
            if other.request.subject == certificate.request.issuer {
                bonds.push([*text, *authority]);
            }
        }
    }
    while let Some(bond) = bonds
        .iter()
        .find(|[one, other]| renewed.contains(one) != renewed.contains(other))
    {
        renewed.extend(bond);
    }
    renewed
}

impl Certificate {
    fn parse(text: &str) -> Option<Self> {
        let der = pem(text, "CERTIFICATE-----")?;
        let signed = *elements(elements(&der).first()?).first()?;
        let [_, _, _, issuer, validity, subject, public_key, rest @ ..] = &elements(signed)[..]
        else {
            return None;
        };
        let [start, end] = elements(validity)[..] else {
            return None;
        };
        let extensions = rest.iter().flat_map(|tagged| elements(tagged));
        let host_names = extensions
            .flat_map(elements)
            .map(elements)
            .find(|extension| extension.first() == Some(&&HOST_NAMES[..]))
            .and_then(|mut extension| extension.pop());
        let request = Request {
            issuer: issuer.to_vec(),
            subject: subject.to_vec(),
            host_names: host_names.unwrap_or_default().to_vec(),
            days: (time(end)?.duration_since(time(start)?).as_hours() + 12) / 24,
        };
        let public_key = elements(public_key).pop()?.to_vec();
        Some(Self {
            request,
            public_key,
        })
    }

    fn is_for(&self, private_key: &str) -> bool {
        let Some(der) = pem(private_key, "PRIVATE KEY-----") else {
            return false;
        };
        if let Ok(pair) = Ed25519KeyPair::from_pkcs8_maybe_unchecked(&der) {
            return self.public_key.ends_with(pair.public_key().as_ref());
        }
        // Any other private key holds its public one, in a framing that ends before these bytes.
        let sample = self.public_key.get(16..48);
        der.windows(32).any(|bytes| Some(bytes) == sample)
    }
}

/// The bytes of the first block whose label ends so. It may be indented, or be inside JSON.
fn pem(text: &str, label: &str) -> Option<Vec<u8>> {
    let (body, _) = text.split_once(label)?.1.split_once("-----END")?;
    let body: String = body.replace("\\n", "").split_whitespace().collect();
    STANDARD.decode(body).ok()
}

/// The contents of each element in a run of DER.
fn elements(mut der: &[u8]) -> Vec<&[u8]> {
    let next = || {
        let [_tag, first, rest @ ..] = der else {
            return None;
        };
        let (length, rest) = match first.checked_sub(0x80) {
            None => (usize::from(*first), rest),
            Some(count) => {
                let (digits, rest) = rest.split_at_checked(count.into())?;
                let add = |length: usize, digit: &u8| length << 8 | usize::from(*digit);
                (digits.iter().fold(0, add), rest)
            }
        };
        let (contents, rest) = rest.split_at_checked(length)?;
        der = rest;
        Some(contents)
    };
    std::iter::from_fn(next).collect()
}

/// Its year has two digits or four.
fn time(text: &[u8]) -> Option<DateTime> {
    let year = if text.len() == 13 { "%y" } else { "%Y" };
    DateTime::strptime(format!("{year}%m%d%H%M%SZ"), text).ok()
}
