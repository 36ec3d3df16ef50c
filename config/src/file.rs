//! The text of `tollbook.toml`, and where it is.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;
use tollbook_schemas::policy::ParseError;
use toml::Spanned;

pub(crate) const MAX_FILE_BYTES: u64 = 1 << 20;

/// A configuration file. The default is an empty one in the working directory.
#[derive(Clone, Debug, Default)]
pub struct ConfigFile {
    pub path: PathBuf,
    pub(crate) text: String,
}

impl ConfigFile {
    /// Reads the file without parsing it.
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self { path: path.to_owned(), text: tollbook_text::read_user_file(path, MAX_FILE_BYTES)? })
    }

    /// An error names the file and the line.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let located = |error| anyhow!("{}:{}", self.path.display(), ParseError::in_toml(&self.text, &error));
        toml::from_str(&self.text).map_err(located)
    }

    /// An error that starts with the file and the line of `setting`.
    pub fn error_at<T>(&self, setting: &Spanned<T>, cause: impl Display) -> anyhow::Error {
        anyhow!("{}:{}", self.path.display(), ParseError::at(&self.text, setting.span().start, format!("{cause:#}")))
    }

    /// Paths in the file are relative to its folder.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(path)
    }

    /// Reads a text file that a setting names.
    pub fn read_named(&self, path: &Path) -> Result<String> {
        Ok(tollbook_text::read_user_file(&self.resolve(path), MAX_FILE_BYTES)?)
    }

    /// Whether this file is in `folder` or below it, and so comes with any copy of that.
    pub fn is_inside(&self, folder: &Path) -> bool {
        let own = std::path::absolute(&self.path).ok().and_then(|path| path.parent()?.canonicalize().ok());
        own.zip(folder.canonicalize().ok()).is_some_and(|(own, folder)| own.starts_with(folder))
    }
}
