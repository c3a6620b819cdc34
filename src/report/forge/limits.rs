//! When a forge may be asked. It counts by token, so syncs that share one take turns.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use reqwest::{StatusCode, header::HeaderMap};
use sha2::{Digest, Sha256};
use tokio::{sync::OwnedMutexGuard, time::Instant};

const DEFAULT_HOLD: Duration = Duration::from_mins(1);
const LONGEST_HOLD: Duration = Duration::from_hours(1);

pub struct PostingSlot {
    pub next_post: Instant,
    /// The end of a rate limit.
    pub held_until: Instant,
}

/// Waits until no other request with this token is under way.
pub async fn turn(site: &str, token: &str) -> OwnedMutexGuard<PostingSlot> {
    static TURNS: Mutex<BTreeMap<[u8; 32], Arc<tokio::sync::Mutex<PostingSlot>>>> =
        Mutex::new(BTreeMap::new());
    let turn = {
        let (mut turns, now) = (TURNS.lock(), Instant::now());
        turns.retain(|_, turn| {
            Arc::strong_count(turn) > 1
                || turn
                    .try_lock()
                    .is_ok_and(|turn| turn.next_post.max(turn.held_until) > now)
        });
        let fresh = || {
            Arc::new(
                PostingSlot {
                    next_post: now,
                    held_until: now,
                }
                .into(),
            )
        };
        let slot = turns.entry(Sha256::digest(format!("{site} {token}")).into());
        slot.or_insert_with(fresh).clone()
    };
    turn.lock_owned().await
}

/// How long an answer asks for silence.
pub fn hold(
    code: StatusCode,
    headers: &HeaderMap,
    body: &str,
    now: SystemTime,
) -> Option<Duration> {
    let number = |name: &str| headers.get(name)?.to_str().ok()?.parse().ok();
    let reset = ["x-ratelimit", "ratelimit"].iter().find_map(|prefix| {
        number(&format!("{prefix}-remaining")).filter(|left| *left == 0)?;
        let now = now.duration_since(SystemTime::UNIX_EPOCH).ok()?;
        Some(Duration::from_secs(number(&format!("{prefix}-reset"))?).saturating_sub(now))
    });
    // Any other 403 is about one repository, and must not hold up the token's others.
    let is_limited = code == StatusCode::TOO_MANY_REQUESTS
        || (code == StatusCode::FORBIDDEN && body.contains("rate limit"));
    let asked = number("retry-after").map(Duration::from_secs).or(reset);
    asked
        .or(is_limited.then_some(DEFAULT_HOLD))
        .map(|hold| hold.min(LONGEST_HOLD))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hold_follows_the_headers_or_else_lasts_a_minute() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1000);
        for (code, headers, body, seconds) in [
            (429, "retry-after=7", "", Some(7)),
            (429, "retry-after=99999999999", "", Some(3600)),
            (429, "", "", Some(60)),
            (
                429,
                "ratelimit-remaining=0 ratelimit-reset=1005",
                "",
                Some(5),
            ),
            (
                201,
                "x-ratelimit-remaining=0 x-ratelimit-reset=1030",
                "",
                Some(30),
            ),
            (
                403,
                "x-ratelimit-remaining=9 x-ratelimit-reset=1030",
                "a secondary rate limit",
                Some(60),
            ),
            (
                403,
                "x-ratelimit-remaining=9 x-ratelimit-reset=1030",
                "not accessible",
                None,
            ),
        ] {
            let pairs = headers.split(' ').filter_map(|word| word.split_once('='));
            let map = pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            let found = hold(code.try_into().unwrap(), &map.collect(), body, now);
            assert_eq!(found, seconds.map(Duration::from_secs), "{code} {headers}");
        }
    }
}
