//! Sealing and removing lists of indicators.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rayon::prelude::*;
use tollbook_formats::mask_text;
use tollbook_indicators::{Contents, Entry, Feed, Kind, List, Lists};
use tollbook_ledger::{Class, Ledger};
use tollbook_schemas::{IndicatorList, IndicatorLists, IndicatorPart, Triage};
use tollbook_secrets::Scanner;

use crate::open_ledger::OpenLedger;
use crate::transaction::Transaction;

/// The id of the shipped rule that reports contacts with what is listed.
pub const INDICATOR_RULE: &str = "indicator_match";
const MAX_NAME_CHARS: usize = 100;

/// What adding a list did.
pub enum ListChange {
    Added,
    /// It took the place of a list with this many indicators.
    Replaced(u64),
    Unchanged,
}

impl Transaction<'_> {
    /// Seals a list, in place of any with its name. By default it is named after `file`.
    pub fn add_indicators(
        &mut self,
        name: Option<&str>,
        file: &Path,
        feed: Feed,
        by: &str,
    ) -> Result<(IndicatorList, ListChange)> {
        let (scanner, mut lists) = (self.home.scanner()?, self.lists_in_force()?);
        let is_named = name.is_some();
        let name = mask_text(
            &scanner,
            &name.map_or_else(|| file.file_stem().unwrap_or_default().to_string_lossy(), Into::into),
        );
        ensure!(
            (1..=MAX_NAME_CHARS).contains(&name.chars().count()),
            "a list's name has 1 to {MAX_NAME_CHARS} characters"
        );
        let file = mask_text(&scanner, &std::path::absolute(file)?.to_string_lossy());
        let is_mostly_bad = feed.bad_lines.len() > feed.entries.len();
        let Contents { parts, firsts, count, prefix_lengths, hash } = Contents::of(masked(feed.entries, &scanner));

        let change = match lists.extract_if(.., |list| list.name == name).next() {
            None => ListChange::Added,
            Some(old) if old.hash == hash => return Ok((old, ListChange::Unchanged)),
            Some(old) => {
                let other_file = &old.file;
                ensure!(
                    is_named || *other_file == file,
                    "the list {name} is from {other_file}; give --name {name} to replace it, or another name to keep both"
                );
                ensure!(
                    !is_mostly_bad,
                    "most lines of {file} are bad, so the list {name} is kept; remove it first to replace it"
                );
                ListChange::Replaced(old.count)
            }
        };
        // Each part gets a block, so that it can be read alone. They count for nothing until the next commit names them.
        parts.iter().try_for_each(|part| self.pending.add([part]))?;
        let (first_seq, added) = (self.commit()?.first_seq, Timestamp::now());
        let list =
            IndicatorList { name, file, added, by: by.into(), count, hash, first_seq, parts: firsts, prefix_lengths };
        lists.insert(lists.partition_point(|other| other.name < list.name), list.clone());
        self.seal(&IndicatorLists { by: by.into(), lists })?;
        Ok((list, change))
    }

    /// Takes a list out of force. Its parts stay in the ledger until they are pruned.
    pub fn remove_indicators(&mut self, name: &str, by: &str) -> Result<IndicatorList> {
        let mut lists = self.lists_in_force()?;
        let removed = lists.extract_if(.., |list| list.name == name).next();
        let removed =
            removed.with_context(|| format!("there is no list {name:?}; `tollbook indicators list` shows them"))?;
        self.seal(&IndicatorLists { by: by.into(), lists }).map(|_| removed)
    }

    fn lists_in_force(&self) -> Result<Vec<IndicatorList>> {
        Ok(self.home.store()?.indicator_lists()?.lists.into_iter().map(|list| list.sealed).collect())
    }
}

/// Phishing URLs carry victims' tokens, and a note is any text.
fn masked(mut entries: Vec<Entry>, scanner: &Scanner) -> Vec<Entry> {
    entries.par_iter_mut().for_each(|Entry { indicator, note }| {
        if let Some(path) = indicator.find('/').filter(|_| Kind::of(indicator) == Kind::Url) {
            *indicator = format!("{}{}", &indicator[..path], mask_text(scanner, &indicator[path..]));
        }
        if !note.is_empty() {
            *note = mask_text(scanner, note);
        }
    });
    entries
}

/// Each list in force, with its parts.
pub(crate) fn read_all(ledger: &Ledger) -> Result<Vec<(IndicatorList, Vec<IndicatorPart>)>> {
    let read = |list: List| Ok((list.sealed.clone(), list.parts().collect::<Result<_, _>>()?));
    Lists::of([&Arc::new(ledger.clone())])?.lists.into_iter().map(read).collect()
}

impl OpenLedger<'_> {
    /// Appends what [`read_all`] read from another ledger.
    pub(crate) fn append_indicators(&mut self, inherited: Vec<(IndicatorList, Vec<IndicatorPart>)>) -> Result<()> {
        let mut lists = Vec::new();
        for (list, parts) in inherited {
            let seqs: Vec<u64> =
                parts.iter().map(|part| self.append(Class::Indicators, [part])).collect::<Result<_>>()?;
            lists.extend(seqs.first().map(|first_seq| IndicatorList { first_seq: *first_seq, ..list }));
        }
        if !lists.is_empty() {
            self.append(Class::Indicators, [&IndicatorLists { by: Triage::BY_PRODUCT.into(), lists }])?;
        }
        Ok(())
    }
}
