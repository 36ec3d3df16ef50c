//! Uploading a ledger up to a checkpoint: first the objects, and then the catalog that names them.

use std::collections::BTreeMap;
use std::io::Read;

use tollbook_ledger::FileTree;
use tollbook_ledger::control::SealedFile;
use tollbook_ledger::storage::{OpenFile, Span};
use tollbook_ledger::{DataDir, Ledger, SignedCheckpoint};

use crate::bucket::{Bucket, Object};
use crate::catalog::{CHECKPOINTS, Catalog, SEGMENTS, SNAPSHOTS, Segment, stored_objects};
use crate::cleanup::{Cleanup, CleanupSummary};
use crate::index::Index;
use crate::segment_file::SegmentFile;
use crate::{Address, Error, Result};

/// The newest snapshot files are soon merged into others, so this many are opened before anything is sent.
const HELD_FILES: usize = 64;

/// What one call of [`archive`] did.
#[derive(Default)]
pub struct ArchiveSummary {
    pub blocks: u64,
    pub objects_written: u64,
    pub bytes_written: u64,
    /// Snapshot files that the manifest names, and that were not there to be sent. The archive then has none.
    pub missing: Vec<String>,
    /// Objects that had gone from the bucket, and were sent again. Only [`Cleanup::All`] looks for these.
    pub resent: Vec<String>,
    /// Objects that someone has written over. Only [`Cleanup::All`] looks for these.
    pub changed: Vec<String>,
    pub cleanup: CleanupSummary,
}

struct Archiver<'a> {
    bucket: Bucket,
    ledger: &'a Ledger,
    progress: &'a dyn Fn(u64),
    done: ArchiveSummary,
}

/// Uploads what is new. `ledger` is open at a checkpoint that ended a segment. `progress` gets each object's size.
pub fn archive(ledger: &Ledger, address: &Address, cleanup: Cleanup, progress: &dyn Fn(u64)) -> Result<ArchiveSummary> {
    let files = ledger.snapshot_files()?;
    let held: Vec<_> = files.iter().rev().take(HELD_FILES).map(|file| open_snapshot(ledger.dir(), file)).collect();
    let done = ArchiveSummary { blocks: ledger.checkpoint().size, ..ArchiveSummary::default() };
    let mut archiver = Archiver { bucket: Bucket::new(address)?, ledger, progress, done };
    let (number, earlier) = Catalog::newest(&archiver.bucket)?.unzip();
    check_follows(ledger, &archiver.bucket, earlier.as_ref())?;
    let stored = (cleanup == Cleanup::All).then(|| stored_objects(&archiver.bucket)).transpose()?;
    let is_gone = |object: &Object| stored.as_ref().is_some_and(|stored| !stored.contains_key(&object.key));

    // Read these first, since a witness may cosign a newer checkpoint during the upload.
    let mut catalog = Catalog::new(ledger.checkpoint().clone());
    catalog.cosigned = archiver.cosigned(earlier.as_ref())?;
    let mut held = held.into_iter();
    for file in files.iter().rev() {
        let opened = held.next().flatten();
        let known = |objects: &BTreeMap<String, Object>| objects.get(&file.path).cloned().filter(|it| !is_gone(it));
        let (mut object, mut tree) =
            earlier.as_ref().map_or((None, None), |it| (known(&it.snapshots), known(&it.trees)));
        if (object.is_none() || tree.is_none())
            && let Some((bytes, built)) = read_snapshot(ledger.dir(), file, opened)
        {
            if object.is_none() {
                object = Some(archiver.create(&format!("{SNAPSHOTS}/{}", file.path), bytes)?);
            }
            if tree.is_none() {
                tree = Some(archiver.create(&FileTree::path_for(&file.path), built.as_stored().into())?);
            }
        }
        archiver.done.missing.extend(object.is_none().then(|| file.path.clone()));
        catalog.snapshots.extend(object.map(|object| (file.path.clone(), object)));
        catalog.trees.extend(tree.map(|tree| (file.path.clone(), tree)));
    }
    if !archiver.done.missing.is_empty() {
        if Ledger::open(ledger.dir())?.snapshot_files()? != files {
            return Err(tollbook_ledger::Error::Changed.into());
        }
        // `verify` would report a partial snapshot as damage.
        catalog.snapshots.clear();
        catalog.trees.clear();
    }
    for file in SegmentFile::all(ledger) {
        let file = file?;
        let known = earlier.as_ref().and_then(|it| it.segments.get(&file.name()));
        let known = known.filter(|it| it.shape == file.shape() && !is_gone(&it.file) && !is_gone(&it.index));
        catalog.segments.insert(file.name(), known.cloned().map_or_else(|| archiver.segment(&file), Ok)?);
    }
    let named = catalog.keys();
    for object in earlier.iter().flat_map(Catalog::objects).filter(|it| named.contains(it.key.as_str())) {
        match stored.as_ref().map(|stored| stored.get(&object.key)) {
            Some(None) => archiver.done.resent.push(address.url(&object.key)),
            Some(Some(now)) if !now.has_the_bytes_of(object) => archiver.done.changed.push(address.url(&object.key)),
            _ => {}
        }
    }

    let is_new = earlier.as_ref() != Some(&catalog);
    let number = number.map_or(0, |number| number + u64::from(is_new));
    if is_new {
        // Of two machines that archive to one address, this lets only one through.
        archiver.create(&Catalog::key(number), serde_json::to_vec(&catalog).unwrap_or_default())?;
    }
    archiver.bucket.create(&Catalog::checkpoint_key(catalog.checkpoint.size), catalog.checkpoint.to_string().into())?;
    Ok(ArchiveSummary { cleanup: cleanup.run(&archiver.bucket, number, &catalog, earlier.as_ref())?, ..archiver.done })
}

/// Passes if the address can be reached, and holds nothing or an earlier state of this ledger.
pub fn check(address: &Address, ledger: &Ledger) -> Result<()> {
    let bucket = Bucket::new(address)?;
    check_follows(ledger, &bucket, Catalog::newest(&bucket)?.map(|(_, catalog)| catalog).as_ref())
}

/// Refuses a fork. The archived checkpoints are checked too, so deleting the catalogs does not let one in.
fn check_follows(ledger: &Ledger, bucket: &Bucket, earlier: Option<&Catalog>) -> Result<()> {
    let last = match earlier {
        Some(earlier) => earlier.later_checkpoint(bucket)?,
        None => bucket.list(CHECKPOINTS, usize::MAX)?.pop(),
    };
    let last = last.map(|object| bucket.get(&object.key, None, None)).transpose()?.flatten();
    let last: Option<SignedCheckpoint> = last.and_then(|bytes| std::str::from_utf8(&bytes).ok()?.parse().ok());
    let mut theirs = earlier.map(|it| &it.checkpoint).into_iter().chain(&last);
    theirs.try_for_each(|checkpoint| check_contains(ledger, &bucket.address, checkpoint))
}

fn check_contains(ledger: &Ledger, address: &Address, theirs: &SignedCheckpoint) -> Result<()> {
    if theirs.origin != ledger.origin() {
        return Err(Error::Invalid(format!(
            "{address} holds the ledger {:?}; give each ledger an address of its own",
            theirs.origin
        )));
    }
    if ledger.tree().root_at(theirs.size)? != Some(theirs.root) {
        let (size, holder) = (ledger.checkpoint().size, address.to_string());
        return Err(tollbook_ledger::Error::WouldFork { size, seen: theirs.size, holder }.into());
    }
    Ok(())
}

/// Opens a snapshot file, which may be moving from `staging/` at this moment.
fn open_snapshot(dir: &DataDir, file: &SealedFile) -> Option<OpenFile> {
    [dir.snapshots(), dir.staging(), dir.snapshots()].iter().find_map(|folder| dir.open(&folder.join(&file.path)).ok())
}

/// A file's bytes and their hash tree. `None` if it is missing or changed.
fn read_snapshot(dir: &DataDir, file: &SealedFile, opened: Option<OpenFile>) -> Option<(Vec<u8>, FileTree)> {
    let opened = opened.or_else(|| open_snapshot(dir, file)).filter(|opened| opened.size() == file.bytes)?;
    let mut bytes = Vec::new();
    Span::new(&opened, 0..file.bytes).read_to_end(&mut bytes).ok()?;
    let tree = FileTree::build(file, &bytes[..]).ok()??;
    Some((bytes, tree))
}

impl Archiver<'_> {
    fn segment(&mut self, file: &SegmentFile) -> Result<Segment> {
        let (bytes, shape) = (file.read()?, file.shape());
        let stem = format!("{SEGMENTS}/{}-{}", file.name().trim_end_matches(".segment"), &shape.to_hex()[..12]);
        let index = self.create(&format!("{stem}.index"), Index::encode(&bytes, file.indexed_parts()))?;
        Ok(Segment { shape, index, file: self.create(&format!("{stem}.segment"), bytes)? })
    }

    /// The cosigned checkpoints to archive, without any that is newer than the ledger's own.
    fn cosigned(&self, earlier: Option<&Catalog>) -> Result<BTreeMap<String, SignedCheckpoint>> {
        let (dir, mut cosigned) = (self.ledger.dir(), earlier.map(|it| it.cosigned.clone()).unwrap_or_default());
        for path in dir.list(&dir.cosigned())? {
            let Ok(checkpoint) = SignedCheckpoint::read(&path) else { continue };
            let name = path.file_name().and_then(|name| name.to_str()).filter(|name| !name.starts_with('.'));
            cosigned.extend(
                name.filter(|_| checkpoint.size <= self.ledger.checkpoint().size).map(|name| (name.into(), checkpoint)),
            );
        }
        Ok(cosigned)
    }

    fn create(&mut self, key: &str, bytes: Vec<u8>) -> Result<Object> {
        let taken = || {
            let url = self.bucket.address.url(key);
            Error::Invalid(format!(
                "{url} is already there with other bytes; another machine may be archiving to this address"
            ))
        };
        let object = self.bucket.create(key, bytes.into())?.ok_or_else(taken)?;
        (self.progress)(object.bytes);
        self.done.objects_written += 1;
        self.done.bytes_written += object.bytes;
        Ok(object)
    }
}
