//! Summaries, the index and shared blocks, from the writer through to the reader.

use std::fs;

use super::*;
use crate::control::Authority;
use crate::header::tree_leaf;
use crate::index::Indexer;
use crate::merkle::{Rfc6962, Tree};
use crate::verify::{Options, Verdict, verify};
use crate::{Hash, KeysDir, Ranges, StoredBlock};

const CLASSES: [Class; 6] = [Class::Permanent, Class::State, Class::Manifest, Class::Events, Class::Runs, Class::Notes];

struct Sample {
    folder: tempfile::TempDir,
    data: DataDir,
}

/// All that a reader can learn.
#[derive(Debug, PartialEq)]
struct Answers {
    keys: KeyHistory,
    removed: Ranges,
    records: [Vec<(u64, u64)>; 6],
    /// For some blocks: the root up to there, its consistency proof, and the block's inclusion proof.
    proofs: Vec<[Vec<Hash>; 3]>,
}

impl Sample {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let data = DataDir::new(folder.path().join("data"));
        Writer::create(&data, &KeysDir::new(folder.path().join("keys")), "log.test", None).unwrap();
        Self { folder, data }
    }

    /// Three closed segments with blocks of every class, and a key rotation in the second.
    fn with_segments(prepare: impl Fn(&mut Writer)) -> Self {
        let sample = Self::new();
        let mut writer = sample.writer();
        prepare(&mut writer);
        for segment in 0..3 {
            for number in 0..37 + segment {
                let class = if number % 2 == 0 { Class::Events } else { CLASSES[number / 2 % 6] };
                writer.append_record(class, "number", &number).unwrap();
            }
            if segment == 1 {
                writer.rotate_key().unwrap();
            }
            writer.close_segment().unwrap();
        }
        sample
    }

    fn writer(&self) -> Writer {
        Writer::open(&self.data, &KeysDir::new(self.folder.path().join("keys")), &[]).unwrap()
    }

    fn ledger(&self) -> Ledger {
        Ledger::open(&self.data).unwrap()
    }

    fn index_files(&self) -> Vec<(PathBuf, Vec<u8>)> {
        durable::list(&self.data.index())
            .unwrap()
            .into_iter()
            .map(|path| (path.clone(), fs::read(path).unwrap()))
            .collect()
    }

    fn verdict(&self) -> Verdict {
        verify(&self.data, &Options { deep: true, ..Options::default() }, &|_| ()).unwrap().verdict
    }
}

fn answers(ledger: &Ledger) -> Answers {
    let tree = ledger.tree();
    let prove = |block: &StoredBlock| {
        let size = block.header().number + 1;
        let (root, consistency) =
            (tree.root_at(size).unwrap().unwrap(), tree.prove_consistency(size).unwrap().unwrap());
        [vec![root], consistency, tree.prove_inclusion(block.header()).unwrap()]
    };
    Answers {
        keys: ledger.keys().clone(),
        removed: ledger.removed_since(0).unwrap(),
        records: CLASSES.map(|class| numbers(ledger, class).unwrap()),
        proofs: blocks(ledger).iter().step_by(13).map(prove).collect(),
    }
}

fn numbers(ledger: &Ledger, class: Class) -> Result<Vec<(u64, u64)>> {
    Ok(ledger.collect(class, "number")?.into_iter().map(|(seq, _, number)| (seq, number)).collect())
}

fn blocks(ledger: &Ledger) -> Vec<StoredBlock> {
    ledger.blocks_in(0..u64::MAX, None).map(Result::unwrap).collect()
}

fn authority() -> Authority {
    Authority { by: "test".into(), reason: "test".into() }
}

fn remove_some(writer: &mut Writer) {
    writer.order_erasure((3..4).into(), authority(), Vec::new()).unwrap();
    writer.order_pruning((5..9).into(), authority(), Vec::new()).unwrap();
}

#[test]
fn proofs_from_the_index_are_those_of_the_whole_tree() {
    let sample = Sample::with_segments(|_| ());
    let ledger = sample.ledger();
    let (blocks, size, tree) = (blocks(&ledger), ledger.checkpoint().size, ledger.tree());
    let whole = Tree::<Rfc6962>::new(blocks.iter().map(|block| tree_leaf(&block.frame.header_hash)).collect());
    assert_eq!((ledger.headers.listed, blocks.len() as u64), (3, size));
    for (block, number) in blocks.iter().zip(0..) {
        assert_eq!(tree.prove_inclusion(block.header()).ok(), whole.prove_inclusion(number, size));
        assert_eq!(tree.prove_consistency(number).unwrap(), whole.prove_consistency(number, size));
        assert_eq!(tree.root_at(number + 2).unwrap(), whole.root_at(number + 2));
    }
}

#[test]
fn opening_proving_and_reading_one_class_need_no_other_headers_of_a_closed_segment() {
    let sample = Sample::with_segments(|_| ());
    let ledger = sample.ledger();
    let proved = ledger.block(100).unwrap().unwrap();
    let expected = (numbers(&ledger, Class::Notes).unwrap(), ledger.tree().prove_inclusion(proved.header()).unwrap());
    let mut bytes = fs::read(sample.data.segment(0)).unwrap();
    for StoredBlock { frame, .. } in ledger.blocks_in(0..30, Some(Class::Events)).map(Result::unwrap) {
        bytes[frame.offset as usize..frame.end() as usize].fill(0);
    }
    fs::write(sample.data.segment(0), bytes).unwrap();

    let ledger = sample.ledger();
    assert_eq!(
        (numbers(&ledger, Class::Notes).unwrap(), ledger.tree().prove_inclusion(proved.header()).unwrap()),
        expected
    );
    assert!(matches!(numbers(&ledger, Class::Events), Err(Error::Damaged(_))));
    assert_eq!(sample.verdict(), Verdict::Damaged);
}

#[test]
fn no_changed_cut_swapped_or_missing_index_file_changes_an_answer() {
    let sample = Sample::with_segments(|_| ());
    let (expected, files) = (answers(&sample.ledger()), sample.index_files());
    assert_eq!(files.len(), 4);
    for (path, original) in &files {
        let flipped = (0..original.len()).step_by(if original.len() > 500 { 8 } else { 4 }).map(|at| {
            let mut changed = original.clone();
            changed[at + if original.len() > 500 { 7 } else { 3 }] ^= 1;
            changed
        });
        let cut = [0, 1, 2].map(|thirds| original[..original.len() * thirds / 3].to_vec());
        for changed in flipped.chain(cut).chain(files.iter().map(|(_, other)| other.clone())) {
            fs::write(path, changed).unwrap();
            assert_eq!(answers(&sample.ledger()), expected, "{}", path.display());
        }
        fs::remove_file(path).unwrap();
        assert_eq!(answers(&sample.ledger()), expected);
        drop(sample.writer());
        assert_eq!(sample.index_files(), files);
    }
}

#[test]
fn an_index_that_consistently_hides_a_class_is_not_believed() {
    let sample = Sample::with_segments(|_| ());
    let ledger = sample.ledger();
    let expected = answers(&ledger);
    for hidden in CLASSES {
        let (mut indexer, mut summaries) = (Indexer::default(), Vec::new());
        for numbers in ledger.segments().take(3) {
            for mut block in ledger.blocks_of_segment(numbers.start).unwrap() {
                if block.header().class() == Some(hidden) && numbers.start > 0 {
                    block.frame.header.class = u8::MAX;
                }
                indexer.add(&block.frame);
            }
            let (summary, index) = indexer.finish();
            summaries.extend(summary.to_bytes());
            fs::write(sample.data.segment_index(numbers.start), index).unwrap();
        }
        fs::write(sample.data.summaries(), summaries).unwrap();
        assert_eq!(answers(&sample.ledger()), expected, "{hidden:?}");
    }
}

#[test]
fn a_self_consistent_block_that_was_never_signed_is_refused_in_a_closed_segment() {
    let sample = Sample::with_segments(|_| ());
    let mut frame = sample.ledger().blocks_of(Class::Notes).next().unwrap().unwrap().frame;
    frame.header.time_ns += 1;
    let prefix = crate::segment::Frame::prefix(&frame.header, frame.form, frame.stored_len);
    let mut bytes = fs::read(sample.data.segment(0)).unwrap();
    bytes[frame.offset as usize..][..prefix.len()].copy_from_slice(&prefix);
    fs::write(sample.data.segment(0), bytes).unwrap();
    assert!(matches!(numbers(&sample.ledger(), Class::Notes), Err(Error::Damaged(_))));
}

#[test]
fn false_summaries_that_the_key_holder_seals_are_damage() {
    assert_eq!(Sample::with_segments(|_| ()).verdict(), Verdict::Unanchored);
    let sample = Sample::with_segments(|writer| writer.tip.summaries = Some(Hash([1; 32])));
    assert_eq!(sample.verdict(), Verdict::Damaged);
}

#[test]
fn a_ledger_with_no_sealed_summaries_gains_them_at_its_next_write() {
    let sample = Sample::with_segments(|writer| writer.tip.summaries = None);
    let before = sample.ledger();
    assert_eq!(before.headers.listed, 0);
    sample.writer().commit().unwrap();
    assert!(before.is_current());

    let mut writer = sample.writer();
    writer.append_record(Class::Notes, "other", &0).unwrap();
    writer.commit().unwrap();
    let after = sample.ledger();
    assert_eq!((after.headers.listed, sample.verdict()), (4, Verdict::Unanchored));
    assert_eq!(answers(&after).records, answers(&before).records);
    assert_eq!(answers(&before.caught_up().unwrap()), answers(&after));
}

#[test]
fn a_removal_leaves_a_current_index_and_a_stale_one_is_harmless() {
    let sample = Sample::with_segments(|_| ());
    let (unaware, stale) = (sample.ledger(), sample.index_files());
    let mut writer = sample.writer();
    remove_some(&mut writer);
    let during = sample.ledger();
    let expected = answers(&during);
    assert_eq!(expected.removed, Ranges::from_iter([3..4, 5..9]));
    writer.apply_removals().unwrap();
    assert_eq!(answers(&during), expected);
    writer.finish_removal().unwrap();
    assert!(matches!(numbers(&unaware, Class::Events), Err(Error::Changed)));
    assert!(unaware.caught_up().is_none());

    let updated = sample.index_files();
    drop(writer);
    durable::remove(&sample.data.index()).unwrap();
    drop(sample.writer());
    assert_eq!(sample.index_files(), updated);
    assert_ne!(updated[0], stale[0]);
    stale.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    assert_eq!(answers(&sample.ledger()).records, expected.records);
}

#[test]
fn a_segment_of_small_blocks_is_closed_by_their_number() {
    let sample = Sample::new();
    let (mut writer, block) = (sample.writer(), single(Class::Events, "number", &0).unwrap().remove(0));
    for count in [SEGMENT_BLOCKS as usize - 2, 1, 1] {
        writer.append(vec![block.clone(); count]).unwrap();
        writer.commit().unwrap();
    }
    let ledger = sample.ledger();
    assert_eq!(Vec::from_iter(ledger.segments()), [0..SEGMENT_BLOCKS, SEGMENT_BLOCKS..SEGMENT_BLOCKS + 2]);
    assert_eq!(ledger.headers.listed, 1);
}

#[test]
fn small_blocks_of_events_share_one_and_keep_their_numbers() {
    let sample = Sample::new();
    let mut writer = sample.writer();
    writer.share_blocks();
    let classes = [Class::Events, Class::Events, Class::Events, Class::Runs, Class::Runs, Class::Events, Class::Events];
    let seqs = classes.iter().zip(0..).map(|(class, number)| (writer.append_record(*class, "number", &number), number));
    let seqs: Vec<(u64, u64)> = seqs.map(|(seq, number)| (seq.unwrap(), number)).collect();
    for (seq, number) in &seqs {
        let (_, body) = writer.read_block_with(*seq, 0, 0).unwrap().unwrap();
        let record = body.records().find(|record| record.seq == *seq).unwrap();
        assert_eq!(record.parse("number").unwrap(), Some(*number));
    }
    writer.commit().unwrap();
    (7..9).for_each(|number| _ = writer.append_record(Class::Events, "other", &number).unwrap());
    writer.commit().unwrap();

    let ledger = sample.ledger();
    assert_eq!(blocks(&ledger).iter().map(|block| block.header().count).collect::<Vec<_>>(), [1, 3, 1, 1, 2, 1, 1]);
    assert_eq!(numbers(&ledger, Class::Events).unwrap(), [&seqs[..3], &seqs[5..]].concat());
    assert_eq!(sample.verdict(), Verdict::Unanchored);
}
