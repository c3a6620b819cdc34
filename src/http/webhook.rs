//! Push webhooks. One that proves the token rings the sync, and nothing else of it is read.

use std::{collections::HashMap, num::NonZeroU32, sync::Arc, time::Duration};

use axum::{
    body::{Body, HttpBody},
    extract::Path,
    http::{HeaderMap, StatusCode},
    routing::{MethodRouter, post},
};
use futures::StreamExt;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use secrecy::SecretString;

use super::{Host, proof::Proof};
use crate::{model::SyncId, report::Metrics};

/// GitHub sends no more.
const LARGEST: u64 = 25 << 20;
const SLOWEST: Duration = Duration::from_secs(30);
/// For each sync, of reads of its token and of proven requests. One that is over the rate comes within
/// 100 ms of one that was not, and the fetch that follows waits for longer than that.
const RATE: Quota =
    Quota::per_second(NonZeroU32::new(10).unwrap()).allow_burst(NonZeroU32::new(30).unwrap());

type Reply = (StatusCode, &'static str);
const UNPROVEN: Reply = (
    StatusCode::UNAUTHORIZED,
    "the signature or token is missing or wrong\n",
);
const TOO_LARGE: Reply = (
    StatusCode::PAYLOAD_TOO_LARGE,
    "the body is larger than 25 MiB\n",
);

const TOO_MANY: Reply = (StatusCode::TOO_MANY_REQUESTS, "too many requests\n");

struct Limits {
    reads: DefaultKeyedRateLimiter<SyncId>,
    rings: DefaultKeyedRateLimiter<SyncId>,
    /// The last token that was read, so that strangers cannot crowd out the forge.
    tokens: Mutex<HashMap<SyncId, SecretString>>,
}

pub fn route(host: Arc<impl Host>, metrics: Metrics) -> MethodRouter {
    let limits = Arc::new(Limits {
        reads: RateLimiter::keyed(RATE),
        rings: RateLimiter::keyed(RATE),
        tokens: Mutex::default(),
    });
    post(
        move |Path((namespace, name)): Path<(String, String)>, headers: HeaderMap, body: Body| async move {
            let answer = receive(&*host, &limits, SyncId { namespace, name }, &headers, body).await;
            let answer = answer.err().unwrap_or((StatusCode::ACCEPTED, "accepted\n"));
            metrics.count_webhook(answer.0.as_str());
            answer
        },
    )
}

async fn receive(
    host: &impl Host,
    limits: &Limits,
    sync: SyncId,
    headers: &HeaderMap,
    body: Body,
) -> Result<(), Reply> {
    if !host.takes_webhooks(&sync) {
        return Err((
            StatusCode::NOT_FOUND,
            "no sync of that name takes webhooks\n",
        ));
    }
    if body.size_hint().lower() > LARGEST {
        return Err(TOO_LARGE);
    }
    let unavailable = |problem| {
        tracing::error!(sync = sync.to_string(), "cannot take a webhook: {problem}");
        (
            StatusCode::SERVICE_UNAVAILABLE,
            "repot's log has the cause\n",
        )
    };
    let (token, unproven) = if limits.reads.check_key(&sync).is_ok() {
        let token = host.webhook_token(&sync).await.map_err(unavailable)?;
        limits.tokens.lock().insert(sync.clone(), token.clone());
        (token, UNPROVEN)
    } else {
        (
            limits.tokens.lock().get(&sync).cloned().ok_or(TOO_MANY)?,
            TOO_MANY,
        )
    };
    let mut proof = Proof::offered(headers, &token).ok_or(unproven)?;
    let read = tokio::time::timeout(SLOWEST, feed(&mut proof, body)).await;
    read.unwrap_or(Err((
        StatusCode::REQUEST_TIMEOUT,
        "the body took too long\n",
    )))?;
    if !proof.holds() {
        return Err(unproven);
    }
    limits.rings.check_key(&sync).map_err(|_| TOO_MANY)?;
    host.ring(&sync).await.map_err(unavailable)
}

/// No body is kept, so strangers cannot fill the memory.
async fn feed(proof: &mut Proof, body: Body) -> Result<(), Reply> {
    let (mut chunks, mut size) = (body.into_data_stream(), 0);
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|_| (StatusCode::BAD_REQUEST, "the body is incomplete\n"))?;
        size += chunk.len() as u64;
        if size > LARGEST {
            return Err(TOO_LARGE);
        }
        proof.update(&chunk);
    }
    Ok(())
}
