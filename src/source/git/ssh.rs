//! Git over SSH. It reads nothing of `~/.ssh`, and asks no agent.

use std::{
    io::{self, Read, Write},
    net::{TcpStream, ToSocketAddrs},
};

use git2::transport::{Service, SmartSubtransport, SmartSubtransportStream};
use percent_encoding::percent_decode_str;
use secrecy::{ExposeSecret, SecretString};
use ssh2::{Channel, ErrorCode, MethodType, Session};
use url::Url;

use super::{known_hosts::HostKeys, pace::Pace, transport::failure};
use crate::{
    model::prelude::*,
    source::{Access, Credential, access::CONNECT_TIMEOUT},
};

/// libssh2's code for a key that the server has refused.
const REFUSED: ErrorCode = ErrorCode::Session(-18);

#[derive(Clone)]
pub struct Ssh {
    server: (String, u16),
    user: String,
    command: String,
    host_keys: HostKeys,
    key: SecretString,
    key_origin: String,
    passphrase: Option<SecretString>,
    pace: Pace,
}

struct UploadPack {
    channel: Channel,
    session: Session,
    pace: Pace,
}

/// Has the session's next call end when the next step is due. To libssh2, zero is no limit.
fn hurry(session: &Session, pace: &Pace) {
    session.set_timeout((pace.left().as_millis() + 1).try_into().unwrap_or(u32::MAX));
}

impl Ssh {
    pub fn new(server: &Url, path: &str, access: &Access, pace: &Pace) -> Result<Self, Finding> {
        let written = server.host_str();
        let host = written.unwrap_or_default().trim_matches(['[', ']']);
        let port = server.port().unwrap_or_default();
        let known =
            access.known_hosts.as_ref().ok_or_else(|| {
                Reason::UnknownHost.finding("its host key cannot be checked without known_hosts")
            .remedy("put it in REPOT_GIT_KNOWN_HOSTS, or in known_hosts of the Secret of secretRef")
            })?;
        let identity = access.identity.as_ref().ok_or_else(|| {
            Reason::InvalidCredential
                .finding("SSH needs a private key")
                .remedy("put it in REPOT_GIT_IDENTITY, or in identity of the Secret of secretRef")
        })?;
        if path.starts_with('-') {
            return Err(Reason::InvalidSettings.finding("its path would be taken for an option"));
        }
        Ok(Self {
            server: (host.to_owned(), port),
            user: percent_decode_str(server.username())
                .decode_utf8_lossy()
                .into(),
            command: format!("git-upload-pack '{}'", path.replace('\'', r"'\''")),
            host_keys: HostKeys::new(known.read()?.expose_secret(), &known.origin, host, port)?,
            key: format!("{}\n", identity.read()?.expose_secret()).into(),
            key_origin: identity.origin.clone(),
            passphrase: access.password.as_ref().map(Credential::read).transpose()?,
            pace: pace.clone(),
        })
    }

    fn dial(&self) -> io::Result<TcpStream> {
        let mut stream = Err(io::Error::other("its name has no address"));
        for address in self.server.to_socket_addrs()? {
            stream = stream.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
        }
        stream.and_then(|stream| stream.set_nodelay(true).map(|()| stream))
    }

    fn start(&self) -> Result<UploadPack, String> {
        let broken = |error: ssh2::Error| format!("SSH has failed: {}", error.message());
        let mut session = Session::new().map_err(broken)?;
        session.set_tcp_stream(self.dial().map_err(|error| error.to_string())?);
        session
            .method_pref(MethodType::HostKey, &self.host_keys.algorithms())
            .map_err(broken)?;
        hurry(&session, &self.pace);
        session.handshake().map_err(broken)?;
        self.host_keys
            .check(session.host_key().map_or(&[], |key| key.0))?;

        hurry(&session, &self.pace);
        let passphrase = self.passphrase.as_ref().map(ExposeSecret::expose_secret);
        session
            // Without any passphrase, OpenSSL would ask for one on the terminal.
            .userauth_pubkey_memory(&self.user, None, self.key.expose_secret(), passphrase.or(Some("")))
            .map_err(|error| match error.code() {
                REFUSED => format!("it does not accept {}; add its public key to the repository", self.key_origin),
                _ => format!(
                    "cannot sign in with {}: {}; it must be a private key, with its passphrase as the password",
                    self.key_origin,
                    error.message()
                ),
            })?;
        hurry(&session, &self.pace);
        let mut channel = session.channel_session().map_err(broken)?;
        channel.exec(&self.command).map_err(broken)?;
        Ok(UploadPack {
            channel,
            session,
            pace: self.pace.clone(),
        })
    }
}

impl SmartSubtransport for Ssh {
    fn action(&self, _: &str, _: Service) -> Result<Box<dyn SmartSubtransportStream>, git2::Error> {
        let started = self.start();
        Ok(Box::new(started.map_err(|cause| {
            failure(self.pace.fault().unwrap_or(cause))
        })?))
    }

    fn close(&self) -> Result<(), git2::Error> {
        Ok(())
    }
}

impl Read for UploadPack {
    /// libgit2 reads only while it expects more, so an end is a failure, whose cause is on stderr.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        hurry(&self.session, &self.pace);
        let count = self.pace.read(&mut self.channel, buffer)?;
        if count > 0 || buffer.is_empty() {
            return Ok(count);
        }
        let mut said = Vec::new();
        self.channel.stderr().take(300).read_to_end(&mut said)?;
        let said = String::from_utf8_lossy(&said).replace(char::is_control, " ");
        Err(io::Error::other(format!(
            "the server hung up. {}",
            said.trim()
        )))
    }
}

impl Write for UploadPack {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        hurry(&self.session, &self.pace);
        self.channel.write(bytes)
    }

    /// The channel's own would discard what has arrived.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The channel's end waits for the server, which has nothing more to give.
impl Drop for UploadPack {
    fn drop(&mut self) {
        self.session
            .set_timeout(if self.pace.left().is_zero() { 1 } else { 5000 });
    }
}
