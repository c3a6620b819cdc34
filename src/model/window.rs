//! The times at which a workload's pods may restart.

use std::{fmt, str::FromStr, time::Duration};

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule, Seconds, Year},
};
use jiff::{ZonedDateTime, tz::TimeZone};
use k8s_openapi::jiff::Timestamp;

use super::settings;

const FORM: &str =
    "write CRON for DURATION [in ZONE], such as \"0 2 * * sat for 4h in Europe/Berlin\"";

/// One or more.
pub struct Windows(Vec<Window>);

struct Window {
    start: Cron,
    length: Duration,
    zone: TimeZone,
}

/// A time in the zone of its window.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Opening(ZonedDateTime);

impl fmt::Display for Opening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.strftime("%a %Y-%m-%d %H:%M %Z").fmt(f)
    }
}

impl Windows {
    /// When the next one opens, if none is open.
    pub fn closed_until(&self, now: Timestamp) -> Option<Opening> {
        let now = jiff::Timestamp::from_second(now.as_second()).ok()?;
        let starts = self.0.iter();
        let starts = starts.filter_map(|window| window.start_after(now - window.length));
        starts.min().filter(|start| start.0.timestamp() > now)
    }
}

impl FromStr for Windows {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text
            .split([';', '\n'])
            .filter(|part| !part.trim().is_empty());
        let windows: Vec<_> = parts.map(str::parse).collect::<Result<_, _>>()?;
        if windows.is_empty() {
            return Err(FORM.to_owned());
        }
        Ok(Self(windows))
    }
}

impl Window {
    fn start_after(&self, time: jiff::Timestamp) -> Option<Opening> {
        let time = time.to_zoned_datetime(self.zone.clone());
        self.start
            .find_next_occurrence(&time, false)
            .ok()
            .map(Opening)
    }
}

impl FromStr for Window {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let words: Vec<_> = text.split_whitespace().collect();
        let split = |words: &[&str], keyword: &str| {
            let parts = words.split(|word| word.eq_ignore_ascii_case(keyword));
            parts.map(|part| part.join(" ")).collect::<Vec<_>>()
        };
        let (times, zone) = match &split(&words, "in")[..] {
            [times] => (times.clone(), "UTC".to_owned()),
            [times, zone] => (times.clone(), zone.clone()),
            _ => return Err(FORM.to_owned()),
        };
        let [cron, length] = &split(&times.split(' ').collect::<Vec<_>>(), "for")[..] else {
            return Err(FORM.to_owned());
        };
        // As in cron itself, a time that summer time skips or repeats comes once.
        let parser = CronParser::builder()
            .seconds(Seconds::Disallowed)
            .year(Year::Disallowed)
            .fixed_time_rule(FixedTimeRule::NoWildcard);
        let window = Self {
            start: parser.build().parse(cron).map_err(|error| {
                format!("{cron:?} is no cron line of minute, hour, day, month and weekday: {error}")
            })?,
            length: settings::duration(length).map_err(|why| format!("for {length:?}, {why}"))?,
            zone: TimeZone::get(&zone).map_err(|_| {
                format!("{zone:?} is no time zone: use a name such as Europe/Berlin")
            })?,
        };
        match window.start_after(jiff::Timestamp::UNIX_EPOCH) {
            Some(_) => Ok(window),
            None => Err(format!("the day of {cron:?} never comes")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_is_open_from_its_start_for_its_length_in_its_zone() {
        let berlin = "0 2 * * sat for 4h in Europe/Berlin";
        let two = "0 2 * * sat for 4h;\n 30 22 * * MON-FRI  FOR 1h 30m IN UTC;";
        let nightly = "30 2 * * * for 1h in Europe/Berlin";
        for (text, now, expected) in [
            (berlin, "2027-01-02T00:59:59Z", "Sat 2027-01-02 02:00 CET"),
            (berlin, "2027-01-02T01:00:00Z", "open"),
            (berlin, "2027-01-02T04:59:59Z", "open"),
            (berlin, "2027-01-02T05:00:00Z", "Sat 2027-01-09 02:00 CET"),
            (berlin, "2027-07-03T00:00:00Z", "open"),
            (two, "2027-01-02T06:00:00Z", "Mon 2027-01-04 22:30 UTC"),
            (two, "2027-01-04T23:59:00Z", "open"),
            (
                "0 9 * * * for 1h\r\n0 0 * * * for 1h",
                "2027-01-04T00:30:00Z",
                "open",
            ),
            ("0 23 * * 0 for 2h", "2027-01-04T00:30:00Z", "open"),
            ("* * * * * for 1m", "2027-01-04T00:30:00Z", "open"),
            (nightly, "2027-03-28T00:00:00Z", "Sun 2027-03-28 03:00 CEST"),
            (nightly, "2027-10-31T01:45:00Z", "Mon 2027-11-01 02:30 CET"),
        ] {
            let windows: Windows = text.parse().unwrap();
            let opening = windows.closed_until(now.parse().unwrap());
            let shown = opening.map_or("open".to_owned(), |opening| opening.to_string());
            assert_eq!(shown, expected, "{text} at {now}");
        }
    }

    #[test]
    fn a_bad_window_is_refused_with_the_part_that_is_wrong() {
        for (text, words) in [
            (";", "write CRON"),
            ("0 2 * * sat", "write CRON"),
            ("0 2 * * sat in UTC for 4h", "write CRON"),
            ("0 2 * sat for 4h", "no cron line"),
            ("0 0 2 * * sat for 4h", "no cron line"),
            ("0 25 * * * for 4h", "no cron line"),
            ("0 2 * * sat for 4", "use a duration"),
            ("0 2 * * sat for 4h in Berlin", "no time zone"),
            ("0 2 30 feb * for 4h", "never comes"),
        ] {
            let fault = text.parse::<Windows>().err().unwrap_or_default();
            assert!(fault.contains(words), "{text}: {fault}");
        }
    }
}
