//! The read-only page. Every user of the machine reaches loopback, so all its paths begin with a token.
//! A cookie would not do: a browser sends it to every port of a host.

use std::net::SocketAddr;

use axum::{
    Router,
    extract::{RawQuery, Request, State},
    http::{StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Redirect, Response},
    routing::get,
};
use serde_json::Value;
use subtle::ConstantTimeEq;

use crate::{
    model::{Finding, settings::is_loopback},
    source::random_token,
};

const POLICY: &str =
    "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'";

#[derive(Clone, Copy)]
pub enum Part {
    Overview,
    Objects,
}

/// Serves in the background, and gives its URL. `data` takes the `NAMESPACE/NAME` of the sync that the viewer has chosen.
pub async fn serve<F: Future<Output = Value> + Send + 'static>(
    address: SocketAddr,
    data: impl Fn(Part, String) -> F + Clone + Send + Sync + 'static,
) -> Result<String, Finding> {
    let (listener, bound) = super::bind(&address.to_string()).await?;
    let file = |kind: &'static str, text: &'static str| {
        get(async move || {
            (
                [(header::CONTENT_TYPE, format!("text/{kind}; charset=utf-8"))],
                text,
            )
        })
    };
    let part = |part: Part| {
        let data = data.clone();
        get(async move |RawQuery(query): RawQuery| {
            (
                [(header::CONTENT_TYPE, "application/json")],
                data(part, query.unwrap_or_default()).await.to_string(),
            )
        })
    };
    let token = random_token();
    let url = format!("http://{bound}/{token}/");
    let to_index = Redirect::temporary(&format!("/{token}/"));
    let routes = Router::new()
        .route("/{token}", get(async move || to_index))
        .route("/{token}/", file("html", include_str!("index.html")))
        .route("/{token}/page.css", file("css", include_str!("page.css")))
        .route(
            "/{token}/page.js",
            file("javascript", include_str!("page.js")),
        )
        .route(
            "/{token}/timeline.js",
            file("javascript", include_str!("timeline.js")),
        )
        .route(
            "/{token}/dom.js",
            file("javascript", include_str!("dom.js")),
        )
        .route(
            "/{token}/objects.js",
            file("javascript", include_str!("objects.js")),
        )
        .route("/{token}/data", part(Part::Overview))
        .route("/{token}/objects", part(Part::Objects))
        .layer(middleware::from_fn_with_state(token, screen));
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(url)
}

/// Lets only the token in, and under no other site's name.
async fn screen(State(token): State<String>, request: Request, next: Next) -> Response {
    let authority = request
        .headers()
        .get(header::HOST)
        .and_then(|value| http::uri::Authority::try_from(value.as_bytes()).ok());
    if !authority.is_some_and(|authority| is_loopback(authority.host())) {
        return (
            StatusCode::MISDIRECTED_REQUEST,
            "open it as localhost or 127.0.0.1\n",
        )
            .into_response();
    }
    let given = request.uri().path().split('/').nth(1).unwrap_or_default();
    if !bool::from(given.as_bytes().ct_eq(token.as_bytes())) {
        let remedy = "open the whole URL that repot ui has printed\n";
        return (StatusCode::FORBIDDEN, remedy).into_response();
    }
    let headers = [
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (headers, next.run(request).await).into_response()
}
