//! Passes connections on to a Gitea, and counts what Git's clients ask of it.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use super::{Gitea, Repository};

const LISTING: &str = "/info/refs?service=git-upload-pack";
/// The line that ends the negotiation of a pack.
const DOWNLOAD: &str = "0009done";

/// For a Gitea that serves plain HTTP.
pub struct Tap {
    server: String,
    address: String,
    counts: Arc<[AtomicUsize; 2]>,
}

impl Tap {
    pub fn start(gitea: &Gitea) -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let tap = Self {
            server: gitea.url.trim_start_matches("http://").to_owned(),
            address: listener.local_addr()?.to_string(),
            counts: Arc::default(),
        };
        let (server, counts) = (tap.server.clone(), tap.counts.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (server, counts) = (server.clone(), counts.clone());
                thread::spawn(move || pass_on(client, &server, &counts));
            }
        });
        Ok(tap)
    }

    /// The clone URL that leads through it.
    pub fn url(&self, repository: &Repository) -> String {
        repository.url().replace(&self.server, &self.address)
    }

    /// How often the refs have been listed. A download begins with that too.
    pub fn listings(&self) -> usize {
        self.counts[0].load(Ordering::Relaxed)
    }

    pub fn downloads(&self) -> usize {
        self.counts[1].load(Ordering::Relaxed)
    }
}

fn pass_on(mut client: TcpStream, server: &str, counts: &[AtomicUsize; 2]) -> io::Result<()> {
    let mut server = TcpStream::connect(server)?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut from, mut to) = (server.try_clone()?, client.try_clone()?);
    thread::spawn(move || io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Both)));
    let (mut buffer, mut sent, mut counted) = ([0; 4096], String::new(), [0; 2]);
    while let length @ 1.. = client.read(&mut buffer)? {
        sent += &String::from_utf8_lossy(&buffer[..length]);
        for (index, words) in [LISTING, DOWNLOAD].into_iter().enumerate() {
            let count = sent.matches(words).count();
            counts[index].fetch_add(count - counted[index], Ordering::Relaxed);
            counted[index] = count;
        }
        server.write_all(&buffer[..length])?;
    }
    server.shutdown(Shutdown::Both)
}
