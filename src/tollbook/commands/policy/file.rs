//! Reading a policy's file.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use jiff::Timestamp;
use tollbook_schemas::policy;

pub(super) const MAX_FILE_BYTES: u64 = 8 << 20;
pub(super) const NO_POLICY: &str = "the ledger holds no policy; `tollbook policy apply FILE` seals one";

/// For a time that is written into a policy.
pub(super) fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// `-` is standard input.
pub(crate) fn read(path: &Path) -> Result<policy::Policy> {
    let source = if path == Path::new("-") { Path::new("/dev/stdin") } else { path };
    let text = tollbook_text::read_user_file(source, MAX_FILE_BYTES)?;
    // An empty file is what a failed command leaves behind a `>`.
    ensure!(
        !text.trim().is_empty(),
        "{}: it is empty; a policy that denies everything is `allow = []`",
        path.display()
    );
    policy::Policy::from_toml(&text).map_err(|mistake| anyhow!("{}:{mistake}", path.display()))
}
