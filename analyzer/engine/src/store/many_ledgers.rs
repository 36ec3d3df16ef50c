//! Several ledgers read as one. A run's records may be in another ledger than its events.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Schema};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use rayon::prelude::*;
use tollbook_attribution::EventNames;
use tollbook_ledger::{Class, DataDir};
use tollbook_parquet::ROW_GROUP_ROWS;
use tollbook_schemas::policy::PolicyVersion;
use tollbook_schemas::{Record, SnapshotFile};

use super::{Check, RowContext, Store};
use crate::error::{Error, Result};
use crate::rows::SCHEMA;

/// To number records across ledgers, the `n`th ledger's `seq` is offset by `n` times this.
pub const LEDGER_SPAN: u64 = 1 << 48;
const MAX_LEDGERS: usize = (i64::MAX as u64 / LEDGER_SPAN) as usize;
/// In the order of [`EventNames`].
const NAME_COLUMNS: [&str; 7] = ["src_ip", "tap", "container", "proxy_user", "conversation_id", "node", "run_id"];

impl Store {
    /// Opens several ledgers as one. Where their findings or triage differ, the earlier ledger wins.
    pub fn open_many(first: &DataDir, others: &[DataDir]) -> Result<Self> {
        if others.is_empty() {
            return Self::latest(first);
        }
        let dirs: Vec<&DataDir> = [first].into_iter().chain(others).collect();
        let open = |dir: &&DataDir| Self::open(dir).and_then(|store| store.context().map(drop).map(|()| store));
        let mut members: Vec<Self> = dirs.par_iter().map(open).collect::<Result<_>>()?;
        let mut origins = BTreeSet::new();
        if let Some(duplicate) =
            members.iter().find(|it| !origins.insert(it.ledger.origin()) || origins.len() > MAX_LEDGERS)
        {
            let (origin, place) = (duplicate.ledger.origin(), duplicate.ledger.dir().root().display());
            return Err(Error::Invalid(format!("{place} is a second ledger named {origin:?}; give each ledger once")));
        }

        let with_runs: Vec<&Self> = members.iter().filter(|it| it.has_runs()).collect();
        let mut all_runs = with_runs.first().map(|it| it.context()).transpose()?.cloned().unwrap_or_default();
        for member in with_runs.iter().skip(1) {
            all_runs.add_runs_of(&member.ledger, &member.context()?.superseded)?;
        }
        let (mut findings, ledgers_with_runs) = (members[0].findings()?.clone(), with_runs.len());
        for (place, member) in (0..).zip(&mut members) {
            if ledgers_with_runs > usize::from(member.has_runs()) {
                member.joint = Some(Arc::new(member.context()?.with_attribution(all_runs.attribution.clone())));
            }
            if place > 0 {
                findings.merge(member.findings()?, place * LEDGER_SPAN);
            }
        }
        let first = members.remove(0);
        Ok(Self { findings: findings.into(), others: members, ..first })
    }

    /// This ledger, and then those that are read with it.
    pub fn members(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(&self.others)
    }

    /// A warning for each ledger whose newest policy differs from the one in use.
    pub(crate) fn overruled_policies(&self) -> Result<Vec<String>> {
        let mut newest = Vec::new();
        for member in self.members().filter(|_| !self.others.is_empty()) {
            let last = member.ledger.collect::<PolicyVersion>(Class::Permanent, PolicyVersion::TYPE)?.pop();
            newest.extend(last.map(|(.., version)| (member.ledger.origin(), version.policy)));
        }
        let Some(((first, policy), others)) = newest.split_first() else { return Ok(Vec::new()) };
        let warning =
            |origin| format!("{origin} has a different policy from {first}; all events are judged by {first}'s");
        Ok(others.iter().filter(|(_, own)| own != policy).map(|(origin, _)| warning(origin)).collect())
    }

    /// Drops the files that have an event whose run or phase another ledger's records could change.
    pub(super) fn retain_valid_across_ledgers(&self, files: &mut Vec<&SnapshotFile>) -> Result<()> {
        let Some(joint) = &self.joint else { return Ok(()) };
        let own: &RowContext = self.context()?;
        let is_valid = |file: &&SnapshotFile| {
            // Whoever holds the key can sign any bytes as Parquet, and its reader does not promise never to panic.
            let names = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.names_in(file)));
            names.ok().and_then(Result::ok).is_some_and(|names| {
                own.attribution.agrees_with(&joint.attribution, &names, file.min_time, file.max_time)
            })
        };
        *files = files.par_iter().copied().filter(is_valid).collect();
        Ok(())
    }

    /// Advice for when events had to be read from the ledger instead of from snapshot files.
    pub(crate) fn speed_hint(&self) -> &'static str {
        match self.joint {
            Some(_) => {
                "`tollbook snapshot` makes queries faster, and so does keeping a run's records in the ledger of its events"
            }
            None => "`tollbook snapshot` makes queries faster",
        }
    }

    fn has_runs(&self) -> bool {
        self.ledger.blocks_of(Class::Runs).next().is_some()
    }

    /// Reads the columns as dictionaries, as they are stored, so the cost depends on distinct names and not on rows.
    fn names_in(&self, file: &SnapshotFile) -> Result<EventNames> {
        let dictionary = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
        let as_dictionary = |field: &Arc<arrow::datatypes::Field>| match NAME_COLUMNS.contains(&field.name().as_str()) {
            true => field.as_ref().clone().with_data_type(dictionary.clone()),
            false => field.as_ref().clone(),
        };
        let schema = Schema::new(SCHEMA.fields().iter().map(as_dictionary).collect::<Vec<_>>());
        let chunks = self.open_file(file, Check::Size).ok_or(tollbook_ledger::Error::Changed)?.reader()?;
        let options = ArrowReaderOptions::new().with_schema(schema.into());
        let reader = ParquetRecordBatchReaderBuilder::try_new_with_options(chunks, options)?;
        let columns = ProjectionMask::columns(reader.parquet_schema(), NAME_COLUMNS);
        let mut found: [BTreeSet<String>; 7] = Default::default();
        let mut lacks_node = false;
        for batch in reader.with_projection(columns).with_batch_size(ROW_GROUP_ROWS).build()? {
            let batch = batch?;
            lacks_node |= batch["node"].null_count() > 0;
            for (column, names) in NAME_COLUMNS.iter().zip(&mut found) {
                names.extend(
                    batch[*column].as_any_dictionary().values().as_string::<i32>().iter().flatten().map(Into::into),
                );
            }
        }
        let [bound @ .., nodes, run_ids] = found;
        Ok(EventNames { bound, nodes: (!lacks_node).then_some(nodes), run_ids })
    }
}
