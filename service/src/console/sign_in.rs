//! Trading a token for a session.
//!
//! A browser sends a cookie to every port of its host. So the cookie is not the token, and is not enough to write: a form
//! also carries a key that the browser keeps for this port alone.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect};
use serde_json::json;

use super::visit::{Page, Visit};
use crate::accounts::{Person, new_secret};
use crate::locked;

const LIFETIME: Duration = Duration::from_hours(12);
/// Past this, a person's oldest session ends.
const MAX_SESSIONS_EACH: usize = 32;

pub(super) struct Sessions {
    cookie_name: String,
    is_secure: bool,
    open: Mutex<VecDeque<Arc<Session>>>,
}

pub(super) struct Session {
    pub person: Person,
    cookie: blake3::Hash,
    key: blake3::Hash,
    began: Instant,
}

impl Sessions {
    pub(super) fn new(port: u16, is_secure: bool) -> Self {
        let cookie_name = format!("{}tollbook-{port}", if is_secure { "__Host-" } else { "" });
        Self { cookie_name, is_secure, open: Mutex::default() }
    }

    pub(super) fn find(&self, headers: &HeaderMap) -> Option<Arc<Session>> {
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

    fn begin(&self, person: Person, cookie: &str, key: &str) {
        let mut open = locked(&self.open);
        let own: Vec<usize> = (0..open.len()).filter(|at| open[*at].person.name == person.name).collect();
        if own.len() >= MAX_SESSIONS_EACH {
            open.remove(own[0]);
        }
        let (cookie, key) = (blake3::hash(cookie.as_bytes()), blake3::hash(key.as_bytes()));
        open.push_back(Session { person, cookie, key, began: Instant::now() }.into());
    }

    /// `Lax`, so that a link in an alert finds its reader signed in.
    fn set_cookie(&self, value: &str, lifetime: Duration) -> [(header::HeaderName, String); 1] {
        let (name, secure) = (&self.cookie_name, if self.is_secure { "; Secure" } else { "" });
        [(
            header::SET_COOKIE,
            format!("{name}={value}; Path=/; HttpOnly; SameSite=Lax; Max-Age={}{secure}", lifetime.as_secs()),
        )]
    }
}

impl Session {
    pub(super) fn has_key(&self, key: &str) -> bool {
        self.key == blake3::hash(key.as_bytes())
    }
}

pub(super) async fn form(visit: Visit) -> Page {
    visit.render("sign_in.html", json!({"next": visit.next()}))
}

pub(super) async fn sign_in(visit: Visit) -> Page {
    let app = &visit.app;
    let Some(person) = app.accounts.identify(visit.field("token").unwrap_or_default().trim()) else {
        let page = visit.render("sign_in.html", json!({"next": visit.next(), "refused": true}))?;
        return Ok((StatusCode::UNAUTHORIZED, page).into_response());
    };
    let (cookie, key) = (new_secret()?, new_secret()?);
    app.sessions.begin(person.clone(), &cookie, &key);
    tracing::info!(name = person.name, "signed in to the console");
    app.warm_up();
    let page = visit.render("sign_in.html", json!({"next": visit.next(), "key": key}))?;
    Ok((app.sessions.set_cookie(&cookie, LIFETIME), page).into_response())
}

pub(super) async fn sign_out(headers: HeaderMap, visit: Visit) -> Page {
    let sessions = &visit.app.sessions;
    if let Some(ended) = sessions.find(&headers) {
        locked(&sessions.open).retain(|session| !Arc::ptr_eq(session, &ended));
    }
    Ok((sessions.set_cookie("", Duration::ZERO), Redirect::to("/sign-in")).into_response())
}
