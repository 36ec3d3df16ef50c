//! Deep verification of every commitment. An old one counts as much as the newest: evidence may have been made from it.

use tollbook_attribution::RunTables;
use tollbook_engine::{Result, Store};
use tollbook_evidence::commitment::{Part, RunList};
use tollbook_ledger::{Class, Ledger, Ranges};
use tollbook_text::counted;

use crate::chain::{Chain, Link, commitments_in};
use crate::listing::Listing;
use crate::removals::Removals;
use crate::replay::{Derived, Replay};

/// Past this many, commitments that cannot be checked are not described.
const MAX_UNCHECKED: usize = 100;

/// What deep verification found, a sentence each.
#[derive(Default)]
pub struct Audit {
    /// The commitments that the ledger contradicts.
    pub refuted: Vec<String>,
    /// Those that it neither confirms nor contradicts.
    pub unchecked: Vec<String>,
    pub notices: Vec<String>,
}

/// Derives each commitment from the records that it covers. `progress` is told how many more records have been covered.
pub fn audit(store: &Store, progress: &dyn Fn(u64)) -> Result<Audit> {
    let (ledger, mut audit) = (store.ledger(), Audit::default());
    let (mut replay, mut chain) = (Replay::new(store, ledger)?, Chain::default());
    let expired_before = replay.removals.expired_before()?;
    let (mut checked, mut expired) = (0, 0);
    for block in ledger.blocks_in(0..u64::MAX, Some(Class::Commitments)) {
        let block = block?;
        if ledger.is_pruned(&block) {
            let seq = block.header().seqs().start;
            expired += 1;
            if seq >= expired_before {
                audit.cannot_check(seq, "it was pruned, though events that it lists were not");
            }
        }
        for (seq, commitment) in commitments_in(ledger, &block)? {
            let commitment = match commitment {
                Ok(commitment) => commitment,
                Err(cause) => {
                    audit.cannot_check(seq, &cause.to_string());
                    continue;
                }
            };
            let (as_of, since) = (commitment.as_of, replay.as_of());
            let has_pruned_base = commitment.base.is_some_and(|base| replay.removed.contains(base));
            match chain.push(seq, commitment) {
                _ if as_of < since => audit.refute(seq, "it covers fewer records than an earlier one"),
                _ if as_of <= expired_before => expired += 1,
                Some(link) => {
                    audit.check(ledger, &mut replay, link, expired_before)?;
                    checked += 1;
                    progress(as_of - since);
                }
                None if has_pruned_base => {
                    audit.cannot_check(seq, "the commitment that has some of its parts was pruned")
                }
                None => audit.refute(seq, "its parts do not give its root"),
            }
        }
    }
    if checked > 0 && audit.refuted.is_empty() && audit.unchecked.is_empty() {
        audit.notices.push(format!("the ledger bears out {} to its runs' records", counted(checked, "commitment")));
    }
    if expired_before > 0 && checked + expired > 0 {
        audit
            .notices
            .push(format!("what commitments list before seq {expired_before} is pruned, and was not compared"));
    }
    Ok(audit)
}

impl Audit {
    fn check(&mut self, ledger: &Ledger, replay: &mut Replay, link: &Link, expired_before: u64) -> Result<()> {
        let parts = replay.advance(link)?;
        if (link.commitment.erased, link.commitment.pruned_before) != (replay.erased, replay.pruned_before) {
            self.refute(link.seq, "it misstates what had been erased or pruned");
        }
        for part in parts.iter().filter(|part| part.end > expired_before) {
            let derived = replay.derive(link, part)?;
            self.judge(ledger, &replay.removed, link, part, &derived)?;
            let uncounted = uncounted_erasures(&replay.removals, part, expired_before, derived.into_listing())?;
            if !uncounted.is_empty() {
                self.refuted.push(format!(
                    "the commitment at seq {} lists seq {uncounted} for a run, and the order that erased them does not",
                    link.seq
                ));
            }
        }
        Ok(())
    }

    fn judge(&mut self, ledger: &Ledger, removed: &Ranges, link: &Link, part: &Part, derived: &Derived) -> Result<()> {
        let (as_of, seqs) = (link.commitment.as_of, Ranges::from(part.seqs()));
        let has_lost_run_records = || RunTables::has_removal_since(ledger, as_of);
        if derived.tree.part != *part {
            let what = format!("of seq {seqs}, it lists other records for some run than the ledger gives");
            if has_lost_run_records() || ledger.removed_since(as_of)?.overlaps(&part.seqs()) {
                self.cannot_check(
                    link.seq,
                    &format!("{what}. It is false, or records were removed with no account of their runs"),
                );
            } else {
                self.refute(link.seq, &what);
            }
            return Ok(());
        }
        // A correction is the operator's word. It is taken only for records that are gone.
        let Some(corrected) = &derived.corrected else { return Ok(()) };
        let (omitted, surplus) = (derived.uncorrected.without(corrected), corrected.without(&derived.uncorrected));
        let mut left_out = omitted.present().without(removed);
        omitted.iter().for_each(|(_, list)| left_out.add_all(&list.erased));
        let misplaced = surplus.present().without(removed);
        if left_out.is_empty() && (misplaced.is_empty() || has_lost_run_records()) {
            return Ok(());
        }
        left_out.add_all(&misplaced);
        let what = format!("it does not list seq {left_out} under the runs that the ledger gives them");
        match has_lost_run_records() {
            true => self.cannot_check(
                link.seq,
                &format!("{what}. It is false, or the removal of run records or of a supersession has moved them"),
            ),
            false => self.refute(link.seq, &what),
        }
        Ok(())
    }

    fn refute(&mut self, seq: u64, cause: &str) {
        self.refuted.push(format!("the commitment at seq {seq} is false: {cause}"));
    }

    fn cannot_check(&mut self, seq: u64, cause: &str) {
        match self.unchecked.len() {
            ..MAX_UNCHECKED => self.unchecked.push(format!("the commitment at seq {seq} cannot be checked: {cause}")),
            MAX_UNCHECKED => self.unchecked.push(format!("nor can others, from seq {seq} on")),
            _ => {}
        }
    }
}

/// The erased records that `listing` has for a run, and that later commitments do not count for it. Only a later order's annex can
/// have supplied those.
fn uncounted_erasures(removals: &Removals, part: &Part, expired_before: u64, listing: Listing) -> Result<Ranges> {
    let seqs = part.start.max(expired_before)..part.end;
    let erased: Ranges = removals.erased_by(0..u64::MAX).within(&seqs).collect();
    if erased.is_empty() {
        return Ok(erased);
    }
    let counted = removals.erased_lists(&seqs, u64::MAX, 0)?;
    let counted = counted.map(|_, list| RunList { present: list.erased.clone(), erased: Ranges::default() });
    Ok(listing.present_among(&erased).without(&counted).present())
}
