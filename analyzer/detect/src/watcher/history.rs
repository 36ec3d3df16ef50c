//! The remembered rows of each entity, and which entities are each other's peers.

use std::cmp::Ordering;
use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, Hash, Hasher};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use foldhash::quality::RandomState;
use serde::{Deserialize, Serialize};
use tollbook_engine::{Error, Result};

use super::row_encoding::{self, Cell, StringTable};

/// `baseline` uses the last 500 rows that voted, and some peers did not vote.
const EARLIER_PEERS: usize = 640;
/// How many later peers, and peers of peers, are included. That is enough to show that a behaviour is common.
const FEW_PEERS: usize = 16;
/// How many entities the `recent` rules see, which is enough to recognise a fleet's usual set-up.
const RECENT_ENTITIES: usize = 2000;
pub(super) const HOUR: i64 = 3_600_000_000_000;
const DAY: i64 = 24 * HOUR;
/// How late an event may be before its peers may have been forgotten.
const LATENESS: i64 = 2 * DAY;

/// An index into `History::states`. An entity is a run, or one client's day, since no session is longer than that.
pub(super) type EntityId = u32;

#[derive(Default)]
pub(super) struct History {
    strings: StringTable,
    tables: Vec<Option<Table>>,
    entities: HashMap<u32, EntityId>,
    states: Vec<EntityState>,
    /// The entities of each peer group in order of time, by the hash of its key. A collision only adds peers.
    peers: HashMap<u64, Vec<EntityId>, RandomState>,
    hasher: RandomState,
    /// Entities whose last event was before this may be missing. It is the start of a day.
    forgotten_before: i64,
}

/// The saved form of a history, without its rows.
#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    #[serde(rename = "words")]
    strings: Vec<String>,
    tables: Vec<Option<(Columns, Keys)>>,
    /// Each entity's name, task, extent and length of rows.
    #[serde(rename = "subjects")]
    entities: Vec<(u32, u32, Extent, usize)>,
    forgotten_before: i64,
}

/// Each column's name and type.
type Columns = Vec<(String, String)>;
/// The columns of each key. `None` is the run's task.
type Keys = Vec<Vec<Option<usize>>>;

/// Where an entity's events are. `first` and `last` ignore misdated events, or if all are misdated, give their sealing times.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Extent {
    pub first: i64,
    pub last: i64,
    pub events: u64,
    pub misdated: Misdated,
}

/// Misdated events, which are found by their records and not by their times.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Misdated {
    pub events: u64,
    pub first_seq: u64,
    pub last_seq: u64,
}

#[derive(Default)]
struct EntityState {
    name: u32,
    task: u32,
    extent: Extent,
    /// Each row is its table's number and then its cells.
    rows: Box<[u8]>,
}

#[derive(Clone)]
struct Table {
    schema: SchemaRef,
    keys: Keys,
}

/// The new rows of a group of entities, before they replace the old.
#[derive(Default)]
pub(super) struct PendingRows {
    pub actors: HashMap<String, EntityId>,
    pub entities: HashMap<EntityId, (Extent, Vec<u8>)>,
}

impl Extent {
    pub(super) fn with(self, other: Self) -> Self {
        let (first, last) = match self.priority().cmp(&other.priority()) {
            Ordering::Greater => (self.first, self.last),
            Ordering::Less => (other.first, other.last),
            Ordering::Equal => (self.first.min(other.first), self.last.max(other.last)),
        };
        Self { first, last, events: self.events + other.events, misdated: self.misdated.with(other.misdated) }
    }

    fn is_dated(&self) -> bool {
        self.events > self.misdated.events
    }

    /// When two extents are merged, the times come from the one with the higher priority.
    fn priority(&self) -> (bool, bool) {
        (self.is_dated(), self.events > 0)
    }
}

impl Misdated {
    pub(super) fn with(self, other: Self) -> Self {
        match (self.events, other.events) {
            (0, _) => other,
            (_, 0) => self,
            (own, others) => Self {
                events: own + others,
                first_seq: self.first_seq.min(other.first_seq),
                last_seq: self.last_seq.max(other.last_seq),
            },
        }
    }
}

impl History {
    pub(super) fn entity(&mut self, name: &str) -> EntityId {
        let name = self.strings.cell(name) as u32;
        *self.entities.entry(name).or_insert_with(|| {
            self.states.push(EntityState { name, ..EntityState::default() });
            self.states.len() as EntityId - 1
        })
    }

    pub(super) fn name(&self, entity: EntityId) -> &str {
        self.strings.text(self.states[entity as usize].name.into()).unwrap_or_default()
    }

    /// Empty for an entity that is not remembered.
    pub(super) fn extent_of(&self, name: &str) -> Extent {
        let entity = self.strings.find(name).and_then(|name| self.entities.get(&(name as u32)));
        entity.map(|entity| self.extent(*entity)).unwrap_or_default()
    }

    pub(super) fn active_since(&self, time: i64) -> impl Iterator<Item = &str> {
        self.extents().filter(move |(_, extent)| extent.last >= time).map(|(entity, _)| self.name(entity))
    }

    pub(super) fn newest(&self) -> Option<i64> {
        self.extents().map(|(_, extent)| (extent.is_dated(), extent.last)).max().map(|(_, last)| last)
    }

    /// The misdated events of the entities that lie wholly between two times.
    pub(super) fn misdated_between(&self, first: i64, last: i64) -> Misdated {
        let within = self.extents().filter(|(_, it)| it.first >= first && it.last <= last);
        within.map(|(_, extent)| extent.misdated).fold(Misdated::default(), Misdated::with)
    }

    pub(super) fn forgotten_before(&self) -> i64 {
        self.forgotten_before
    }

    /// The start of the recent events as seen from `time`. It goes back at least three hours and [`RECENT_ENTITIES`] entities,
    /// and to the start of each active entity that is under a day old.
    pub(super) fn recent_from(&self, time: i64) -> i64 {
        let active = self.extents().filter(|(_, it)| it.last >= time - 3 * HOUR && it.first >= time - DAY);
        let first = active.map(|(_, extent)| extent.first).fold(time - 3 * HOUR, i64::min);
        first.min(self.start_of_recent_entities(time)).max(self.forgotten_before)
    }

    /// Drops the entities that cannot be a peer of any entity active from about `time` on.
    pub(super) fn forget(&mut self, time: i64) {
        let horizon = (self.start_of_recent_entities(time) - LATENESS) / DAY * DAY;
        if horizon <= self.forgotten_before {
            return;
        }
        let live: Vec<_> = self.extents().filter(|(_, it)| it.last >= horizon).map(|(entity, _)| entity).collect();
        let mut kept = self.with_peers(&live);
        kept.extend(self.peers.values().flat_map(|list| list.iter().rev().take(EARLIER_PEERS)));

        // Build a new history, so that unused strings are dropped too.
        let mut rest = Self { tables: self.tables.clone(), forgotten_before: horizon, ..Self::default() };
        for old in kept {
            let (EntityState { task, extent, .. }, mut rows) = (&self.states[old as usize], Vec::new());
            self.each_row(old, |table, row| {
                row_encoding::put(&mut rows, table as Cell);
                for (field, cell) in self.tables[table].iter().flat_map(|it| it.schema.fields()).zip(row) {
                    let text = field.data_type().is_string().then(|| self.strings.text(*cell)).flatten();
                    row_encoding::put(&mut rows, text.map_or(*cell, |text| rest.strings.cell(text)));
                }
            });
            let entity = rest.entity(self.name(old));
            rest.replace(entity, self.strings.text((*task).into()), *extent, &rows);
        }
        *self = rest;
    }

    /// The saved form, and all the rows concatenated.
    pub(super) fn stored(&self) -> (Stored, Vec<u8>) {
        let table = |Table { schema, keys }: &Table| {
            (schema.fields().iter().map(|it| (it.name().clone(), it.data_type().to_string())).collect(), keys.clone())
        };
        let stored = Stored {
            strings: self.strings.iter().map(Into::into).collect(),
            tables: self.tables.iter().map(|it| it.as_ref().map(table)).collect(),
            entities: self.states.iter().map(|it| (it.name, it.task, it.extent, it.rows.len())).collect(),
            forgotten_before: self.forgotten_before,
        };
        (stored, self.states.iter().map(|it| &*it.rows).collect::<Vec<_>>().concat())
    }

    /// The inverse of [`Self::stored`].
    pub(super) fn restored(stored: Stored, mut rows: &[u8]) -> Option<Self> {
        let Stored { strings, tables, entities, forgotten_before } = stored;
        let mut history = Self { forgotten_before, ..Self::default() };
        for string in &strings {
            history.strings.cell(string);
        }
        for table in tables {
            let field = |(name, data_type): (String, String)| Some(Field::new(name, data_type.parse().ok()?, true));
            history.tables.push(match table {
                Some((columns, keys)) => {
                    let fields: Vec<Field> = columns.into_iter().map(field).collect::<Option<_>>()?;
                    Some(Table { schema: Schema::new(fields).into(), keys })
                }
                None => None,
            });
        }
        let string = |place: u32| strings.get((place as usize).checked_sub(1)?).map(String::as_str);
        for (name, task, extent, bytes) in entities {
            let entity = history.entity(string(name)?);
            history.replace(entity, string(task), extent, rows.split_off(..bytes)?);
        }
        Some(history)
    }

    /// Records a table's columns and peer keys, unless they are already known.
    pub(super) fn declare(&mut self, table: usize, schema: &Schema, keys: &[Vec<String>]) -> Result<()> {
        let column = |name: &str| {
            schema
                .index_of(name)
                .map_err(|_| Error::Invalid(format!("a table in `history` has no column named {name}")))
        };
        column("actor")?;
        schema.fields().iter().try_for_each(|field| row_encoding::stored_as(field).map(drop))?;
        let part = |name: &String| if name == "task" { Ok(column(name).ok()) } else { column(name).map(Some) };
        let keys = keys.iter().map(|key| key.iter().map(part).collect()).collect::<Result<_>>()?;
        let fields: Vec<_> = schema.fields().iter().map(|field| (**field).clone().with_nullable(true)).collect();
        self.tables.resize_with(self.tables.len().max(table + 1), || None);
        self.tables[table].get_or_insert(Table { schema: Schema::new(fields).into(), keys });
        Ok(())
    }

    pub(super) fn add_rows(&mut self, pending: &mut PendingRows, table: usize, batch: &RecordBatch) -> Result<()> {
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        let columns: Vec<_> =
            columns.map(|(field, column)| self.strings.cells(field, column)).collect::<Result<_>>()?;
        for (row, actor) in
            arrow::compute::cast(&batch["actor"], &DataType::Utf8View)?.as_string_view().iter().enumerate()
        {
            if let Some((_, bytes)) = actor.and_then(|actor| pending.entities.get_mut(pending.actors.get(actor)?)) {
                row_encoding::put(bytes, table as Cell);
                columns.iter().for_each(|column| row_encoding::put(bytes, column[row]));
            }
        }
        Ok(())
    }

    pub(super) fn replace(&mut self, entity: EntityId, task: Option<&str>, extent: Extent, rows: &[u8]) {
        for key in self.keys(entity) {
            let at = self.place(key, entity);
            self.peers.entry(key).or_default().remove(at);
        }
        let (name, task) = (self.states[entity as usize].name, task.map_or(0, |task| self.strings.cell(task) as u32));
        self.states[entity as usize] = EntityState { name, task, extent, rows: rows.into() };
        for key in self.keys(entity) {
            let at = self.place(key, entity);
            self.peers.entry(key).or_default().insert(at, entity);
        }
    }

    /// `entities`, and the peers that a rule could compare them with.
    pub(super) fn with_peers(&self, entities: &[EntityId]) -> BTreeSet<EntityId> {
        let around = |entities: &BTreeSet<EntityId>, earlier: usize, later: usize| {
            let mut wanted = HashMap::<u64, Vec<usize>>::new();
            for entity in entities {
                self.keys(*entity)
                    .into_iter()
                    .for_each(|key| wanted.entry(key).or_default().push(self.place(key, *entity)));
            }
            let mut found = entities.clone();
            for (key, places) in wanted {
                let list = &self.peers[&key];
                let span = |at: usize| at.saturating_sub(earlier) as u64..list.len().min(at + 1 + later) as u64;
                let spans: tollbook_ledger::Ranges = places.into_iter().map(span).collect();
                found.extend(spans.runs().flatten().map(|at| list[at as usize]));
            }
            found
        };
        around(&around(&entities.iter().copied().collect(), EARLIER_PEERS, FEW_PEERS), FEW_PEERS, 0)
    }

    /// Each table's rows for `entities`.
    pub(super) fn batches(&self, entities: &BTreeSet<EntityId>) -> Result<Vec<Option<RecordBatch>>> {
        let mut tables: Vec<_> = (0..self.tables.len()).map(|table| vec![Vec::new(); self.width(table)]).collect();
        for entity in entities {
            self.each_row(*entity, |table, row| {
                tables[table].iter_mut().zip(row).for_each(|(column, cell)| column.push(*cell))
            });
        }
        let batch = |table: &Table, columns: Vec<Vec<Cell>>| {
            let columns =
                table.schema.fields().iter().zip(columns).map(|(field, cells)| self.strings.column(field, &cells));
            Ok(RecordBatch::try_new(table.schema.clone(), columns.collect::<Result<_>>()?)?)
        };
        self.tables
            .iter()
            .zip(tables)
            .map(|(table, columns)| table.as_ref().map(|it| batch(it, columns)).transpose())
            .collect()
    }

    fn extent(&self, entity: EntityId) -> Extent {
        self.states[entity as usize].extent
    }

    fn extents(&self) -> impl Iterator<Item = (EntityId, Extent)> {
        (0..).zip(self.states.iter().map(|it| it.extent)).filter(|(_, extent)| extent.events > 0)
    }

    /// The start of the last [`RECENT_ENTITIES`] entities before `time`, or of all if there are fewer. Ignores misdated ones.
    fn start_of_recent_entities(&self, time: i64) -> i64 {
        let dated = self.extents().filter(|(_, extent)| extent.is_dated());
        let mut firsts: Vec<i64> = dated.map(|(_, extent)| extent.first).filter(|it| *it < time).collect();
        let at = firsts.len().saturating_sub(RECENT_ENTITIES);
        if firsts.is_empty() { time } else { *firsts.select_nth_unstable(at).1 }
    }

    fn width(&self, table: usize) -> usize {
        self.tables[table].as_ref().map_or(0, |table| table.schema.fields().len())
    }

    fn each_row(&self, entity: EntityId, mut visit: impl FnMut(usize, &[Cell])) {
        let (mut cells, mut row) = (row_encoding::take(&self.states[entity as usize].rows), Vec::new());
        while let Some(table) = cells.next() {
            row.clear();
            row.extend(cells.by_ref().take(self.width(table as usize)));
            visit(table as usize, &row);
        }
    }

    fn keys(&self, entity: EntityId) -> Vec<u64> {
        let (task, mut keys) = (Cell::from(self.states[entity as usize].task), Vec::new());
        self.each_row(entity, |table, row| {
            for (number, key) in self.tables[table].iter().flat_map(|table| &table.keys).enumerate() {
                let mut hasher = self.hasher.build_hasher();
                (table, number).hash(&mut hasher);
                key.iter().for_each(|column| column.map_or(task, |at| row[at]).hash(&mut hasher));
                keys.push(hasher.finish());
            }
        });
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    /// The entity's position among the peers under `key`, or where it would be inserted.
    fn place(&self, key: u64, entity: EntityId) -> usize {
        let order = |entity: EntityId| (self.extent(entity).first, entity);
        let is_earlier = |other: &EntityId| order(*other) < order(entity);
        let place = |list: &Vec<EntityId>| match list.last().is_some_and(is_earlier) {
            true => list.len(),
            false => list.partition_point(is_earlier),
        };
        self.peers.get(&key).map_or(0, place)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, StringViewArray};

    use super::*;

    /// Adds a run, an hour after the last. Each sends to one common host, and the first also to a rare one.
    fn add(history: &mut History, number: i64) -> EntityId {
        let (name, first) = (format!("run-{number}"), DAY + number * HOUR);
        let hosts = if number == 0 { vec!["common", "rare"] } else { vec!["common"] };
        let column = |texts: Vec<&str>| Arc::new(StringViewArray::from(texts)) as ArrayRef;
        let rows = [("actor", column(vec![&name; hosts.len()])), ("host", column(hosts))];
        let (rows, entity) = (RecordBatch::try_from_iter(rows).unwrap(), history.entity(&name));
        let mut pending =
            PendingRows { actors: [(name, entity)].into(), entities: [(entity, Default::default())].into() };
        history.declare(0, &rows.schema(), &[vec!["host".into()]]).unwrap();
        history.add_rows(&mut pending, 0, &rows).unwrap();
        history.replace(
            entity,
            None,
            Extent { first, last: first, events: 1, ..Extent::default() },
            &pending.entities[&entity].1,
        );
        entity
    }

    #[test]
    fn thousands_of_misdated_entities_change_neither_what_is_newest_nor_what_is_recent_or_forgotten() {
        let [without, with] = [0, 5000].map(|misdated| {
            let mut history = History::default();
            for number in 0..3000 {
                add(&mut history, number);
            }
            for seq in 0..misdated {
                let (entity, sealed) = (history.entity(&format!("misdated-{seq}")), 900 * DAY);
                let misdated = Misdated { events: 1, first_seq: seq, last_seq: seq };
                history.replace(entity, None, Extent { first: sealed, last: sealed, events: 1, misdated }, &[]);
            }
            history.forget(i64::MAX);
            let newest = history.newest().unwrap();
            (newest, history.recent_from(newest), history.forgotten_before())
        });
        assert_eq!(with, without);
    }

    #[test]
    fn after_forgetting_and_storing_a_new_entity_has_the_same_peers_and_a_rare_host_is_still_known() {
        let (mut whole, mut kept) = (History::default(), History::default());
        for number in 0..6000 {
            add(&mut whole, number);
            add(&mut kept, number);
        }
        kept.forget(i64::MAX);
        let (stored, rows) = kept.stored();
        let mut kept = History::restored(stored, &rows).unwrap();
        assert_eq!(["run-0", "run-1", "run-5999"].map(|name| kept.extent_of(name).events), [1, 0, 1]);
        assert!(kept.states.len() < 3000 && kept.strings.find("run-1").is_none());

        let [whole, kept] = [&mut whole, &mut kept].map(|history| {
            let entity = add(history, 6000);
            history.batches(&history.with_peers(&[entity])).unwrap()
        });
        assert!(whole == kept && whole[0].as_ref().unwrap().num_rows() > EARLIER_PEERS);
    }
}
