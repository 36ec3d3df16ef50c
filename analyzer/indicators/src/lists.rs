//! The lists that are in force in a ledger. The newest `indicator_lists` record names them all, so finding them reads one block.

use std::ops::Range;
use std::sync::Arc;

use tollbook_ledger::{Class, Error, Ledger, Ranges, Result};
use tollbook_schemas::{IndicatorList, IndicatorLists, IndicatorPart, Record};

/// The lists in force in one or more ledgers.
#[derive(Default)]
pub struct Lists {
    pub lists: Vec<List>,
    /// The `seq` of the record that names the first ledger's lists, if it ever had any.
    pub seq: Option<u64>,
}

/// A list, and the ledger that holds its parts.
#[derive(Clone)]
pub struct List {
    pub sealed: IndicatorList,
    ledger: Arc<Ledger>,
}

impl Lists {
    /// The lists of all the ledgers together.
    pub fn of<'l>(ledgers: impl IntoIterator<Item = &'l Arc<Ledger>>) -> Result<Self> {
        let mut each = ledgers.into_iter().map(|ledger| Self::before(ledger, u64::MAX));
        let mut all = each.next().transpose()?.unwrap_or_default();
        each.try_for_each(|more| more.map(|more| all.lists.extend(more.lists))).map(|()| all)
    }

    /// The lists that were in force before record `end`. Nothing may have been pruned since.
    pub fn before(ledger: &Arc<Ledger>, end: u64) -> Result<Self> {
        // Parts come after the newest such record only while a list is being added, or if that was interrupted.
        for block in ledger.blocks_of(Class::Indicators).rev() {
            let block = block?;
            if block.header().seqs().end > end {
                continue;
            }
            let body = ledger.read(&block)?;
            let Some(record) = body.records().last() else { continue };
            if let Some(IndicatorLists { lists, .. }) = record.parse(IndicatorLists::TYPE)? {
                let lists = lists.into_iter().map(|sealed| List { sealed, ledger: ledger.clone() }).collect();
                return Ok(Self { lists, seq: Some(record.seq) });
            }
        }
        Ok(Self::default())
    }

    /// The records that a pruning must keep. These must be one ledger's lists.
    pub fn seqs(&self) -> Ranges {
        self.lists.iter().map(List::seqs).chain(self.seq.map(|seq| seq..seq + 1)).collect()
    }
}

impl List {
    /// Reads its parts, one at a time.
    pub fn parts(&self) -> impl Iterator<Item = Result<IndicatorPart>> {
        (0..self.sealed.parts.len()).map(|place| self.part(place))
    }

    pub fn part(&self, place: usize) -> Result<IndicatorPart> {
        let (seq, mut part) = (self.sealed.first_seq.saturating_add(place as u64), None);
        self.ledger.for_each_record(Class::Indicators, &(seq..seq.saturating_add(1)).into(), |record| {
            part = record.parse(IndicatorPart::TYPE)?;
            Ok(())
        })?;
        let name = &self.sealed.name;
        part.ok_or_else(|| {
            Error::Invalid(format!("the indicator list {name} lacks record {seq}; remove it and add it again"))
        })
    }

    fn seqs(&self) -> Range<u64> {
        self.sealed.first_seq..self.sealed.first_seq.saturating_add(self.sealed.parts.len() as u64)
    }
}
