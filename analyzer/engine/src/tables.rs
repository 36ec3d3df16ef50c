//! The tables beside `events`, and what every table's columns mean.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use tollbook_attribution::Attribution;
use tollbook_functions::time_type;
use tollbook_schemas::policy::Target;
use tollbook_schemas::time::{from_nanos, nanos};
use tollbook_schemas::{Finding, Triage};

use crate::batches::merged;
use crate::declared_runs::DeclaredRuns;
use crate::error::{Error, Result};
use crate::findings::Standing;
use crate::limits::ResourcePool;
use crate::options::Options;
use crate::store::Store;
use crate::{batches, note_tables, rows, views};

/// A table's entry in the SQL reference.
pub struct TableDescription {
    pub name: &'static str,
    pub about: String,
    /// Each column's name, type and meaning.
    pub columns: Vec<(String, String, String)>,
}

#[derive(Clone, Copy)]
enum Type {
    Text,
    Number,
    Time,
    Flag,
    Texts,
    Numbers,
    Evidence,
}

struct Table {
    name: &'static str,
    about: &'static str,
    /// Each column's name, type and meaning. An empty meaning is taken from the record's field of the same name.
    columns: &'static [(&'static str, Type, &'static str)],
    /// `None` for `declared_runs` and the tables of indicators, which have code of their own.
    rows: Option<BuildRows>,
}

type BuildRows = fn(&Store, &Options, SchemaRef) -> Result<Vec<RecordBatch>>;

/// The name of the table of runs that have run records.
pub const DECLARED_RUNS: &str = "declared_runs";
/// The name of the table of all that the indicator lists hold.
pub const INDICATORS: &str = "indicators";
pub(crate) const INDICATOR_MATCHES: &str = "indicator_matches";

use Type::{Evidence, Flag, Number, Numbers, Text, Texts, Time};

const TABLES: &[Table] = &[
    Table {
        name: DECLARED_RUNS,
        about: "The runs that run records describe.",
        columns: &[
            ("run_id", Text, "The run's id."),
            ("started", Time, "When it started, if a record says."),
            ("ended", Time, "When it ended, if a record says."),
            ("task", Text, ""),
            ("person", Text, ""),
            ("repo", Text, ""),
            ("trigger", Text, ""),
            ("harness", Text, ""),
            ("model", Text, ""),
            ("isolation", Text, ""),
            ("browsing", Flag, ""),
            ("credentials", Texts, ""),
            ("skills", Texts, ""),
            ("mcp_servers", Texts, ""),
            ("node", Text, ""),
            ("ip", Text, "The address that it was bound to."),
            ("tap", Text, "The tap that it was bound to."),
            ("container", Text, "The container that it was bound to."),
            ("proxy_user", Text, "The proxy user that it was bound to."),
            ("ip_until", Time, "When it ended, or another run took its address."),
            ("extra", Text, ""),
            ("part_of", Text, "For an agent's conversation that started within another run, that run."),
        ],
        rows: None,
    },
    Table {
        name: "findings",
        about: "What `detect` has recorded, each as it was last seen, with its triage.",
        columns: &[
            ("id", Text, ""),
            ("rule", Text, ""),
            ("severity", Text, ""),
            ("status", Text, "open, acknowledged, confirmed, closed or suppressed."),
            ("run_id", Text, ""),
            ("task", Text, ""),
            ("host", Text, ""),
            ("first_time", Time, ""),
            ("last_time", Time, ""),
            ("summary", Text, ""),
            ("details", Text, ""),
            ("evidence", Evidence, ""),
            ("evidence_count", Number, ""),
            ("triaged_by", Text, "Who last triaged it."),
            ("note", Text, "Their note."),
            ("case_id", Text, ""),
            ("actor", Text, ""),
            ("resolution", Text, "Why an analyst closed it: harmless or resolved."),
            ("was_confirmed", Flag, "Whether an analyst has confirmed it, and nobody has called it harmless since."),
            ("person", Text, "Who started its run."),
            ("repo", Text, "The repository that its run worked on."),
            ("recorded", Time, "When it was first sealed."),
        ],
        rows: Some(findings),
    },
    Table {
        name: "harmless",
        about: "The findings that an analyst saw and called harmless. Rules let these, and no other finding, into their baselines.",
        columns: &[
            ("finding_id", Text, "The finding's id."),
            ("rule", Text, "The rule that made it."),
            ("signal", Text, "Its detail `signal`."),
            ("actor", Text, "Its run or session."),
            ("task", Text, "Its task."),
            ("destination", Text, "Its host. NULL means any: it names none, or 0.1.0 closed it."),
            ("parameter", Text, "Its detail `parameter`."),
            ("size", Number, "How much it sent, in its rule's measure."),
        ],
        rows: Some(harmless),
    },
    Table {
        name: "triage",
        about: "Every judgement of a finding, including those that a later one replaced.",
        columns: &[
            ("origin", Text, "The ledger's name."),
            ("seq", Number, "The record's number."),
            ("time", Time, "When it was sealed."),
            ("finding_id", Text, "The finding's id."),
            ("status", Text, "What the finding became: open, acknowledged, confirmed or closed."),
            ("resolution", Text, "Why an analyst closed it: harmless or resolved."),
            ("triaged_by", Text, "Who judged it; `tollbook`, where its rule no longer makes it."),
            ("note", Text, "Their note."),
            ("severity", Text, "The finding's severity at the time."),
            ("evidence_count", Number, "How much evidence it had at the time."),
            ("case_id", Text, "Its case, if the judgement covers the case's later runs too."),
        ],
        rows: Some(note_tables::triage),
    },
    Table {
        name: "suppressions",
        about: "Every suppression, including those that have expired or were lifted.",
        columns: &[
            ("origin", Text, "The ledger's name."),
            ("seq", Number, "The record's number, as `suppress lift` takes it."),
            ("status", Text, "active, expired or lifted."),
            ("rule", Text, "The rule whose findings it hides."),
            ("task", Text, "NULL means any."),
            ("run_id", Text, "NULL means any."),
            ("host", Text, "A host or a pattern. NULL means any."),
            ("details", Text, "The values that a finding's details must have, as a JSON object."),
            ("owner", Text, "Who answers for it."),
            ("reason", Text, "Why it is there."),
            ("added", Time, "When it was sealed."),
            ("added_by", Text, "Who added it."),
            ("expires", Time, "The first instant at which it no longer holds."),
            ("lifted", Time, "When it was lifted."),
            ("lifted_by", Text, "Who lifted it."),
        ],
        rows: Some(note_tables::suppressions),
    },
    Table {
        name: "policy_rules",
        about: "Every rule of every version of the policy.",
        columns: &[
            ("version", Number, "The policy's version, from 1."),
            ("in_force_from", Time, "When this version came into force."),
            ("in_force_until", Time, "When a later one replaced it."),
            ("applied", Time, "When it was sealed."),
            ("applied_by", Text, "Who applied it."),
            ("rule_id", Text, "The same for the same conditions in any version."),
            ("rule", Text, "The rule in a line."),
            ("added", Time, "Since when it has been in force without a break."),
            ("added_by", Text, "Who applied the version that added it."),
            ("line", Number, "Its line in the file."),
            ("effect", Text, "allow or deny."),
            ("host", Text, "The host or pattern."),
            ("cidr", Text, "The address range."),
            ("ports", Numbers, "NULL means any."),
            ("methods", Texts, "NULL means any."),
            ("paths", Texts, "NULL means any."),
            ("phase", Text, "NULL means any."),
            ("tasks", Texts, "NULL means any."),
            ("runs", Texts, "NULL means any."),
            ("owner", Text, "Who answers for it."),
            ("reason", Text, "Why it is there."),
            ("expires", Time, "The first instant at which it no longer holds."),
            ("breadth", Text, "host, range, wildcard, shared_tenant (anyone can get a name under it) or any."),
        ],
        rows: Some(policy_rules),
    },
    Table {
        name: INDICATORS,
        about: "Every entry of the indicator lists in force. To compare them with traffic, read `indicator_matches`.",
        columns: &[
            ("indicator", Text, "In ASCII, with no scheme or port."),
            ("kind", Text, "name, address, range or url."),
            ("list", Text, "The list's name."),
            ("note", Text, "What the feed says of it."),
            ("added", Time, "When the list was added or last replaced."),
        ],
        rows: None,
    },
    Table {
        name: INDICATOR_MATCHES,
        about: "The hosts and addresses in `events` that are listed, with a row for each indicator that they match.",
        columns: &[
            ("destination", Text, "A `host` or a `dst_ip`, as events spell it."),
            ("indicator", Text, "What is listed."),
            ("kind", Text, "name, address, range or url; or url_host, for the host of a listed URL."),
            ("path", Text, "For a URL, the path that a request must have."),
            ("query", Text, "For a URL, the query that a request must have. NULL means any."),
            ("list", Text, "The list's name."),
            ("note", Text, "What the feed says of it."),
        ],
        rows: None,
    },
    Table {
        name: "access_log",
        about: "The queries and downloads that people asked the console or the SQL endpoint for.",
        columns: &[
            ("origin", Text, "The ledger's name."),
            ("seq", Number, "The record's number, as `erase --seq` takes it."),
            ("time", Time, ""),
            ("received", Time, "When it was sealed."),
            ("accessed_by", Text, ""),
            ("interface", Text, ""),
            ("kind", Text, ""),
            ("request", Text, ""),
            ("parameters", Texts, ""),
        ],
        rows: Some(note_tables::access_log),
    },
    Table {
        name: "budgets",
        about: "The configured limits on what one run of a task may upload.",
        columns: &[("task", Text, "The task."), ("bytes", Number, "The limit.")],
        rows: Some(|_, options, schema| {
            let rows = options.budgets.iter().map(|(task, bytes)| json!({"task": task, "bytes": bytes}));
            to_batches(schema, &rows.collect::<Vec<_>>())
        }),
    },
    Table {
        name: "drop_sites",
        about: "The services at which anyone can receive data: your own rows, and then the shipped ones.",
        columns: &[("url", Text, "The pattern."), ("kind", Text, "Such as request catcher or paste site.")],
        rows: Some(|_, options, schema| to_batches(schema, options.lists.drop_sites.rows())),
    },
    Table {
        name: "operations",
        about: "What requests to known APIs do: your own rows, and then the shipped ones.",
        columns: &[
            ("service", Text, "Whose API it is."),
            ("operation", Text, "What the request does."),
            ("risk", Text, "read, routine or sensitive."),
            ("methods", Text, "NULL means any but GET, HEAD and OPTIONS."),
            ("url", Text, "The pattern."),
        ],
        rows: Some(|_, options, schema| to_batches(schema, options.lists.operations.rows())),
    },
];

/// The columns of `events` that are not fields of the record.
const EVENT_COLUMNS: [(&str, &str); 5] = [
    ("origin", "The ledger's name. With `seq`, the record's identity."),
    ("seq", "The record's number. All records are counted, so events leave holes."),
    ("received", "When its block was sealed."),
    (
        "attributed_by",
        "How it got its run: binding, source or proxy_user; or conflict, where bindings disagree or live runs share its address. In `traffic`, also connection.",
    ),
    (
        "unbound_address",
        "True where `src_ip` is not bound to the event's run alone: on a kernel's event, or a proxy's that several runs could have made. Otherwise NULL.",
    ),
];

pub(crate) fn base_names() -> Vec<&'static str> {
    ["events"].into_iter().chain(TABLES.iter().map(|table| table.name)).collect()
}

pub(crate) fn base_schemas() -> Vec<(&'static str, SchemaRef)> {
    [("events", rows::SCHEMA.clone())]
        .into_iter()
        .chain(TABLES.iter().map(|table| (table.name, table.schema())))
        .collect()
}

pub(crate) fn build(
    name: &str,
    store: &Store,
    options: &Options,
    pool: &ResourcePool,
) -> Result<Arc<dyn TableProvider>> {
    let schema = schema_of(name)?;
    Ok(match table(name)?.rows {
        Some(rows) => pool.in_memory(schema.clone(), rows(store, options, schema)?)?,
        None => Arc::new(DeclaredRuns { runs: store.runs()?.clone(), schema, is_sent: options.cluster.is_some() }),
    })
}

pub(crate) fn schema_of(name: &str) -> Result<SchemaRef> {
    Ok(table(name)?.schema())
}

fn table(name: &str) -> Result<&'static Table> {
    TABLES.iter().find(|table| table.name == name).ok_or_else(|| Error::Invalid(format!("there is no table {name}")))
}

pub(crate) fn to_batches(schema: SchemaRef, rows: &[impl Serialize]) -> Result<Vec<RecordBatch>> {
    rows.chunks(batches::BATCH_ROWS).map(|rows| batches::serialize(schema.clone(), rows)).collect()
}

/// The name of each table with what it holds.
pub fn table_names() -> Result<Vec<(&'static str, String)>> {
    let events = ("events", "Everything that a source saw, a row each.".to_owned());
    let base = TABLES.iter().map(|table| (table.name, table.about.to_owned()));
    Ok([events]
        .into_iter()
        .chain(base)
        .chain(views::shipped()?.iter().map(|view| (view.name.as_str(), view.about.clone())))
        .collect())
}

/// A table's entry in [`table_names`].
pub fn find(table: &str) -> Result<(&'static str, String)> {
    let found = table_names()?.into_iter().find(|(name, _)| *name == table);
    found.ok_or_else(|| Error::Invalid(format!("there is no table {table:?}")))
}

/// The names of the columns of all tables, without opening any.
pub fn column_names() -> Result<Vec<String>> {
    let base = base_schemas()
        .into_iter()
        .flat_map(|(_, schema)| schema.fields().iter().map(|field| field.name().clone()).collect::<Vec<_>>());
    Ok(base.chain(views::shipped()?.iter().flat_map(|view| view.columns.keys().cloned())).collect())
}

/// Adds their meanings to a table's columns, each given as a name and a type.
pub(crate) fn describe(table: &str, columns: Vec<(String, String)>) -> Result<TableDescription> {
    let (name, about) = find(table)?;
    let view = views::shipped()?.iter().find(|view| view.name == table);
    let schemas = tollbook_schemas::json_schemas();
    let of_record = |record: &str, pointer: String| {
        let (_, schema) = schemas.iter().find(|(name, _)| *name == record)?;
        schema.pointer(&format!("{pointer}/description"))?.as_str().map(str::to_owned)
    };
    let of_table = |table: &str, column: &str| {
        let (record, own) = match table {
            "events" => ("event", EVENT_COLUMNS.iter().find(|(name, _)| *name == column).map(|(_, about)| *about)),
            _ => {
                let columns = TABLES.iter().find(|known| known.name == table)?.columns;
                let (_, _, about) = columns.iter().find(|(name, ..)| *name == column)?;
                let record = match table {
                    "findings" => "finding",
                    "access_log" => "access",
                    _ => "run",
                };
                (record, Some(*about).filter(|about| !about.is_empty()))
            }
        };
        own.map(str::to_owned).or_else(|| of_record(record, format!("/properties/{column}")))
    };
    // A column that a view does not describe comes from another table, and has that table's description.
    let meaning = |column: &str| {
        let own = view.and_then(|view| view.meaning_of(column));
        let has_secrets = ["event_secrets", "masked_values"].contains(&table);
        let secret = || of_record("event", format!("/$defs/Secret/properties/{column}")).filter(|_| has_secrets);
        let sources = [table, if table == "runs" { "declared_runs" } else { "events" }, "declared_runs", "findings"];
        own.or_else(secret)
            .or_else(|| sources.into_iter().find_map(|source| of_table(source, column)))
            .unwrap_or_default()
    };
    let columns = columns.into_iter().map(|(name, type_name)| {
        let about = meaning(&name);
        (name, type_name, about)
    });
    Ok(TableDescription { name, about, columns: columns.collect() })
}

impl Table {
    fn schema(&self) -> SchemaRef {
        let field = |name: &str, data_type| Field::new(name, data_type, true);
        let columns = self.columns.iter().map(|(name, kind, _)| {
            let data_type = match kind {
                Text => DataType::Utf8View,
                Number => DataType::Int64,
                Time => time_type(),
                Flag => DataType::Boolean,
                Texts => DataType::new_list(DataType::Utf8, true),
                Numbers => DataType::new_list(DataType::Int64, true),
                Evidence => DataType::new_list(
                    DataType::Struct(vec![field("origin", DataType::Utf8), field("seq", DataType::Int64)].into()),
                    true,
                ),
            };
            field(name, data_type)
        });
        Arc::new(Schema::new(columns.collect::<Fields>()))
    }
}

fn findings(store: &Store, _: &Options, schema: SchemaRef) -> Result<Vec<RecordBatch>> {
    let (recorded, now) = (store.findings()?, Timestamp::now());
    let row = |finding: &Finding, runs: &Attribution| {
        let Standing { status, resolution, triage, .. } = recorded.standing(finding, now);
        let run = finding.run_id.as_deref().and_then(|id| runs.run(id)).map(|run| &run.attributes);
        let own = json!({
            "status": status,
            "details": json!(finding.details).to_string(),
            "triaged_by": triage.map(|triage| &triage.by),
            "note": triage.and_then(|triage| triage.note.as_ref()),
            "resolution": resolution,
            "was_confirmed": recorded.was_confirmed(&finding.id),
            "person": run.and_then(|it| it.person.as_ref()),
            "repo": run.and_then(|it| it.repo.as_ref()),
            "recorded": recorded.first_sealed(&finding.id),
        });
        merged([json!(finding), own])
    };
    let batch = |findings: &[&Finding]| {
        let runs = store.runs_of(findings.iter().copied())?;
        batches::serialize(schema.clone(), &Vec::from_iter(findings.iter().map(|it| row(it, &runs))))
    };
    let build = || recorded.findings().collect::<Vec<_>>().chunks(batches::BATCH_ROWS).map(batch).collect();
    recorded.batches(now, |seq| store.have_runs_of_findings_changed(seq), build)
}

fn harmless(store: &Store, _: &Options, schema: SchemaRef) -> Result<Vec<RecordBatch>> {
    let row = |(finding, triage): (&Finding, &Triage)| {
        json!({
            "finding_id": finding.id, "rule": finding.rule, "signal": finding.detail("signal"), "actor": finding.actor,
            "task": finding.task, "destination": triage.resolution.and(finding.host.as_ref()),
            "parameter": finding.detail("parameter"), "size": finding.size(),
        })
    };
    to_batches(schema, &store.findings()?.harmless().map(row).collect::<Vec<_>>())
}

fn policy_rules(store: &Store, _: &Options, schema: SchemaRef) -> Result<Vec<RecordBatch>> {
    let (versions, mut rows) = (store.policies()?, Vec::new());
    let mut added = BTreeMap::new();
    for (at, sealed) in versions.iter().enumerate() {
        let version = &sealed.version;
        let until = versions[at + 1..].iter().map(|later| later.version.since.max(version.since)).min();
        let earlier = std::mem::take(&mut added);
        for rule in &version.policy.rules {
            let rule_id = tollbook_policy::rule_id(rule);
            let (since, by) = *added
                .entry(rule_id.clone())
                .or_insert(*earlier.get(&rule_id).unwrap_or(&(version.since, &version.by)));
            let own = json!({
                "version": version.version, "in_force_from": version.since, "in_force_until": until,
                "applied": sealed.applied, "applied_by": version.by, "added": since, "added_by": by,
                "rule_id": rule_id, "rule": rule.to_string(), "breadth": tollbook_policy::Breadth::of(&rule.target).as_str(),
                "expires": rule.expires.map(|time| from_nanos(nanos(time))),
                "cidr": matches!(rule.target, Target::Cidr(_)).then(|| rule.target.to_string()),
            });
            rows.push(merged([json!(rule), own]));
        }
    }
    to_batches(schema, &rows)
}
