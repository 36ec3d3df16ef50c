//! The runs that later records describe otherwise, such as under another task.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use serde::Deserialize;
use serde_json::{Value, json};
use tollbook_changes::{Change, Effect};
use tollbook_engine::{Parameters, Result, Run};

use super::Comparison;

const EVENTS_OF_REDECLARED: &str =
    "SELECT run_id, sum(events) AS events FROM redeclared JOIN presence ON id = run_id GROUP BY 1 ORDER BY 1";

#[derive(Deserialize)]
struct RunEvents {
    run_id: String,
    events: u64,
}

impl Comparison {
    pub(super) async fn attributes(&self) -> Result<Vec<Change>> {
        let (earlier, later) = (self.earlier.store().runs()?, self.later.store().runs()?);
        let mut ids = BTreeSet::new();
        // A conversation's records also describe the run that holds it.
        later.each_run_since(self.next_seq, |run| {
            ids.extend(run.part_of.clone().into_iter().chain([run.id().into()]))
        })?;
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let ids: ArrayRef = Arc::new(StringViewArray::from_iter_values(&ids));
        self.earlier.define("redeclared", RecordBatch::try_from_iter([("id", ids)])?)?;
        let with_events: Vec<RunEvents> = self.earlier.rows(EVENTS_OF_REDECLARED, &Parameters::new()).await?;

        let ids = || with_events.iter().map(|it| it.run_id.as_str());
        let (was, is, mut changes) = (earlier.with_ids(ids())?, later.with_ids(ids())?, Vec::new());
        for RunEvents { run_id, events } in &with_events {
            let changed = differences(was.run(run_id), is.run(run_id));
            if !changed.is_empty() {
                let seqs = later.seqs_with_conversations(run_id)?.into_iter().filter(|seq| *seq >= self.next_seq);
                let effect = Effect::Attributes { run: run_id.clone(), changed };
                changes.push(Change::new(effect, Some(*events), seqs.collect()));
            }
        }
        Ok(changes)
    }
}

/// Bindings are left out, since what they change is listed as moves.
fn differences(was: Option<&Run>, is: Option<&Run>) -> BTreeMap<String, [Value; 2]> {
    let sides = [was, is].map(|run| json!(run.map(|run| &run.attributes)));
    let names = sides.iter().filter_map(Value::as_object).flat_map(|fields| fields.keys());
    let differing = names.filter(|name| *name != "bind" && sides[0][*name] != sides[1][*name]);
    differing.map(|name| (name.clone(), sides.each_ref().map(|side| side[name].clone()))).collect()
}
