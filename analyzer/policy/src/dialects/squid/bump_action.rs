//! What a line of `ssl_bump` does with a handshake.

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Splice,
    /// Decrypts, so that `http_access` judges each request inside.
    Bump,
    /// Goes on to the next step, after which the default is to splice.
    Peek,
    /// The same, after which the default is to bump.
    Stare,
    Terminate,
}

impl Action {
    pub(super) fn named(name: &str) -> Result<Self, String> {
        Ok(match name {
            "splice" | "none" | "deny" => Self::Splice,
            "bump" | "server-first" | "client-first" | "allow" => Self::Bump,
            "peek" | "peek-and-splice" => Self::Peek,
            "stare" => Self::Stare,
            "terminate" => Self::Terminate,
            _ => return Err(format!("{name:?} is not splice, bump, peek, stare or terminate")),
        })
    }
}
