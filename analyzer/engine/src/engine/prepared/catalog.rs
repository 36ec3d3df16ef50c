//! `pg_catalog` and `information_schema`, from which clients learn the tables and their columns.
//!
//! The rewrites that make psql's queries run can change an answer: a subquery may become NULL. So they are used only
//! on statements that name none of Tollbook's tables.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::empty::EmptyTable;
use datafusion::catalog::{MemTable, MemoryCatalogProviderList, MemorySchemaProvider, SchemaProvider};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::SessionContext;
use datafusion::prelude::SessionConfig;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion_pg_catalog::pg_catalog::context::EmptyContextProvider;
use datafusion_pg_catalog::pg_catalog::oid_type_planner::PgOidTypePlanner;
use datafusion_pg_catalog::setup_pg_catalog;
use datafusion_pg_catalog::sql::PostgresCompatibilityParser;
use serde_json::{Value, json};
use tokio::sync::{Mutex, OnceCell};

use super::ClientQuery;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::statement::{Parameters, Parsed};
use crate::views::{self, View};
use crate::workarounds::pg_catalog;
use crate::{batches, limits, tables};

/// The one database name that clients see.
pub const DATABASE: &str = "tollbook";
/// The catalog's one function that gives a table.
const KEYWORDS: &str = "pg_get_keywords";

type TableSchemas = Vec<(String, SchemaRef)>;

/// Of the shipped tables, which are the same for every ledger.
static TABLE_SCHEMAS: OnceCell<TableSchemas> = OnceCell::const_new();
/// It is kept until a lookup table's columns change, so that a table has the same OID from query to query.
static CATALOG: Mutex<Option<(TableSchemas, SessionContext)>> = Mutex::const_new(None);
static PARSER: LazyLock<PostgresCompatibilityParser> = LazyLock::new(PostgresCompatibilityParser::new);

impl Engine {
    /// If the statement reads only the catalog, returns it rewritten, with the session to plan it in.
    pub(super) async fn catalog_query(
        &self,
        ClientQuery { statement: client_statement, settings }: &ClientQuery,
    ) -> Result<Option<(SessionContext, Statement)>> {
        // Parse the original text, because the rewrites could drop the mention of a table.
        let written = client_statement
            .may_name_catalog
            .then(|| Parser::parse_sql(&PostgreSqlDialect {}, &client_statement.text).ok()?.pop());
        let Some(written) = written.flatten() else { return Ok(None) };
        let written = Statement::Statement(written.into());
        limits::check_statement(&written, &[])?;
        let mentioned = self.base.resolve_table_references(&written)?;
        let (shipped, lookups) = (self.schemas().await?, &self.options.lookups);
        let is_own = |table: &str| lookups.contains_key(table) || shipped.iter().any(|(name, _)| name == table);
        if mentioned.iter().any(|table| is_own(table.table())) {
            return Ok(None);
        }
        let readable = lookups.iter().filter_map(|(name, it)| Some((name.clone(), it.rows().ok()?.schema())));
        let schemas: &TableSchemas = &shipped.iter().cloned().chain(readable).collect();
        let Some(mut statement) = PARSER.parse(&client_statement.text).ok().and_then(|mut all| all.pop()) else {
            return Ok(None);
        };
        pg_catalog::rewrite(&mut statement, settings);
        let shared = match &mut *CATALOG.lock().await {
            Some((known, shared)) if known == schemas => shared.clone(),
            stale => stale.insert((schemas.clone(), catalog(schemas).await?)).1.clone(),
        };
        // Start from the engine's session, to keep its limits and size-checked functions.
        let own = self.session().state();
        let config = own.config().clone().with_information_schema(false).with_target_partitions(1);
        let config = config.with_default_catalog_and_schema(DATABASE, "public");
        let state = SessionStateBuilder::new_from_existing(own)
            .with_config(config.with_create_default_catalog_and_schema(true))
            .with_type_planner(Arc::new(PgOidTypePlanner))
            .with_catalog_list(Arc::new(MemoryCatalogProviderList::new()));
        let session = with_empty_tables(state.build().into(), schemas)?;
        for (name, function) in shared.state().scalar_functions() {
            if !self.base.scalar_functions().contains_key(name) {
                session.register_udf((**function).clone());
            }
        }
        session.register_udtf(KEYWORDS, shared.table_function(KEYWORDS)?.function().clone());
        for name in ["pg_catalog", "information_schema"] {
            shared.catalog(DATABASE).and_then(|it| it.schema(name)).map(|it| add(&session, name, it)).transpose()?;
        }
        Ok(Some((session, Statement::Statement(statement.into()))))
    }

    pub(super) async fn session_without_rows(&self) -> Result<SessionContext> {
        with_empty_tables(self.session(), self.schemas().await?)
    }

    /// Every table's columns, found without computing any view.
    async fn schemas(&self) -> Result<&'static TableSchemas> {
        let find = || async {
            let base = tables::base_schemas().into_iter().map(|(name, schema)| (name.to_owned(), schema));
            let mut schemas: TableSchemas = base.collect();
            let session = with_empty_tables(self.session(), &schemas)?;
            let parse = |view: &'static Arc<View>| {
                Ok((view.name.as_str(), Parsed::new(&view.sql, &Parameters::new())?.statement))
            };
            let mut pending = views::shipped()?.iter().map(parse).collect::<Result<Vec<_>>>()?;
            while !pending.is_empty() {
                let is_ready = |(_, statement): &(_, Statement)| {
                    let used = self.base.resolve_table_references(statement).unwrap_or_default();
                    !used.iter().any(|table| pending.iter().any(|(name, _)| *name == table.table()))
                };
                let (name, statement) = pending.remove(pending.iter().position(is_ready).unwrap_or(0));
                let schema = self.plan(&session, statement).await?.schema().inner().clone();
                session.register_table(name, Arc::new(EmptyTable::new(schema.clone())))?;
                schemas.push((name.into(), schema));
            }
            Ok::<_, Error>(schemas)
        };
        TABLE_SCHEMAS.get_or_try_init(find).await
    }
}

fn with_empty_tables(session: SessionContext, schemas: &TableSchemas) -> Result<SessionContext> {
    for (name, schema) in schemas {
        session.register_table(name.as_str(), Arc::new(EmptyTable::new(schema.clone())))?;
    }
    Ok(session)
}

fn add(session: &SessionContext, name: &str, schema: Arc<dyn SchemaProvider>) -> Result<()> {
    session.catalog(DATABASE).map(|catalog| catalog.register_schema(name, schema)).transpose()?;
    Ok(())
}

async fn catalog(schemas: &TableSchemas) -> Result<SessionContext> {
    let config = SessionConfig::new().with_default_catalog_and_schema(DATABASE, "public");
    let session = with_empty_tables(SessionContext::new_with_config(config), schemas)?;
    add(&session, "information_schema", information_schema(schemas)?)?;
    setup_pg_catalog(&session, DATABASE, EmptyContextProvider).map_err(|error| *error)?;
    // OIDs are assigned on the first read.
    session.table("pg_catalog.pg_class").await?.collect().await?;
    Ok(session)
}

/// Replaces DataFusion's `information_schema`, which shows Arrow's types and computes every view to list it.
fn information_schema(schemas: &TableSchemas) -> Result<Arc<dyn SchemaProvider>> {
    let schemata = ["public", "pg_catalog", "information_schema"];
    let schemata = schemata.map(|name| json!({"catalog_name": DATABASE, "schema_name": name})).into();
    let (mut tables, mut columns) = (Vec::new(), Vec::new());
    for (name, schema) in schemas {
        tables.push(
            json!({"table_catalog": DATABASE, "table_schema": "public", "table_name": name, "table_type": "BASE TABLE"}),
        );
        columns.extend(schema.fields().iter().zip(1..).map(|(field, position)| {
            let (data_type, udt_name) = type_names(field.data_type());
            json!({
                "table_catalog": DATABASE, "table_schema": "public", "table_name": name, "column_name": field.name(),
                "ordinal_position": position, "column_default": null, "is_nullable": "YES",
                "data_type": data_type, "udt_name": udt_name,
            })
        }));
    }
    let provider = MemorySchemaProvider::new();
    for (name, rows) in [("schemata", schemata), ("tables", tables), ("columns", columns)] {
        let field = |(name, value): (&String, &Value)| {
            Field::new(name, if value.is_number() { DataType::Int32 } else { DataType::Utf8 }, true)
        };
        let fields: Vec<_> = rows.first().and_then(Value::as_object).into_iter().flatten().map(field).collect();
        let batch = batches::serialize(Arc::new(Schema::new(fields)), &rows)?;
        provider.register_table(name.into(), Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?))?;
    }
    Ok(Arc::new(provider))
}

/// A type's name in standard SQL, and in PostgreSQL.
fn type_names(data_type: &DataType) -> (&'static str, String) {
    let (standard, own) = match data_type {
        DataType::List(item) if !item.data_type().is_nested() => {
            return ("ARRAY", format!("_{}", type_names(item.data_type()).1));
        }
        DataType::Boolean => ("boolean", "bool"),
        DataType::Timestamp(..) => ("timestamp with time zone", "timestamptz"),
        DataType::Int32 => ("integer", "int4"),
        other if other.is_nested() => ("json", "json"),
        other if other.is_integer() => ("bigint", "int8"),
        other if other.is_floating() => ("double precision", "float8"),
        _ => ("text", "text"),
    };
    (standard, own.into())
}
