//! Sums requests by their kind in one reading, with the set of actors that made each kind.
//!
//! In SQL that takes a reading to number the actors and another for each grouping, and each hashes every run's id again.

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::compute::{cast, take_record_batch};
use arrow::datatypes::{DataType, Int64Type, TimestampNanosecondType};
use arrow::row::{RowConverter, SortField};
use foldhash::HashMap;
use serde::Deserialize;
use tollbook_engine::{Result, batches};

/// The columns of `usage.sql` that requests of one kind share.
#[derive(Deserialize)]
pub(super) struct Kind {
    pub task: Option<String>,
    pub phase: Option<String>,
    /// The host, or failing that the address.
    pub host: String,
    /// If `host` is an address, the name that the same actor used for it.
    pub name: Option<String>,
    pub port: Option<u16>,
    pub method: Option<String>,
    pub process: Option<String>,
    /// Only of a code host, and only if paths are wanted.
    pub path: Option<String>,
    pub private_address: Option<String>,
    pub denied: bool,
    pub forbidden: bool,
    /// The rule that let it out.
    pub rule_id: Option<String>,
    pub misdated: bool,
}

/// The requests of one kind, by either clean or tainted actors.
pub(super) struct Sum {
    pub kind: Kind,
    pub is_tainted: bool,
    pub requests: u64,
    /// In nanoseconds.
    pub last_time: i64,
    /// Places in [`Tally::actors`]. One can be here more than once.
    pub actors: Vec<u32>,
}

/// The sums so far.
pub(super) struct Tally {
    pub sums: Vec<Sum>,
    /// By whether the actor is tainted, and then by the encoded columns of the kind.
    sum_places: [HashMap<Box<[u8]>, usize>; 2],
    /// Each actor's place. The tainted ones come first.
    actors: HashMap<Box<str>, u32>,
    tainted_count: usize,
    /// For each actor, when its first request started, and its first misdated one. `i64::MAX` if it has none.
    starts: Vec<[i64; 2]>,
}

impl Tally {
    pub(super) fn new(tainted: impl Iterator<Item = String>) -> Self {
        let (sums, sum_places, actors, starts) = Default::default();
        let mut tally = Self { sums, sum_places, actors, tainted_count: 0, starts };
        for actor in tainted {
            tally.place_of(&actor);
        }
        Self { tainted_count: tally.starts.len(), ..tally }
    }

    /// Adds rows of `usage.sql`.
    pub(super) fn add(&mut self, rows: &RecordBatch) -> Result<()> {
        let kinds = rows.project(&Vec::from_iter(rows.schema_ref().index_of("task")?..rows.num_columns()))?;
        let fields = kinds.columns().iter().map(|column| SortField::new(column.data_type().clone()));
        let keys = RowConverter::new(fields.collect())?.convert_columns(kinds.columns())?;
        let actors = cast(&rows["actor"], &DataType::Utf8View)?;
        let actors: Vec<u32> = actors.as_string_view().iter().map(|it| self.place_of(it.unwrap_or_default())).collect();

        let (mut places, mut first_rows) = (Vec::with_capacity(actors.len()), Vec::new());
        for (row, (key, actor)) in (0..).zip(keys.iter().zip(&actors)) {
            let is_tainted = self.is_tainted(*actor);
            let known = &mut self.sum_places[usize::from(is_tainted)];
            places.push(known.get(key.data()).copied().unwrap_or_else(|| {
                let place = self.sums.len() + first_rows.len();
                first_rows.push((row, is_tainted));
                known.insert(key.data().into(), place);
                place
            }));
        }
        let new = take_record_batch(&kinds, &UInt32Array::from_iter_values(first_rows.iter().map(|(row, _)| *row)))?;
        for (kind, (_, is_tainted)) in batches::deserialize(&new)?.into_iter().zip(first_rows) {
            self.sums.push(Sum { kind, is_tainted, requests: 0, last_time: i64::MIN, actors: Vec::new() });
        }

        let [first_times, last_times] =
            ["first_time", "last_time"].map(|name| rows[name].as_primitive::<TimestampNanosecondType>().values());
        let requests = rows["events"].as_primitive::<Int64Type>().values();
        for (row, (place, actor)) in places.into_iter().zip(actors).enumerate() {
            let sum = &mut self.sums[place];
            sum.requests += requests[row] as u64;
            sum.last_time = sum.last_time.max(last_times[row]);
            if sum.actors.last() != Some(&actor) {
                sum.actors.push(actor);
            }
            let start = &mut self.starts[actor as usize][usize::from(sum.kind.misdated)];
            *start = first_times[row].min(*start);
        }
        Ok(())
    }

    /// The names and places of the actors that made misdated requests, or of those that made others, by their first.
    pub(super) fn actors_in_order(&self, misdated: bool) -> impl Iterator<Item = (&str, u32)> {
        let start = |place: u32| self.starts[place as usize][usize::from(misdated)];
        let all = self.actors.iter().map(|(name, place)| (start(*place), &**name, *place));
        let mut active: Vec<_> = all.filter(|(start, ..)| *start != i64::MAX).collect();
        active.sort_unstable();
        active.into_iter().map(|(_, name, place)| (name, place))
    }

    /// One more than the last place.
    pub(super) fn actor_count(&self) -> usize {
        self.starts.len()
    }

    pub(super) fn is_tainted(&self, place: u32) -> bool {
        (place as usize) < self.tainted_count
    }

    fn place_of(&mut self, actor: &str) -> u32 {
        self.actors.get(actor).copied().unwrap_or_else(|| {
            let place = self.starts.len() as u32;
            self.actors.insert(actor.into(), place);
            self.starts.push([i64::MAX; 2]);
            place
        })
    }
}
