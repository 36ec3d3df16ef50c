//! Whether a file is a report that the ledger has sealed.

use std::fmt;
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Report, Verdict};
use crate::error::Result;
use crate::{Class, DataDir, Hash, Ledger};
use tollbook_text::printable;

const RECORD_TYPE: &str = "report";

/// The verdict on a report file, with that on its ledger.
#[derive(Serialize)]
pub struct ReportCheck {
    /// `Intact` needs the key but no outside checkpoint, since truncating a ledger cannot add a false report to it.
    pub verdict: Verdict,
    pub file: String,
    pub hash: Hash,
    pub seal: Option<Seal>,
    pub ledger: Report,
}

/// The record that sealed a report.
#[derive(Serialize)]
pub struct Seal {
    pub name: String,
    pub seq: u64,
    pub sealed: Timestamp,
}

#[derive(Deserialize)]
struct SealedReport {
    name: String,
    files: Vec<HashedFile>,
}

#[derive(Deserialize)]
struct HashedFile {
    hash: Hash,
}

/// Looks for the file's hash among the ledger's sealed reports. `ledger` is the result of verifying `dir`.
pub fn check_report(dir: &DataDir, ledger: Report, path: &Path) -> Result<ReportCheck> {
    let (_, hash) = Hash::of_file(path)?;
    let (verdict, seal) = match ledger.verdict {
        Verdict::Damaged | Verdict::CouldNotCheck => (ledger.verdict, None),
        Verdict::Intact | Verdict::Unanchored => match find_seal(dir, &ledger, hash)? {
            None => (Verdict::Damaged, None),
            seal if ledger.key_was_given => (Verdict::Intact, seal),
            seal => (Verdict::Unanchored, seal),
        },
    };
    Ok(ReportCheck { verdict, file: path.display().to_string(), hash, seal, ledger })
}

fn find_seal(dir: &DataDir, verified: &Report, hash: Hash) -> Result<Option<Seal>> {
    let ledger = Ledger::open(dir)?;
    // The folder is read a second time, and must still be the one that was verified.
    let checkpoint = verified.checkpoint.as_ref().ok_or(crate::Error::Changed)?;
    if ledger.tree().root_at(checkpoint.size)? != Some(checkpoint.root) {
        return Err(crate::Error::Changed);
    }
    let reports = ledger.collect::<SealedReport>(Class::Permanent, RECORD_TYPE)?;
    let mut verified_reports = reports.into_iter().filter(|(_, header, _)| header.number() < checkpoint.size);
    let found = verified_reports.find(|(.., report)| report.files.iter().any(|file| file.hash == hash));
    Ok(found.map(|(seq, header, report)| Seal { name: report.name, seq, sealed: header.time() }))
}

impl fmt::Display for ReportCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = printable(&self.file);
        match (&self.seal, self.ledger.verdict) {
            (Some(Seal { name, seq, sealed }), _) => {
                writeln!(f, "SEALED: {file} is the report {name:?} that was sealed at seq {seq}, {sealed:.0}")?;
            }
            (None, Verdict::Intact | Verdict::Unanchored) => {
                writeln!(f, "NOT SEALED: {file} was changed, or is not a sealed report of this ledger")?;
            }
            (None, _) => writeln!(f, "NOT CHECKED: {file} cannot be checked against this ledger")?,
        }
        write!(f, "The ledger: {}", self.ledger)
    }
}
