//! The lab's own client: raw JSON, as a user that the audit log leaves out.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::Stream;
use http::Method;
use http::header::CONTENT_TYPE;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::WatchEvent;
use serde_json::Value;

const TIMEOUT: Duration = Duration::from_mins(1);

#[derive(Clone)]
pub(crate) struct Api(kube::Client);

impl Api {
    pub async fn connect(kubeconfig: &Path) -> Result<Self> {
        let kubeconfig = Kubeconfig::read_from(kubeconfig)?;
        let mut config =
            kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        config.proxy_url = None;
        config.default_retry = false;
        Ok(Self(config.try_into()?))
    }

    pub async fn is_ready(&self) -> Result<()> {
        self.text(Method::GET, "/readyz", "*/*", None).await?;
        Ok(())
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.json(Method::GET, path, "application/json", None).await
    }

    pub async fn create(&self, path: &str, object: &Value) -> Result<Value> {
        self.json(Method::POST, path, "application/json", Some(object))
            .await
    }

    pub async fn replace(&self, path: &str, object: &Value) -> Result<Value> {
        self.json(Method::PUT, path, "application/json", Some(object))
            .await
    }

    pub async fn merge(&self, path: &str, changes: &Value) -> Result<Value> {
        let media_type = "application/merge-patch+json";
        self.json(Method::PATCH, path, media_type, Some(changes))
            .await
    }

    pub async fn apply(&self, path: &str, object: &Value) -> Result<Value> {
        let path = format!("{path}?fieldManager=lab&force=true");
        let media_type = "application/apply-patch+yaml";
        self.json(Method::PATCH, &path, media_type, Some(object))
            .await
    }

    pub async fn delete(&self, path: &str, options: &Value) -> Result<Value> {
        self.json(Method::DELETE, path, "application/json", Some(options))
            .await
    }

    /// Sends another client's request as this user, and gives the reply whatever its status.
    pub async fn relay(
        &self,
        mut request: http::Request<Vec<u8>>,
    ) -> Result<http::Response<kube::client::Body>> {
        request.headers_mut().remove(http::header::HOST);
        let (mut head, body) = self.0.send(request.map(Into::into)).await?.into_parts();
        head.headers.remove(http::header::TRANSFER_ENCODING);
        Ok(http::Response::from_parts(head, body))
    }

    pub async fn watch(
        &self,
        path: &str,
        after: u64,
    ) -> Result<impl Stream<Item = kube::Result<WatchEvent<Value>>> + use<>> {
        let request = http::Request::get(format!("{path}?watch=true&resourceVersion={after}"));
        Ok(self.0.request_events(request.body(Vec::new())?).await?)
    }

    pub async fn json(
        &self,
        method: Method,
        path: &str,
        media_type: &str,
        body: Option<&Value>,
    ) -> Result<Value> {
        let text = self.text(method, path, media_type, body).await?;
        Ok(serde_json::from_str(&text)?)
    }

    async fn text(
        &self,
        method: Method,
        path: &str,
        media_type: &str,
        body: Option<&Value>,
    ) -> Result<String> {
        let request = http::Request::builder()
            .method(&method)
            .uri(path)
            .header(CONTENT_TYPE, media_type)
            .body(body.map(Value::to_string).unwrap_or_default().into_bytes())?;
        tokio::time::timeout(TIMEOUT, self.0.request_text(request))
            .await
            .with_context(|| format!("{method} {path}"))?
            .with_context(|| format!("{method} {path}"))
    }
}

/// The HTTP status of a refusal; `None` where the server gave no answer.
pub(crate) fn status_code(error: &anyhow::Error) -> Option<u16> {
    match error.downcast_ref()? {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// The path of `pods` or `apps/v1/statefulsets`, in one namespace or across the cluster.
pub(crate) fn collection(resource: &str, namespace: Option<&str>) -> String {
    let (root, plural) = match resource.rsplit_once('/') {
        None => ("/api/v1".to_owned(), resource),
        Some(("v1", plural)) => ("/api/v1".to_owned(), plural),
        Some((group_version, plural)) => (format!("/apis/{group_version}"), plural),
    };
    match namespace {
        Some(namespace) => format!("{root}/namespaces/{namespace}/{plural}"),
        None => format!("{root}/{plural}"),
    }
}

pub(crate) fn member(resource: &str, namespace: &str, name: &str) -> String {
    format!("{}/{name}", collection(resource, Some(namespace)))
}
