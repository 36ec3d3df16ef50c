//! Signing in and out.

use std::time::Duration;

use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect};
use serde::Serialize;
use tollbook_query::new_secret;

use crate::request::{Page, RequestContext, is_own_page};
use crate::sessions::LIFETIME;

#[derive(Default, Serialize)]
struct SignInPage<'a> {
    next: &'a str,
    refused: bool,
    /// Whether a form came from someone whose sign-in had ended.
    has_unsent_form: bool,
    /// For the browser to keep and add to forms, once it has signed in.
    key: Option<String>,
}

pub(super) async fn form(request: RequestContext) -> Page {
    request.render("sign_in.html", SignInPage { next: request.next(), ..SignInPage::default() })
}

/// The answer to a form that came with no session. Signing in leads back to the form's page.
pub(crate) fn after_unsent_form(request: &RequestContext, page_of_form: Option<&str>) -> Page {
    let next = page_of_form.filter(|path| is_own_page(path)).unwrap_or_else(|| request.next());
    let page = request.render("sign_in.html", SignInPage { next, has_unsent_form: true, ..SignInPage::default() })?;
    Ok((StatusCode::UNAUTHORIZED, page).into_response())
}

pub(super) async fn sign_in(headers: HeaderMap, request: RequestContext) -> Page {
    let (app, page) = (&request.app, SignInPage { next: request.next(), ..SignInPage::default() });
    let Some(person) = app.accounts.identify(request.field("token").unwrap_or_default().trim()) else {
        let page = request.render("sign_in.html", SignInPage { refused: true, ..page })?;
        return Ok((StatusCode::UNAUTHORIZED, page).into_response());
    };
    let (cookie, key) = (new_secret()?, new_secret()?);
    app.sessions.end(&headers);
    app.sessions.begin(person.clone(), &cookie, &key);
    tracing::info!(name = person.name, "signed in to the console");
    app.warm_up();
    let page = request.render("sign_in.html", SignInPage { key: Some(key), ..page })?;
    Ok((app.sessions.set_cookie(&cookie, LIFETIME), page).into_response())
}

pub(super) async fn sign_out(headers: HeaderMap, request: RequestContext) -> Page {
    let sessions = &request.app.sessions;
    sessions.end(&headers);
    Ok((sessions.set_cookie("", Duration::ZERO), Redirect::to("/sign-in")).into_response())
}
