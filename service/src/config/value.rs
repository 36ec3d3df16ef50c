//! A setting that may be a secret.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::{Config, MAX_FILE_BYTES};

/// Text, or where to find it. It is read at each use, so a file can be replaced while `serve` runs.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub(crate) enum Value {
    Written(String),
    File(PathBuf),
    Variable(String),
}

impl TryFrom<toml::Value> for Value {
    // Serde's own message would quote what may be a secret.
    type Error = &'static str;

    fn try_from(written: toml::Value) -> Result<Self, Self::Error> {
        let only = |key| written.as_table().filter(|table| table.len() == 1)?.get(key)?.as_str().map(str::to_owned);
        let value = written.as_str().map(|text| Self::Written(text.into()));
        let value = value.or_else(|| only("file").map(|path| Self::File(path.into())));
        value.or_else(|| only("env").map(Self::Variable)).ok_or("expected { file = \"PATH\" } or { env = \"NAME\" }")
    }
}

impl Value {
    pub(crate) fn read(&self) -> Result<String> {
        let text = match self {
            Self::Written(text) => text.clone(),
            Self::File(path) => tollbook_text::read_user_file(path, MAX_FILE_BYTES)?,
            Self::Variable(name) => {
                std::env::var(name).ok().with_context(|| format!("the variable {name} is not set"))?
            }
        };
        Ok(text.trim().to_owned())
    }

    pub(crate) fn beside(&self, config: &Config) -> Self {
        match self {
            Self::File(path) => Self::File(config.beside(path)),
            other => other.clone(),
        }
    }
}
