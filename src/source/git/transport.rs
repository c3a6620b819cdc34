//! Carries libgit2's protocol over connections of repot's own.
//!
//! libgit2 has one set of authorities and one `known_hosts` for the whole process, so it is built
//! without TLS and SSH. Each fetch brings a client that knows only its own sync's.

use std::cell::RefCell;

use git2::{
    ErrorClass, ErrorCode, Repository,
    transport::{self, Transport},
};

use super::{Address, pace::Pace, ssh::Ssh, web::Web};
use crate::{model::prelude::*, source::Access};

const SCHEME: &str = "repot";

#[derive(Clone)]
enum Carrier {
    Web(Web),
    Ssh(Box<Ssh>),
}

thread_local! {
    /// libgit2 passes a transport's factory nothing of the caller's, but calls it on the caller's thread.
    static CARRIER: RefCell<Option<Carrier>> = const { RefCell::new(None) };
}

/// Gives libgit2 the transport.
///
/// # Safety
///
/// It is global, so no other thread may be using libgit2.
pub unsafe fn register_transport() -> Result<(), git2::Error> {
    let factory = |remote: &git2::Remote| match CARRIER.with_borrow(Clone::clone) {
        Some(Carrier::Web(web)) => Transport::smart(remote, true, web),
        Some(Carrier::Ssh(ssh)) => Transport::smart(remote, false, *ssh),
        None => Err(failure("no fetch is under way")),
    };
    // SAFETY: passed on to the caller.
    unsafe { transport::register(SCHEME, factory) }
}

/// A remote that is reached with one sync's access. A thread has one at a time.
pub struct Link<'a>(pub git2::Remote<'a>);

impl<'a> Link<'a> {
    pub fn new(
        repository: &'a Repository,
        address: &Address,
        access: &Access,
        pace: &Pace,
    ) -> Result<Self, Finding> {
        let carrier = match address {
            Address::Web(url) => Some(Carrier::Web(Web::new(url, access, pace)?)),
            Address::Ssh { server, path } => {
                Some(Carrier::Ssh(Ssh::new(server, path, access, pace)?.into()))
            }
            Address::Local(_) => None,
        };
        let url = match carrier {
            Some(_) => format!("{SCHEME}://remote"),
            None => address.to_string(),
        };
        let remote = repository.remote_anonymous(&url);
        let link = Self(remote.map_err(|error| Reason::FetchFailed.finding(error.message()))?);
        CARRIER.set(carrier);
        Ok(link)
    }
}

impl Drop for Link<'_> {
    fn drop(&mut self) {
        CARRIER.set(None);
    }
}

/// A fault of the connection, and not of the clone.
pub fn failure(cause: impl AsRef<str>) -> git2::Error {
    // git2 panics on a NUL, and a server may have sent one.
    let cause = cause.as_ref().replace('\0', "");
    git2::Error::new(ErrorCode::GenericError, ErrorClass::Net, cause)
}
