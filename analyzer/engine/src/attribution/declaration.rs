//! Run records, with the work done that needs no other record.

use std::borrow::Cow;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;
use tollbook_schemas::time::nanos;
use tollbook_schemas::{Bind, Record, RunKind, RunRecord};

use super::packed::{Packed, Packer};
use crate::error::Result;

/// A node or a phase, which many runs have in common. It is half the size of an `Arc<str>`.
pub(super) type Word = Arc<String>;

/// So many of the newest words are tried for each record.
const SHARED_WORDS: usize = 16;

pub(crate) struct Declaration {
    pub(super) step: Step,
    pub(super) run_id: Arc<str>,
    /// Only a start's count.
    pub(super) attributes: Packed,
    pub(super) node: Option<Word>,
    pub(super) bind: Option<Box<Bind>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Step {
    pub time: i64,
    pub kind: RunKind,
    pub phase: Option<Word>,
    pub seq: u64,
}

/// The fields of a [`RunRecord`] that attribution needs.
#[derive(Deserialize)]
struct Outline<'a> {
    time: Timestamp,
    kind: RunKind,
    #[serde(borrow)]
    run_id: Cow<'a, str>,
    phase: Option<String>,
    node: Option<String>,
    bind: Option<Box<Bind>>,
}

impl Declaration {
    /// Of the run records among `records`, in order of time, in which a span nearly always goes at the end of its line.
    pub(crate) fn all<'r>(records: impl Iterator<Item = tollbook_ledger::Record<'r>>) -> Result<Vec<Self>> {
        let (mut declarations, mut packer, mut words) = (Vec::new(), Packer::default(), Vec::<Word>::new());
        let mut shared = |text: String| {
            words.iter().rev().take(SHARED_WORDS).find(|word| ***word == text).cloned().unwrap_or_else(|| {
                words.push(text.into());
                words[words.len() - 1].clone()
            })
        };
        for record in records {
            let Some(Outline { time, kind, run_id, phase, node, bind }) = record.parse(RunRecord::TYPE)? else {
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
