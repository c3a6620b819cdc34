//! The distribution API of one repository in a registry.

use std::{fmt, io::Read};

use base64::{Engine, engine::general_purpose::STANDARD};
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{
    Method, StatusCode,
    blocking::{Client, Response},
    header::{ACCEPT, AUTHORIZATION, LINK, LOCATION, WWW_AUTHENTICATE},
};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use url::Url;

use super::{SCHEME, login_in};
use crate::{
    model::{finding::root_cause, prelude::*, settings},
    source::{Access, Credential, MOST_REDIRECTS, explain},
};

const MANIFESTS: &str = "application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, */*;q=0.5";
const LONGEST_DOCUMENT: u64 = 4 << 20;
const MOST_PAGES: usize = 1000;

pub struct Registry {
    written: String,
    /// The repository in the API, with a slash at the end.
    pub base: Url,
    /// The repository's name in it.
    name: String,
    access: Access,
    /// The header that was taken last.
    authorization: Mutex<Option<SecretString>>,
}

impl fmt::Display for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

impl Registry {
    pub fn new(repo: &str, access: Access) -> Result<Self, Finding> {
        let written = repo.trim_end_matches('/');
        let invalid = || {
            Reason::InvalidSettings
                .finding("the repository is not oci://HOST/NAME")
                .remedy("put a tag or a digest in ref, and credentials in the Secret of secretRef")
        };
        let (host, name) = written
            .trim_start_matches(SCHEME)
            .split_once('/')
            .ok_or_else(invalid)?;
        let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "._-/".contains(letter);
        if host.contains(['@', '?', '#', '\\'])
            || name.contains("..")
            || !name.chars().all(is_allowed)
        {
            return Err(invalid());
        }
        let (host, name) = match host {
            "docker.io" if !name.contains('/') => {
                ("registry-1.docker.io", format!("library/{name}"))
            }
            "docker.io" => ("registry-1.docker.io", name.to_owned()),
            _ => (host, name.to_owned()),
        };
        let url =
            |scheme| Url::parse(&format!("{scheme}://{host}/v2/{name}/")).map_err(|_| invalid());
        let base = url(if is_loopback(&url("https")?) {
            "http"
        } else {
            "https"
        })?;
        (access.admit)(&base)?;
        Ok(Self {
            written: written.to_owned(),
            base,
            name,
            access,
            authorization: Mutex::default(),
        })
    }

    pub fn failure(&self, cause: &impl fmt::Display) -> Finding {
        Reason::FetchFailed.finding(format!("cannot fetch {self}: {cause}"))
    }

    pub fn tags(&self) -> Result<Vec<String>, Finding> {
        let (mut tags, mut path) = (Vec::new(), "tags/list".to_owned());
        for _ in 0..MOST_PAGES {
            let answer = self.send(&Method::GET, &path)?;
            let has_more = answer.headers().contains_key(LINK);
            let page = self.json(answer)?;
            let page = page["tags"].items();
            tags.extend(page.iter().map(|tag| tag.text().to_owned()));
            let Some(last) = page.last().filter(|_| has_more) else {
                return Ok(tags);
            };
            let last = utf8_percent_encode(last.text(), NON_ALPHANUMERIC);
            path = format!("tags/list?n={}&last={last}", page.len());
        }
        Err(self.failure(&format!("its tags fill more than {MOST_PAGES} pages")))
    }

    pub fn document(&self, path: &str) -> Result<Vec<u8>, Finding> {
        self.bytes(self.send(&Method::GET, path)?)
    }

    /// Signs in when it is asked to.
    pub fn send(&self, method: &Method, path: &str) -> Result<Response, Finding> {
        let client = self.access.client()?.user_agent("repot").build();
        let client = client.map_err(|error| self.failure(&root_cause(&error)))?;
        let url = self.base.join(path).map_err(|error| self.failure(&error))?;
        let known = self.authorization.lock().clone();
        let mut answer = self.follow(&client, method, url.clone(), known.as_ref())?;
        if answer.status() == StatusCode::UNAUTHORIZED && answer.url().origin() == url.origin() {
            let fresh = self.sign_in(&client, &answer)?;
            answer = self.follow(&client, method, url, fresh.as_ref())?;
            *self.authorization.lock() = fresh;
        }
        match answer.status() {
            status if status.is_success() => Ok(answer),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(self.refusal()),
            StatusCode::NOT_FOUND => Err(Reason::RefNotFound
                .finding(format!("{self} has no {path}"))
                .remedy("push it, or correct the repository and the ref")),
            status => Err(self.failure(&status)),
        }
    }

    /// A layer often lies on another host, which gets no credentials.
    fn follow(
        &self,
        client: &Client,
        method: &Method,
        mut url: Url,
        authorization: Option<&SecretString>,
    ) -> Result<Response, Finding> {
        let origin = url.origin();
        for _ in 0..=MOST_REDIRECTS {
            (self.access.admit)(&url)?;
            if url.scheme() != "https" && !(is_loopback(&url) && is_loopback(&self.base)) {
                return Err(self.failure(&"it leads to an address without HTTPS"));
            }
            let mut request = client
                .request(method.clone(), url.clone())
                .header(ACCEPT, MANIFESTS);
            if let Some(value) = authorization.filter(|_| url.origin() == origin) {
                request = request.header(AUTHORIZATION, value.expose_secret());
            }
            let answer = request
                .send()
                .map_err(|error| self.failure(&explain(&error.without_url())))?;
            let location = answer
                .headers()
                .get(LOCATION)
                .and_then(|value| value.to_str().ok());
            match location.filter(|_| answer.status().is_redirection()) {
                Some(location) => url = url.join(location).map_err(|error| self.failure(&error))?,
                None => return Ok(answer),
            }
        }
        Err(self.failure(&"its redirects form a loop"))
    }

    fn sign_in(
        &self,
        client: &Client,
        refused: &Response,
    ) -> Result<Option<SecretString>, Finding> {
        let header = refused.headers().get(WWW_AUTHENTICATE);
        let header = header
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default();
        let challenges = http_auth::parse_challenges(header).unwrap_or_default();
        let mut challenges = challenges.iter();
        let own = self.own_authorization()?;
        let Some(bearer) =
            challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))
        else {
            return Ok(own);
        };
        let parameter = |name: &str| {
            let mut all = bearer.params.iter();
            Some(
                all.find(|(key, _)| key.eq_ignore_ascii_case(name))?
                    .1
                    .to_unescaped(),
            )
        };
        let realm = Url::parse(&parameter("realm").unwrap_or_default());
        let mut realm = realm.map_err(|_| self.failure(&"it names no place to sign in"))?;
        (realm.query_pairs_mut())
            .extend_pairs(parameter("service").map(|service| ("service", service)))
            .append_pair("scope", &format!("repository:{}:pull", self.name));
        let answer = self.follow(client, &Method::GET, realm, own.as_ref())?;
        match answer.status() {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => return Err(self.refusal()),
            status if !status.is_success() => return Err(self.failure(&status)),
            _ => {}
        }
        let grant = self.json(answer)?;
        let token = grant["token"]
            .as_str()
            .unwrap_or(grant["access_token"].text());
        Ok(Some(format!("Bearer {token}").into()))
    }

    fn own_authorization(&self) -> Result<Option<SecretString>, Finding> {
        let basic = |username: &SecretString, password: &SecretString| {
            let joined = format!("{}:{}", username.expose_secret(), password.expose_secret());
            format!("Basic {}", STANDARD.encode(joined)).into()
        };
        if let Some(config) = &self.access.docker_config {
            let [username, password] = login_in(config, self.base.authority())?
                .each_ref()
                .map(Credential::read);
            return Ok(Some(basic(&username?, &password?)));
        }
        Ok(self.access.login()?.map(|login| {
            if login.is_bearer {
                format!("Bearer {}", login.secret.expose_secret()).into()
            } else {
                basic(&login.username.unwrap_or_default(), &login.secret)
            }
        }))
    }

    fn refusal(&self) -> Finding {
        let refusal = self
            .failure(&"it refuses the pull")
            .with_reason(Reason::CredentialRefused);
        refusal.remedy("check its name, and the username and password, or the .dockerconfigjson")
    }

    fn json(&self, answer: Response) -> Result<Value, Finding> {
        serde_json::from_slice(&self.bytes(answer)?)
            .map_err(|_| self.failure(&"its answer is not JSON"))
    }

    fn bytes(&self, answer: Response) -> Result<Vec<u8>, Finding> {
        let mut bytes = Vec::new();
        let read = answer.take(LONGEST_DOCUMENT).read_to_end(&mut bytes);
        read.map(|_| bytes).map_err(|error| self.failure(&error))
    }
}

fn is_loopback(url: &Url) -> bool {
    url.host_str().is_some_and(settings::is_loopback)
}
