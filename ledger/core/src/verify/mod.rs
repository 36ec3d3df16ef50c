//! Verifying a data folder that may have been tampered with. Whatever its bytes are, the result is a verdict.

mod anchors;
mod report;
mod sealed_report;
mod snapshots;
mod spans;
#[cfg(test)]
mod tests;
mod walk;

use crate::error::{Error, Result};
use crate::segment::Listing;
use crate::{DataDir, KeyHistory, Ranges, SignedCheckpoint, WitnessPolicy};
pub use anchors::{CheckpointFolder, MatchedAnchors, Options, TrustAnchors};
pub use report::{Damage, DamageKind, Report, Span, Verdict};
pub use sealed_report::{ReportCheck, Seal, check_report};
use walk::Walk;

/// How many times to verify, while damage may be due to a writer that changed the folder meanwhile.
const ATTEMPTS: usize = 5;

/// Checks every byte under `ledger/` and `snapshots/`, and the sealed files in `tables/`. `progress` is told of each stretch of bytes read.
///
/// An error means that there was nothing to check. Whatever is wrong with what is there goes into the report.
pub fn verify(dir: &DataDir, options: &Options, progress: &dyn Fn(u64)) -> Result<Report> {
    let mut attempt = 1;
    loop {
        let was_publishing = dir.staging().exists();
        let report = verify_once(dir, options, progress)?;
        // A file that could not be fetched is not damage.
        if let Some(cause) = dir.remote().and_then(|remote| remote.outage()) {
            return Err(Error::Unreachable { address: dir.root().to_owned(), cause });
        }
        let moved_on = dir.read_checkpoint().ok() != report.checkpoint;
        let writer_explains = report.damage.iter().all(|damage| damage.kind.can_be_a_race());
        if report.damage.is_empty() || attempt == ATTEMPTS || !writer_explains || !(moved_on || was_publishing) {
            return Ok(report);
        }
        attempt += 1;
    }
}

fn verify_once(dir: &DataDir, options: &Options, progress: &dyn Fn(u64)) -> Result<Report> {
    // Read before the ledger's own checkpoint, so that none of them can be newer than it.
    let stored_cosigned = stored_cosigned(dir, &options.witnesses);
    let listing = Listing::of(dir)?;
    let mut report = Report { deep: options.deep, ..Report::default() };
    match listing.checkpoint {
        Ok(checkpoint) => report.checkpoint = Some(checkpoint),
        Err(cause) => {
            report.add(DamageKind::Checkpoint, format!("the checkpoint cannot be used: {cause}")).in_checkpoint()
        }
    }
    for stray in &listing.strays {
        report.add(DamageKind::StrayFile, "this file is not part of the ledger").in_file(dir, stray);
    }

    let outside = options.checkpoints.iter().map(|(_, checkpoint)| checkpoint);
    let sizes = outside.chain(&stored_cosigned).chain(&report.checkpoint).map(|checkpoint| checkpoint.size).collect();
    let mut walk = Walk::new(dir, options, sizes, report);
    for first_block in &listing.segments {
        walk.segment(*first_block, progress);
    }
    let (mut report, seen) = walk.finish();

    let mut signed = Ranges::default();
    if let Some(keys) = trusted_keys(options, &seen, &mut report) {
        if let Some(checkpoint) = report.checkpoint.clone() {
            signed.add_all(&check_own(&checkpoint, &keys, &seen, &mut report));
        }
        let mut on_this_history = Vec::new();
        for (name, checkpoint) in &options.checkpoints {
            if let Some(blocks) = check_outside(name, checkpoint, &keys, &seen, &mut report) {
                report.anchored_blocks = report.anchored_blocks.max(checkpoint.size);
                signed.add_all(&blocks);
                on_this_history.push(checkpoint);
            }
        }
        // These come from the folder, so they cannot anchor it; but one that disagrees with it proves a fork.
        let name = "the checkpoint that a witness cosigned";
        on_this_history
            .extend(stored_cosigned.iter().filter(|it| check_outside(name, it, &keys, &seen, &mut report).is_some()));
        check_quorum(&options.witnesses, &on_this_history, &mut report);
        report.key = Some(keys.first().clone());
        report.rotations = keys.rotations().count();
    }
    report.key_was_given = options.key.is_some();

    // In a newer format only the frames can be understood, not the orders and manifests inside them.
    report.newer_format = seen.newer_format;
    if report.newer_format.is_none() {
        seen.check_removals(&mut report);
        snapshots::check(dir, &seen, &mut report, progress);
    }
    if let Some(audit) = dir.remote().and_then(|remote| remote.audit().ok()) {
        for cause in audit.damage {
            report.add(DamageKind::Archive, cause);
        }
        report.notices.extend(audit.notices);
    }
    let damaged: Ranges = report.damage.iter().filter_map(|damage| damage.span.as_ref()).map(Span::blocks).collect();
    report.holds = signed.without(&damaged).runs().map(Span::of_blocks).collect();
    spans::fill_spans(dir, &listing.segments, &mut report);
    report.orders = seen.permanent.orders;
    report.continues = seen.permanent.continues.map(|old| old.checkpoint.origin.clone());
    report.decide();
    Ok(report)
}

/// The key history to check signatures with: the ledger's own, unless it starts from another key than the reviewer's.
fn trusted_keys(options: &Options, seen: &walk::WalkSummary, report: &mut Report) -> Option<KeyHistory> {
    match (&options.key, &seen.permanent.keys) {
        (Some(given), Some(own)) if own.first() != given => {
            let cause = if own.keys().any(|(key, _)| key == given) {
                format!(
                    "the given key is a later one; verification starts from the first, which this ledger says is {}",
                    own.first()
                )
            } else {
                format!("this ledger was started with the key {}, not with the given one", own.first())
            };
            report.add(DamageKind::Signature, cause);
            None
        }
        (_, Some(own)) => Some(own.clone()),
        (_, None) => {
            if seen.newer_format.is_none() {
                report
                    .add(DamageKind::Signature, "the record that names the ledger's key is lost, and no key was given");
            }
            None
        }
    }
}

/// Checks the folder's own checkpoint, and returns the blocks that it covers.
fn check_own(
    checkpoint: &SignedCheckpoint,
    keys: &KeyHistory,
    seen: &walk::WalkSummary,
    report: &mut Report,
) -> Ranges {
    if let Err(cause) = keys.check(checkpoint) {
        report.add(DamageKind::Signature, format!("the checkpoint {cause}")).in_checkpoint();
        return Ranges::default();
    }
    if checkpoint.note().signature_count() != 1 || checkpoint.note().text().lines().count() != 3 {
        report.add(DamageKind::Checkpoint, "the checkpoint has lines added to it").in_checkpoint();
    }
    seen.blocks_under(checkpoint).unwrap_or_else(|| {
        let cause = "the blocks do not hash to the signed root, so the signature covers none of them";
        report.add(DamageKind::Root, cause).in_checkpoint();
        Ranges::default()
    })
}

/// Checks an outside checkpoint, and returns the blocks that it covers if it is from this history.
fn check_outside(
    name: &str,
    checkpoint: &SignedCheckpoint,
    keys: &KeyHistory,
    seen: &walk::WalkSummary,
    report: &mut Report,
) -> Option<Ranges> {
    let size = checkpoint.size;
    if let Err(cause) = keys.check(checkpoint) {
        // A rollback can also cut off the rotation that brought in this checkpoint's key.
        let hint = if checkpoint.origin != keys.first().name() {
            ": either it is the wrong file, or this is not the ledger that it was kept from"
        } else if size > seen.size {
            ", and covers more blocks than are here: the ledger may have been rolled back"
        } else {
            ""
        };
        report.add(DamageKind::Signature, format!("{name} {cause}{hint}"));
    } else if size > seen.size {
        let cause =
            format!("{name} covers {size} blocks and only {} are here: the end was cut off or rolled back", seen.size);
        report.add(DamageKind::Rollback, cause).span = Some(Span::of_blocks(seen.size..size));
    } else if let Some(blocks) = seen.blocks_under(checkpoint) {
        return Some(blocks);
    } else if seen.has_root_at(size) {
        // The two histories are the same up to the largest outside checkpoint that fits.
        let agreed = seen.agreed_below(size);
        let cause = format!("{name} signs other blocks than these: history was rewritten or forked within this range");
        report.add(DamageKind::Fork, cause).span = Some(Span::of_blocks(agreed..size));
    } else {
        report.notices.push(format!("{name} could not be compared, because blocks before it are missing"));
    }
    None
}

fn check_quorum(policy: &WitnessPolicy, checkpoints: &[&SignedCheckpoint], report: &mut Report) {
    report.cosigned = policy.cosigned(checkpoints);
    report.witnessed_blocks = policy.quorum_blocks(&report.cosigned);
    if report.cosigned.len() < policy.quorum {
        let cause =
            format!("{} of the witnesses cosigned this history, and {} must", report.cosigned.len(), policy.quorum);
        report.add(DamageKind::Quorum, cause);
    }
}

/// The checkpoints under `cosigned/` that a trusted witness really cosigned.
fn stored_cosigned(dir: &DataDir, policy: &WitnessPolicy) -> Vec<SignedCheckpoint> {
    let mut stored = read_cosigned(dir);
    stored.retain(|checkpoint| policy.witnesses.iter().any(|key| checkpoint.note().cosigned_at(key).is_some()));
    stored
}

/// The checkpoints under `cosigned/`, unchecked. One that cannot be read is left out.
pub fn read_cosigned(dir: &DataDir) -> Vec<SignedCheckpoint> {
    let paths = dir.list(&dir.cosigned()).unwrap_or_default();
    paths.iter().filter_map(|path| dir.read_checkpoint_at(path).ok()).collect()
}
