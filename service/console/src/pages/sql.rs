//! The SQL editor and the hunts. A query lives as long as its request, so closing the connection cancels it.

use std::time::Instant;

use anyhow::{Result, ensure};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use futures::TryStreamExt;
use serde::Serialize;
use serde_json::Value;
use tollbook_detect::Hunt;
use tollbook_engine::{Engine, Error, Parameter, Parameters};
use tollbook_query::cells::{csv_line, each_row, is_number, text_of};
use tollbook_report::NameKind;
use tollbook_schemas::AccessKind;
use tollbook_text::grouped;

use crate::cache::{Shown, Version};
use crate::render::clip;
use crate::request::{Page, Problem, RequestContext, download};
use crate::schema::Schema;

const SHOWN_ROWS: usize = 1000;
const SHOWN_CELLS: usize = 20_000;
const SHOWN_CHARACTERS: usize = 500;
/// A file is built in full before it is sent, so that one which failed halfway cannot look complete.
const MAX_CSV_BYTES: usize = 128 << 20;
/// The prefix of a hunt's parameters in a URL.
const PARAMETER: &str = "p.";

#[derive(Serialize)]
struct SqlPage<'a> {
    hunt: Option<ShownHunt<'a>>,
    hunts: Vec<ShownHunt<'a>>,
    /// A hunt's SQL with its values filled in, to be edited.
    draft: Option<String>,
    schema: Shown<'a, &'a Schema>,
    /// Whether the query came from another site, and so was not run.
    is_held: bool,
    max_rows: usize,
    table: Option<&'a Table>,
    failure: Option<&'a String>,
}

#[derive(Serialize)]
struct ShownHunt<'a> {
    name: &'a str,
    about: &'a str,
    sql: &'a str,
    parameters: Vec<HuntParameter<'a>>,
}

#[derive(Serialize)]
struct HuntParameter<'a> {
    name: &'a str,
    field: String,
    about: &'a str,
    usual: Option<String>,
}

/// The first rows of a result.
#[derive(Serialize)]
struct Table {
    /// Each column's name, and whether it is numeric.
    columns: Vec<(String, bool)>,
    /// Each cell's CSS class and text.
    rows: Vec<Vec<(&'static str, String)>>,
    has_more: bool,
    warnings: Vec<String>,
    seconds: String,
}

pub(super) async fn editor(request: RequestContext) -> Page {
    let app = &request.app;
    let draft =
        request.field("edit").map(|_| query(&request)).transpose()?.map(|(sql, values)| with_values(&sql, &values));
    let hunts = app.queries.home().settings.hunts(&[])?;
    let hunt = request.field("hunt").filter(|_| draft.is_none()).map(|name| hunts.named(name));
    let hunt = hunt.transpose().map_err(Problem::missing)?;
    let lacks_a_value = hunt
        .iter()
        .flat_map(|hunt| &hunt.parameters)
        .any(|(name, setting)| setting.value.is_none() && request.field(&format!("{PARAMETER}{name}")).is_none());
    let is_asked = request.field("q").is_some() || hunt.is_some() && !lacks_a_value;
    let answer = async {
        if !is_asked || request.is_foreign {
            return Ok(None);
        }
        let ((sql, parameters), most) =
            (logged_query(&request, AccessKind::Query)?, app.queries.max_rows().min(SHOWN_ROWS));
        check_names(&request).await?;
        let table =
            app.queries.run_untrusted(move |engine| async move { table(&engine, &sql, &parameters, most).await }).await;
        table.map(Some).map_err(|cause| Problem::bad(format!("{cause:#}")))
    };
    let (answer, schema) = tokio::join!(answer, app.caches.schema.get((), Version::default(), Schema::describe()));
    let values = SqlPage {
        hunt: hunt.map(shown_hunt),
        hunts: hunts.hunts.iter().map(shown_hunt).collect(),
        draft,
        schema: schema.shown(|schema| schema),
        is_held: is_asked && request.is_foreign,
        max_rows: app.queries.max_rows(),
        table: answer.as_ref().ok().and_then(Option::as_ref),
        failure: answer.as_ref().err().map(|problem| &problem.cause),
    };
    let status = answer.as_ref().map_or_else(|problem| problem.status, |_| StatusCode::OK);
    Ok((status, request.render("sql.html", values)?).into_response())
}

pub(super) async fn csv(request: RequestContext) -> Page {
    request.refuse_foreign()?;
    let ((sql, parameters), most) = (logged_query(&request, AccessKind::Download)?, request.app.queries.max_rows());
    check_names(&request).await?;
    let file = request.app.queries.run_untrusted(move |engine| async move {
        let mut batches = engine.query(&sql, &parameters).await?;
        let header: Vec<String> =
            batches.schema().fields().iter().map(|field| Value::from(field.name().as_str()).to_string()).collect();
        let (mut file, mut rows) = (csv_line(&header, false)?, 0);
        while let Some(batch) = batches.try_next().await.map_err(Error::from)? {
            rows += batch.num_rows();
            ensure!(
                rows <= most,
                "the result has over {} rows; narrow it, or use `tollbook sql`",
                grouped(most as u64)
            );
            each_row(&batch, |cells| {
                file.extend(csv_line(cells, false)?);
                ensure!(file.len() <= MAX_CSV_BYTES, "the result has over 128 MiB; narrow it, or use `tollbook sql`");
                Ok(())
            })?;
        }
        Ok(file)
    });
    let file = file.await.map_err(|cause| Problem::bad(format!("{cause:#}")))?;
    Ok(download(request.field("hunt").unwrap_or("query"), "csv", "text/csv; charset=utf-8", file))
}

/// Fails if a hunt is given a run or a task that does not exist.
async fn check_names(request: &RequestContext) -> Result<(), Problem> {
    for (name, kind) in NameKind::OF_PARAMETERS {
        let field = format!("{PARAMETER}{name}");
        if let Some(typed) = request.field(&field) {
            request.check_name(&field, kind, typed).await?;
        }
    }
    Ok(())
}

fn shown_hunt(hunt: &Hunt) -> ShownHunt<'_> {
    let parameters = hunt.parameters.iter().map(|(name, it)| {
        let usual = it.value.as_ref().map(ToString::to_string);
        HuntParameter { name, field: format!("{PARAMETER}{name}"), about: &it.about, usual }
    });
    ShownHunt { name: &hunt.name, about: &hunt.about, sql: hunt.sql.trim(), parameters: parameters.collect() }
}

/// As [`query`], for one that is about to run.
fn logged_query(request: &RequestContext, kind: AccessKind) -> Result<(String, Parameters), Problem> {
    let (sql, parameters) = query(request)?;
    let hunt = request.field("hunt").map(|name| format!("hunt {name}"));
    let values = parameters.iter().map(|(name, value)| format!("{name}={value}")).collect();
    request.log_access(kind, hunt.as_ref().unwrap_or(&sql), values).map(|()| (sql, parameters))
}

fn query(request: &RequestContext) -> Result<(String, Parameters), Problem> {
    let Some(name) = request.field("hunt") else { return Ok((request.required("q")?, Parameters::new())) };
    let hunts = request.app.queries.home().settings.hunts(&[])?;
    let hunt = hunts.named(name).map_err(Problem::missing)?;
    let given = request
        .fields
        .iter()
        .filter_map(|(name, value)| Some((name.strip_prefix(PARAMETER)?.to_owned(), value.clone())));
    let parameters = hunt.bind(&given.collect::<Vec<_>>()).map_err(|cause| Problem::bad(cause.to_string()))?;
    Ok((hunt.sql.clone(), parameters))
}

/// A hunt as a query of its own, to be edited.
fn with_values(sql: &str, parameters: &Parameters) -> String {
    let filled = |piece: &str| {
        let (name, rest) =
            piece.split_at(piece.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(piece.len()));
        match parameters.get(name) {
            Some(Parameter::Text(text)) => format!("'{}'{rest}", text.replace('\'', "''")),
            Some(value) => format!("{value}{rest}"),
            None => format!("${piece}"),
        }
    };
    let mut pieces = sql.trim().split('$');
    pieces.next().map(str::to_owned).into_iter().chain(pieces.map(filled)).collect()
}

async fn table(engine: &Engine, sql: &str, parameters: &Parameters, most: usize) -> Result<Table> {
    let started = Instant::now();
    let mut batches = engine.query(sql, parameters).await?;
    let schema = batches.schema();
    let (most, mut rows) = (most.min(SHOWN_CELLS / schema.fields().len().max(1)), Vec::new());
    let cell = |json: &String| {
        let kind = if json == "null" {
            "null"
        } else if is_number(json) {
            "number"
        } else {
            "text"
        };
        (kind, clip(&text_of(json), SHOWN_CHARACTERS))
    };
    while rows.len() <= most
        && let Some(batch) = batches.try_next().await.map_err(Error::from)?
    {
        each_row(&batch.slice(0, batch.num_rows().min(most + 1 - rows.len())), |cells| {
            rows.push(cells.iter().map(cell).collect());
            Ok(())
        })?;
    }
    let has_more = rows.len() > most;
    rows.truncate(most);
    let columns = schema.fields().iter().map(|it| (it.name().clone(), it.data_type().is_numeric())).collect();
    let seconds = format!("{:.2}", started.elapsed().as_secs_f64());
    Ok(Table { columns, rows, has_more, warnings: engine.warnings(), seconds })
}
