//! What a request can come to.

use crate::model::{Finding, Refusal};

/// Why work on the cluster stopped short.
#[derive(Debug)]
pub enum Trouble {
    /// It may pass by itself. Nothing that was read before it can be trusted.
    Passing(Finding),
    Refused(Vec<Finding>),
}

impl From<Trouble> for Finding {
    fn from(trouble: Trouble) -> Self {
        match trouble {
            Trouble::Passing(finding) => finding,
            Trouble::Refused(mut findings) => findings.swap_remove(0),
        }
    }
}

impl From<Refusal> for Trouble {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(vec![refusal.finding()])
    }
}

/// The server's answer or refusal, or the lack of either.
pub type Reply<T> = Result<Result<T, Refusal>, Trouble>;
