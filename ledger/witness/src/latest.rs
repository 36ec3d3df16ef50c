//! Asking a witness what it has cosigned, with only the `POST /add-checkpoint` that every witness has.

use anyhow::{Result, bail};
use tollbook_ledger::verify::Options;
use tollbook_ledger::{DataDir, Error, ExternalCheckpoint, Ledger, SignedCheckpoint};

use crate::client::{Divergence, Witness, call, each_witness, request_cosignature, stored_path, with_cosignature};
use crate::protocol::{AddCheckpoint, origin_hash};

/// The checkpoints that the witnesses hold. An unreachable witness must not stop collection, so it is only a warning.
pub fn external_checkpoints(
    data: &DataDir,
    witnesses: &[Witness],
    warn: impl Fn(&str),
) -> Result<Vec<ExternalCheckpoint>> {
    let has_any = !witnesses.is_empty() && !data.is_spool();
    let Some(own) = has_any.then(|| data.read_checkpoint().ok()).flatten() else { return Ok(Vec::new()) };
    let mut external_checkpoints = Vec::new();
    for (name, answer) in each_witness(witnesses, |witness| external_checkpoint(data, witness)) {
        match answer {
            Ok(external_checkpoint) => external_checkpoints.push(external_checkpoint),
            Err(cause) => match cause.downcast_ref() {
                Some(Divergence::OtherHistory { seen, .. }) => {
                    bail!(Error::WouldFork { size: own.size, seen: *seen, holder: format!("witness {name}") })
                }
                _ => warn(&format!("cannot ask witness {name} whether this copy is the newest: {cause:#}")),
            },
        }
    }
    Ok(external_checkpoints)
}

/// What one witness holds. A size beyond this copy's is not an error here, since another writer may have committed.
pub fn external_checkpoint(data: &DataDir, witness: &Witness) -> Result<ExternalCheckpoint> {
    let (size, root) = match last_cosigned(data, witness) {
        Ok(checkpoint) => (checkpoint.size, Some(checkpoint.root)),
        Err(cause) => match cause.downcast_ref() {
            Some(Divergence::Ahead { seen, .. }) => (*seen, None),
            _ => return Err(cause),
        },
    };
    Ok(ExternalCheckpoint { holder: format!("witness {}", witness.key.name()), size, root })
}

/// Adds each witness's own checkpoint to `options`. The operator cannot change it, so it anchors the verification.
pub fn add_anchors(options: &mut Options, data: &DataDir, witnesses: &[Witness], warn: impl Fn(&str)) {
    for (name, answer) in each_witness(witnesses, |witness| fetch_checkpoint(data, witness)) {
        let name = format!("the checkpoint of witness {name}");
        match answer {
            Ok(checkpoint) => options.checkpoints.push((name, checkpoint)),
            Err(cause) => warn(&format!("cannot fetch {name}: {cause:#}")),
        }
    }
}

/// A checkpoint that the witness holds. Its published one is preferred, since that shows best where a copy differs.
fn fetch_checkpoint(data: &DataDir, witness: &Witness) -> Result<SignedCheckpoint> {
    published(witness, &data.read_checkpoint()?.origin)?.map_or_else(|| last_cosigned(data, witness), Ok)
}

/// Offers this copy's checkpoint with an old size of 0. A witness that has cosigned before answers 409 with
/// its size. The error is a [`Divergence`] if this copy does not contain what the witness holds.
fn last_cosigned(data: &DataDir, witness: &Witness) -> Result<SignedCheckpoint> {
    let own = data.read_checkpoint()?;
    let request = AddCheckpoint { old_size: 0, proof: Vec::new(), checkpoint: own.clone() };
    let old_size = match call(witness, "add-checkpoint", Some(request.to_string()))? {
        (200, lines) => return with_cosignature(&own, &lines, witness),
        (409, size) => size.trim().parse().unwrap_or(0),
        // A witness that was given a newer key refuses this copy's, and may still publish what it holds.
        (403, _) => match published(witness, &own.origin)? {
            Some(checkpoint) => return Ok(checkpoint),
            None => 0,
        },
        (404, _) => bail!("it does not know this ledger, or its URL is wrong"),
        (status, _) => bail!("it answered {status}"),
    };
    if old_size > own.size {
        bail!(Divergence::Ahead { seen: old_size, own: own.size });
    }
    // A witness cosigns one root at each size. Without its cosignature at this one, only a proof can compare the roots.
    match SignedCheckpoint::read(&stored_path(data, witness)) {
        Ok(stored) if stored.size == old_size && is_cosigned(&stored, witness, &own.origin) => Ok(stored),
        _ => request_cosignature(&Ledger::open(data)?, witness, old_size, 1),
    }
}

/// The checkpoint from the optional GET, which may be stale. `None` does not mean that the witness has seen nothing.
fn published(witness: &Witness, origin: &str) -> Result<Option<SignedCheckpoint>> {
    let (_, text) = call(witness, &format!("{}/checkpoint", origin_hash(origin)), None)?;
    Ok(text.parse().ok().filter(|checkpoint| is_cosigned(checkpoint, witness, origin)))
}

fn is_cosigned(checkpoint: &SignedCheckpoint, witness: &Witness, origin: &str) -> bool {
    checkpoint.origin == origin && checkpoint.note().cosigned_at(&witness.key).is_some()
}
