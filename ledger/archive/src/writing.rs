//! Uploading a ledger up to a checkpoint: first the objects, and then the catalog that names them.

use std::collections::BTreeMap;
use std::io::Read;

use tollbook_ledger::FileTree;
use tollbook_ledger::control::SealedFile;
use tollbook_ledger::storage::{OpenFile, Span};
use tollbook_ledger::{DataDir, Ledger, SignedCheckpoint};

use crate::bucket::{Bucket, Object};
use crate::catalog::{CHECKPOINTS, Catalog, SEGMENTS, SNAPSHOTS, Segment, TABLES, stored_objects};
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
    let sealed = ledger.sealed_files(0)?;
    let files = &sealed.snapshots;
    let held: Vec<_> =
        files.iter().rev().take(HELD_FILES).map(|file| open_file(ledger.dir(), SNAPSHOTS, file)).collect();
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
    let known = |objects: &BTreeMap<String, Object>, file: &SealedFile| {
        objects.get(&file.path).cloned().filter(|it| !is_gone(it))
    };
    for file in files.iter().rev() {
        let known = earlier.as_ref().map(|it| [known(&it.snapshots, file), known(&it.trees, file)]).unwrap_or_default();
        let [object, tree] = archiver.file(SNAPSHOTS, file, held.next().flatten(), known)?;
        archiver.done.missing.extend(object.is_none().then(|| file.path.clone()));
        catalog.snapshots.extend(object.map(|object| (file.path.clone(), object)));
        catalog.trees.extend(tree.map(|tree| (file.path.clone(), tree)));
    }
    let is_whole = archiver.done.missing.is_empty();
    if !is_whole {
        if Ledger::open(ledger.dir())?.sealed_files(0)? != sealed {
            return Err(tollbook_ledger::Error::Changed.into());
        }
        // `verify` would report a partial snapshot as damage.
        catalog.snapshots.clear();
        catalog.trees.clear();
    }
    // A table file that is missing is left out, since a query can compute it.
    for file in sealed.tables.iter().filter(|_| is_whole) {
        let known = earlier.as_ref().map(|it| [known(&it.tables, file), known(&it.trees, file)]).unwrap_or_default();
        let [object, tree] = archiver.file(TABLES, file, None, known)?;
        catalog.tables.extend(object.map(|object| (file.path.clone(), object)));
        catalog.trees.extend(tree.map(|tree| (file.path.clone(), tree)));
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

/// Opens a sealed file, which may be moving from `staging/` at this moment.
fn open_file(dir: &DataDir, folder: &str, file: &SealedFile) -> Option<OpenFile> {
    let folder = dir.root().join(folder);
    [&folder, &dir.staging(), &folder].iter().find_map(|folder| dir.open(&folder.join(&file.path)).ok())
}

/// A file's bytes and their hash tree. `None` if it is changed.
fn read_file(file: &SealedFile, opened: OpenFile) -> Option<(Vec<u8>, FileTree)> {
    let opened = Some(opened).filter(|opened| opened.size() == file.bytes)?;
    let mut bytes = Vec::new();
    Span::new(&opened, 0..file.bytes).read_to_end(&mut bytes).ok()?;
    let tree = FileTree::build(file, &bytes[..]).ok()??;
    Some((bytes, tree))
}

impl Archiver<'_> {
    /// Sends a sealed file and its hash tree, unless they are `known`. Returns both, or `None` for what cannot be read.
    fn file(
        &mut self,
        folder: &str,
        file: &SealedFile,
        opened: Option<OpenFile>,
        known: [Option<Object>; 2],
    ) -> Result<[Option<Object>; 2]> {
        let [mut object, mut tree] = known;
        let lacks_tree = tree.is_none() && (folder == SNAPSHOTS || FileTree::of_one_leaf(file).is_none());
        if (object.is_none() || lacks_tree)
            && let Some(opened) = opened.or_else(|| open_file(self.ledger.dir(), folder, file))
            && let Some((bytes, built)) = read_file(file, opened)
        {
            if object.is_none() {
                object = Some(self.create(&format!("{folder}/{}", file.path), bytes)?);
            }
            if lacks_tree {
                tree = Some(self.create(&FileTree::path_for(&file.path), built.as_stored().into())?);
            }
        }
        Ok([object, tree])
    }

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
