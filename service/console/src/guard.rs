//! What every request passes through: is it for this host, from this site, and from someone who is signed in?

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderName, HeaderValue, Method, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};

use crate::app::App;
use crate::pages::sign_in;
use crate::render::link;
use crate::request::{Problem, RequestContext};

pub(crate) const IDLE: Duration = Duration::from_mins(1);
const MAX_FORM_BYTES: usize = 64 << 10;
const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; \
         base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("x-dns-prefetch-control", "off"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(crate) async fn guard(State(app): State<Arc<App>>, incoming: Request, next: Next) -> Response {
    let mut response = admit(app, incoming, next).await.into_response();
    for (name, value) in HEADERS {
        response.headers_mut().entry(HeaderName::from_static(name)).or_insert(HeaderValue::from_static(value));
    }
    response
}

async fn admit(app: Arc<App>, incoming: Request, next: Next) -> Result<Response, (StatusCode, &'static str)> {
    let (mut head, body) = incoming.into_parts();
    if !text(&head, "host").is_some_and(|host| is_own_host(&app, host)) {
        return Err((
            StatusCode::MISDIRECTED_REQUEST,
            "The console is not served under that host name. Set `url` under [console].\n",
        ));
    }
    let (is_foreign, is_post) = (is_foreign(&app, &head), head.method == Method::POST);
    // Another site may link to a page, as an alert does, but may do nothing else.
    if is_foreign && (head.method != Method::GET || text(&head, "sec-fetch-dest") != Some("document")) {
        return Err((StatusCode::FORBIDDEN, "The console takes no requests from other sites.\n"));
    }
    let form = tokio::time::timeout(IDLE, axum::body::to_bytes(body, MAX_FORM_BYTES)).await;
    let form = form.map_err(|_| (StatusCode::REQUEST_TIMEOUT, "The form did not arrive.\n"))?;
    let form = form.map_err(|_| (StatusCode::PAYLOAD_TOO_LARGE, "A form may have 64 KiB at most.\n"))?;
    let fields = if is_post { &form[..] } else { head.uri.query().unwrap_or_default().as_bytes() };
    let fields = url::form_urlencoded::parse(fields).into_owned().filter(|(_, value)| !value.is_empty()).collect();
    let path = head.uri.path().to_owned();
    let mut request = RequestContext { app: app.clone(), person: None, path, fields, is_foreign };

    let bearer = text(&head, "authorization").and_then(|value| value.split_once(' '));
    let is_public = request.path == "/sign-in" || request.path.starts_with("/assets/");
    if let Some((_, token)) = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
        let person = app.accounts.identify(token.trim()).cloned();
        request.person =
            Some(person.ok_or((StatusCode::UNAUTHORIZED, "That is not a reader's or an analyst's token.\n"))?);
    } else if let Some(session) = app.sessions.find(&head.headers).filter(|_| !is_public) {
        request.person = Some(session.person.clone());
        if is_post && request.path != "/sign-out" && !request.field("key").is_some_and(|key| session.has_key(key)) {
            let cause = "This form lacks the key that your browser got when you signed in. Allow scripts and site data, \
                         sign out, and sign in again.";
            return Ok(request.problem(&Problem::new(StatusCode::FORBIDDEN, cause)));
        }
    } else if request.path == "/sign-out" {
        return Ok(Redirect::to("/sign-in").into_response());
    } else if is_post && !is_public {
        let referer = text(&head, "referer").and_then(|referer| referer.parse::<Uri>().ok());
        let page_of_form = referer.as_ref().and_then(Uri::path_and_query).map(|it| it.as_str());
        return Ok(sign_in::after_unsent_form(&request, page_of_form).into_response());
    } else if !is_public {
        // A link from another site never runs a query, even after a redirect through sign-in.
        let wanted = head
            .uri
            .path_and_query()
            .map(|it| it.as_str())
            .filter(|_| !(is_foreign && request.path.starts_with("/sql")));
        return Ok(Redirect::to(&link("/sign-in", [("next", wanted.unwrap_or("/"))])).into_response());
    }
    head.extensions.insert(request.clone());
    let response = next.run(Request::from_parts(head, Default::default())).await;
    Ok(match response.extensions().get::<Problem>() {
        Some(problem) => request.problem(problem),
        None => response,
    })
}

/// Guards against DNS rebinding, which needs the attacker's own name. An IP address or a name under `localhost` cannot be one.
fn is_own_host(app: &App, host: &str) -> bool {
    let name_in = |authority: &str| Some(authority.parse::<Authority>().ok()?.host().to_ascii_lowercase());
    name_in(host).is_some_and(|name| {
        let configured = app.url.split_once("://").and_then(|(_, authority)| name_in(authority));
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() || is_local_name(&name) || Some(name) == configured
    })
}

pub(crate) fn is_local_name(name: &str) -> bool {
    let is_loopback = name.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback());
    is_loopback || name == "localhost" || name.ends_with(".localhost")
}

/// Whether another site made the request. Another port of this host counts as another site.
fn is_foreign(app: &App, head: &Parts) -> bool {
    let is_own = |origin: &str| origin == app.url || origin.split_once("://").map(|it| it.1) == text(head, "host");
    text(head, "sec-fetch-site").is_some_and(|site| !matches!(site, "same-origin" | "none"))
        || text(head, header::ORIGIN.as_str()).is_some_and(|origin| !is_own(origin))
}

fn text<'h>(head: &'h Parts, name: &str) -> Option<&'h str> {
    head.headers.get(name).map(|value| value.to_str().unwrap_or_default())
}
