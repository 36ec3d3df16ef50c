//! Who a request is from, and what they may do.

use axum::http::{HeaderMap, StatusCode, header};
use tollbook_config::{Scope, Token};

use super::response::HttpError;

const ANONYMOUS: &str = "http";

#[derive(Clone)]
pub(super) struct Caller {
    pub name: String,
    pub node: Option<String>,
    /// The caller's number in the status.
    pub source: Option<usize>,
    scopes: Vec<Scope>,
    /// `None` when no token is configured.
    token: Option<blake3::Hash>,
}

pub(super) struct Access {
    pub callers: Vec<Caller>,
}

impl Access {
    pub(super) fn new(tokens: Vec<(blake3::Hash, &Token)>, is_trusted: bool) -> Self {
        let mut callers: Vec<Caller> = Vec::new();
        for (hash, token) in tokens {
            let Token { name, node, scopes, .. } = token.clone();
            callers.push(Caller { name, node, source: None, scopes, token: Some(hash) });
        }
        if callers.is_empty() {
            let scopes = [Scope::Events, Scope::Read].into_iter().chain(is_trusted.then_some(Scope::Runs));
            callers.push(Caller {
                name: ANONYMOUS.into(),
                node: None,
                source: None,
                scopes: scopes.collect(),
                token: None,
            });
        }
        Self { callers }
    }

    pub(super) fn has_tokens(&self) -> bool {
        self.callers.iter().all(Caller::has_token)
    }

    pub(super) fn caller(&self, headers: &HeaderMap) -> Result<&Caller, HttpError> {
        let value = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        if !self.has_tokens() {
            // Any web page can make a browser send to loopback, and can read the answer by rebinding its own name there.
            let is_local = value(header::HOST).is_none_or(names_loopback) && value(header::ORIGIN).is_none();
            let refusal = "with no token configured, only requests for localhost, and none from web pages, are served";
            return self
                .callers
                .first()
                .filter(|_| is_local)
                .ok_or_else(|| HttpError::new(StatusCode::FORBIDDEN, refusal));
        }
        let given = value(header::AUTHORIZATION).and_then(|value| value.split_once(' '));
        let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        // These hashes compare in constant time.
        let hash = given.map(|(_, token)| blake3::hash(token.trim().as_bytes()));
        let caller = self.callers.iter().find(|caller| caller.token == hash);
        caller.ok_or_else(|| {
            HttpError::new(
                StatusCode::UNAUTHORIZED,
                "the request needs `Authorization: Bearer` with a configured token",
            )
        })
    }
}

impl Caller {
    pub(super) fn has_token(&self) -> bool {
        self.token.is_some()
    }

    pub(super) fn may(&self, scope: Scope) -> bool {
        self.scopes.contains(&scope)
    }

    pub(super) fn require(&self, scope: Scope) -> Result<(), HttpError> {
        let wanted = format!("{scope:?}").to_lowercase();
        let cause = match self.token {
            _ if self.may(scope) => return Ok(()),
            Some(_) => format!("this token lacks the scope `{wanted}`"),
            None => format!("the request needs a token with the scope `{wanted}`, or `trusted = true` under [http]"),
        };
        Err(HttpError::new(StatusCode::FORBIDDEN, cause))
    }
}

fn names_loopback(authority: &str) -> bool {
    let Ok(authority) = authority.parse::<axum::http::uri::Authority>() else { return false };
    let host = authority.host().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
}
