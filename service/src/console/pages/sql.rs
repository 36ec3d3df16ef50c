//! The SQL editor and the hunts. A query runs for as long as its request lasts, so to close the connection cancels it.

use std::time::Instant;

use anyhow::{Result, ensure};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use futures::TryStreamExt;
use serde_json::{Value, json};
use tollbook_analyzer::{Check, Engine, Error, Hunt, Parameter, Parameters, function_docs, table_names};
use tollbook_ledger::{DataDir, KeysDir};
use tollbook_text::grouped;

use crate::console::cells::{csv_line, each_row, is_number, text_of};
use crate::console::kept::Stamp;
use crate::console::render::clip;
use crate::console::visit::{Page, Problem, Visit, download};
use crate::{Config, Home};

const SHOWN_ROWS: usize = 1000;
const SHOWN_CELLS: usize = 20_000;
const SHOWN_CHARACTERS: usize = 500;
/// A file is made whole before it is sent, so that one which failed half way cannot pass for complete.
const MAX_CSV_BYTES: usize = 128 << 20;
/// In front of the name of a hunt's parameter, in a URL.
const PARAMETER: &str = "p.";

pub(super) async fn editor(visit: Visit) -> Page {
    let app = &visit.app;
    let draft = visit.field("edit").map(|_| query(&visit)).transpose()?.map(|(sql, values)| with_values(&sql, &values));
    let hunt =
        visit.field("hunt").filter(|_| draft.is_none()).map(Hunt::named).transpose().map_err(Problem::missing)?;
    let lacks_a_value = hunt
        .iter()
        .flat_map(|hunt| &hunt.parameters)
        .any(|(name, setting)| setting.value.is_none() && visit.field(&format!("{PARAMETER}{name}")).is_none());
    let is_asked = visit.field("q").is_some() || hunt.is_some() && !lacks_a_value;
    let answer = async {
        if !is_asked || visit.is_foreign {
            return Ok(Value::Null);
        }
        let ((sql, parameters), most) = (query(&visit)?, app.desk.max_rows().min(SHOWN_ROWS));
        let table =
            app.desk.ask_for_user(move |engine| async move { table(&engine, &sql, &parameters, most).await }).await;
        table.map_err(|cause| Problem::bad(format!("{cause:#}")))
    };
    let (answer, schema) = tokio::join!(answer, app.memory.schema.get((), Stamp::default(), schema()));
    let described = |hunt: &Hunt| {
        let parameters = hunt.parameters.iter().map(|(name, it)| {
            json!({"name": name, "field": format!("{PARAMETER}{name}"), "about": it.about, "usual": it.value.as_ref().map(ToString::to_string)})
        });
        json!({"name": hunt.name, "about": hunt.about, "sql": hunt.sql.trim(), "parameters": parameters.collect::<Value>()})
    };
    let values = json!({
        "hunt": hunt.as_ref().map(described), "hunts": Hunt::all()?.iter().map(described).collect::<Value>(),
        "draft": draft, "schema": schema.shown(Value::clone), "is_held": is_asked && visit.is_foreign, "max_rows": app.desk.max_rows(),
        "table": answer.as_ref().ok(), "failure": answer.as_ref().err().map(|problem| &problem.cause),
    });
    let status = if answer.is_ok() { StatusCode::OK } else { StatusCode::BAD_REQUEST };
    Ok((status, visit.render("sql.html", values)?).into_response())
}

pub(super) async fn csv(visit: Visit) -> Page {
    visit.refuse_foreign()?;
    let ((sql, parameters), most) = (query(&visit)?, visit.app.desk.max_rows());
    let file = visit.app.desk.ask_for_user(move |engine| async move {
        let mut batches = engine.query(&sql, &parameters).await?;
        let header: Vec<String> =
            batches.schema().fields().iter().map(|field| json!(field.name()).to_string()).collect();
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
    Ok(download(visit.field("hunt").unwrap_or("query"), "csv", "text/csv; charset=utf-8", file))
}

fn query(visit: &Visit) -> Result<(String, Parameters), Problem> {
    let Some(name) = visit.field("hunt") else { return Ok((visit.required("q")?, Parameters::new())) };
    let hunt = Hunt::named(name).map_err(Problem::missing)?;
    let given =
        visit.fields.iter().filter_map(|(name, value)| Some((name.strip_prefix(PARAMETER)?.to_owned(), value.clone())));
    let parameters = hunt.bind(&given.collect::<Vec<_>>()).map_err(|cause| Problem::bad(cause.to_string()))?;
    Ok((hunt.sql, parameters))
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

/// The first rows, each cell as its kind and its text.
async fn table(engine: &Engine, sql: &str, parameters: &Parameters, most: usize) -> Result<Value> {
    let started = Instant::now();
    let mut batches = engine.query(sql, parameters).await?;
    let schema = batches.schema();
    let (most, mut rows) = (most.min(SHOWN_CELLS / schema.fields().len().max(1)), Vec::<Value>::new());
    let cell = |json: &String| {
        let kind = if json == "null" {
            "null"
        } else if is_number(json) {
            "number"
        } else {
            "text"
        };
        json!([kind, clip(&text_of(json), SHOWN_CHARACTERS)])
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
    let columns: Value = schema.fields().iter().map(|it| json!([it.name(), it.data_type().is_numeric()])).collect();
    Ok(json!({
        "columns": columns, "rows": rows, "has_more": has_more, "warnings": engine.warnings(),
        "seconds": format!("{:.2}", started.elapsed().as_secs_f64()),
    }))
}

/// To describe a view computes those that it reads, so an empty ledger is asked.
async fn schema() -> Result<Value> {
    let describe = async {
        let folder = tempfile::tempdir()?;
        let (data, keys) = (DataDir::new(folder.path().join("data")), KeysDir::new(folder.path().join("keys")));
        let home = Home::new(data, keys, Config::default());
        home.init("empty")?;
        let (engine, mut tables) = (home.engine(Check::Size)?, Vec::new());
        for (name, _) in table_names()? {
            let table = engine.describe(name).await?;
            tables.push(json!({"name": name, "about": table.about, "columns": table.columns}));
        }
        let functions: Value = function_docs().iter().map(|doc| json!([doc.syntax, doc.about])).collect();
        Ok(json!({"tables": tables, "functions": functions}))
    };
    // Off the threads that take events in.
    let runtime = tokio::runtime::Handle::current();
    tokio::task::spawn_blocking(move || runtime.block_on(describe)).await?
}
