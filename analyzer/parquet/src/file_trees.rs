//! The hash trees against which reads of one file are checked.

use tokio::sync::OnceCell;
use tollbook_ledger::FileTree;

#[derive(Default)]
pub(crate) struct FileTrees {
    stored: OnceCell<Option<FileTree>>,
    /// Built from the whole file, if the stored tree is missing or a read fails against it.
    rebuilt: OnceCell<FileTree>,
}

impl FileTrees {
    /// The best tree so far. Only the first call runs `read`.
    pub(crate) async fn known(&self, read: impl Future<Output = Option<FileTree>>) -> Option<&FileTree> {
        let stored = self.stored.get_or_init(|| read).await;
        self.rebuilt.get().or(stored.as_ref())
    }

    /// Whether `leaves` are the file's bytes at `offset`. A damaged stored tree must not condemn a sound file, so `build` is tried too.
    pub(crate) async fn check<E>(
        &self,
        (offset, leaves): (u64, &[u8]),
        read: impl Future<Output = Option<FileTree>>,
        build: impl Future<Output = Result<FileTree, E>>,
    ) -> Result<bool, E> {
        Ok(self.known(read).await.is_some_and(|tree| tree.check(offset, leaves))
            || self.rebuilt.get_or_try_init(|| build).await?.check(offset, leaves))
    }
}
