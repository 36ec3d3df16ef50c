//! One commit's worth of changes, in the form in which it crosses the socket and in the form that the writer takes.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use tollbook_commitments::Commitment;
use tollbook_ledger::{Batch, Block, Class, SignedCheckpoint};
use tollbook_schemas::policy::PolicyVersion;
use tollbook_schemas::{
    Access, Enrollment, Finding, FindingEvents, IndicatorLists, IndicatorPart, ManifestRecord, Record, SealedReport,
    Suppression, SuppressionLifted, Triage,
};
use tollbook_sources::CursorChanges;

/// The records that a transaction may write, each with the class of block that holds it.
const RECORD_TYPES: [(&str, Class); 13] = [
    (Finding::TYPE, Class::Notes),
    (FindingEvents::TYPE, Class::Notes),
    (Triage::TYPE, Class::Notes),
    (Suppression::TYPE, Class::Notes),
    (SuppressionLifted::TYPE, Class::Notes),
    (Access::TYPE, Class::Notes),
    (ManifestRecord::TYPE, Class::Manifest),
    (Commitment::TYPE, Class::Commitments),
    (PolicyVersion::TYPE, Class::Permanent),
    (SealedReport::TYPE, Class::Permanent),
    (Enrollment::TYPE, Class::Permanent),
    (IndicatorLists::TYPE, Class::Indicators),
    (IndicatorPart::TYPE, Class::Indicators),
];

/// What a transaction keeps other transactions from changing. None of them holds up collection.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LockScope {
    /// For records that depend on nothing in the ledger, so that they wait for no other transaction.
    Nothing,
    /// Findings, triage, policy, indicators, reports and enrollments.
    Records,
    Snapshots,
    Everything,
}

/// Changes that are committed together or not at all.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Write {
    /// Runs of records, each with their type's name.
    records: Vec<(String, Vec<Box<RawValue>>)>,
    pub cursors: CursorChanges,
    pub step: Option<Step>,
}

/// A change to the folder that must happen together with a commit.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Step {
    /// Moves the named draft to `staging/` before its manifest is appended.
    StageSnapshot { draft: u64 },
    /// Closes the newest segment, so that an archive gets whole files.
    EndSegment,
}

/// A [`Write`] whose records are hashed and compressed, which leaves the writer only to chain them.
#[derive(Default)]
pub(crate) struct EncodedWrite {
    pub blocks: Vec<Block>,
    pub cursors: CursorChanges,
    pub step: Option<Step>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Committed {
    /// The `seq` of the write's first record, if it has any.
    pub first_seq: u64,
    pub checkpoint: SignedCheckpoint,
}

impl Write {
    pub(crate) fn add<'r, R: Record + Serialize + 'r>(
        &mut self,
        records: impl IntoIterator<Item = &'r R>,
    ) -> Result<()> {
        self.add_as(R::TYPE, records)
    }

    pub(crate) fn add_as(&mut self, type_name: &str, records: impl IntoIterator<Item: Serialize>) -> Result<()> {
        self.records.push((
            type_name.into(),
            records.into_iter().map(|record| to_raw_value(&record)).collect::<Result<_, _>>()?,
        ));
        Ok(())
    }

    pub(crate) fn encode(self) -> Result<EncodedWrite> {
        let mut blocks = Vec::new();
        for (name, records) in &self.records {
            let known = RECORD_TYPES.into_iter().find(|(known, _)| known == name);
            let (type_name, class) = known.with_context(|| format!("a transaction cannot write {name} records"))?;
            let mut batch = Batch::new(class);
            records.iter().try_for_each(|record| batch.push(type_name, record))?;
            blocks.extend(batch.finish()?);
        }
        Ok(EncodedWrite { blocks, cursors: self.cursors, step: self.step })
    }
}
