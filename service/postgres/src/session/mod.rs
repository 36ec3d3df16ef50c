//! A connection that has signed in: its messages, and running its statements.

mod extended;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use jiff::Timestamp;
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse, ReadyForQuery, TransactionStatus};
use pgwire::messages::startup::ParameterStatus;
use tokio::time::Instant;
use tollbook_engine::prepared::{Argument, ClientQuery, ClientStatement};
use tollbook_schemas::{Access, AccessKind, Interface};

use crate::columns::Columns;
use crate::endpoint::Slot;
use crate::failure::{self, CANCELLED, Failure, PROTOCOL_VIOLATION, Result};
use crate::running_query::{Part, Request, RunningQuery};
use crate::session_commands::{Command, Variables};
use crate::wire::{Fields, MAX_MESSAGE_BYTES, Wire};
use extended::{Portal, Statement};

pub(crate) struct Session {
    pub wire: Wire,
    pub slot: Slot,
    statements: HashMap<String, Arc<Statement>>,
    portals: HashMap<String, Portal>,
    variables: Variables,
    /// The settings as they were last sent to the client.
    announced: HashMap<&'static str, String>,
    /// The engine's warnings that were last sent to the client.
    warned: Vec<String>,
    /// There is nothing to undo, so an error leaves a transaction as it was.
    in_transaction: bool,
    /// From `statement_timeout`.
    deadline: Option<Instant>,
}

impl Session {
    pub(crate) fn new(wire: Wire, slot: Slot, variables: Variables) -> Self {
        let (statements, portals, announced, warned) = Default::default();
        Self { wire, slot, statements, portals, variables, announced, warned, in_transaction: false, deadline: None }
    }

    pub(crate) async fn run(mut self) {
        if let Err(failure) = self.handle_messages().await {
            drop((self.portals, self.slot));
            self.wire.close(&failure).await;
        }
    }

    async fn handle_messages(&mut self) -> Result<()> {
        self.ready().await?;
        // After an error in the extended protocol, messages are skipped until the client's Sync.
        let mut is_skipping = false;
        loop {
            let (tag, body) = self.wire.receive(MAX_MESSAGE_BYTES).await.map_err(Failure::into_fatal)?;
            self.slot.cancelled.mark_unchanged();
            self.start_clock();
            let fields = Fields(&body);
            let outcome = match tag {
                b'X' => return Ok(()),
                b'S' => Ok(()),
                _ if is_skipping => continue,
                b'Q' => self.simple_query(fields).await,
                b'P' => self.parse(fields).await,
                b'B' => self.bind(fields),
                b'D' => self.describe(fields),
                b'E' => self.execute(fields).await,
                b'C' => self.close(fields),
                b'H' => self.wire.flush().await,
                _ => Err(Failure::fatal(PROTOCOL_VIOLATION, format!("no message of type {tag} is expected"))),
            };
            match outcome {
                Err(failure) if failure.is_fatal => return Err(failure),
                Err(failure) => {
                    is_skipping = true;
                    self.wire.put(failure.response())?;
                    self.wire.flush().await?;
                }
                Ok(()) => self.wire.flush_if_full().await?,
            }
            if matches!(tag, b'Q' | b'S') {
                is_skipping = false;
                self.ready().await?;
            }
        }
    }

    async fn ready(&mut self) -> Result<()> {
        for (name, value) in self.variables.announced() {
            if self.announced.insert(name, value.into()).as_deref() != Some(value) {
                self.wire.put(ParameterStatus::new(name.into(), value.into()))?;
            }
        }
        if !self.in_transaction {
            self.portals.clear();
        }
        let status = if self.in_transaction { TransactionStatus::Transaction } else { TransactionStatus::Idle };
        self.wire.put(ReadyForQuery::new(status))?;
        self.wire.flush().await
    }

    fn start_clock(&mut self) {
        self.deadline = self.variables.statement_timeout().map(|limit| Instant::now() + limit);
    }

    async fn simple_query(&mut self, mut fields: Fields<'_>) -> Result<()> {
        let sql = fields.text()?;
        let commands = self.log_if_refused(sql, Command::all_in(sql))?;
        if commands.is_empty() {
            self.wire.put(EmptyQueryResponse::new())?;
        }
        for command in commands {
            self.start_clock();
            match self.log_if_refused(sql, command)? {
                Command::Query(statement) => {
                    let mut answer = self.ask(&statement, Vec::new(), None)?;
                    self.send_rows(&mut answer, usize::MAX, true).await?;
                }
                Command::Show(name) => {
                    let columns = Columns::new(self.schema_of_setting(&name)?.as_ref(), &[])?;
                    self.wire.put(columns.description())?;
                    self.run_command(&Command::Show(name), Some(&columns))?;
                }
                other => self.run_command(&other, None)?,
            }
        }
        Ok(())
    }

    pub(crate) fn query(&self, statement: &Arc<ClientStatement>) -> ClientQuery {
        ClientQuery { statement: statement.clone(), settings: self.variables.now.clone() }
    }

    pub(crate) fn ask(
        &self,
        statement: &Arc<ClientStatement>,
        arguments: Vec<Argument>,
        columns: Option<Columns>,
    ) -> Result<RunningQuery> {
        let parameters = (1..).zip(&arguments).map(|(number, it)| format!("${number}={}", it.value));
        self.log_query(&statement.text, parameters.collect())?;
        let request = Request { query: self.query(statement), arguments, columns };
        Ok(RunningQuery::start(self.slot.endpoint.queries.clone(), request))
    }

    /// SQL that is refused never reaches [`Self::ask`], which logs the rest.
    fn log_if_refused<T>(&self, sql: &str, outcome: Result<T>) -> Result<T> {
        outcome.or_else(|refusal| self.log_query(sql, Vec::new()).and(Err(refusal)))
    }

    fn log_query(&self, sql: &str, parameters: Vec<String>) -> Result<()> {
        Ok(self.slot.endpoint.queries.log_access(Access {
            time: Timestamp::now(),
            accessed_by: self.slot.token_name.clone(),
            interface: Interface::Postgres,
            kind: AccessKind::Query,
            request: sql.trim().into(),
            parameters,
        })?)
    }

    /// Gives up on `work` if the client cancels it or goes away, or its time runs out.
    pub(crate) async fn wait_for<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            Ok(()) = self.slot.cancelled.changed() => Err(Failure::new(CANCELLED, "the query was cancelled")),
            () = tokio::time::sleep_until(self.deadline.unwrap_or_else(Instant::now)), if self.deadline.is_some() => {
                Err(Failure::new(CANCELLED, "the query took longer than statement_timeout"))
            }
            done = work => done,
            failure = self.wire.gone() => Err(failure),
        }
    }

    /// Sends no more than `limit` rows, and says whether the result ended.
    pub(crate) async fn send_rows(&mut self, answer: &mut RunningQuery, limit: usize, describes: bool) -> Result<bool> {
        let mut sent = 0;
        while sent < limit {
            if let Some(row) = answer.rows.pop_front() {
                self.wire.put(row)?;
                sent += 1;
                continue;
            }
            self.wire.flush_if_full().await?;
            match self.wait_for(answer.next()).await? {
                Some(Part::Rows(rows)) => answer.rows = rows,
                Some(Part::Start { columns, warnings }) => {
                    let mut new = warnings.iter().filter(|warning| !self.warned.contains(warning));
                    new.try_for_each(|warning| self.wire.put(failure::warning(warning)))?;
                    self.warned = warnings;
                    describes.then(|| self.wire.put(columns.description())).transpose()?;
                }
                None => return self.wire.put(CommandComplete::new(format!("SELECT {sent}"))).map(|()| true),
            }
        }
        Ok(false)
    }

    pub(crate) fn schema_of_setting(&self, name: &str) -> Result<SchemaRef> {
        self.variables.get(name).map(|_| Arc::new(Schema::new(vec![Field::new(name, DataType::Utf8, true)])))
    }

    /// Carries out a statement that needs no engine.
    pub(crate) fn run_command(&mut self, command: &Command, columns: Option<&Columns>) -> Result<()> {
        let tag = match (command, columns) {
            (Command::Show(name), Some(columns)) => {
                let value = Arc::new(StringArray::from(vec![self.variables.get(name)?]));
                let batch = RecordBatch::try_new(self.schema_of_setting(name)?, vec![value])?;
                columns.rows(&batch)?.try_for_each(|row| self.wire.put(row?))?;
                "SHOW"
            }
            (Command::Set(name, value), _) => {
                self.variables.set(name, value.as_deref())?;
                if value.is_some() { "SET" } else { "RESET" }
            }
            (Command::Begin { wants_one_snapshot }, _) => {
                if *wants_one_snapshot {
                    self.wire.put(failure::warning("each statement sees all that is committed when it starts"))?;
                }
                self.in_transaction = true;
                "BEGIN"
            }
            (Command::End(tag), _) => {
                self.in_transaction = false;
                tag
            }
            (Command::Deallocate(Some(name)), _) => {
                self.statement(name)?;
                self.statements.remove(name);
                "DEALLOCATE"
            }
            (Command::Deallocate(None), _) => {
                self.statements.clear();
                "DEALLOCATE ALL"
            }
            (Command::DiscardAll, _) => {
                self.statements.clear();
                self.variables.reset();
                "DISCARD ALL"
            }
            (Command::ResetAll, _) => {
                self.variables.reset();
                "RESET"
            }
            (Command::Nothing(tag), _) => tag,
            (Command::Query(_) | Command::Show(_), _) => {
                return Err(Failure::new(failure::INTERNAL, "a query was mistaken for a session command"));
            }
        };
        self.wire.put(CommandComplete::new(tag.into()))
    }
}
