//! The tables `indicators` and `indicator_matches`. Neither holds a whole list in memory.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{Int64Type, SchemaRef};
use datafusion::catalog::MemTable;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::TryStreamExt;
use tollbook_indicators::{List, Lists, Match};
use tollbook_parquet::damage::external;

use super::{Engine, Table};
use crate::batches::{self, Rows};
use crate::error::Result;
use crate::statement::Parameters;
use crate::tables::{self, INDICATOR_MATCHES, INDICATORS};

/// Reads the lists a part at a time.
struct Scan {
    lists: Arc<[List]>,
    schema: SchemaRef,
}

impl Engine {
    pub(super) async fn indicators(&self) -> Result<Table> {
        let scan = Scan { lists: self.store.indicator_lists()?.lists.into(), schema: tables::schema_of(INDICATORS)? };
        if self.options.cluster.is_none() {
            return Ok(Arc::new(StreamingTable::try_new(scan.schema.clone(), vec![Arc::new(scan)])?));
        }
        // The rows must travel inside the plan.
        Ok(Arc::new(MemTable::try_new(scan.schema.clone(), vec![scan.rows().try_collect().await?])?))
    }

    pub(super) async fn indicator_matches(&self) -> Result<Table> {
        let (lists, schema) = (self.store.indicator_lists()?, tables::schema_of(INDICATOR_MATCHES)?);
        let destinations = if lists.lists.is_empty() { BTreeMap::new() } else { self.destinations().await? };
        let rows = tables::to_batches(schema.clone(), &matches(&lists, &destinations)?)?;
        self.pool.in_memory(schema, rows)
    }

    /// In nanoseconds, the first contact with a destination whose matches the records from `seq` on have changed.
    pub async fn first_contact_relisted_since(&self, seq: u64) -> Result<Option<i64>> {
        let lists = self.store.indicator_lists()?;
        if lists.seq < Some(seq) {
            return Ok(None);
        }
        let (earlier, destinations) =
            (self.store.indicator_lists_before(seq)?, self.unattributed().destinations().await?);
        let (old, new) = (matches(&earlier, &destinations)?, matches(&lists, &destinations)?);
        let (old, new) = (HashSet::<&Match>::from_iter(&old), HashSet::from_iter(&new));
        Ok(old.symmetric_difference(&new).map(|it| destinations[&it.destination]).min())
    }

    /// Each host and address in the events, with the time of the first.
    async fn destinations(&self) -> Result<BTreeMap<String, i64>> {
        let mut destinations = BTreeMap::new();
        let mut batches = self.query(tollbook_queries::detector::DESTINATIONS, &Parameters::new()).await?;
        while let Some(rows) = batches.try_next().await? {
            let (names, times) = (rows.column(0).as_string_view(), rows.column(1).as_primitive::<Int64Type>());
            destinations.extend(names.iter().zip(times).filter_map(|(name, time)| Some((name?.to_owned(), time?))));
        }
        Ok(destinations)
    }
}

fn matches(lists: &Lists, destinations: &BTreeMap<String, i64>) -> Result<Vec<Match>> {
    Ok(lists.matches(&Vec::from_iter(destinations.keys().map(String::as_str)))?)
}

impl Scan {
    fn rows(&self) -> Rows {
        let (lists, schema) = (self.lists.clone(), self.schema.clone());
        let parts: Vec<_> =
            (0..lists.len()).flat_map(|at| (0..lists[at].sealed.parts.len()).map(move |part| (at, part))).collect();
        let read = move |list: &List, part| batches::serialize(schema.clone(), &list.rows(&list.part(part)?));
        let batches = parts.into_iter().map(move |(at, part)| read(&lists[at], part).map_err(external));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), futures::stream::iter(batches)))
    }
}

impl PartitionStream for Scan {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> Rows {
        self.rows()
    }
}

impl fmt::Debug for Scan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(INDICATORS)
    }
}
