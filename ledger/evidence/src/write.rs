use std::cell::RefCell;
use std::io::{self, Write};

use data_encoding::BASE64;
use serde::{Serialize, Serializer};
use serde_json::ser::{Formatter, PrettyFormatter};
use serde_json::value::RawValue;
use tollbook_ledger::{BlockTree, Error, Hash, Header, Ledger, Ranges, Result, SignedCheckpoint, StoredBlock};

use crate::completeness::{MAX_QUIET_BLOCKS, PartProof, Proof, is_quiet};
use crate::{Earlier, Evidence, Included, ProvedBlock, Subject, format_for};

/// What a commitment lists of one run.
pub struct ListProof {
    /// The `seq` of the commitment's record.
    pub commitment: u64,
    /// The commitment's `as_of`.
    pub as_of: u64,
    pub key: Hash,
    pub erased: Ranges,
    pub parts: Vec<PartProof>,
}

/// A list whose items are made as they are written.
struct Streamed<I>(RefCell<I>);

/// Writes the evidence for the records in `seqs`, a block at a time, and returns those that are left out because they were removed.
/// It is linked by consistency proofs to each of `earlier`. After an error, what was written is of no use.
pub fn write(
    ledger: &Ledger,
    subject: Subject,
    seqs: &Ranges,
    list: Option<ListProof>,
    earlier: &[SignedCheckpoint],
    out: &mut impl Write,
) -> Result<Ranges> {
    let tree = ledger.tree();
    let link = |checkpoint: &SignedCheckpoint| {
        let on_this_history =
            ledger.keys().check(checkpoint).is_ok() && tree.root_at(checkpoint.size)? == Some(checkpoint.root);
        match tree.prove_consistency(checkpoint.size)?.filter(|_| on_this_history) {
            Some(proof) => Ok(Earlier { checkpoint: checkpoint.clone(), proof }),
            None => {
                Err(Error::Damaged(format!("the checkpoint of {} blocks is not part of this ledger", checkpoint.size)))
            }
        }
    };
    let (mut proved, mut failure) = (Ranges::default(), None);
    let blocks = ledger
        .blocks_holding(seqs, None)
        .map(|block| prove(ledger, &tree, &block?, seqs))
        .map_while(|block| block.map_err(|cause| failure = Some(cause)).ok())
        .filter(|block| !block.records.is_empty())
        .inspect(|block| block.records.iter().for_each(|record| proved.insert(record.seq..record.seq + 1)));
    let evidence = Evidence {
        format: format_for(list.is_some()).into(),
        subject,
        keys: ledger.keys().clone(),
        checkpoint: ledger.checkpoint().clone(),
        earlier_checkpoints: earlier.iter().map(link).collect::<Result<_>>()?,
        blocks: Streamed(blocks.into()),
        completeness: list.map(|list| prove_completeness(ledger, &tree, list)).transpose()?,
    };
    evidence
        .serialize(&mut serde_json::Serializer::with_formatter(&mut *out, Layout::default()))
        .map_err(io::Error::from)
        .and_then(|()| out.write_all(b"\n"))
        .map_err(|cause| Error::Invalid(format!("cannot write the evidence: {cause}")))?;
    drop(evidence);
    failure.map_or_else(|| Ok(seqs.without(&proved)), Err)
}

fn prove_completeness(ledger: &Ledger, tree: &BlockTree, list: ListProof) -> Result<Proof> {
    let ListProof { commitment, as_of, key, erased, parts } = list;
    let block_with = |seq| ledger.block_with(seq)?.ok_or_else(|| Error::Damaged(format!("record {seq} is missing")));
    let mut last = block_with(as_of.saturating_sub(1))?;
    let mut headers = vec![encoded(last.header())];
    for block in ledger.blocks_in(last.header().number() + 1..u64::MAX, None).take(MAX_QUIET_BLOCKS) {
        let Some(block) = Some(block?).filter(|block| is_quiet(block.header())) else { break };
        headers.push(encoded(block.header()));
        last = block;
    }
    let commitment = prove(ledger, tree, &block_with(commitment)?, &(commitment..commitment + 1).into())?;
    let without_records = |block: Result<StoredBlock>| {
        let header = block?.frame.header;
        Ok(ProvedBlock { header: encoded(&header), proof: tree.prove_inclusion(&header)?, records: Vec::new() })
    };
    let erased_blocks = ledger.blocks_holding(&erased, None).map(without_records).collect::<Result<_>>()?;
    Ok(Proof {
        commitment,
        key,
        erased,
        erased_blocks,
        parts,
        headers,
        last_header_proof: tree.prove_inclusion(last.header())?,
    })
}

fn prove(ledger: &Ledger, block_tree: &BlockTree, block: &StoredBlock, seqs: &Ranges) -> Result<ProvedBlock> {
    let (header, body) = (block.header(), ledger.read(block)?);
    let (tree, held) = (body.tree(), header.seqs());
    if tree.root_at(held.end - held.start) != Some(header.records_root) {
        return Err(block.frame.damaged("its records do not match the root in its header"));
    }
    let mut records = Vec::new();
    for seq in seqs.within(&held).flatten() {
        let Some((record, salt)) = body.salted(seq) else { continue };
        let json = String::from_utf8(record.json.unwrap_or_default().to_vec()).ok();
        let json = json.and_then(|json| RawValue::from_string(json).ok());
        records.push(Included {
            seq,
            type_name: record.type_name.into(),
            record: json.ok_or_else(|| block.frame.damaged(format!("record {seq} is not JSON")))?,
            salt: BASE64.encode(&salt),
            proof: tree.prove_inclusion(seq - held.start, held.end - held.start).unwrap_or_default(),
        });
    }
    Ok(ProvedBlock { header: encoded(header), proof: block_tree.prove_inclusion(header)?, records })
}

fn encoded(header: &Header) -> String {
    BASE64.encode(&header.to_bytes())
}

impl<I: Iterator<Item: Serialize>> Serialize for Streamed<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(&mut *self.0.borrow_mut())
    }
}

/// Indented JSON in which a list of hashes takes one line, so that the records are what a reader sees.
#[derive(Default)]
struct Layout {
    pretty: PrettyFormatter<'static>,
}

impl Formatter for Layout {
    fn begin_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.pretty.begin_object(out)
    }

    fn end_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.pretty.end_object(out)
    }

    fn begin_object_key<W: Write + ?Sized>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.pretty.begin_object_key(out, first)
    }

    fn begin_object_value<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.pretty.begin_object_value(out)
    }

    fn end_object_value<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.pretty.end_object_value(out)
    }
}
