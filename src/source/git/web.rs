//! Git's smart HTTP protocol.

use std::{
    io::{self, Read, Write},
    mem,
    sync::Arc,
};

use git2::transport::{Service, SmartSubtransport, SmartSubtransportStream};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use reqwest::{
    blocking::{Client, RequestBuilder, Response},
    header::{ACCEPT, CONTENT_TYPE},
};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::{Address, pace::Pace, transport::failure};
use crate::{
    model::{finding::root_cause, prelude::*},
    source::{Access, Login, MOST_REDIRECTS, Redirect, explain},
};

const MEDIA: &str = "application/x-git-upload-pack";

#[derive(Clone)]
pub struct Web(Arc<Connection>);

struct Connection {
    client: Client,
    /// Without a slash at the end. A redirect of the first request changes it.
    base: Mutex<String>,
    login: Option<Login>,
    /// The user that goes with a password.
    username: SecretString,
    access: Access,
    pace: Pace,
}

/// One request, which is sent when libgit2 turns from writing to reading.
struct Exchange {
    connection: Arc<Connection>,
    body: Vec<u8>,
    response: Option<Response>,
}

impl Web {
    pub fn new(url: &Url, access: &Access, pace: &Pace) -> Result<Self, Finding> {
        // Some servers speak the protocol only to an agent whose name starts so.
        let client = access.client()?.user_agent("git/2.0 (repot)");
        let client = client.build().map_err(|error| {
            Reason::LocalFailure.finding(format!("cannot set up HTTPS: {}", root_cause(&error)))
        })?;
        let (login, base) = (access.login()?, Address::Web(url.clone()).to_string());
        let named = login.as_ref().and_then(|login| login.username.as_ref());
        Ok(Self(Arc::new(Connection {
            client,
            base: Mutex::new(base.trim_end_matches('/').to_owned()),
            username: username(url, named.map(ExposeSecret::expose_secret)).into(),
            login,
            access: access.clone(),
            pace: pace.clone(),
        })))
    }
}

/// The user that is named beside the password wins over the URL's.
fn username(url: &Url, named: Option<&str>) -> String {
    let written = percent_decode_str(url.username()).decode_utf8_lossy();
    let user = named.or(Some(&*written).filter(|user| !user.is_empty()));
    match (url.host_str(), user) {
        // Its API knows the owner of an API token by an e-mail address, and its Git does not.
        (Some("bitbucket.org"), Some(user)) if user.contains('@') => "x-bitbucket-api-token-auth",
        (Some("bitbucket.org"), None) => "x-token-auth",
        _ => user.unwrap_or("git"),
    }
    .to_owned()
}

impl Connection {
    fn advertisement(&self) -> Result<Response, String> {
        const TAIL: &str = "/info/refs?service=git-upload-pack";
        let mut base = self.base.lock();
        for _ in 0..=MOST_REDIRECTS {
            let response = self.send(self.client.get(format!("{base}{TAIL}")))?;
            let (code, headers) = (response.status(), response.headers());
            match Redirect::of(code, headers, &base, TAIL, &self.access.admit) {
                None => return self.accept(response, "advertisement"),
                Some(Redirect::Moved(moved)) => *base = moved,
                Some(Redirect::SignIn) => return Err(self.refusal()),
                Some(Redirect::Refused(cause)) => return Err(cause),
            }
        }
        Err("its redirects form a loop".to_owned())
    }

    fn upload_pack(&self, body: Vec<u8>) -> Result<Response, String> {
        let request = self
            .client
            .post(format!("{}/git-upload-pack", self.base.lock()))
            .header(CONTENT_TYPE, format!("{MEDIA}-request"))
            .header(ACCEPT, format!("{MEDIA}-result"));
        self.accept(self.send(request.body(body))?, "result")
    }

    fn send(&self, request: RequestBuilder) -> Result<Response, String> {
        let request = match &self.login {
            Some(login) if login.is_bearer => request.bearer_auth(login.secret.expose_secret()),
            Some(login) => request.basic_auth(
                self.username.expose_secret(),
                Some(login.secret.expose_secret()),
            ),
            None => request,
        };
        let sent = request.send();
        sent.map_err(|error| self.pace.fault().unwrap_or_else(|| explain(&error)))
    }

    /// The errors quote no answer, since a server may repeat the password in one.
    fn accept(&self, response: Response, kind: &str) -> Result<Response, String> {
        let media = response.headers().get(CONTENT_TYPE);
        let is_git = media.is_some_and(|value| {
            value
                .as_bytes()
                .starts_with(format!("{MEDIA}-{kind}").as_bytes())
        });
        Err(match response.status().as_u16() {
            200 if is_git => return Ok(response),
            // Azure DevOps answers a bad token with 203 and a page to sign in on.
            401 | 403 | 203 => self.refusal(),
            200 => "it does not answer as a Git server; use the clone URL".to_owned(),
            404 => "there is no such repository, or it is hidden from these credentials".to_owned(),
            _ => format!("it answers {}", response.status()),
        })
    }

    fn refusal(&self) -> String {
        self.access.refused();
        match &self.login {
            Some(login) => format!(
                "it does not accept {}; check it, and the username that goes with it",
                login.origin
            ),
            None => {
                "it needs a token or password, in REPOT_GIT_PASSWORD or the Secret of secretRef"
                    .to_owned()
            }
        }
    }
}

impl SmartSubtransport for Web {
    fn action(
        &self,
        _: &str,
        service: Service,
    ) -> Result<Box<dyn SmartSubtransportStream>, git2::Error> {
        let response = (service == Service::UploadPackLs).then(|| self.0.advertisement());
        Ok(Box::new(Exchange {
            connection: self.0.clone(),
            body: Vec::new(),
            response: response.transpose().map_err(failure)?,
        }))
    }

    fn close(&self) -> Result<(), git2::Error> {
        Ok(())
    }
}

impl Read for Exchange {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let response = match &mut self.response {
            Some(response) => response,
            unsent => {
                let sent = self.connection.upload_pack(mem::take(&mut self.body));
                unsent.insert(sent.map_err(io::Error::other)?)
            }
        };
        let read = self.connection.pace.read(response, buffer);
        read.map_err(|error| io::Error::other(root_cause(&error)))
    }
}

impl Write for Exchange {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.body.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_password_gets_the_user_that_its_server_expects() {
    for (url, named, user) in [
        ("https://h/r", None, "git"),
        ("https://me%40org@h/r", None, "me@org"),
        ("https://org@h/r", Some("me@org"), "me@org"),
        ("https://bitbucket.org/w/r", None, "x-token-auth"),
        ("https://me@bitbucket.org/w/r", None, "me"),
        (
            "https://bitbucket.org/w/r",
            Some("me@org"),
            "x-bitbucket-api-token-auth",
        ),
    ] {
        assert_eq!(username(&url.parse().unwrap(), named), user, "{url}");
    }
}
