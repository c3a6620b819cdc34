//! Git's smart HTTP protocol.

use std::{
    io::{self, Read, Write},
    mem,
    sync::Arc,
};

use git2::transport::{Service, SmartSubtransport, SmartSubtransportStream};
use parking_lot::Mutex;
use reqwest::{
    blocking::{Client, RequestBuilder, Response},
    header::{ACCEPT, CONTENT_TYPE},
    redirect::Policy,
};
use secrecy::ExposeSecret;
use url::Url;

use super::transport::failure;
use crate::{
    model::finding::{Finding, root_cause},
    source::{Access, Login},
};

const MEDIA: &str = "application/x-git-upload-pack";

#[derive(Clone)]
pub struct Web(Arc<Connection>);

struct Connection {
    client: Client,
    /// Without a slash at the end. A redirect of the first request changes it.
    base: Mutex<String>,
    login: Option<Login>,
    access: Access,
}

/// One request, which is sent when libgit2 turns from writing to reading.
struct Exchange {
    connection: Arc<Connection>,
    body: Vec<u8>,
    response: Option<Response>,
}

impl Web {
    pub fn new(url: &Url, access: &Access) -> Result<Self, Finding> {
        let origin = url.origin();
        // Another server has been neither allowed nor meant to have the password.
        let redirects = Policy::custom(move |attempt| {
            if attempt.url().origin() == origin && attempt.previous().len() < 5 {
                attempt.follow()
            } else {
                attempt.stop()
            }
        });
        // Some servers speak the protocol only to an agent whose name starts so.
        let client = access.client()?.user_agent("git/2.0 (repot)");
        let client = client.redirect(redirects).build().map_err(|error| {
            Finding::new(format!("cannot set up HTTPS: {}", root_cause(&error)))
        })?;
        Ok(Self(Arc::new(Connection {
            client,
            base: Mutex::new(url.as_str().trim_end_matches('/').to_owned()),
            login: access.login()?,
            access: access.clone(),
        })))
    }
}

impl Connection {
    fn advertisement(&self) -> Result<Response, String> {
        const TAIL: &str = "/info/refs?service=git-upload-pack";
        let mut base = self.base.lock();
        let response = self.send(self.client.get(format!("{base}{TAIL}")), "advertisement")?;
        if let Some(moved) = response.url().as_str().strip_suffix(TAIL) {
            moved.clone_into(&mut base);
        }
        Ok(response)
    }

    fn upload_pack(&self, body: Vec<u8>) -> Result<Response, String> {
        let request = self
            .client
            .post(format!("{}/git-upload-pack", self.base.lock()))
            .header(CONTENT_TYPE, format!("{MEDIA}-request"))
            .header(ACCEPT, format!("{MEDIA}-result"));
        self.send(request.body(body), "result")
    }

    /// The errors quote no answer, since a server may repeat the password in one.
    fn send(&self, mut request: RequestBuilder, kind: &str) -> Result<Response, String> {
        if let Some(Login {
            username, secret, ..
        }) = &self.login
        {
            request = match username {
                Some(it) => request.basic_auth(it.expose_secret(), Some(secret.expose_secret())),
                None => request.bearer_auth(secret.expose_secret()),
            };
        }
        let response = request.send().map_err(|error| match root_cause(&error) {
            cause if cause.contains("invalid peer certificate") => format!(
                "its certificate is not trusted ({cause}); put its authority in REPOT_GIT_CA, or in ca.crt of the Secret of secretRef"
            ),
            cause => cause,
        })?;
        let media = response.headers().get(CONTENT_TYPE);
        let is_git = media.is_some_and(|it| {
            it.as_bytes()
                .starts_with(format!("{MEDIA}-{kind}").as_bytes())
        });
        Err(match (response.status().as_u16(), &self.login) {
            (200, _) if is_git => return Ok(response),
            // Azure DevOps answers a bad token with 203 and a page to sign in on.
            (401 | 403 | 203, Some(login)) => {
                self.access.refused();
                format!(
                    "it does not accept {}; check it, and the username that goes with it",
                    login.origin
                )
            }
            (401 | 403 | 203, None) => {
                "it needs a token or password, in REPOT_GIT_PASSWORD or the Secret of secretRef"
                    .to_owned()
            }
            (200, _) => "it does not answer as a Git server; use the clone URL".to_owned(),
            (300..=399, _) => {
                "it redirects to another server; use the URL that it has moved to".to_owned()
            }
            (404, _) => {
                "there is no such repository, or it is hidden from these credentials".to_owned()
            }
            _ => format!("it answers {}", response.status()),
        })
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
        response
            .read(buffer)
            .map_err(|error| io::Error::other(root_cause(&error)))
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
