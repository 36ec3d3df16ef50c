//! The names that a run can be bound to.

use std::sync::Arc;

use crate::declaration::SharedText;

/// Tools shorten container ids to anything from this many characters up.
const SHORT_CONTAINER_ID: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum NameKind {
    Address,
    Tap,
    Container,
    ProxyUser,
    Conversation,
}

/// A name that identifies a run's events.
#[derive(PartialEq)]
pub(crate) struct BoundName {
    pub kind: NameKind,
    /// The full name, even where its key is a shortened container id.
    pub text: Arc<str>,
    pub node: Option<SharedText>,
}

impl NameKind {
    pub(crate) const ALL: [Self; 5] = [Self::Address, Self::Tap, Self::Container, Self::ProxyUser, Self::Conversation];

    /// Whether several live runs can have one such name. The other kinds always pass to the later run.
    pub(crate) fn can_be_shared(self) -> bool {
        matches!(self, Self::Address | Self::Conversation)
    }

    /// The text under which a name is looked up.
    pub(crate) fn key(self, name: &str) -> &str {
        let is_container_id = self == Self::Container && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        name.get(..SHORT_CONTAINER_ID).filter(|_| is_container_id).unwrap_or(name)
    }
}

/// Stored addresses are normalised, so their text is enough.
pub(crate) fn is_loopback(address: &str) -> bool {
    address.starts_with("127.") || address == "::1"
}
