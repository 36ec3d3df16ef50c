//! What is remembered of each subject, and which subjects are each other's peers.

use std::cmp::Ordering;
use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, Hash, Hasher};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use foldhash::quality::RandomState;
use serde::{Deserialize, Serialize};
use tollbook_engine::{Error, Result};

use super::cells::{self, Cell, Words};

/// `baseline` describes 500 that voted, and some did not.
const EARLIER_PEERS: usize = 640;
/// Enough to tell that something is the custom: for the peers' own peers, and for those that came later.
const FEW_PEERS: usize = 16;
/// Enough to tell what is part of a fleet's set-up.
const RECENT_SUBJECTS: usize = 2000;
pub(super) const HOUR: i64 = 3_600_000_000_000;
const DAY: i64 = 24 * HOUR;
/// How late an event may be before its peers may have been forgotten.
const LATENESS: i64 = 2 * DAY;

/// A run; or, for events that have none, one client's day, since no session is longer.
pub(super) type Subject = u32;

#[derive(Default)]
pub(super) struct History {
    words: Words,
    tables: Vec<Option<Table>>,
    subjects: HashMap<u32, Subject>,
    remembered: Vec<Remembered>,
    /// By the hash of a key and its values, in order of time. Keys that collide only make more peers.
    peers: HashMap<u64, Vec<Subject>, RandomState>,
    hasher: RandomState,
    /// Subjects whose last event was before this may be missing. It is the start of a day.
    forgotten_before: i64,
}

/// A history but for its rows.
#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    words: Vec<String>,
    tables: Vec<Option<(Columns, Keys)>>,
    /// Each one's name, task, extent and bytes of rows.
    subjects: Vec<(u32, u32, Extent, usize)>,
    forgotten_before: i64,
}

/// Each one's name and type.
type Columns = Vec<(String, String)>;
/// The columns of each key. `None` is the run's task.
type Keys = Vec<Vec<Option<usize>>>;

/// Where a subject's events are. `first` and `last` leave misdated events out; if it has no others, they say when those were sealed.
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
struct Remembered {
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

/// New rows for some subjects.
#[derive(Default)]
pub(super) struct Draft {
    pub actors: HashMap<String, Subject>,
    pub subjects: HashMap<Subject, (Extent, Vec<u8>)>,
}

impl Extent {
    pub(super) fn with(self, other: Self) -> Self {
        let (first, last) = match self.standing().cmp(&other.standing()) {
            Ordering::Greater => (self.first, self.last),
            Ordering::Less => (other.first, other.last),
            Ordering::Equal => (self.first.min(other.first), self.last.max(other.last)),
        };
        Self { first, last, events: self.events + other.events, misdated: self.misdated.with(other.misdated) }
    }

    fn is_dated(&self) -> bool {
        self.events > self.misdated.events
    }

    /// Of two extents, the times of the greater count.
    fn standing(&self) -> (bool, bool) {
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
    pub(super) fn subject(&mut self, name: &str) -> Subject {
        let name = self.words.cell(name) as u32;
        *self.subjects.entry(name).or_insert_with(|| {
            self.remembered.push(Remembered { name, ..Remembered::default() });
            self.remembered.len() as Subject - 1
        })
    }

    pub(super) fn name(&self, subject: Subject) -> &str {
        self.words.text(self.remembered[subject as usize].name.into()).unwrap_or_default()
    }

    /// Empty for one that is not remembered.
    pub(super) fn extent_of(&self, name: &str) -> Extent {
        let subject = self.words.find(name).and_then(|name| self.subjects.get(&(name as u32)));
        subject.map(|subject| self.extent(*subject)).unwrap_or_default()
    }

    pub(super) fn active_since(&self, time: i64) -> impl Iterator<Item = &str> {
        self.extents().filter(move |(_, extent)| extent.last >= time).map(|(subject, _)| self.name(subject))
    }

    pub(super) fn newest(&self) -> Option<i64> {
        self.extents().map(|(_, extent)| (extent.is_dated(), extent.last)).max().map(|(_, last)| last)
    }

    /// Of the subjects that lie wholly between two times.
    pub(super) fn misdated_between(&self, first: i64, last: i64) -> Misdated {
        let within = self.extents().filter(|(_, it)| it.first >= first && it.last <= last);
        within.map(|(_, extent)| extent.misdated).fold(Misdated::default(), Misdated::with)
    }

    pub(super) fn forgotten_before(&self) -> i64 {
        self.forgotten_before
    }

    /// From when events are recent, seen from `time`: three hours' worth, whole subjects unless they are over a day old, and
    /// enough subjects.
    pub(super) fn recent_from(&self, time: i64) -> i64 {
        let active = self.extents().filter(|(_, it)| it.last >= time - 3 * HOUR && it.first >= time - DAY);
        let first = active.map(|(_, extent)| extent.first).fold(time - 3 * HOUR, i64::min);
        first.min(self.enough_before(time)).max(self.forgotten_before)
    }

    /// Drops those who could be no peer of a subject that is active from about `time` on.
    pub(super) fn forget(&mut self, time: i64) {
        let horizon = (self.enough_before(time) - LATENESS) / DAY * DAY;
        if horizon <= self.forgotten_before {
            return;
        }
        let live: Vec<_> = self.extents().filter(|(_, it)| it.last >= horizon).map(|(subject, _)| subject).collect();
        let mut kept = self.with_peers(&live);
        kept.extend(self.peers.values().flat_map(|list| list.iter().rev().take(EARLIER_PEERS)));

        // Made anew, so that their words go too.
        let mut rest = Self { tables: self.tables.clone(), forgotten_before: horizon, ..Self::default() };
        for old in kept {
            let (Remembered { task, extent, .. }, mut rows) = (&self.remembered[old as usize], Vec::new());
            self.each_row(old, |table, row| {
                cells::put(&mut rows, table as Cell);
                for (field, cell) in self.tables[table].iter().flat_map(|it| it.schema.fields()).zip(row) {
                    let text = field.data_type().is_string().then(|| self.words.text(*cell)).flatten();
                    cells::put(&mut rows, text.map_or(*cell, |text| rest.words.cell(text)));
                }
            });
            let subject = rest.subject(self.name(old));
            rest.replace(subject, self.words.text((*task).into()), *extent, &rows);
        }
        *self = rest;
    }

    /// With all the rows, end to end.
    pub(super) fn stored(&self) -> (Stored, Vec<u8>) {
        let table = |Table { schema, keys }: &Table| {
            (schema.fields().iter().map(|it| (it.name().clone(), it.data_type().to_string())).collect(), keys.clone())
        };
        let stored = Stored {
            words: self.words.iter().map(Into::into).collect(),
            tables: self.tables.iter().map(|it| it.as_ref().map(table)).collect(),
            subjects: self.remembered.iter().map(|it| (it.name, it.task, it.extent, it.rows.len())).collect(),
            forgotten_before: self.forgotten_before,
        };
        (stored, self.remembered.iter().map(|it| &*it.rows).collect::<Vec<_>>().concat())
    }

    /// From what [`Self::stored`] gave.
    pub(super) fn restored(stored: Stored, mut rows: &[u8]) -> Option<Self> {
        let Stored { words, tables, subjects, forgotten_before } = stored;
        let mut history = Self { forgotten_before, ..Self::default() };
        for word in &words {
            history.words.cell(word);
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
        let word = |place: u32| words.get((place as usize).checked_sub(1)?).map(String::as_str);
        for (name, task, extent, bytes) in subjects {
            let subject = history.subject(word(name)?);
            history.replace(subject, word(task), extent, rows.split_off(..bytes)?);
        }
        Some(history)
    }

    /// Says what the rows of a table will be like, the first time.
    pub(super) fn declare(&mut self, table: usize, schema: &Schema, keys: &[Vec<String>]) -> Result<()> {
        let column = |name: &str| {
            schema.index_of(name).map_err(|_| Error::Invalid(format!("its history has no column named {name}")))
        };
        column("actor")?;
        schema.fields().iter().try_for_each(|field| cells::stored_as(field).map(drop))?;
        let part = |name: &String| if name == "task" { Ok(column(name).ok()) } else { column(name).map(Some) };
        let keys = keys.iter().map(|key| key.iter().map(part).collect()).collect::<Result<_>>()?;
        let fields: Vec<_> = schema.fields().iter().map(|field| (**field).clone().with_nullable(true)).collect();
        self.tables.resize_with(self.tables.len().max(table + 1), || None);
        self.tables[table].get_or_insert(Table { schema: Schema::new(fields).into(), keys });
        Ok(())
    }

    pub(super) fn add_rows(&mut self, draft: &mut Draft, table: usize, batch: &RecordBatch) -> Result<()> {
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        let columns: Vec<_> = columns.map(|(field, column)| self.words.cells(field, column)).collect::<Result<_>>()?;
        for (row, actor) in
            arrow::compute::cast(&batch["actor"], &DataType::Utf8View)?.as_string_view().iter().enumerate()
        {
            if let Some((_, bytes)) = actor.and_then(|actor| draft.subjects.get_mut(draft.actors.get(actor)?)) {
                cells::put(bytes, table as Cell);
                columns.iter().for_each(|column| cells::put(bytes, column[row]));
            }
        }
        Ok(())
    }

    pub(super) fn replace(&mut self, subject: Subject, task: Option<&str>, extent: Extent, rows: &[u8]) {
        for key in self.keys(subject) {
            let at = self.place(key, subject);
            self.peers.entry(key).or_default().remove(at);
        }
        let (name, task) =
            (self.remembered[subject as usize].name, task.map_or(0, |task| self.words.cell(task) as u32));
        self.remembered[subject as usize] = Remembered { name, task, extent, rows: rows.into() };
        for key in self.keys(subject) {
            let at = self.place(key, subject);
            self.peers.entry(key).or_default().insert(at, subject);
        }
    }

    /// `subjects`, and those with whom a rule could compare them.
    pub(super) fn with_peers(&self, subjects: &[Subject]) -> BTreeSet<Subject> {
        let around = |subjects: &BTreeSet<Subject>, earlier: usize, later: usize| {
            let mut wanted = HashMap::<u64, Vec<usize>>::new();
            for subject in subjects {
                self.keys(*subject)
                    .into_iter()
                    .for_each(|key| wanted.entry(key).or_default().push(self.place(key, *subject)));
            }
            let mut found = subjects.clone();
            for (key, places) in wanted {
                let list = &self.peers[&key];
                let span = |at: usize| at.saturating_sub(earlier) as u64..list.len().min(at + 1 + later) as u64;
                let spans: tollbook_ledger::Ranges = places.into_iter().map(span).collect();
                found.extend(spans.runs().flatten().map(|at| list[at as usize]));
            }
            found
        };
        around(&around(&subjects.iter().copied().collect(), EARLIER_PEERS, FEW_PEERS), FEW_PEERS, 0)
    }

    /// Each table's rows for `subjects`.
    pub(super) fn batches(&self, subjects: &BTreeSet<Subject>) -> Result<Vec<Option<RecordBatch>>> {
        let mut tables: Vec<_> = (0..self.tables.len()).map(|table| vec![Vec::new(); self.width(table)]).collect();
        for subject in subjects {
            self.each_row(*subject, |table, row| {
                tables[table].iter_mut().zip(row).for_each(|(column, cell)| column.push(*cell))
            });
        }
        let batch = |table: &Table, columns: Vec<Vec<Cell>>| {
            let columns =
                table.schema.fields().iter().zip(columns).map(|(field, cells)| self.words.column(field, &cells));
            Ok(RecordBatch::try_new(table.schema.clone(), columns.collect::<Result<_>>()?)?)
        };
        self.tables
            .iter()
            .zip(tables)
            .map(|(table, columns)| table.as_ref().map(|it| batch(it, columns)).transpose())
            .collect()
    }

    fn extent(&self, subject: Subject) -> Extent {
        self.remembered[subject as usize].extent
    }

    fn extents(&self) -> impl Iterator<Item = (Subject, Extent)> {
        (0..).zip(self.remembered.iter().map(|it| it.extent)).filter(|(_, extent)| extent.events > 0)
    }

    /// The time from which [`RECENT_SUBJECTS`] began before `time`, or all that did. Misdated ones do not count.
    fn enough_before(&self, time: i64) -> i64 {
        let dated = self.extents().filter(|(_, extent)| extent.is_dated());
        let mut firsts: Vec<i64> = dated.map(|(_, extent)| extent.first).filter(|it| *it < time).collect();
        let at = firsts.len().saturating_sub(RECENT_SUBJECTS);
        if firsts.is_empty() { time } else { *firsts.select_nth_unstable(at).1 }
    }

    fn width(&self, table: usize) -> usize {
        self.tables[table].as_ref().map_or(0, |table| table.schema.fields().len())
    }

    fn each_row(&self, subject: Subject, mut visit: impl FnMut(usize, &[Cell])) {
        let (mut cells, mut row) = (cells::take(&self.remembered[subject as usize].rows), Vec::new());
        while let Some(table) = cells.next() {
            row.clear();
            row.extend(cells.by_ref().take(self.width(table as usize)));
            visit(table as usize, &row);
        }
    }

    fn keys(&self, subject: Subject) -> Vec<u64> {
        let (task, mut keys) = (Cell::from(self.remembered[subject as usize].task), Vec::new());
        self.each_row(subject, |table, row| {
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

    /// Where the subject is among the peers under that key, or would go.
    fn place(&self, key: u64, subject: Subject) -> usize {
        let order = |subject: Subject| (self.extent(subject).first, subject);
        let is_earlier = |other: &Subject| order(*other) < order(subject);
        let place = |list: &Vec<Subject>| match list.last().is_some_and(is_earlier) {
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

    /// An hour apart. Each sends to one common host, and the first to a rare one too.
    fn add(history: &mut History, number: i64) -> Subject {
        let (name, first) = (format!("run-{number}"), DAY + number * HOUR);
        let hosts = if number == 0 { vec!["common", "rare"] } else { vec!["common"] };
        let column = |texts: Vec<&str>| Arc::new(StringViewArray::from(texts)) as ArrayRef;
        let rows = [("actor", column(vec![&name; hosts.len()])), ("host", column(hosts))];
        let (rows, subject) = (RecordBatch::try_from_iter(rows).unwrap(), history.subject(&name));
        let mut draft = Draft { actors: [(name, subject)].into(), subjects: [(subject, Default::default())].into() };
        history.declare(0, &rows.schema(), &[vec!["host".into()]]).unwrap();
        history.add_rows(&mut draft, 0, &rows).unwrap();
        history.replace(
            subject,
            None,
            Extent { first, last: first, events: 1, ..Extent::default() },
            &draft.subjects[&subject].1,
        );
        subject
    }

    #[test]
    fn thousands_of_misdated_subjects_change_neither_what_is_newest_nor_what_is_recent_or_forgotten() {
        let [without, with] = [0, 5000].map(|misdated| {
            let mut history = History::default();
            for number in 0..3000 {
                add(&mut history, number);
            }
            for seq in 0..misdated {
                let (subject, sealed) = (history.subject(&format!("misdated-{seq}")), 900 * DAY);
                let misdated = Misdated { events: 1, first_seq: seq, last_seq: seq };
                history.replace(subject, None, Extent { first: sealed, last: sealed, events: 1, misdated }, &[]);
            }
            history.forget(i64::MAX);
            let newest = history.newest().unwrap();
            (newest, history.recent_from(newest), history.forgotten_before())
        });
        assert_eq!(with, without);
    }

    #[test]
    fn after_forgetting_and_storing_a_new_subject_has_the_same_peers_and_a_rare_host_is_still_known() {
        let (mut whole, mut kept) = (History::default(), History::default());
        for number in 0..6000 {
            add(&mut whole, number);
            add(&mut kept, number);
        }
        kept.forget(i64::MAX);
        let (stored, rows) = kept.stored();
        let mut kept = History::restored(stored, &rows).unwrap();
        assert_eq!(["run-0", "run-1", "run-5999"].map(|name| kept.extent_of(name).events), [1, 0, 1]);
        assert!(kept.remembered.len() < 3000 && kept.words.find("run-1").is_none());

        let [whole, kept] = [&mut whole, &mut kept].map(|history| {
            let subject = add(history, 6000);
            history.batches(&history.with_peers(&[subject])).unwrap()
        });
        assert!(whole == kept && whole[0].as_ref().unwrap().num_rows() > EARLIER_PEERS);
    }
}
