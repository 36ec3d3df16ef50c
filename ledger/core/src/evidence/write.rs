use std::io::{self, Write};

use data_encoding::BASE64;
use serde_json::ser::{Formatter, PrettyFormatter};
use serde_json::value::RawValue;

use super::{Earlier, Evidence, FORMAT, Included, ProvedBlock, Subject};
use crate::error::{Error, Result};
use crate::{BlockTree, Ledger, Ranges, SignedCheckpoint, StoredBlock};

/// Writes the evidence for the records in `seqs`, and returns those that are left out because they were removed.
/// It is linked by consistency proofs to each of `earlier`.
pub fn write(
    ledger: &Ledger,
    subject: Subject,
    seqs: &Ranges,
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
    let mut blocks = Vec::new();
    for block in ledger.blocks_holding(seqs, None) {
        blocks.extend(prove(ledger, &tree, &block?, seqs)?);
    }
    let proved = blocks.iter().flat_map(|block| &block.records).map(|record| record.seq).collect();
    let evidence = Evidence {
        format: FORMAT.into(),
        subject,
        keys: ledger.keys().clone(),
        checkpoint: ledger.checkpoint().clone(),
        earlier_checkpoints: earlier.iter().map(link).collect::<Result<_>>()?,
        blocks,
    };
    serde::Serialize::serialize(&evidence, &mut serde_json::Serializer::with_formatter(&mut *out, Layout::default()))
        .map_err(io::Error::from)
        .and_then(|()| out.write_all(b"\n"))
        .map_err(|cause| Error::Invalid(format!("cannot write the evidence: {cause}")))?;
    Ok(seqs.without(&proved))
}

fn prove(ledger: &Ledger, block_tree: &BlockTree, block: &StoredBlock, seqs: &Ranges) -> Result<Option<ProvedBlock>> {
    let (header, body) = (block.header(), ledger.read(block)?);
    let (tree, count) = (body.tree(), u64::from(header.count));
    if tree.root_at(count) != Some(header.records_root) {
        return Err(block.frame.damaged("its records do not match the root in its header"));
    }
    let mut records = Vec::new();
    for seq in seqs.within(&header.seqs()).flatten() {
        let Some((record, salt)) = body.salted(seq) else { continue };
        let json = String::from_utf8(record.json.unwrap_or_default().to_vec()).ok();
        let json = json.and_then(|json| RawValue::from_string(json).ok());
        records.push(Included {
            seq,
            type_name: record.type_name.into(),
            record: json.ok_or_else(|| block.frame.damaged(format!("record {seq} is not JSON")))?,
            salt: BASE64.encode(&salt),
            proof: tree.prove_inclusion(seq - header.first_seq, count).unwrap_or_default(),
        });
    }
    let proof = block_tree.prove_inclusion(header)?;
    Ok((!records.is_empty()).then(|| ProvedBlock { header: BASE64.encode(&header.to_bytes()), proof, records }))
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
