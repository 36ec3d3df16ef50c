//! One request as a page sees it, and the ways to answer it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;

use axum::Extension;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use jiff::Timestamp;
use minijinja::value::Serde;
use serde::Serialize;
use serde_json::Value;
use tollbook_engine::{Engine, Period};
use tollbook_query::{Person, Role};
use tollbook_report::NameKind;
use tollbook_schemas::{Access, AccessKind, Interface};
use tollbook_writer::{LockScope, Log, Transaction};

use crate::app::{App, PageContext};
use crate::cache::Cached;
use crate::render::link;
use crate::search::Search;
use crate::window::Window;

/// The fields with which a form tells the next page what it did. No link on that page keeps them.
const OUTCOME_FIELDS: [&str; 7] =
    ["judged", "judged_cases", "judged_as", "skipped", "suppressed", "duplicate", "lifted"];

pub(crate) type Page = Result<Response, Problem>;

#[derive(Clone)]
pub(crate) struct RequestContext {
    pub app: Arc<App>,
    pub person: Option<Person>,
    pub path: String,
    /// The non-empty fields of the query or the form.
    pub fields: Vec<(String, String)>,
    /// Whether a link on another site led here.
    pub is_foreign: bool,
}

/// An error that the guard renders as a page.
#[derive(Clone)]
pub(crate) struct Problem {
    pub status: StatusCode,
    pub cause: String,
    suggestion: Option<Box<Suggestion>>,
}

/// The name that was probably meant, and the same page with that name.
#[derive(Clone, Serialize)]
struct Suggestion {
    name: String,
    link: String,
}

/// Which part of a list is shown.
#[derive(Serialize)]
pub(crate) struct Paging {
    pub page: usize,
    pub size: usize,
    pub skipped: usize,
    pub total: usize,
}

/// What every template gets, beside its page's own values.
#[derive(Serialize)]
struct Layout<'a, P> {
    query: BTreeMap<&'a str, &'a str>,
    outcome: BTreeMap<&'a str, &'a str>,
    path: &'a str,
    me: Option<Me<'a>>,
    is_damaged: bool,
    /// With `--as-of`, the size of the checkpoint.
    checkpoint_blocks: Option<u64>,
    #[serde(flatten)]
    page: P,
}

#[derive(Serialize)]
struct Me<'a> {
    name: &'a str,
    may_write: bool,
    read_only: bool,
}

#[derive(Serialize)]
struct ProblemPage<'a> {
    title: Option<&'a str>,
    cause: &'a str,
    suggestion: Option<&'a Suggestion>,
}

impl<S: Sync> FromRequestParts<S> for RequestContext {
    type Rejection = StatusCode;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, StatusCode> {
        head.extensions.remove().ok_or(StatusCode::INTERNAL_SERVER_ERROR)
    }
}

impl RequestContext {
    pub(crate) fn field(&self, name: &str) -> Option<&str> {
        self.fields.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    pub(crate) fn all(&self, name: &str) -> Vec<String> {
        self.fields.iter().filter(|(known, _)| known == name).map(|(_, value)| value.clone()).collect()
    }

    pub(crate) fn parsed<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Problem> {
        self.field(name)
            .map(str::parse)
            .transpose()
            .map_err(|cause| Problem::bad(format!("`{name}` is wrong: {cause}")))
    }

    pub(crate) fn required<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T, Problem> {
        self.parsed(name)?.ok_or_else(|| Problem::bad(format!("`{name}` must be given")))
    }

    /// A field that names something, without the spaces that come with pasting it.
    pub(crate) fn name(&self, field: &str) -> Option<&str> {
        self.field(field).map(str::trim).filter(|name| !name.is_empty())
    }

    /// Fails with 404, and links to the nearest name, unless the ledger has the name that is in `field`.
    pub(crate) async fn check_name(&self, field: &str, kind: NameKind, typed: &str) -> Result<(), Problem> {
        let typed = typed.to_owned();
        let unknown = self.app.queries.run(move |engine| async move { Ok(kind.unknown(&engine, &typed).await?) });
        let Some(unknown) = unknown.await? else { return Ok(()) };
        let suggestion = unknown.nearest.clone().map(|name| {
            let others = self.fields.iter().filter(|(known, _)| known != field).cloned();
            Box::new(Suggestion { link: link(&self.path, others.chain([(field.into(), name.clone())])), name })
        });
        Err(Problem { suggestion, ..Problem::missing(unknown) })
    }

    pub(crate) fn search(&self) -> Result<Search, Problem> {
        Search::new(self.field("q").unwrap_or_default()).map_err(|_| Problem::bad("That search is too long."))
    }

    /// Where to go after a form: always a page of the console.
    pub(crate) fn next(&self) -> &str {
        self.field("next").filter(|path| is_own_page(path)).unwrap_or("/")
    }

    /// The days that the query asks for, or else as many as `default` has.
    pub(crate) fn window(&self, default: Window) -> Result<Window, Problem> {
        let days = if self.field("days") == Some("all") { None } else { self.parsed("days")?.or(default.days) };
        let window = Window { days, until: self.parsed("until")? };
        match days != Some(0) && window.until.is_none_or(|day| (1970..2200).contains(&day.year())) {
            true => Ok(window),
            false => Err(Problem::bad("A window has 1 or more days, or `all`, and ends between 1970 and 2200.")),
        }
    }

    /// Answers the page's one question about a window: at once if the window is short, and otherwise in the background.
    pub(crate) async fn over_window<T: Serialize + Send, F: Future<Output = anyhow::Result<T>> + Send + 'static>(
        &self,
        context: &PageContext,
        window: Window,
        question: impl FnOnce(Arc<Engine>, Period) -> F + Send + 'static,
    ) -> Cached<Value> {
        let answer = move |engine: Arc<Engine>| async move {
            let period = window.period(&engine).await?;
            let answer = question(engine, period).await?;
            Ok(serde_json::to_value(answer)?)
        };
        let queries = self.app.queries.clone();
        if window.is_short() {
            return Cached::fresh(queries.run(answer)).await;
        }
        let work = async move { queries.run_long(answer).await };
        self.app.caches.long_windows.get(link(&self.path, self.fields.clone()), context.version, work).await
    }

    pub(crate) fn paging(&self, total: usize, size: usize) -> Result<Paging, Problem> {
        Ok(Paging::new(self.parsed("page")?.unwrap_or(1), total, size))
    }

    fn may_write(&self) -> bool {
        self.app.options.writes && self.person.as_ref().is_some_and(|person| person.role == Role::Analyst)
    }

    /// Adds this request to the access log. That must succeed before it is answered.
    pub(crate) fn log_access(&self, kind: AccessKind, request: &str, parameters: Vec<String>) -> Result<(), Problem> {
        let person = self.person.as_ref().ok_or(Problem::new(StatusCode::UNAUTHORIZED, "You are not signed in."))?;
        let logged = self.app.queries.log_access(Access {
            time: Timestamp::now(),
            accessed_by: person.name.clone(),
            interface: Interface::Console,
            kind,
            request: request.into(),
            parameters,
        });
        logged.map_err(|cause| Problem::new(StatusCode::SERVICE_UNAVAILABLE, format!("{cause:#}")))
    }

    /// Logs the download of a file that the query's fields choose.
    pub(crate) fn log_download(&self, file: &str) -> Result<(), Problem> {
        let fields = self.fields.iter().map(|(name, value)| format!("{name}={value}"));
        self.log_access(AccessKind::Download, file, fields.collect())
    }

    /// Runs one transaction, which is given the analyst's name.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Transaction, &str) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T, Problem> {
        let Some(person) = self.person.clone().filter(|_| self.may_write()) else {
            let cause =
                if self.app.options.writes { "Only an analyst may do that." } else { "This console is read-only." };
            return Err(Problem::new(StatusCode::FORBIDDEN, cause));
        };
        let app = self.app.clone();
        let written = tokio::task::spawn_blocking(move || {
            let mut transaction = Transaction::begin(app.home(), app.options.queue.as_ref(), LockScope::Records, &Log)?;
            let done = work(&mut transaction, &person.name).map_err(|cause| Problem::bad(format!("{cause:#}")))?;
            transaction.close();
            Ok(done)
        });
        written.await?
    }

    pub(crate) fn render(&self, template: &str, page: impl Serialize) -> Page {
        let query = self.fields.iter().rev().filter(|(name, _)| name != "token" && name != "key");
        let query = query.map(|(name, value)| (name.as_str(), value.as_str()));
        let (mut outcome, query): (BTreeMap<_, _>, _) = query.partition(|(name, _)| OUTCOME_FIELDS.contains(name));
        // Anyone can write a link, so it can put no words on a page.
        outcome.retain(|name, value| *name == "judged_as" || value.parse::<u64>().is_ok());
        let read_only = !self.app.options.writes;
        let values = Layout {
            query,
            outcome,
            path: &self.path,
            me: self.person.as_ref().map(|person| Me { name: &person.name, may_write: self.may_write(), read_only }),
            is_damaged: self.person.is_some() && self.app.caches.has_seen_damage(),
            checkpoint_blocks: self.app.home().as_of.first().map(|checkpoint| checkpoint.size),
            page,
        };
        Ok(Html(self.app.templates.get_template(template)?.render(Serde(&values))?).into_response())
    }

    pub(crate) fn problem(&self, problem: &Problem) -> Response {
        let values = ProblemPage {
            title: problem.status.canonical_reason(),
            cause: &problem.cause,
            suggestion: problem.suggestion.as_deref(),
        };
        let page = self.render("problem.html", values).unwrap_or_else(|_| problem.cause.clone().into_response());
        (problem.status, page).into_response()
    }

    /// Refuses a download that another site asked for, since it costs work and puts a file on the analyst's disk.
    pub(crate) fn refuse_foreign(&self) -> Result<(), Problem> {
        let cause = "A link on another site cannot start a download. Start it from the console.";
        if self.is_foreign { Err(Problem::new(StatusCode::FORBIDDEN, cause)) } else { Ok(()) }
    }
}

/// Goes on to `target`, which then says what the form did. `outcome` has some of [`OUTCOME_FIELDS`].
pub(crate) fn redirect(target: &str, outcome: &[(&str, String)]) -> Response {
    let (page, anchor) = target.split_at(target.find('#').unwrap_or(target.len()));
    let (path, query) = page.split_once('?').unwrap_or((page, ""));
    let kept = url::form_urlencoded::parse(query.as_bytes()).into_owned();
    let fields = kept.chain(outcome.iter().map(|(name, value)| ((*name).to_owned(), value.clone())));
    Redirect::to(&(link(path, fields) + anchor)).into_response()
}

/// Whether a browser would take `path` for a page of the console.
pub(crate) fn is_own_page(path: &str) -> bool {
    path.starts_with('/') && !path.starts_with("//") && path.bytes().all(|it| it.is_ascii_graphic() && it != b'\\')
}

/// `name` is untrusted, and `ending` is trusted.
pub(crate) fn download(name: &str, ending: &str, media_type: &str, file: Vec<u8>) -> Response {
    let name: String = name.chars().take(80).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
    let disposition = format!("attachment; filename=\"{name}.{ending}\"");
    ([(header::CONTENT_TYPE, media_type), (header::CONTENT_DISPOSITION, &disposition)], file).into_response()
}

impl Paging {
    pub(crate) fn new(page: usize, total: usize, size: usize) -> Self {
        let page = page.clamp(1, total.div_ceil(size).max(1));
        Self { page, size, skipped: (page - 1) * size, total }
    }

    pub(crate) fn of<'l, T>(&self, list: &'l [T]) -> &'l [T] {
        &list[self.skipped..list.len().min(self.skipped + self.size)]
    }
}

impl Problem {
    pub(crate) fn new(status: StatusCode, cause: impl Into<String>) -> Self {
        Self { status, cause: cause.into(), suggestion: None }
    }

    pub(crate) fn bad(cause: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    pub(crate) fn missing(cause: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, cause.to_string())
    }
}

impl<E: Into<anyhow::Error>> From<E> for Problem {
    fn from(cause: E) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, format!("{:#}", cause.into()))
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, Extension(self)).into_response()
    }
}
