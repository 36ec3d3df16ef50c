//! Signing in and out.

use std::time::Duration;

use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect};
use serde::Serialize;
use tollbook_query::new_secret;

use crate::request::{Page, RequestContext};
use crate::sessions::LIFETIME;

#[derive(Serialize)]
struct SignInPage<'a> {
    next: &'a str,
    refused: bool,
    /// For the browser to keep and add to forms, once it has signed in.
    key: Option<String>,
}

pub(super) async fn form(request: RequestContext) -> Page {
    request.render("sign_in.html", SignInPage { next: request.next(), refused: false, key: None })
}

pub(super) async fn sign_in(request: RequestContext) -> Page {
    let app = &request.app;
    let Some(person) = app.accounts.identify(request.field("token").unwrap_or_default().trim()) else {
        let page = request.render("sign_in.html", SignInPage { next: request.next(), refused: true, key: None })?;
        return Ok((StatusCode::UNAUTHORIZED, page).into_response());
    };
    let (cookie, key) = (new_secret()?, new_secret()?);
    app.sessions.begin(person.clone(), &cookie, &key);
    tracing::info!(name = person.name, "signed in to the console");
    app.warm_up();
    let page = request.render("sign_in.html", SignInPage { next: request.next(), refused: false, key: Some(key) })?;
    Ok((app.sessions.set_cookie(&cookie, LIFETIME), page).into_response())
}

pub(super) async fn sign_out(headers: HeaderMap, request: RequestContext) -> Page {
    let sessions = &request.app.sessions;
    sessions.end(&headers);
    Ok((sessions.set_cookie("", Duration::ZERO), Redirect::to("/sign-in")).into_response())
}
