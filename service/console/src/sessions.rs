//! The sessions of people who have signed in with a token.
//!
//! A browser sends a cookie to every port of its host. So the cookie is not the token, and is not enough to write: a form
//! also carries a key that the browser keeps for this port alone.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::http::{HeaderMap, header};
use tollbook_query::Person;
use tollbook_sources::locked;

pub(crate) const LIFETIME: Duration = Duration::from_hours(12);
/// Past this, a person's oldest session ends.
const MAX_SESSIONS_EACH: usize = 32;

pub(crate) struct Sessions {
    cookie_name: String,
    is_secure: bool,
    open: Mutex<VecDeque<Arc<Session>>>,
}

pub(crate) struct Session {
    pub person: Person,
    cookie: blake3::Hash,
    key: blake3::Hash,
    began: Instant,
}

impl Sessions {
    pub(crate) fn new(port: u16, is_secure: bool) -> Self {
        let cookie_name = format!("{}tollbook-{port}", if is_secure { "__Host-" } else { "" });
        Self { cookie_name, is_secure, open: Mutex::default() }
    }

    pub(crate) fn find(&self, headers: &HeaderMap) -> Option<Arc<Session>> {
        let cookies =
            headers.get_all(header::COOKIE).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
        let mut own =
            cookies.filter_map(|it| it.trim_ascii().strip_prefix(self.cookie_name.as_bytes())?.strip_prefix(b"="));
        let mut open = locked(&self.open);
        open.retain(|session| session.began.elapsed() < LIFETIME);
        own.find_map(|value| {
            let hash = blake3::hash(value);
            open.iter().find(|session| session.cookie == hash).cloned()
        })
    }

    pub(crate) fn end(&self, headers: &HeaderMap) {
        if let Some(ended) = self.find(headers) {
            locked(&self.open).retain(|session| !Arc::ptr_eq(session, &ended));
        }
    }

    pub(crate) fn begin(&self, person: Person, cookie: &str, key: &str) {
        let mut open = locked(&self.open);
        let own: Vec<usize> = (0..open.len()).filter(|at| open[*at].person.name == person.name).collect();
        if own.len() >= MAX_SESSIONS_EACH {
            open.remove(own[0]);
        }
        let (cookie, key) = (blake3::hash(cookie.as_bytes()), blake3::hash(key.as_bytes()));
        open.push_back(Session { person, cookie, key, began: Instant::now() }.into());
    }

    /// `Lax`, so that a link in an alert finds its reader signed in.
    pub(crate) fn set_cookie(&self, value: &str, lifetime: Duration) -> [(header::HeaderName, String); 1] {
        let (name, secure) = (&self.cookie_name, if self.is_secure { "; Secure" } else { "" });
        [(
            header::SET_COOKIE,
            format!("{name}={value}; Path=/; HttpOnly; SameSite=Lax; Max-Age={}{secure}", lifetime.as_secs()),
        )]
    }
}

impl Session {
    pub(crate) fn has_key(&self, key: &str) -> bool {
        self.key == blake3::hash(key.as_bytes())
    }
}
