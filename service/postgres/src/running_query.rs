//! A running query, whose rows are computed no faster than the client reads them.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use futures::TryStreamExt;
use pgwire::api::Type;
use pgwire::api::results::FieldFormat;
use pgwire::messages::data::DataRow;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tollbook_engine::prepared::{Argument, ClientQuery};
use tollbook_engine::{Engine, Error, races};
use tollbook_query::QueryService;
use tollbook_text::counted;

use crate::arguments;
use crate::columns::{Columns, postgres_type};
use crate::failure::{Failure, INTERNAL, OVER_LIMIT, Result};

const CHUNK_BYTES: usize = 64 << 10;

/// Dropping this cancels the query.
pub(crate) struct RunningQuery {
    parts: mpsc::Receiver<Part>,
    task: JoinSet<Result<()>>,
    /// Received, and not yet sent on.
    pub rows: VecDeque<DataRow>,
}

pub(crate) enum Part {
    Start { columns: Columns, warnings: Vec<String> },
    Rows(VecDeque<DataRow>),
}

#[derive(Clone)]
pub(crate) struct Request {
    pub query: ClientQuery,
    pub arguments: Vec<Argument>,
    /// The columns that were described to the client, if any. Otherwise the result's own are used, in text.
    pub columns: Option<Columns>,
}

impl RunningQuery {
    pub(crate) fn start(queries: Arc<QueryService>, request: Request) -> Self {
        let ((sender, parts), mut task) = (mpsc::channel(1), JoinSet::new());
        task.spawn(async move {
            let attempt = || {
                let (request, sender, max_rows) = (request.clone(), sender.clone(), queries.max_rows());
                queries.run_untrusted(move |engine| produce(engine, request, max_rows, sender))
            };
            Ok(races::retry_async(attempt).await?)
        });
        Self { parts, task, rows: VecDeque::new() }
    }

    /// Returns `None` at the end of the result.
    pub(crate) async fn next(&mut self) -> Result<Option<Part>> {
        // A query that has timed out can still be planning, and so keep the channel open.
        let ended = tokio::select! {
            biased;
            Some(part) = self.parts.recv() => return Ok(Some(part)),
            ended = self.task.join_next() => ended.transpose(),
        };
        ended.map_err(|_| Failure::new(INTERNAL, "the query failed unexpectedly"))?.transpose()?;
        Ok(self.parts.recv().await)
    }
}

async fn produce(
    engine: Arc<Engine>,
    request: Request,
    max_rows: usize,
    parts: mpsc::Sender<Part>,
) -> anyhow::Result<()> {
    let mut batches = engine.client_query(&request.query, &request.arguments).await?;
    let columns = request.columns.map_or_else(|| Columns::new(&batches.schema(), &[]), Ok)?;
    parts.send(Part::Start { columns: columns.clone(), warnings: engine.warnings() }).await?;
    let mut count = 0;
    // Once rows have been sent, a race must reach the client: a retry would send them twice.
    let failed = |error: Error, sent| if sent > 0 { Failure::from(error).into() } else { anyhow::Error::from(error) };
    while let Some(batch) = batches.try_next().await.map_err(|error| failed(error.into(), count))? {
        count += batch.num_rows();
        if count > max_rows {
            let limit = counted(max_rows as u64, "row");
            return Err(
                Failure::new(OVER_LIMIT, format!("the result has over {limit}; narrow it or add a LIMIT")).into()
            );
        }
        let (mut chunk, mut bytes) = (VecDeque::new(), 0);
        for row in columns.rows(&batch)? {
            bytes += chunk.push_back_mut(row?).data.len();
            if bytes >= CHUNK_BYTES {
                parts.send(Part::Rows(std::mem::take(&mut chunk))).await?;
                bytes = 0;
            }
        }
        parts.send(Part::Rows(chunk)).await?;
    }
    Ok(())
}

/// The types of a query's parameters, filled in where the client left them open, and the columns of its result.
pub(crate) async fn describe(
    queries: Arc<QueryService>,
    query: ClientQuery,
    declared: Vec<Option<Type>>,
) -> Result<(Vec<Type>, SchemaRef)> {
    let null = |of: &Type| arguments::read(of, FieldFormat::Text, None);
    let request = move |engine: Arc<Engine>| async move {
        let mut types = declared;
        if types.contains(&None) {
            let known = types.iter().map(|of| of.as_ref().map(null).transpose()).collect::<Result<Vec<_>>>()?;
            for (of, found) in types.iter_mut().zip(engine.parameter_types(&query, &known).await) {
                *of = of.take().or(found.as_ref().map(postgres_type));
            }
        }
        let types: Vec<_> = types.into_iter().map(|of| of.unwrap_or(Type::TEXT)).collect();
        let nulls = types.iter().map(null).collect::<Result<Vec<_>>>()?;
        Ok((types, engine.result_schema(&query, &nulls).await?))
    };
    Ok(queries.run_untrusted(request).await?)
}
