//! Parses run records. This part needs no other record, so it can run in parallel.

use std::borrow::Cow;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;
use tollbook_ledger::Result;
use tollbook_schemas::time::{is_misdated, nanos};
use tollbook_schemas::{Bind, Record, RunKind, RunRecord};

use crate::packed::{Packed, Packer};

/// The name of a node or a phase, shared among runs. The pointer is half the size of an `Arc<str>`.
pub(crate) type SharedText = Arc<String>;

/// How many recent names are searched for one to share.
const RECENT_NAMES: usize = 16;

/// A parsed run record.
pub struct Declaration {
    pub(crate) step: Step,
    pub(crate) run_id: Arc<str>,
    /// Empty unless the record is a start.
    pub(crate) attributes: Packed,
    pub(crate) node: Option<SharedText>,
    pub(crate) bind: Option<Box<Bind>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Step {
    pub time: i64,
    pub kind: RunKind,
    pub phase: Option<SharedText>,
    pub seq: u64,
    pub is_misdated: bool,
    pub binds_container: bool,
}

/// The fields of a [`RunRecord`] that attribution needs.
#[derive(Deserialize)]
struct RunFields<'a> {
    time: Timestamp,
    kind: RunKind,
    #[serde(borrow)]
    run_id: Cow<'a, str>,
    phase: Option<String>,
    node: Option<String>,
    bind: Option<Box<Bind>>,
}

impl Declaration {
    /// Parses the run records among `records`, and sorts them by time, so that most bindings are appended and not inserted.
    pub fn all<'r>(
        records: impl Iterator<Item = tollbook_ledger::Record<'r>>,
        received: Timestamp,
    ) -> Result<Vec<Self>> {
        let (mut declarations, mut packer, mut recent) = (Vec::new(), Packer::default(), Vec::<SharedText>::new());
        let mut shared = |text: String| {
            recent.iter().rev().take(RECENT_NAMES).find(|name| ***name == text).cloned().unwrap_or_else(|| {
                recent.push(text.into());
                recent[recent.len() - 1].clone()
            })
        };
        for record in records {
            let Some(RunFields { time, kind, run_id, phase, node, bind }) = record.parse(RunRecord::TYPE)? else {
                continue;
            };
            let (phase, is_start) = (phase.filter(|_| kind != RunKind::End).map(&mut shared), kind == RunKind::Start);
            let (time, bind) = (nanos(time), bind.filter(|_| is_start));
            let binds_container = bind.as_ref().is_some_and(|bind| bind.container.is_some());
            declarations.push(Self {
                step: Step {
                    time,
                    kind,
                    phase,
                    seq: record.seq,
                    is_misdated: is_misdated(time, nanos(received)),
                    binds_container,
                },
                run_id: run_id.into(),
                attributes: record.json.filter(|_| is_start).map(|json| packer.pack(json)).unwrap_or_default(),
                node: node.filter(|_| is_start).map(&mut shared),
                bind,
            });
        }
        declarations.sort_by_key(|it| it.step.time);
        Ok(declarations)
    }

    /// Its time in nanoseconds, if that time cannot be right.
    pub fn wrong_time(&self) -> Option<i64> {
        self.step.is_misdated.then_some(self.step.time)
    }
}
