//! A Redis client that counts what becomes of its requests.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;

const PORT: u16 = 6379;
/// Under the second after which TCP sends a lost SYN again, so that no such retry hides a failure.
pub const CONNECT_TIMEOUT: Duration = Duration::from_millis(900);
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(5);

/// A connection that never retries, and is never made again.
pub struct RedisConnection(redis::Connection);

impl RedisConnection {
    pub fn open(host: &str, port: u16) -> Result<Self> {
        let client = redis::Client::open((host, port))?;
        let connection = client.get_connection_with_timeout(CONNECT_TIMEOUT)?;
        connection.set_read_timeout(Some(REPLY_TIMEOUT))?;
        Ok(Self(connection))
    }

    pub fn query<T: redis::FromRedisValue>(&mut self, command: &[&str]) -> Result<T> {
        Ok(redis::Cmd::new().arg(command).query(&mut self.0)?)
    }
}

/// Sends one command over a new connection, once. A nil reply is an error.
pub fn redis_command(host: &str, command: &[&str]) -> Result<String> {
    RedisConnection::open(host, PORT)?.query(command)
}

/// How often each value was read, and how often each error came instead.
#[derive(Clone, Default)]
pub struct Tally {
    pub values: BTreeMap<String, usize>,
    pub errors: BTreeMap<String, usize>,
}

impl Tally {
    pub fn requests(&self) -> usize {
        self.values.values().sum::<usize>() + self.failed()
    }

    pub fn failed(&self) -> usize {
        self.errors.values().sum()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (requests, failed) = (self.requests(), self.failed());
        let Self { values, errors } = self;
        write!(
            f,
            "{requests} requests, {failed} failed; read {values:?}, errors {errors:?}"
        )
    }
}

/// Reads one key over and over with [`redis_command`], so that a Service routes every request.
pub struct Reader {
    tally: Arc<Mutex<Tally>>,
    /// The thread ends when this is dropped.
    running: mpsc::Sender<()>,
    thread: JoinHandle<()>,
}

impl Reader {
    pub fn start(host: &str, key: &str) -> Self {
        let (host, key) = (host.to_owned(), key.to_owned());
        let (running, stopped) = mpsc::channel();
        let tally = Arc::new(Mutex::default());
        let shared = Arc::clone(&tally);
        let thread = thread::spawn(move || {
            while stopped.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                let reply = redis_command(&host, &["GET", &key]);
                let mut tally = lock(&shared);
                *match reply {
                    Ok(value) => tally.values.entry(value).or_default(),
                    Err(error) => tally.errors.entry(error.to_string()).or_default(),
                } += 1;
            }
        });
        Self {
            tally,
            running,
            thread,
        }
    }

    pub fn so_far(&self) -> Tally {
        lock(&self.tally).clone()
    }

    /// Waits for the request that is under way, so that it counts too.
    #[track_caller]
    pub fn finish(self) -> Tally {
        drop(self.running);
        self.thread.join().expect("the reader panicked");
        lock(&self.tally).clone()
    }
}

fn lock(tally: &Mutex<Tally>) -> MutexGuard<'_, Tally> {
    tally.lock().unwrap_or_else(PoisonError::into_inner)
}
