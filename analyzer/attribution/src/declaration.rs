//! Parses run records. This part needs no other record, so it can run in parallel.

use jiff::Timestamp;
use serde::Deserialize;
use tollbook_ledger::Result;
use tollbook_schemas::time::{is_misdated, nanos};
use tollbook_schemas::{Bind, Record, RunAttributes, RunKind, RunRecord};

use crate::names::{BoundName, NameKind};
use crate::run::Step;

/// A parsed run record.
pub(crate) struct Declaration {
    pub step: Step,
    pub run_id: String,
    /// Only a start has attributes and names.
    pub attributes: Option<Box<RunAttributes>>,
    pub names: Vec<BoundName>,
}

/// A [`RunRecord`] without its attributes, which are slow to parse as a flattened field.
#[derive(Deserialize)]
struct RunFields {
    time: Timestamp,
    kind: RunKind,
    run_id: String,
    phase: Option<String>,
}

impl Declaration {
    /// Parses the run records among `records`, and sorts them by time, so that most bindings are appended and not inserted.
    pub(crate) fn all<'r>(
        records: impl Iterator<Item = tollbook_ledger::Record<'r>>,
        received: Timestamp,
    ) -> Result<Vec<Self>> {
        let (mut declarations, received) = (Vec::new(), nanos(received));
        for record in records {
            let Some(RunFields { time, kind, run_id, phase }) = record.parse(RunRecord::TYPE)? else { continue };
            let attributes: Option<Box<RunAttributes>> =
                if kind == RunKind::Start { record.parse(RunRecord::TYPE)? } else { None };
            let names = attributes.as_ref().map_or(Vec::new(), |attributes| names_in(attributes, &run_id));
            let step = Step {
                time: nanos(time),
                kind,
                phase: phase.filter(|_| kind != RunKind::End),
                seq: record.seq,
                misdated_at: is_misdated(nanos(time), received).then_some(received),
                binds_container: names.iter().any(|name| name.kind == NameKind::Container),
                reaches_back_to: None,
            };
            declarations.push(Self { step, run_id, attributes, names });
        }
        declarations.sort_by_key(|it| it.step.time);
        Ok(declarations)
    }
}

fn names_in(attributes: &RunAttributes, run_id: &str) -> Vec<BoundName> {
    let Bind { ip, tap, container, proxy_user, conversation } = attributes.bind.clone().unwrap_or_default();
    let texts = [ip, tap, container, proxy_user, conversation.filter(|id| id != run_id)];
    // A conversation's id is unique across nodes.
    let node = |kind| attributes.node.clone().filter(|_| kind != NameKind::Conversation);
    let named = NameKind::ALL.into_iter().zip(texts);
    named.filter_map(|(kind, text)| Some(BoundName { kind, text: text?, node: node(kind) })).collect()
}
