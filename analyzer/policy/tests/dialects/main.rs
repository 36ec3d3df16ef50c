//! Other tools' allowlists, through the crate's public face.

mod enforcement;
mod export;
mod import;
mod round_trip;
mod samples;
mod squid;
mod wider;

use std::path::{Path, PathBuf};

use tollbook_policy::dialects::{self, Diagnostic, Dialect, ExportOptions, Files, Imported};
use tollbook_schemas::policy::Policy;

const IMPORTABLE: [Dialect; 8] = [
    Dialect::Squid,
    Dialect::Codex,
    Dialect::ClaudeCode,
    Dialect::SandboxRuntime,
    Dialect::Cilium,
    Dialect::Smokescreen,
    Dialect::Awf,
    Dialect::HardenRunner,
];

/// Each file's path and text.
struct InMemory<'a>(&'a [(&'a str, &'a str)]);

impl Files for InMemory<'_> {
    fn read(&self, file: &Path) -> Result<String, String> {
        let found = self.0.iter().find(|(path, _)| Path::new(path) == file);
        found.map(|(_, text)| (*text).into()).ok_or_else(|| format!("cannot read {}", file.display()))
    }

    fn list(&self, folder: &Path) -> Vec<PathBuf> {
        self.0.iter().map(|(path, _)| PathBuf::from(path)).filter(|path| path.parent() == Some(folder)).collect()
    }
}

/// For every task and phase, exactly, on 2026-03-01.
fn exactly() -> ExportOptions<'static> {
    ExportOptions {
        task: None,
        phase: None,
        now: "2026-03-01T00:00:00Z".parse().unwrap(),
        allow_wider: false,
        ssl_bump: false,
    }
}

fn try_import(text: &str, from: Option<Dialect>) -> Result<Imported, Diagnostic> {
    dialects::import(Path::new("list"), text, from, &InMemory(&[]))
}

/// The imported rules as someone gets them: printed, and read back.
fn as_policy(imported: &Imported) -> Policy {
    let text: String = imported.rules.iter().map(|rule| rule.to_toml()).collect();
    Policy::from_toml(&text).unwrap_or_else(|mistake| panic!("{mistake} in\n{text}"))
}

fn rules_of(imported: &Imported) -> Vec<String> {
    as_policy(imported).rules.iter().map(ToString::to_string).collect()
}

#[track_caller]
fn assert_remark(remarks: &[Diagnostic], line: u64, text: &str) {
    assert!(remarks.iter().any(|it| it.line == Some(line) && it.text.contains(text)), "{line}: {text} in {remarks:#?}");
}
