//! The extended protocol: a statement is parsed, bound to values as a portal, and executed, perhaps a part at a time.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use pgwire::api::Type;
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{BindComplete, CloseComplete, ParseComplete, PortalSuspended};
use pgwire::messages::response::EmptyQueryResponse;
use tollbook_engine::prepared::Argument;

use super::Session;
use crate::arguments;
use crate::columns::{Columns, each_format};
use crate::failure::{Failure, OVER_LIMIT, PROTOCOL_VIOLATION, Result, SYNTAX_ERROR};
use crate::running_query::{self, RunningQuery};
use crate::session_commands::Command;
use crate::wire::Fields;

/// The total size of one connection's prepared statements. Each counts as at least a kibibyte.
const MAX_PREPARED_BYTES: usize = 4 << 20;
const MAX_PORTALS: usize = 16;

pub(super) struct Statement {
    /// `None` for an empty statement.
    command: Option<Command>,
    types: Vec<Type>,
    /// `None` if the statement returns no rows.
    schema: Option<SchemaRef>,
    bytes: usize,
}

pub(super) struct Portal {
    statement: Arc<Statement>,
    arguments: Vec<Argument>,
    columns: Option<Columns>,
    /// Set once the portal has been executed.
    answer: Option<RunningQuery>,
}

impl Session {
    pub(super) async fn parse(&mut self, mut fields: Fields<'_>) -> Result<()> {
        let size = fields.0.len();
        let (name, sql, oids) = (fields.text()?, fields.text()?, fields.list(Fields::i32)?);
        let prepared = self.prepare(name, sql, oids, size).await;
        self.log_if_refused(sql, prepared)
    }

    /// `size` is that of the whole message.
    async fn prepare(&mut self, name: &str, sql: &str, oids: Vec<i32>, size: usize) -> Result<()> {
        if name.is_empty() {
            self.statements.remove(name);
        } else if self.statements.contains_key(name) {
            return Err(Failure::new("42P05", format!("there is already a prepared statement {name:?}")));
        }
        if self.statements.values().map(|it| it.bytes).sum::<usize>() > MAX_PREPARED_BYTES && !name.is_empty() {
            return Err(Failure::new(OVER_LIMIT, "too many statements are prepared; DEALLOCATE some"));
        }
        let mut commands = Command::all_in(sql)?;
        if commands.len() > 1 {
            return Err(Failure::new(SYNTAX_ERROR, "only one statement can be prepared at a time"));
        }
        let command = commands.pop().transpose()?;
        let mut declared = oids.into_iter().map(|oid| declared_type(oid as u32)).collect::<Result<Vec<_>>>()?;
        let (types, schema) = match &command {
            Some(Command::Query(statement)) => {
                declared.resize(declared.len().max(statement.parameters), None);
                let described =
                    running_query::describe(self.slot.endpoint.queries.clone(), self.query(statement), declared);
                self.wait_for(described).await.map(|(types, schema)| (types, Some(schema)))?
            }
            Some(Command::Show(name)) => (Vec::new(), Some(self.schema_of_setting(name)?)),
            _ => (Vec::new(), None),
        };
        let bytes = size + size_of_val(&types[..]) + schema.as_ref().map_or(0, |schema| schema.fields().size());
        self.statements.insert(name.into(), Arc::new(Statement { command, types, schema, bytes: bytes.max(1024) }));
        self.wire.put(ParseComplete::new())
    }

    pub(super) fn bind(&mut self, mut fields: Fields<'_>) -> Result<()> {
        let (name, statement) = (fields.text()?, self.statement(fields.text()?)?);
        let (formats, values) = (fields.list(Fields::i16)?, fields.list(Fields::value)?);
        let result_formats = fields.list(Fields::i16)?;
        if name.is_empty() {
            self.portals.remove(name);
        } else if self.portals.contains_key(name) {
            return Err(Failure::new("42P03", format!("there is already a portal {name:?}")));
        } else if self.portals.len() >= MAX_PORTALS {
            return Err(Failure::new(OVER_LIMIT, format!("no more than {MAX_PORTALS} portals may be open")));
        }
        if values.len() != statement.types.len() {
            let (given, wanted) = (values.len(), statement.types.len());
            return Err(Failure::new(PROTOCOL_VIOLATION, format!("{given} values were given for {wanted} parameters")));
        }
        let arguments = statement.types.iter().zip(each_format(&formats, values.len())?).zip(values);
        let arguments = arguments.map(|((of, format), bytes)| arguments::read(of, format, bytes));
        let arguments = arguments.collect::<Result<_>>()?;
        let columns = statement.schema.as_ref().map(|schema| Columns::new(schema, &result_formats)).transpose()?;
        self.portals.insert(name.into(), Portal { statement, arguments, columns, answer: None });
        self.wire.put(BindComplete::new())
    }

    pub(super) fn describe(&mut self, mut fields: Fields<'_>) -> Result<()> {
        let columns = match (&fields.array()?, fields.text()?) {
            (b"S", name) => {
                let statement = self.statement(name)?;
                self.wire.put(ParameterDescription::new(statement.types.iter().map(Type::oid).collect()))?;
                statement.schema.as_ref().map(|schema| Columns::new(schema, &[])).transpose()?
            }
            (_, name) => self.portals.get(name).ok_or_else(|| no_portal(name))?.columns.clone(),
        };
        match columns {
            Some(columns) => self.wire.put(columns.description()),
            None => self.wire.put(NoData::new()),
        }
    }

    pub(super) async fn execute(&mut self, mut fields: Fields<'_>) -> Result<()> {
        let (name, limit) = (fields.text()?, fields.i32()?);
        let limit = usize::try_from(limit).ok().filter(|limit| *limit > 0).unwrap_or(usize::MAX);
        // A portal that fails is not put back.
        let mut portal = self.portals.remove(name).ok_or_else(|| no_portal(name))?;
        match &portal.statement.command {
            None => self.wire.put(EmptyQueryResponse::new())?,
            Some(Command::Query(statement)) => {
                let start = || self.ask(statement, std::mem::take(&mut portal.arguments), portal.columns.clone());
                let answer = portal.answer.take().map_or_else(start, Ok)?;
                let answer = portal.answer.insert(answer);
                if !self.send_rows(answer, limit, false).await? {
                    self.wire.put(PortalSuspended::new())?;
                }
            }
            Some(command) => self.run_command(command, portal.columns.as_ref())?,
        }
        self.portals.insert(name.into(), portal);
        Ok(())
    }

    pub(super) fn close(&mut self, mut fields: Fields<'_>) -> Result<()> {
        match (&fields.array()?, fields.text()?) {
            (b"S", name) => drop(self.statements.remove(name)),
            (_, name) => drop(self.portals.remove(name)),
        }
        self.wire.put(CloseComplete::new())
    }

    pub(super) fn statement(&self, name: &str) -> Result<Arc<Statement>> {
        let found = self.statements.get(name).cloned();
        found.ok_or_else(|| Failure::new("26000", format!("there is no prepared statement {name:?}")))
    }
}

/// `None` if the client leaves the type to the server.
fn declared_type(oid: u32) -> Result<Option<Type>> {
    if oid == 0 || oid == Type::UNKNOWN.oid() {
        return Ok(None);
    }
    Type::from_oid(oid).map(Some).ok_or_else(|| arguments::unsupported(oid))
}

fn no_portal(name: &str) -> Failure {
    Failure::new("34000", format!("there is no portal {name:?}"))
}
