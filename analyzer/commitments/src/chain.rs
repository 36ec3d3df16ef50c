//! A commitment's record has only the parts in which it differs from an earlier one, its base. This finds the rest.

use tollbook_evidence::commitment::{Commitment, Part};
use tollbook_ledger::{Class, Error, Ledger, Ranges, Result, StoredBlock};

/// A commitment, after its base, that one's base, and so on.
#[derive(Default)]
pub(crate) struct Chain(Vec<Link>);

pub(crate) struct Link {
    pub seq: u64,
    pub commitment: Commitment,
    /// All its parts, in order.
    pub parts: Vec<Part>,
}

impl Chain {
    /// That of the ledger's newest commitment. It is empty if there is none that this version can use.
    pub(crate) fn newest(ledger: &Ledger) -> Result<Self> {
        Self::ending_in(ledger, ledger.blocks_of(Class::Commitments).next_back().transpose()?)
    }

    fn ending_in(ledger: &Ledger, mut block: Option<StoredBlock>) -> Result<Self> {
        let mut records = Vec::new();
        while let Some(found) = block.take() {
            let Some((seq, Ok(commitment))) = commitments_in(ledger, &found)?.pop() else { break };
            if let Some(base) = commitment.base.filter(|base| *base < found.header().seqs().start) {
                block = ledger.blocks_holding(&(base..base + 1).into(), Some(Class::Commitments)).next().transpose()?;
            }
            records.push((seq, commitment));
        }
        let mut chain = Self::default();
        let is_whole = records.into_iter().rev().all(|(seq, commitment)| chain.push(seq, commitment).is_some());
        Ok(if is_whole { chain } else { Self::default() })
    }

    pub(crate) fn last(&self) -> Option<&Link> {
        self.0.last()
    }

    /// Makes this the chain of a later commitment. `None`, and no change, unless its base is here and its parts give its root.
    pub(crate) fn push(&mut self, seq: u64, commitment: Commitment) -> Option<&Link> {
        let depth = commitment.base.map_or(Some(0), |base| Some(self.0.iter().position(|it| it.seq == base)? + 1))?;
        let own: Ranges = commitment.parts.iter().map(Part::seqs).collect();
        let inherited = self.parts_at(depth).iter().filter(|part| !own.overlaps(&part.seqs()));
        let mut parts: Vec<Part> = inherited.chain(&commitment.parts).copied().collect();
        parts.sort_by_key(|part| part.start);
        (commitment.as_of <= seq && commitment.has_parts(&parts)).then_some(())?;
        self.0.truncate(depth);
        self.0.push(Link { seq, commitment, parts });
        self.0.last()
    }

    /// The base for a new commitment with `parts`, and those that its record must then have.
    ///
    /// A base has over twice as many parts of its own, so a chain's length grows with the logarithm of their number.
    pub(crate) fn base_for(&self, parts: &[Part]) -> (Option<u64>, Vec<Part>) {
        let own_parts = |depth| {
            let inherited: foldhash::HashSet<&Part> = self.parts_at(depth).iter().collect();
            Vec::from_iter(parts.iter().filter(|part| !inherited.contains(part)).copied())
        };
        let with_base = |(at, link): (usize, &Link)| {
            Some((Some(link.seq), own_parts(at + 1))).filter(|(_, own)| link.commitment.parts.len() > 2 * own.len())
        };
        self.0.iter().enumerate().rev().find_map(with_base).unwrap_or_else(|| (None, parts.to_vec()))
    }

    fn parts_at(&self, depth: usize) -> &[Part] {
        self.0[..depth].last().map_or(&[], |link| &link.parts)
    }
}

/// The `seq`s of the commitments that must stay when the records before `first_kept` are pruned.
pub fn needed_commitments(ledger: &Ledger, first_kept: u64) -> Result<Ranges> {
    // Each later chain starts with a part of this one.
    let chain = match ledger.blocks_since(first_kept, Class::Commitments).next().transpose()? {
        Some(first) => Chain::ending_in(ledger, Some(first))?,
        None => Chain::newest(ledger)?,
    };
    Ok(chain.0.iter().map(|link| link.seq).collect())
}

/// Each commitment of a block, after its `seq`, or why this version cannot read it.
pub(crate) fn commitments_in(ledger: &Ledger, block: &StoredBlock) -> Result<Vec<(u64, Result<Commitment>)>> {
    let of_this_version = |commitment: Commitment| match commitment.version {
        Commitment::VERSION => Ok(commitment),
        version => Err(Error::Invalid(format!("its version, {version}, needs a newer Tollbook"))),
    };
    let body = ledger.read(block)?;
    let parsed = body.records().filter_map(|it| Some((it.seq, it.parse(Commitment::TYPE).transpose()?)));
    Ok(parsed.map(|(seq, parsed)| (seq, parsed.and_then(of_this_version))).collect())
}

#[cfg(test)]
mod tests {
    use tollbook_ledger::Hash;

    use super::*;

    #[test]
    fn chains_stay_short_and_records_small_however_many_parts_there_are() {
        let part = |start, end| Part { start, end, leaves: 1, root: Hash::default() };
        let (mut chain, mut written) = (Chain::default(), 0);
        for as_of in 1..=2000 {
            let parts: Vec<Part> = (0..as_of).step_by(4).map(|start| part(start, as_of.min(start + 4))).collect();
            let ((base, own), root) = (chain.base_for(&parts), Part::root_of_all(&parts));
            written += own.len();
            let commitment = Commitment { version: 1, as_of, root, erased: 0, pruned_before: 0, base, parts: own };
            assert!(chain.push(as_of, commitment).unwrap().parts == parts);
            assert!(chain.0.len() <= 9);
        }
        assert!(written < 2000 * 6, "{written}");
    }
}
