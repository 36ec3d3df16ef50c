//! The `[[token]]` tables, which admit senders to the HTTP source and people to the console and the SQL endpoint.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use toml::Spanned;

use crate::file::ConfigFile;

const MIN_TOKEN_BYTES: usize = 16;

/// A `[[token]]` table. Its value is in `file` or in the variable `env`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Token {
    pub name: String,
    file: Option<PathBuf>,
    env: Option<String>,
    pub scopes: Vec<Scope>,
    pub node: Option<String>,
}

/// What a token allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// To send events.
    Events,
    /// To declare runs, and to have its events' run ids trusted.
    Runs,
    /// To read `serve`'s status and metrics.
    Read,
    /// To use the console and the SQL endpoint.
    Reader,
    /// As `Reader`, and to triage and suppress.
    Analyst,
}

impl ConfigFile {
    /// Reads each token's value, and returns the token with the value's hash. Hashes compare in constant time.
    pub fn read_tokens<'t>(
        &self,
        tables: impl IntoIterator<Item = &'t Spanned<Token>>,
    ) -> Result<Vec<(blake3::Hash, &'t Token)>> {
        let mut tokens: Vec<(blake3::Hash, &Token)> = Vec::new();
        for table in tables {
            let token = table.get_ref();
            let error = |cause: String| self.error_at(table, format!("the token {:?}: {cause}", token.name));
            let hash = token.hash(self).map_err(|cause| error(format!("{cause:#}")))?;
            if tokens.iter().any(|(known, other)| *known == hash || other.name == token.name) {
                return Err(error("another token has the same name or value".into()));
            }
            tokens.push((hash, token));
        }
        Ok(tokens)
    }
}

impl Token {
    fn hash(&self, config: &ConfigFile) -> Result<blake3::Hash> {
        let text = match (&self.file, &self.env) {
            (Some(path), None) => tollbook_text::read_user_file(&config.resolve(path), 4096)?,
            (None, Some(name)) => {
                std::env::var(name).ok().with_context(|| format!("the variable {name} is not set"))?
            }
            _ => bail!("it needs either `file` or `env`"),
        };
        let text = text.trim();
        ensure!(
            text.len() >= MIN_TOKEN_BYTES && text.bytes().all(|byte| byte.is_ascii_graphic()),
            "it must be one word of at least {MIN_TOKEN_BYTES} characters, such as `openssl rand -hex 32` makes"
        );
        ensure!(!self.scopes.is_empty(), "it has no scopes; choose from events, runs, read, reader and analyst");
        Ok(blake3::hash(text.as_bytes()))
    }
}
