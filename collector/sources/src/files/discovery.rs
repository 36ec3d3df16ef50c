//! Finding the files that a source's path names, and their rotated copies.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use glob::{MatchOptions, Pattern};

const NO_HIDDEN: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

pub(super) struct Search {
    whole: String,
}

#[derive(Clone)]
pub(super) struct FoundFile {
    pub path: PathBuf,
    /// Its name before rotation, if the source's path matches that name.
    pub rotated_from: Option<PathBuf>,
    /// Whether the source's path matches its current name.
    pub is_named: bool,
    pub metadata: Metadata,
}

impl Search {
    /// A relative `path` starts from `folder`.
    pub(super) fn new(folder: &Path, path: &str) -> Result<Self> {
        let folder = std::path::absolute(if folder.as_os_str().is_empty() { Path::new(".") } else { folder })?;
        let folder =
            Pattern::escape(folder.to_str().context("the configuration's folder has a name that is not UTF-8")?);
        Ok(Self { whole: Path::new(&folder).join(path).to_string_lossy().into_owned() })
    }

    /// Returns the files found, and the first error met.
    pub(super) fn run(&self) -> (Vec<FoundFile>, Option<String>) {
        let is_folder = self.whole.ends_with('/') || self.whole.ends_with("**") || Path::new(&self.whole).is_dir();
        let (folders, names) = match is_folder {
            true => (format!("{}/**", self.whole.trim_end_matches(['/', '*'])), "*"),
            false => self.whole.rsplit_once('/').map_or((".".into(), &*self.whole), |(a, b)| (format!("{a}/"), b)),
        };
        let (mut found, mut problem) = (Vec::new(), None);
        let (Ok(names), Ok(below)) = (Pattern::new(names), glob::glob_with(&folders, NO_HIDDEN)) else {
            return (found, Some(format!("{} is not a path or a glob", self.whole)));
        };
        // `**` at the end does not match the folder that it starts from.
        let top = folders.trim_end_matches('/').strip_suffix("**").and_then(|top| glob::glob_with(top, NO_HIDDEN).ok());
        for folder in top.into_iter().flatten().chain(below) {
            let listed = match folder {
                Ok(folder) => list(&folder, &names, &mut found).map_err(|cause| (folder, cause)),
                Err(error) => Err((error.path().to_owned(), error.into())),
            };
            if let Some((folder, cause)) = listed.err().filter(|(_, cause)| cause.kind() != io::ErrorKind::NotFound) {
                problem.get_or_insert(format!("cannot list {}: {cause}", folder.display()));
            }
        }
        (found, problem)
    }
}

fn list(folder: &Path, names: &Pattern, found: &mut Vec<FoundFile>) -> io::Result<()> {
    let is_named = |name: &str| names.matches_with(name, NO_HIDDEN);
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let (is_named, rotated_from) = (is_named(&name), rotated_from(&name).filter(|name| is_named(name)));
        let metadata = (is_named || rotated_from.is_some()).then(|| path.metadata().ok()).flatten();
        if let Some(metadata) = metadata.filter(|it| it.is_file() || (is_named && it.file_type().is_fifo())) {
            found.push(FoundFile {
                rotated_from: rotated_from.map(|name| folder.join(name)),
                is_named,
                metadata,
                path,
            });
        }
    }
    Ok(())
}

/// The name before rotation, by the conventions of logrotate, Squid, the kubelet and Go's lumberjack.
fn rotated_from(name: &str) -> Option<String> {
    let plain = name.strip_suffix(".gz").or(name.strip_suffix(".zst")).unwrap_or(name);
    let is_date = |text: &str| {
        text.starts_with("20")
            && text.bytes().filter(u8::is_ascii_digit).count() >= 8
            && text.bytes().all(|byte| byte.is_ascii_digit() || b"-_.:TZ".contains(&byte))
    };
    let undated = |text: &'_ str| {
        text.match_indices(['-', '_', '.'])
            .find(|(at, _)| is_date(&text[at + 1..]))
            .map(|(at, _)| text[..at].to_owned())
    };
    let (stem, extension) = plain.rsplit_once('.').unwrap_or((plain, ""));
    let is_counter =
        extension == "old" || (!extension.is_empty() && extension.bytes().all(|byte| byte.is_ascii_digit()));
    undated(plain)
        .or(is_counter.then(|| stem.to_owned()))
        .or_else(|| Some(format!("{}.{extension}", undated(stem)?)))
        .or((plain != name).then(|| plain.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotated_names_lead_back_to_their_log_and_others_do_not() {
        for name in [
            "a.log.0",
            "a.log.12.gz",
            "a.log-20260302",
            "a.log.20260302-101500.zst",
            "a-2026-03-02T10-15-00.000.log",
            "a.log.old",
            "a.log.gz",
        ] {
            assert_eq!(rotated_from(name).as_deref(), Some("a.log"), "{name}");
        }
        for name in ["a.log", "a-12.log", "a.log.swp", "vm-12"] {
            assert_eq!(rotated_from(name), None, "{name}");
        }
    }

    #[test]
    fn a_folder_stands_for_all_below_it_and_a_file_for_its_rotations_too() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(folder.path().join("logs/deep")).unwrap();
        for name in ["a.log", "a.log.1", "b.log", ".hidden", "deep/c.log"] {
            std::fs::write(folder.path().join("logs").join(name), "").unwrap();
        }
        for (path, expected) in [
            ("logs", &["a.log", "a.log.1", "b.log", "c.log"][..]),
            ("logs/a.log", &["a.log", "a.log.1"]),
            ("logs/**/[bc].log", &["b.log", "c.log"]),
            ("*/deep/*", &["c.log"]),
            ("missing/a.log", &[]),
        ] {
            let (found, problem) = Search::new(folder.path(), path).unwrap().run();
            let mut names: Vec<_> = found.iter().map(|it| it.path.file_name().unwrap().to_str().unwrap()).collect();
            names.sort();
            assert_eq!((&names[..], problem), (expected, None), "{path}");
        }
    }
}
