//! Kubernetes quantities, compared exactly.

use std::{fmt, iter::Sum, ops::Sub};

use serde_json::Value;

/// A size or a count, rounded up to a whole unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quantity(u128);

const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [&str; 6] = ["k", "M", "G", "T", "P", "E"];

impl Quantity {
    pub const ONE: Self = Self(1);

    /// Reads a JSON string or number. Anything that is not a quantity reads as zero: the server
    /// has the last word on what is valid.
    pub fn read(value: &Value) -> Self {
        let text = value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned);
        Self::parse(text.trim_start_matches('+')).unwrap_or_default()
    }

    pub fn units(self) -> u128 {
        self.0
    }

    pub fn is_valid(text: &str) -> bool {
        Self::parse(text.trim_start_matches(['+', '-'])).is_some()
    }

    fn parse(text: &str) -> Option<Self> {
        let end = text
            .find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len());
        let (number, suffix) = text.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: u128 = format!("{whole}{fraction}").parse().ok()?;

        let rank = |units: [&str; 6]| {
            let mut powers = (1_u8..).zip(units);
            powers.find(|(_, unit)| *unit == suffix).map(|unit| unit.0)
        };
        let (twos, tens) = match (suffix, rank(BINARY), rank(DECIMAL)) {
            ("", ..) => (0, 0),
            ("m", ..) => (0, -3),
            ("u", ..) => (0, -6),
            ("n", ..) => (0, -9),
            (_, Some(rank), _) => (u32::from(rank) * 10, 0),
            (_, _, Some(rank)) => (0, i32::from(rank) * 3),
            _ => (0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?),
        };
        let tens = tens.checked_sub(i32::try_from(fraction.len()).ok()?)?;
        let scale = 10_u128.checked_pow(tens.unsigned_abs())?;
        let scaled = digits.checked_mul(1 << twos)?;
        Some(Self(if tens < 0 {
            scaled.div_ceil(scale)
        } else {
            scaled.checked_mul(scale)?
        }))
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = (1..)
            .zip(BINARY)
            .map(|(rank, unit)| (1024_u128.pow(rank), unit));
        let units = units.chain(
            (1..)
                .zip(DECIMAL)
                .map(|(rank, unit)| (1000_u128.pow(rank), unit)),
        );
        let fitting = units.filter(|(size, _)| self.0 > 0 && self.0.is_multiple_of(*size));
        let (size, unit) = fitting.max().unwrap_or((1, ""));
        write!(f, "{}{unit}", self.0 / size)
    }
}

/// Stops at zero.
impl Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Sum for Quantity {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        Self(parts.fold(0, |total, part| total.saturating_add(part.0)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_spelling_of_a_size_reads_exactly() {
        for (written, bytes, shown) in [
            (json!("1Gi"), 1 << 30, "1Gi"),
            (json!("1024Mi"), 1 << 30, "1Gi"),
            (json!(1_073_741_824), 1 << 30, "1Gi"),
            (json!("1.5Gi"), 3 << 29, "1536Mi"),
            (json!(".5Ki"), 512, "512"),
            (json!("2G"), 2_000_000_000, "2G"),
            (json!("1e3"), 1000, "1k"),
            (json!("1E"), 1_000_000_000_000_000_000, "1E"),
            (json!("1500m"), 2, "2"),
            (
                json!("9007199254740993"),
                9_007_199_254_740_993,
                "9007199254740993",
            ),
            (json!("1GB"), 0, "0"),
            (json!("1e999"), 0, "0"),
            (Value::Null, 0, "0"),
        ] {
            let quantity = Quantity::read(&written);
            assert_eq!(
                (quantity.0, quantity.to_string().as_str()),
                (bytes, shown),
                "{written}"
            );
        }
    }
}
