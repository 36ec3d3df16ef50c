//! A setting that may be a secret.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::file::{ConfigFile, MAX_FILE_BYTES};

/// Text, or where to find it. It is read at each use, so a file can be replaced while `serve` runs.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub enum SecretSetting {
    Written(String),
    File(PathBuf),
    Variable(String),
}

impl TryFrom<toml::Value> for SecretSetting {
    // Serde's own message would quote what may be a secret.
    type Error = &'static str;

    fn try_from(written: toml::Value) -> Result<Self, Self::Error> {
        let only = |key| written.as_table().filter(|table| table.len() == 1)?.get(key)?.as_str().map(str::to_owned);
        let value = written.as_str().map(|text| Self::Written(text.into()));
        let value = value.or_else(|| only("file").map(|path| Self::File(path.into())));
        value.or_else(|| only("env").map(Self::Variable)).ok_or("expected { file = \"PATH\" } or { env = \"NAME\" }")
    }
}

impl SecretSetting {
    /// Returns the text, trimmed.
    pub fn read(&self) -> Result<String> {
        let text = match self {
            Self::Written(text) => text.clone(),
            Self::File(path) => tollbook_text::read_user_file(path, MAX_FILE_BYTES)?,
            Self::Variable(name) => {
                std::env::var(name).ok().with_context(|| format!("the variable {name} is not set"))?
            }
        };
        Ok(text.trim().to_owned())
    }

    /// The same setting, with a path made relative to the configuration file.
    pub fn resolved(&self, file: &ConfigFile) -> Self {
        match self {
            Self::File(path) => Self::File(file.resolve(path)),
            other => other.clone(),
        }
    }
}
