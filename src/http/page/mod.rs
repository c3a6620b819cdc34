//! The read-only page. It is on loopback and has no accounts, so it answers no other site's name.

use std::net::SocketAddr;

use axum::{
    Router,
    extract::{RawQuery, Request},
    http::{StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use serde_json::Value;

use crate::model::finding::Finding;

const POLICY: &str =
    "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'";

/// Serves in the background. `data` takes the `NAMESPACE/NAME` of the sync that the viewer has chosen.
pub async fn serve<F: Future<Output = Value> + Send + 'static>(
    address: SocketAddr,
    data: impl Fn(String) -> F + Clone + Send + Sync + 'static,
) -> Result<SocketAddr, Finding> {
    let (listener, bound) = super::bind(&address.to_string()).await?;
    let file = |kind: &'static str, text: &'static str| {
        get(async move || {
            (
                [(header::CONTENT_TYPE, format!("text/{kind}; charset=utf-8"))],
                text,
            )
        })
    };
    let data = move |RawQuery(query): RawQuery| async move {
        (
            [(header::CONTENT_TYPE, "application/json")],
            data(query.unwrap_or_default()).await.to_string(),
        )
    };
    let routes = Router::new()
        .route("/", file("html", include_str!("index.html")))
        .route("/page.css", file("css", include_str!("page.css")))
        .route("/page.js", file("javascript", include_str!("page.js")))
        .route(
            "/timeline.js",
            file("javascript", include_str!("timeline.js")),
        )
        .route("/dom.js", file("javascript", include_str!("dom.js")))
        .route("/data", get(data))
        .layer(middleware::from_fn(screen));
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(bound)
}

async fn screen(request: Request, next: Next) -> Response {
    let authority = request
        .headers()
        .get(header::HOST)
        .and_then(|it| http::uri::Authority::try_from(it.as_bytes()).ok());
    let is_local = |host: &str| {
        host == "localhost"
            || host
                .trim_matches(['[', ']'])
                .parse()
                .is_ok_and(|it: std::net::IpAddr| it.is_loopback())
    };
    if !authority.is_some_and(|it| is_local(it.host())) {
        return (
            StatusCode::MISDIRECTED_REQUEST,
            "open it as localhost or 127.0.0.1\n",
        )
            .into_response();
    }
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (headers, next.run(request).await).into_response()
}
