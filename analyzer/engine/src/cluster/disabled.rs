//! What stands in the cluster's place in a build without Ballista.

use std::net::SocketAddr;

use datafusion::prelude::DataFrame;

use crate::batches::Rows;
use crate::error::{Error, Result};

fn absent<T>() -> Result<T> {
    Err(Error::Unreachable("this Tollbook was built without Ballista; build it with `--features ballista`".into()))
}

pub async fn scheduler(_: SocketAddr) -> Result<()> {
    absent()
}

pub async fn executor(_: &str, _: SocketAddr, _: Option<String>, _: Option<usize>, _: &std::path::Path) -> Result<()> {
    absent()
}

pub(crate) async fn check(_: &str) -> Result<()> {
    absent()
}

pub(crate) async fn execute(_: &str, _: &DataFrame) -> Result<Option<Rows>> {
    absent()
}
