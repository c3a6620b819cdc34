//! The news as records of `tracing`.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{
    news::{News, Tone},
    printable,
};
use crate::model::{Sink, SyncId};

/// Each record names `sync`, if there is one.
pub fn log(sync: Option<&SyncId>) -> Sink {
    let (sync, news) = (sync.map(ToString::to_string), Mutex::new(News::default()));
    Arc::new(move |event| {
        for (tone, finding) in news.lock().of(&event) {
            let object = finding.object.as_ref().map(ToString::to_string);
            let file = finding.origin.as_ref().map(ToString::to_string);
            let details = Some(finding.details.join("; ")).filter(|metadata| !metadata.is_empty());
            let prefix = if matches!(tone, Tone::Waiting | Tone::Request) {
                "waiting: "
            } else {
                ""
            };
            macro_rules! record {
                ($level:ident) => {
                    tracing::$level!(
                        sync,
                        object,
                        file,
                        details,
                        remedy = finding.remedy,
                        "{prefix}{}",
                        printable(&finding.cause)
                    )
                };
            }
            match tone {
                Tone::Progress | Tone::Result | Tone::Note | Tone::Waiting => record!(info),
                Tone::Request | Tone::Warning => record!(warn),
                Tone::Error => record!(error),
            }
        }
    })
}
