//! Why a mover fails.

use std::{io, path::Path};

use crate::model::mover::MoverFailure;

pub type Result<T> = std::result::Result<T, Failure>;

/// The most bytes of a cause.
const LONGEST: usize = 900;

pub struct Failure {
    pub kind: Option<MoverFailure>,
    pub cause: String,
}

impl Failure {
    /// A long cause loses its middle, which is part of a path.
    pub(super) fn new(kind: Option<MoverFailure>, mut cause: String) -> Self {
        if cause.len() > LONGEST {
            let start = cause.floor_char_boundary(LONGEST / 2);
            let end = cause.ceil_char_boundary(cause.len() - LONGEST / 2);
            cause.replace_range(start..end, "…");
        }
        Self { kind, cause }
    }

    pub fn other(cause: impl Into<String>) -> Self {
        Self::new(None, cause.into())
    }

    pub(super) fn reading(path: &Path, error: &io::Error) -> Self {
        let cause = format!("cannot read {}: {error}", quoted(path));
        Self::new(Some(MoverFailure::Unreadable), cause)
    }

    pub(super) fn writing(path: &Path, error: &io::Error) -> Self {
        let cause = format!("cannot write {}: {error}", quoted(path));
        Self::new(is_full(error).then_some(MoverFailure::Full), cause)
    }

    pub(super) fn differs(path: &Path, what: &str) -> Self {
        let cause = format!("the copy of {} differs in its {what}", quoted(path));
        Self::new(Some(MoverFailure::Differs), cause)
    }
}

pub fn is_full(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOSPC | libc::EDQUOT))
}

/// Whether a file was removed, replaced or cut short while it was read.
pub fn is_change(error: &io::Error) -> bool {
    use libc::{EISDIR, ELOOP, ENODATA, ENOENT, ENOTDIR, ENXIO, ESTALE};
    matches!(
        error.raw_os_error(),
        Some(ENOENT | ENOTDIR | EISDIR | ELOOP | ENXIO | ENODATA | ESTALE)
    )
}

fn quoted(path: &Path) -> String {
    let plain: std::path::PathBuf = path.components().collect();
    format!("{:?}", plain.to_string_lossy())
}
