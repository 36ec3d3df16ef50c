//! The names that a run can be bound to.

use serde::{Deserialize, Serialize};
use tollbook_schemas::time::nanos;
use tollbook_schemas::{Event, Layer};

/// Tools shorten container ids to anything from this many characters up.
const SHORT_CONTAINER_ID: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum NameKind {
    Address,
    Tap,
    Container,
    ProxyUser,
    Conversation,
}

/// A name that identifies a run's events.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct BoundName {
    pub kind: NameKind,
    /// The full name, even where its key is a shortened container id.
    pub text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
}

/// The fields of an event that decide its run and phase.
#[derive(Clone, Copy, Debug)]
pub struct EventKeys<'a> {
    /// In nanoseconds.
    pub time: i64,
    pub layer: Option<Layer>,
    pub node: Option<&'a str>,
    pub run_id: Option<&'a str>,
    pub phase: Option<&'a str>,
    /// Its `src_ip`, `tap`, `container`, `proxy_user` and `conversation_id`.
    pub names: [Option<&'a str>; NameKind::ALL.len()],
}

impl<'a> From<&'a Event<'_>> for EventKeys<'a> {
    fn from(event: &'a Event<'_>) -> Self {
        Self {
            time: nanos(event.time),
            layer: event.layer,
            node: event.node.as_deref(),
            run_id: event.run_id.as_deref(),
            phase: event.phase.as_deref(),
            names: [&event.src_ip, &event.tap, &event.container, &event.proxy_user, &event.conversation_id]
                .map(Option::as_deref),
        }
    }
}

impl BoundName {
    pub(crate) fn key(&self) -> &str {
        self.kind.key(&self.text)
    }
}

impl NameKind {
    pub(crate) const ALL: [Self; 5] = [Self::Address, Self::Tap, Self::Container, Self::ProxyUser, Self::Conversation];

    pub(crate) fn as_str(self) -> &'static str {
        ["address", "tap", "container", "proxy_user", "conversation"][self as usize]
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.as_str() == text)
    }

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
