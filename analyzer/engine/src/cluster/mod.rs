//! Runs SQL on Ballista. A query is planned and checked locally, like any other, and the whole plan is then sent.

mod client;
mod codec;
mod nodes;

pub(crate) use client::{check, execute};
pub use nodes::{executor, scheduler};

use crate::error::{Error, Result};

/// A plan carries the tables that are in no file: runs, and the results of earlier steps.
const MAX_MESSAGE_BYTES: usize = 1 << 30;

fn host_and_port(scheduler: &str) -> Result<(String, u16)> {
    let url =
        url::Url::parse(&if scheduler.contains("://") { scheduler.into() } else { format!("http://{scheduler}") });
    let url = url.ok().filter(|url| ["http", "df"].contains(&url.scheme()));
    url.and_then(|url| Some((url.host_str()?.to_owned(), url.port()?))).ok_or_else(|| {
        Error::Unreachable(format!("{scheduler:?} is not a scheduler's URL, such as http://127.0.0.1:50050"))
    })
}
