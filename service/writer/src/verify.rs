//! Verification with the part that needs the analyzer: comparing snapshots, rollups and commitments with the ledger.

use anyhow::Result;
use tollbook_engine::snapshot::audit;
use tollbook_engine::{Store, races};
use tollbook_ledger::verify::{Options, Report, Verdict};
use tollbook_ledger::{DataDir, Error};

use crate::progress::{Progress, Unit};

/// Verifies a ledger and its snapshots.
pub fn verify(data: &DataDir, options: &Options, progress: &dyn Progress) -> Result<Report> {
    let bytes_in = |folder| -> u64 {
        data.list(folder).into_iter().flatten().filter_map(|path| data.open(&path).ok()).map(|file| file.size()).sum()
    };
    let (ledger, snapshots, tables) = (data.ledger(), data.snapshots(), data.tables());
    progress.start("verify", Some(bytes_in(&ledger) + bytes_in(&snapshots) + bytes_in(&tables)), Unit::Bytes);
    let mut report = tollbook_ledger::verify::verify(data, options, &|bytes| progress.advance(bytes))?;
    if options.deep && matches!(report.verdict, Verdict::Intact | Verdict::Unanchored) {
        progress.start("compare rows", Some(bytes_in(&snapshots)), Unit::Bytes);
        let audit = races::retry(|_| audit(&Store::open(data)?, &|bytes| progress.advance(bytes)))?;
        progress.start("check commitments", Some(report.records), Unit::Items);
        let commitments =
            races::retry(|_| tollbook_commitments::audit(&Store::open(data)?, &|records| progress.advance(records)))?;
        if let Some(cause) = data.remote().and_then(|remote| remote.outage()) {
            return Err(Error::Unreachable { address: data.root().to_owned(), cause }.into());
        }
        report.notices.extend(audit.notices.into_iter().chain(commitments.notices));
        report.add_commitment_faults(commitments.refuted, commitments.unchecked);
        audit.damage.into_iter().for_each(|(file, cause)| report.add_snapshot_damage(file, cause));
    }
    Ok(report)
}
