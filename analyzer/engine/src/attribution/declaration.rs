//! Parses run records. This part needs no other record, so it can run in parallel.

use std::borrow::Cow;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;
use tollbook_schemas::time::nanos;
use tollbook_schemas::{Bind, Record, RunKind, RunRecord};

use super::packed::{Packed, Packer};
use crate::error::Result;

/// The name of a node or a phase, shared among runs. The pointer is half the size of an `Arc<str>`.
pub(super) type SharedText = Arc<String>;

/// How many recent names are searched for one to share.
const RECENT_NAMES: usize = 16;

pub(crate) struct Declaration {
    pub(super) step: Step,
    pub(super) run_id: Arc<str>,
    /// Empty unless the record is a start.
    pub(super) attributes: Packed,
    pub(super) node: Option<SharedText>,
    pub(super) bind: Option<Box<Bind>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Step {
    pub time: i64,
    pub kind: RunKind,
    pub phase: Option<SharedText>,
    pub seq: u64,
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
    pub(crate) fn all<'r>(records: impl Iterator<Item = tollbook_ledger::Record<'r>>) -> Result<Vec<Self>> {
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
            declarations.push(Self {
                step: Step { time: nanos(time), kind, phase, seq: record.seq },
                run_id: run_id.into(),
                attributes: record.json.filter(|_| is_start).map(|json| packer.pack(json)).unwrap_or_default(),
                node: node.filter(|_| is_start).map(&mut shared),
                bind: bind.filter(|_| is_start),
            });
        }
        declarations.sort_by_key(Self::time);
        Ok(declarations)
    }

    pub(crate) fn time(&self) -> i64 {
        self.step.time
    }
}
