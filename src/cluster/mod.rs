//! The API server, spoken to in raw JSON.

mod answers;
mod batch;
mod connection;
mod credentials;
mod dial;
mod discovery;
mod exec;
mod identity;
mod kubeconfig;
mod lane;
mod lease;
mod lists;
mod logs;
mod parsed;
mod plugin;
mod salvage;
mod transport;
mod trouble;
mod turn;
mod watch;
mod writes;

use std::sync::Arc;

use futures::future::BoxFuture;
use http::Method;
use serde_json::{Value, json};

use self::{
    answers::Answers,
    discovery::Discovery,
    lane::Lane,
    lease::Fence,
    transport::{Call, Retry, Transport},
};
use crate::model::{Permission, Scope, SecretWords, prelude::*};

pub use batch::Batch;
pub use identity::{Identity, Kubeconfig, Trust};
pub use lease::Lease;
pub use lists::Place;
pub use parsed::Parsed;
pub use trouble::{Reply, Trouble};
pub use turn::{Queue, Turn};
pub use watch::WatchEvent;

const METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// How much of an object to read.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Depth {
    Whole,
    Metadata,
}

#[derive(Clone)]
pub struct Cluster {
    transport: Arc<Transport>,
    discovery: Arc<Discovery>,
    fences: Vec<Fence>,
    lane: Arc<Lane>,
    is_urgent: bool,
    runs_commands: bool,
    secrets: Arc<SecretWords>,
    answers: Arc<Answers>,
    parsed: Option<Arc<Parsed>>,
    events: Sink,
}

impl Cluster {
    pub fn new(identity: &Identity, events: Sink) -> Result<Self, Finding> {
        Ok(Self {
            transport: Arc::new(Transport::new(identity)?),
            discovery: Arc::default(),
            fences: Vec::new(),
            lane: Arc::default(),
            is_urgent: false,
            runs_commands: true,
            secrets: Arc::default(),
            answers: Arc::default(),
            parsed: None,
            events,
        })
    }

    /// A client on the same connections, which impersonates `user` if there is one.
    pub fn as_user(&self, user: Option<String>) -> Self {
        let mut transport = Transport::clone(&self.transport);
        transport.user = user;
        Self {
            transport: Arc::new(transport),
            ..self.clone()
        }
    }

    /// As `as_user`. It learns the kinds for itself, so that an API that hangs delays no other client.
    pub fn apart(&self, user: Option<String>, events: Sink) -> Self {
        Self {
            discovery: self.discovery.apart().into(),
            events,
            ..self.as_user(user)
        }
    }

    /// A client that tells the server's warnings to these.
    pub fn reporting_to(&self, events: Sink) -> Self {
        Self {
            events,
            ..self.clone()
        }
    }

    /// A client that hides these words in what the server says of a write.
    pub fn hiding(&self, secrets: SecretWords) -> Self {
        Self {
            secrets: Arc::new(secrets),
            ..self.clone()
        }
    }

    /// A client whose lists take the trees of unchanged objects from there.
    pub fn reusing(self, parsed: &Arc<Parsed>) -> Self {
        Self {
            parsed: Some(parsed.clone()),
            ..self
        }
    }

    /// The slots of an urgent client's batches are all its own.
    pub fn urgent_if(self, is_urgent: bool) -> Self {
        Self { is_urgent, ..self }
    }

    pub fn batch(&self) -> Batch {
        Batch::new(
            if self.is_urgent { Batch::WIDTH } else { 1 },
            self.lane.clone(),
        )
    }

    pub async fn turn(&self, queue: Queue) -> Turn {
        self.lane.queues.turn(queue).await
    }

    /// A client that writes only while `other` may.
    pub fn fenced_as(self, other: &Self) -> Self {
        let fences = other.fences.clone();
        Self { fences, ..self }
    }

    /// A client that runs no command in a pod.
    pub fn without_commands(self) -> Self {
        Self {
            runs_commands: false,
            ..self
        }
    }

    /// Whether the two are clients on the same connections.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.lane, &other.lane)
    }

    pub async fn version(&self) -> Result<String, Trouble> {
        let call = Call::read(transport::JSON);
        let version = self.transport.send("/version", &call).await??.body;
        Ok(version["gitVersion"].text().to_owned())
    }

    pub async fn scope(&self, kind: &Kind) -> Reply<Scope> {
        self.discovery.scope(&self.transport, kind).await
    }

    pub async fn schemas(&self, kind: &Kind) -> Reply<Object> {
        let path = format!("/openapi/v3{}", discovery::path(kind, []));
        let call = Call::read(transport::JSON);
        let reply = self.transport.send(&path, &call);
        Ok(reply.await?.map(|answer| Object::new(answer.body)))
    }

    /// Passes on another program's read.
    pub async fn relay(
        &self,
        uri: &str,
        accept: Option<http::HeaderValue>,
    ) -> Result<(http::response::Parts, axum::body::Bytes), String> {
        let accept = accept.as_ref().and_then(|value| value.to_str().ok());
        let answer = self.transport.relay(uri, accept.unwrap_or("*/*")).await;
        answer.map_err(|problem| problem.cause)
    }

    /// The server's version, and each of its API versions, alone and with each of its kinds.
    pub async fn capabilities(&self) -> Result<(String, Vec<String>), Trouble> {
        let version = self.version().await?;
        let mut apis = Vec::new();
        for (name, resources) in self.api_versions().await? {
            let kind =
                |resource: &Value| format!("{name}/{}", resource["responseKind"]["kind"].text());
            apis.push(name.clone());
            apis.extend(resources.items().iter().map(kind));
        }
        Ok((version, apis))
    }

    /// The kinds that kubectl would take a word for, such as `pg` or `clusters.example.com`, each in its preferred version.
    pub async fn kinds_called(&self, word: &str) -> Result<Vec<Kind>, Trouble> {
        let (word, group) = word.split_once('.').unwrap_or((word, ""));
        let is_called_so = |resource: &&Value| {
            let names = [&resource["resource"], &resource["responseKind"]["kind"]];
            let mut names = names.into_iter().chain(resource["shortNames"].items());
            names.any(|name| name.text().eq_ignore_ascii_case(word))
        };
        let mut kinds = Vec::<Kind>::new();
        for (api_version, resources) in self.api_versions().await? {
            for resource in resources.items().iter().filter(is_called_so) {
                let kind = Kind {
                    api_version: api_version.clone().into(),
                    name: resource["responseKind"]["kind"].text().to_owned().into(),
                };
                let is_new = kinds.iter().all(|known| known.group() != kind.group());
                kinds.extend((is_new && ["", kind.group()].contains(&group)).then_some(kind));
            }
        }
        Ok(kinds)
    }

    /// Each with its resources. Of a group's, the preferred one comes first.
    async fn api_versions(&self) -> Result<Vec<(String, Value)>, Trouble> {
        let call =
            Call::read("application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList");
        let mut versions = Vec::new();
        for root in ["/api", "/apis"] {
            for group in self.transport.send(root, &call).await??.body["items"].items() {
                for version in group["versions"].items() {
                    let (group, number) =
                        (group["metadata"]["name"].text(), version["version"].text());
                    let name = format!("{group}/{number}")
                        .trim_start_matches('/')
                        .to_owned();
                    versions.push((name, version["resources"].clone()));
                }
            }
        }
        Ok(versions)
    }

    /// Makes the next request for each kind ask again which kinds there are.
    pub async fn forget_kinds(&self) {
        self.discovery.clear().await;
    }

    pub async fn forget_custom_kinds(&self) {
        self.discovery.clear_custom().await;
    }

    /// An object of a kind that the server does not have is absent like any other.
    pub async fn get(&self, target: &Target, depth: Depth) -> Reply<Option<Object>> {
        let call = Call::read(match depth {
            Depth::Whole => transport::JSON,
            Depth::Metadata => METADATA,
        });
        Ok(
            match self
                .send_and_read(target, call, salvage::whole_answer)
                .await?
            {
                Ok(Some(body)) => Ok(Some(typed(body, &target.kind))),
                Ok(None) => return Err(Trouble::Passing(salvage::unreadable(target.id()))),
                Err(refusal) if refusal.code == 404 => Ok(None),
                Err(refusal) => Err(refusal),
            },
        )
    }

    /// `user` is the `userInfo` of an admission request. Without one, it asks about this client.
    pub async fn allows(&self, permission: &Permission, user: Option<&Value>) -> Reply<bool> {
        let Permission {
            verb,
            group,
            resource,
            namespace,
        } = permission;
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let attributes = json!({
            "verb": verb,
            "group": group,
            "resource": resource,
            "subresource": subresource,
            "namespace": namespace,
        });
        let mut spec = json!({"resourceAttributes": attributes});
        if let Some(user) = user {
            for (key, theirs) in [
                ("user", "username"),
                ("uid", "uid"),
                ("groups", "groups"),
                ("extra", "extra"),
            ] {
                spec[key] = user[theirs].clone();
            }
        }
        let review = Call {
            retry: Retry::Read,
            ..Call::write(Method::POST, transport::JSON, &json!({"spec": spec}))
        };
        let target = Kind::of(
            "authorization.k8s.io/v1",
            if user.is_some() {
                "SubjectAccessReview"
            } else {
                "SelfSubjectAccessReview"
            },
        )
        .at("", "");
        let reply = self.send(&target, review).await?;
        Ok(reply.map(|review| review["status"]["allowed"] == true))
    }

    /// The name by which the server knows this client.
    pub async fn user(&self) -> Reply<String> {
        let target = Kind::of("authentication.k8s.io/v1", "SelfSubjectReview").at("", "");
        let review = Call {
            retry: Retry::Read,
            ..Call::write(Method::POST, transport::JSON, &json!({}))
        };
        let reply = self.send(&target, review).await?;
        Ok(reply.map(|review| review["status"]["userInfo"]["username"].text().to_owned()))
    }

    fn send<'a>(&'a self, target: &'a Target, call: Call) -> BoxFuture<'a, Reply<Value>> {
        self.send_and_read(target, call, transport::tree)
    }

    /// In a box, its state does not swell that of every caller.
    fn send_and_read<'a, T: Send + 'a>(
        &'a self,
        target: &'a Target,
        call: Call,
        read: impl FnOnce(&[u8]) -> serde_json::Result<T> + Send + 'a,
    ) -> BoxFuture<'a, Reply<T>> {
        Box::pin(self.exchange(target, call, read))
    }

    async fn exchange<T>(
        &self,
        target: &Target,
        call: Call,
        read: impl FnOnce(&[u8]) -> serde_json::Result<T>,
    ) -> Reply<T> {
        let path = match self.discovery.path(&self.transport, target).await? {
            Ok(path) => path,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let reply = self.transport.send_and_read(&path, &call, read).await?;
        Ok(reply.map(|answer| {
            for warning in answer.warnings.into_iter().filter(|_| call.warns) {
                (self.events)(Event::Warning(
                    Reason::ServerWarning.finding(warning).on(target.id()),
                ));
            }
            answer.body
        }))
    }
}

/// The items of a list, and bare metadata, come without their kind.
fn typed(mut body: Value, kind: &Kind) -> Object {
    body["apiVersion"] = kind.api_version.as_str().into();
    body["kind"] = kind.name.as_str().into();
    Object::new(body)
}
