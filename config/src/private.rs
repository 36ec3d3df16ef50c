//! What a command under `run exec` must not see.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::file::ConfigFile;

/// Settings that name a file of secrets directly, by how their dotted names end. `file` is that of `{ file = "PATH" }`.
const FILE_SETTINGS: [&str; 5] =
    [".file", ".tls.key", ".ssl.key.location", ".ssl.keystore.location", ".sasl.kerberos.keytab"];
/// Tables whose keys are the user's own words, and which hold no secrets.
const OTHER_TABLES: [&str; 2] = ["budgets", "settings"];

/// Files and variables to hide.
#[derive(Default, Serialize, Deserialize)]
pub struct Private {
    /// Absolute. Some may not exist.
    pub paths: Vec<PathBuf>,
    /// The names of environment variables.
    pub variables: Vec<String>,
}

impl ConfigFile {
    /// The two folders, this file, and the secrets that it names.
    pub fn private(&self, data: &Path, keys: &Path) -> Result<Private> {
        let mut private = Private::default();
        // Walk the raw tables, so that new settings of these forms are covered without a change here.
        let tables: toml::Table = self.text.parse()?;
        for (name, table) in tables.iter().filter(|(name, _)| !OTHER_TABLES.contains(&name.as_str())) {
            self.find_secrets(name, table, &mut private);
        }
        let own = [data, keys, &self.path].into_iter().filter(|path| !path.as_os_str().is_empty());
        let paths = own.chain(private.paths.iter().map(PathBuf::as_path)).map(std::path::absolute);
        Ok(Private { paths: paths.collect::<Result<_, _>>()?, ..private })
    }

    fn find_secrets(&self, name: &str, value: &toml::Value, found: &mut Private) {
        match value {
            toml::Value::Table(table) => {
                table.iter().for_each(|(key, inner)| self.find_secrets(&format!("{name}.{key}"), inner, found));
            }
            toml::Value::Array(items) => items.iter().for_each(|item| self.find_secrets(name, item, found)),
            toml::Value::String(text) if name.ends_with(".env") => found.variables.push(text.clone()),
            toml::Value::String(text) if FILE_SETTINGS.iter().any(|ending| name.ends_with(ending)) => {
                found.paths.push(self.resolve(Path::new(text)));
            }
            _ => {}
        }
    }
}
