//! Stubs for a build without the `ballista` feature. Each returns an error that says so.

use std::net::SocketAddr;

use datafusion::prelude::DataFrame;

use crate::batches::Rows;
use crate::error::{Error, Result};

fn not_built<T>() -> Result<T> {
    Err(Error::Unreachable("this Tollbook was built without Ballista; build it with `--features ballista`".into()))
}

pub async fn scheduler(_: SocketAddr) -> Result<()> {
    not_built()
}

pub async fn executor(_: &str, _: SocketAddr, _: Option<String>, _: Option<usize>, _: &std::path::Path) -> Result<()> {
    not_built()
}

pub(crate) async fn check(_: &str) -> Result<()> {
    not_built()
}

pub(crate) async fn execute(_: &str, _: &DataFrame) -> Result<Option<Rows>> {
    not_built()
}
