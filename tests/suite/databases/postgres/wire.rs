//! Enough of Postgres's protocol to log in with SCRAM and ask for one column.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use lab::{CONNECT_TIMEOUT, REPLY_TIMEOUT};
use ring::{digest, hmac, pbkdf2};

const PROTOCOL_3: [u8; 4] = [0, 3, 0, 0];
/// No user, as the server has been told it. The nonce need not be secret in a lab.
const GREETING: &str = "n=,r=lab";

pub struct Connection(TcpStream);

impl Connection {
    pub fn open(host: &str, user: &str, password: &str) -> Result<Self> {
        let address = SocketAddr::new(host.parse()?, 5432);
        let stream = TcpStream::connect_timeout(&address, CONNECT_TIMEOUT)?;
        stream.set_read_timeout(Some(REPLY_TIMEOUT))?;
        let mut connection = Self(stream);
        let parameters = format!("user\0{user}\0\0");
        connection.send(b"", &[&PROTOCOL_3, parameters.as_bytes()])?;
        connection.receive()?;

        let first = format!("n,,{GREETING}");
        let length = u32::try_from(first.len())?.to_be_bytes();
        connection.send(b"p", &[b"SCRAM-SHA-256\0", &length, first.as_bytes()])?;
        let (_, challenge) = connection.receive()?;
        let answer = answer(str::from_utf8(&challenge[4..])?, password)?;
        connection.send(b"p", &[answer.as_bytes()])?;
        connection.rows()?;
        Ok(connection)
    }

    /// Returns only once the server is ready for the next query, so after the commit.
    pub fn query(&mut self, sql: &str) -> Result<Vec<String>> {
        self.send(b"Q", &[sql.as_bytes(), b"\0"])?;
        self.rows()
    }

    fn rows(&mut self) -> Result<Vec<String>> {
        let mut rows = Vec::new();
        loop {
            match self.receive()? {
                // The number of columns and the length of the first come before its text.
                (b'D', row) => rows.push(str::from_utf8(&row[6..])?.to_owned()),
                (b'Z', _) => return Ok(rows),
                _ => {}
            }
        }
    }

    fn send(&mut self, kind: &[u8], parts: &[&[u8]]) -> Result<()> {
        let body = parts.concat();
        let length = u32::try_from(body.len() + 4)?.to_be_bytes();
        Ok(self.0.write_all(&[kind, &length, &body].concat())?)
    }

    fn receive(&mut self) -> Result<(u8, Vec<u8>)> {
        let mut head = [0; 5];
        self.0.read_exact(&mut head)?;
        let [kind, length @ ..] = head;
        let mut body = vec![0; usize::try_from(u32::from_be_bytes(length))? - 4];
        self.0.read_exact(&mut body)?;
        if kind == b'E' {
            let fields = String::from_utf8_lossy(&body);
            let message = fields.split('\0').find_map(|field| field.strip_prefix('M'));
            bail!("{}", message.unwrap_or(&fields));
        }
        Ok((kind, body))
    }
}

/// The client's last message in SCRAM-SHA-256.
fn answer(challenge: &str, password: &str) -> Result<String> {
    let part = |prefix| {
        let mut parts = challenge.split(',');
        let value = parts.find_map(|part| part.strip_prefix(prefix));
        value.with_context(|| format!("no {prefix} in {challenge}"))
    };
    let sign = |key: &[u8], text: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes())
    };
    let (rounds, salt) = (part("i=")?.parse()?, BASE64_STANDARD.decode(part("s=")?)?);
    let mut salted = [0; 32];
    let algorithm = pbkdf2::PBKDF2_HMAC_SHA256;
    pbkdf2::derive(algorithm, rounds, &salt, password.as_bytes(), &mut salted);

    let key = sign(&salted, "Client Key");
    let stored_key = digest::digest(&digest::SHA256, key.as_ref());
    let head = format!("c=biws,r={}", part("r=")?);
    let signature = sign(
        stored_key.as_ref(),
        &format!("{GREETING},{challenge},{head}"),
    );
    let pairs = key.as_ref().iter().zip(signature.as_ref());
    let proof: Vec<_> = pairs.map(|(key, signature)| key ^ signature).collect();
    Ok(format!("{head},p={}", BASE64_STANDARD.encode(proof)))
}
