//! What `tollbook` and `tollbook-verify` have in common.

pub(crate) mod print;
pub(crate) mod verify_args;
pub(crate) mod with_changes;
