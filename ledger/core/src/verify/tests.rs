//! Each way of tampering, on a small ledger that has been rotated, erased and pruned.

use std::fs;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{DamageKind as Kind, *};
use crate::control::Authority;
use crate::durable;
use crate::header::tree_leaf;
use crate::merkle::{Frontier, Rfc6962};
use crate::segment::{Form, Frame, Segment};
use crate::{Batch, Checkpoint, Class, Hash, KeysDir, Ledger, SigningKey, Writer};

struct Sample {
    folder: tempfile::TempDir,
    data: DataDir,
    options: Options,
}

/// A block as it lies in its file.
struct Stored {
    path: PathBuf,
    frame: Frame,
    bytes: Vec<u8>,
}

impl Sample {
    /// Three commits of three events each, in one segment.
    fn plain() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let data = DataDir::new(folder.path().join("data"));
        let key = Writer::create(&data, &KeysDir::new(folder.path().join("keys")), "log.test", None).unwrap();
        let mut sample = Self { folder, data, options: Options { key: Some(key), ..Options::default() } };
        (0..3).for_each(|round| sample.add(round));
        sample
    }

    fn eventful() -> Self {
        let mut sample = Self::plain();
        let mut writer = sample.writer();
        let authority = || Authority { by: "test".into(), reason: "test".into() };
        writer.rotate_key().unwrap();
        writer.order_erasure((5..6).into(), authority(), Vec::new()).unwrap();
        writer.order_pruning((1..2).into(), authority(), Vec::new()).unwrap();
        writer.apply_removals().unwrap();
        drop(writer);
        sample.add(3);
        sample
    }

    fn writer(&self) -> Writer {
        Writer::open(&self.data, &KeysDir::new(self.folder.path().join("keys")), &[]).unwrap()
    }

    /// Commits, and keeps the checkpoint outside.
    fn add(&mut self, round: u32) {
        let (mut writer, mut batch) = (self.writer(), Batch::new(Class::Events));
        (0..3).for_each(|number| batch.push("event", &[round, number]).unwrap());
        writer.append(batch.finish().unwrap()).unwrap();
        self.options.checkpoints = vec![("kept".into(), writer.commit().unwrap().clone())];
    }

    fn signing_key(&self) -> SigningKey {
        let folder = durable::list(&self.folder.path().join("keys/ledgers")).unwrap().remove(0);
        let path = durable::list(&folder)
            .unwrap()
            .into_iter()
            .find(|path| path.extension().is_some_and(|it| it == "key"))
            .unwrap();
        SigningKey::from_private_text(&fs::read_to_string(path).unwrap()).unwrap()
    }

    fn blocks(&self) -> Vec<Stored> {
        let mut blocks = Vec::new();
        for first in Listing::of(&self.data).unwrap().segments {
            let (segment, bytes, mut offset) =
                (Segment::open(&self.data, first).unwrap(), fs::read(self.data.segment(first)).unwrap(), 0);
            while let Some(frame) = segment.frame_at(offset).unwrap() {
                let bytes = bytes[offset as usize..frame.end() as usize].to_vec();
                offset = frame.end();
                blocks.push(Stored { path: segment.path.clone(), frame, bytes });
            }
        }
        blocks
    }

    /// Rewrites the only segment as these of its blocks.
    fn arrange(&self, order: &[usize]) {
        let blocks = self.blocks();
        fs::write(&blocks[0].path, order.iter().flat_map(|at| blocks[*at].bytes.clone()).collect::<Vec<u8>>()).unwrap();
    }

    /// What someone with the signing key can do: change a block, and chain and sign everything again.
    fn rewrite(&self, change: impl Fn(&mut crate::Header, &mut Vec<u8>)) {
        let (mut file, mut tree, mut previous) = (Vec::new(), Frontier::<Rfc6962>::default(), Hash::default());
        for Stored { frame: Frame { mut header, .. }, bytes, .. } in self.blocks() {
            let mut body = bytes[crate::segment::FRAME_PREFIX_LEN..].to_vec();
            change(&mut header, &mut body);
            (header.previous, header.body_len, header.body_hash) = (previous, body.len() as u32, Hash::of(&body));
            file.extend(Frame::prefix(&header, Form::Original, header.body_len).into_iter().chain(body));
            previous = header.hash();
            tree.push(tree_leaf(&previous));
        }
        fs::write(self.data.segment(0), file).unwrap();
        let checkpoint = Checkpoint { origin: "log.test".into(), size: tree.size(), root: tree.root().unwrap() };
        fs::write(self.data.checkpoint(), checkpoint.sign(&self.signing_key()).to_string()).unwrap();
    }

    fn report(&self) -> Report {
        verify(&self.data, &self.options, &|_| ()).unwrap()
    }

    fn assert_finds(&self, kind: Kind, blocks: Option<[u64; 2]>) {
        let report = self.report();
        let is_it = |damage: &Damage| damage.kind == kind && damage.span.as_ref().map(|span| span.blocks) == blocks;
        assert!(report.verdict == Verdict::Damaged && report.damage.iter().any(is_it), "{report}");
    }
}

fn append_to(path: &Path, bytes: &[u8]) {
    fs::write(path, [&fs::read(path).unwrap(), bytes].concat()).unwrap();
}

fn held(report: &Report) -> Vec<[u64; 2]> {
    report.holds.iter().map(|span| span.blocks).collect()
}

#[test]
fn a_ledger_is_intact_only_with_both_a_key_and_an_outside_checkpoint() {
    let Sample { data, options, folder: _folder } = Sample::eventful();
    let verdict = |options: &Options| verify(&data, options, &|_| ()).unwrap().verdict;
    assert_eq!(verdict(&Options { deep: true, ..options.clone() }), Verdict::Intact);
    assert_eq!(verdict(&Options { key: None, ..options.clone() }), Verdict::Unanchored);
    assert_eq!(verdict(&Options { checkpoints: Vec::new(), ..options }), Verdict::Unanchored);
}

#[test]
fn every_changed_byte_is_caught_and_placed_in_its_block() {
    let mut sample = Sample::eventful();
    // With no help from outside: the folder's own hashes must do it.
    sample.options = Options::default();
    let blocks = sample.blocks();
    for path in durable::list(&sample.data.ledger()).unwrap() {
        let original = fs::read(&path).unwrap();
        for at in 0..original.len() {
            let mut changed = original.clone();
            changed[at] ^= 1 << (at % 8);
            fs::write(&path, changed).unwrap();
            let report = sample.report();
            assert_eq!(report.verdict, Verdict::Damaged, "byte {at} of {}", path.display());
            if let Some(block) =
                blocks.iter().find(|it| it.path == path && (it.frame.offset..it.frame.end()).contains(&(at as u64)))
            {
                let names_it = |span: &Span| span.blocks().contains(&block.frame.header.number);
                assert!(
                    report.damage.iter().flat_map(|it| &it.span).any(names_it) && !report.holds.iter().any(names_it),
                    "byte {at}: {report}"
                );
            }
        }
        fs::write(&path, original).unwrap();
    }
}

#[test]
fn a_destroyed_header_costs_one_block_and_its_neighbours_bound_it() {
    let sample = Sample::plain();
    let block = sample.blocks().remove(2);
    let mut bytes = fs::read(&block.path).unwrap();
    bytes[block.frame.offset as usize..block.frame.end() as usize].fill(0);
    fs::write(&block.path, bytes).unwrap();
    let report = sample.report();
    assert_eq!(report.damage[0].span.as_ref().map(|span| (span.blocks, span.seq)), Some(([2, 2], [Some(4), Some(6)])));
    assert_eq!(held(&report), [[0, 1], [3, 3]]);
}

#[test]
fn blocks_that_are_removed_repeated_or_reordered_are_caught() {
    for (order, kind, blocks) in [
        (&[0, 1, 3][..], Kind::Missing, Some([2, 2])),
        (&[0, 1, 2], Kind::Missing, Some([3, 3])),
        (&[0, 1, 1, 2, 3], Kind::Misplaced, None),
        (&[0, 2, 1, 3], Kind::Misplaced, None),
    ] {
        let sample = Sample::plain();
        sample.arrange(order);
        sample.assert_finds(kind, blocks);
        assert!(Ledger::open(&sample.data).is_err());
    }
}

#[test]
fn after_a_missing_segment_the_later_ones_still_hold() {
    let mut sample = Sample::plain();
    sample.writer().close_segment().unwrap();
    sample.add(3);
    fs::remove_file(sample.data.segment(0)).unwrap();
    sample.assert_finds(Kind::Missing, Some([0, 3]));
    assert_eq!(held(&sample.report()), [[4, 5]]);
}

#[test]
fn segments_that_are_swapped_or_repeated_are_caught() {
    let sample = Sample::eventful();
    let (firsts, size) = (Listing::of(&sample.data).unwrap().segments, sample.options.checkpoints[0].1.size);
    let [first, second] = [0, 1].map(|at| sample.data.segment(firsts[at]));
    fs::copy(&second, sample.data.segment(size)).unwrap();
    sample.assert_finds(Kind::StrayFile, None);
    fs::rename(&first, &second).unwrap();
    fs::rename(sample.data.segment(size), &first).unwrap();
    sample.assert_finds(Kind::Misplaced, None);
}

#[test]
fn trailing_bytes_are_a_tail_on_the_newest_segment_and_damage_on_a_closed_one() {
    let sample = Sample::eventful();
    append_to(&sample.blocks().pop().unwrap().path, b"half a block");
    assert_eq!((sample.report().verdict, sample.report().uncommitted_bytes), (Verdict::Intact, 12));
    append_to(&sample.data.segment(0), b"x");
    sample.assert_finds(Kind::StrayBytes, None);
}

#[test]
fn a_stray_file_is_caught() {
    let sample = Sample::plain();
    fs::write(sample.data.ledger().join("notes.txt"), "").unwrap();
    sample.assert_finds(Kind::StrayFile, None);
}

#[test]
fn a_block_of_another_ledger_under_the_same_key_is_caught() {
    let sample = Sample::plain();
    let (own, checkpoint) = (sample.blocks(), fs::read(sample.data.checkpoint()).unwrap());
    sample.rewrite(|header, _| header.ledger_id = [9; 16]);
    let foreign = sample.blocks().remove(2);
    fs::write(&own[0].path, [&own[0].bytes[..], &own[1].bytes, &foreign.bytes, &own[3].bytes].concat()).unwrap();
    fs::write(sample.data.checkpoint(), checkpoint).unwrap();
    assert!(sample.report().damage.iter().any(|damage| damage.cause.contains("another ledger")));
    assert_eq!(held(&sample.report()), [[0, 1], [3, 3]]);
}

#[test]
fn a_stripped_signature_another_key_and_a_retired_key_are_caught() {
    let mut sample = Sample::plain();
    let retired = sample.signing_key();
    sample.writer().rotate_key().unwrap();
    sample.add(3);
    let genuine = sample.data.read_checkpoint().unwrap();
    let stranger = SigningKey::generate("log.test", crate::KeyRole::Ledger).unwrap();
    for (text, kind) in [
        (genuine.note().text().to_owned(), Kind::Checkpoint),
        ((*genuine).clone().sign(&stranger).to_string(), Kind::Signature),
        ((*genuine).clone().sign(&retired).to_string(), Kind::Signature),
    ] {
        fs::write(sample.data.checkpoint(), text).unwrap();
        sample.assert_finds(kind, None);
    }
    let other = Sample::plain();
    Sample { options: Options { key: sample.options.key, ..Options::default() }, ..other }
        .assert_finds(Kind::Signature, None);
}

#[test]
fn a_rollback_and_a_rewrite_with_the_real_key_are_caught_by_an_outside_checkpoint() {
    let mut sample = Sample::plain();
    let (bytes, early) = (fs::read(sample.data.segment(0)).unwrap(), sample.options.checkpoints[0].1.clone());
    sample.add(3);
    sample.options.checkpoints.push(("early".into(), early.clone()));
    sample.rewrite(|header, _| header.time_ns += i64::from(header.number == 4));
    sample.assert_finds(Kind::Fork, Some([4, 4]));

    fs::write(sample.data.segment(0), bytes).unwrap();
    fs::write(sample.data.checkpoint(), early.to_string()).unwrap();
    sample.assert_finds(Kind::Rollback, Some([4, 4]));
}

#[test]
fn removal_without_an_order_is_caught() {
    for form in [Form::Pruned, Form::Erased] {
        let sample = Sample::plain();
        let mut blocks = sample.blocks();
        let body = Segment::open(&sample.data, 0).unwrap().body(&blocks[2].frame).unwrap();
        let body = if form == Form::Erased { body.without(&(5..6).into()).unwrap() } else { Vec::new() };
        blocks[2].bytes = [Frame::prefix(&blocks[2].frame.header, form, body.len() as u32), body].concat();
        fs::write(&blocks[0].path, blocks.iter().flat_map(|block| block.bytes.clone()).collect::<Vec<u8>>()).unwrap();
        sample.assert_finds(Kind::Unordered, Some([2, 2]));
        assert!(Ledger::open(&sample.data).is_err());
    }
}

#[test]
fn records_that_a_key_holder_edits_inserts_removes_or_reorders_under_the_old_root_are_caught_in_depth() {
    let edits: [fn(&mut Vec<&str>); 4] =
        [|it| it[1] = "event [9,9]", |it| it.insert(1, it[1]), |it| it.truncate(3), |it| it.swap(1, 2)];
    for edit in edits {
        let mut sample = Sample::plain();
        sample.rewrite(|header, body| {
            if header.number == 2 {
                let text = String::from_utf8(zstd::decode_all(&body[..]).unwrap()).unwrap();
                let mut lines = text.lines().collect();
                edit(&mut lines);
                *body = zstd::encode_all(format!("{}\n", lines.join("\n")).as_bytes(), 1).unwrap();
            }
        });
        sample.options = Options { deep: true, ..Options::default() };
        sample.assert_finds(Kind::Body, Some([2, 2]));
    }
}

#[test]
fn a_newer_format_cannot_be_checked_but_only_if_its_signature_holds() {
    let mut sample = Sample::plain();
    let signed_before = fs::read(sample.data.checkpoint()).unwrap();
    sample.rewrite(|header, _| header.version += u16::from(header.number == 3));
    sample.options.checkpoints.clear();
    assert_eq!(sample.report().verdict, Verdict::CouldNotCheck);
    fs::write(sample.data.checkpoint(), signed_before).unwrap();
    assert_eq!(sample.report().verdict, Verdict::Damaged);
}

#[test]
fn a_signed_decompression_bomb_is_refused_at_the_limit() {
    let of_unstated_size = zstd::encode_all(std::io::Read::take(std::io::repeat(b'\n'), 1 << 30), 1).unwrap();
    let of_stated_size = zstd::bulk::compress(&vec![b'\n'; 33 << 20], 1).unwrap();
    for bomb in [of_unstated_size, of_stated_size] {
        let mut sample = Sample::plain();
        sample.rewrite(|header, body| body.clone_from(&if header.number == 2 { bomb.clone() } else { body.clone() }));
        sample.options = Options { deep: true, ..Options::default() };
        assert!(sample.report().damage[0].cause.contains("over 32 MiB"));
    }
}

#[test]
fn any_splice_of_the_committed_bytes_gets_the_verdict_damaged() {
    let sample = Sample::eventful();
    let paths = durable::list(&sample.data.ledger()).unwrap();
    let config = ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() };
    proptest!(config, |(file: prop::sample::Index, at: prop::sample::Index, cut in 0..400usize, inserted: Vec<u8>)| {
        let path = file.get(&paths);
        let original = fs::read(path).unwrap();
        let (mut changed, at) = (original.clone(), at.index(original.len()));
        changed.splice(at..original.len().min(at + cut), inserted);
        prop_assume!(!changed.starts_with(&original));
        fs::write(path, changed).unwrap();
        let verdict = sample.report().verdict;
        fs::write(path, original).unwrap();
        prop_assert_eq!(verdict, Verdict::Damaged);
    });
}
