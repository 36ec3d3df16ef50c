//! Importing and exporting other tools' allowlists, one file for each tool.
//!
//! An import reports all that a policy cannot express. An export goes through a `Plan`, which holds only the rules that
//! the dialect can express, and lists how they differ from the policy.

mod awf;
mod cilium;
mod claude_code;
mod codex;
mod daytona;
mod detect;
mod document;
mod grammar;
mod harden_runner;
mod importer;
mod overlap;
mod plan;
mod regex;
mod sandbox_runtime;
mod smokescreen;
mod squid;
mod vercel;

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use jiff::Timestamp;
use tollbook_schemas::policy::{Policy, Rule};

use grammar::{Grammar, Plan};
use importer::Importer;
pub use squid::{Client, Clients, export_for_clients};

/// A tool whose allowlist can be exported, and for most tools imported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Squid,
    Codex,
    ClaudeCode,
    SandboxRuntime,
    Cilium,
    Smokescreen,
    Awf,
    HardenRunner,
    Vercel,
    Daytona,
}

/// A note, warning or error about a place in a file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Diagnostic {
    /// Set when it is about another file than the one given, such as a list that a squid.conf names.
    pub file: Option<PathBuf>,
    pub line: Option<u64>,
    /// The policy's rule that it is about.
    pub rule: Option<String>,
    pub text: String,
}

/// The result of [`import`].
#[derive(Debug)]
pub struct Imported {
    pub dialect: Dialect,
    pub rules: Vec<Rule>,
    /// Where the rules allow what the source refuses. They are not to be used unless the user accepts that.
    pub wider: Vec<Diagnostic>,
    /// The other places where the rules decide otherwise than the source, and what was left out.
    pub notes: Vec<Diagnostic>,
}

/// Access to the other files that an imported file names.
pub trait Files {
    /// A file's text, or why it cannot be read.
    fn read(&self, file: &Path) -> Result<String, String>;

    /// What a folder holds, in any order. Nothing if it cannot be read.
    fn list(&self, folder: &Path) -> Vec<PathBuf>;
}

/// Which rules to export, and whether they may be widened.
#[derive(Clone, Copy, Debug)]
pub struct ExportOptions<'a> {
    pub task: Option<&'a str>,
    pub phase: Option<&'a str>,
    pub now: Timestamp,
    pub allow_wider: bool,
    /// Whether the user says that Squid decrypts HTTPS, and so sees methods and paths.
    pub ssl_bump: bool,
}

/// The result of [`export`].
#[derive(Debug)]
pub struct Exported {
    pub text: String,
    /// The rules for which the export allows more than the policy. Empty without `--allow-wider`.
    pub wider: Vec<Diagnostic>,
    pub notes: Vec<Diagnostic>,
}

/// Why nothing was exported.
#[derive(Debug)]
pub struct Refusal {
    /// Rules that `--allow-wider` would export.
    pub inexact: Vec<Diagnostic>,
    /// Rules that cannot be exported even in a wider form.
    pub impossible: Vec<Diagnostic>,
}

/// Imports `text`, the content of `file`. The error is the first one in the text.
pub fn import(file: &Path, text: &str, from: Option<Dialect>, files: &dyn Files) -> Result<Imported, Diagnostic> {
    if text.trim().is_empty() {
        return Err(Diagnostic::general("it is empty"));
    }
    let dialect = from.map_or_else(|| detect::dialect_of(file, text), Ok)?;
    let mut importer = Importer::default();
    match dialect {
        Dialect::Squid => squid::read(file, text, files, &mut importer),
        Dialect::Codex => codex::read(text, &mut importer),
        Dialect::ClaudeCode | Dialect::SandboxRuntime => claude_code::read(text, &mut importer),
        Dialect::Cilium => cilium::read(text, &mut importer),
        Dialect::Smokescreen => smokescreen::read(text, &mut importer),
        Dialect::Awf => awf::read(text, &mut importer),
        Dialect::HardenRunner => harden_runner::read(text, &mut importer),
        Dialect::Vercel | Dialect::Daytona => Err(Diagnostic::general(format!("{dialect} can only be exported"))),
    }?;
    Ok(importer.finish(dialect))
}

/// Writes a policy in another tool's dialect.
pub fn export(policy: &Policy, to: Dialect, options: &ExportOptions) -> Result<Exported, Refusal> {
    let plan = Plan::new(policy, to, options);
    let text = (to.grammar().write)(&plan);
    plan.finish(text, options)
}

impl Dialect {
    /// A dialect's own name comes before any other that it goes by.
    const NAMES: [(&str, Self); 11] = [
        ("squid", Self::Squid),
        ("codex", Self::Codex),
        ("claude-code", Self::ClaudeCode),
        ("sandbox-runtime", Self::SandboxRuntime),
        ("cilium", Self::Cilium),
        ("smokescreen", Self::Smokescreen),
        ("awf", Self::Awf),
        ("gh-aw-firewall", Self::Awf),
        ("harden-runner", Self::HardenRunner),
        ("vercel", Self::Vercel),
        ("daytona", Self::Daytona),
    ];

    fn grammar(self) -> &'static Grammar {
        match self {
            Self::Squid => &squid::GRAMMAR,
            Self::Codex => &codex::GRAMMAR,
            Self::ClaudeCode => &claude_code::GRAMMAR,
            Self::SandboxRuntime => &sandbox_runtime::GRAMMAR,
            Self::Cilium => &cilium::GRAMMAR,
            Self::Smokescreen => &smokescreen::GRAMMAR,
            Self::Awf => &awf::GRAMMAR,
            Self::HardenRunner => &harden_runner::GRAMMAR,
            Self::Vercel => &vercel::GRAMMAR,
            Self::Daytona => &daytona::GRAMMAR,
        }
    }
}

impl FromStr for Dialect {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("codex-legacy") {
            return Err("Codex ignores that layout, so it was removed; use codex, which still imports it".into());
        }
        let found = Self::NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        found.map(|(_, dialect)| *dialect).ok_or_else(|| {
            let names = Self::NAMES.map(|(name, _)| name);
            match tollbook_schemas::closest(text, names) {
                Some(meant) => format!("there is no such dialect; did you mean {meant}?"),
                None => format!("the dialects are {}", names.join(", ")),
            }
        })
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMES.iter().find(|(_, dialect)| dialect == self).map_or("", |(name, _)| name))
    }
}

impl Diagnostic {
    /// `file:line: text`, where `given` names the file that was imported or exported.
    pub fn placed_in(&self, given: &str) -> String {
        let file = self.file.as_ref().map_or(given.into(), |file| file.to_string_lossy());
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        let rule = self.rule.as_ref().map(|rule| format!(" {rule}:")).unwrap_or_default();
        format!("{file}{line}:{rule} {}", self.text)
    }

    fn at(line: u64, text: impl Into<String>) -> Self {
        Self { line: Some(line), ..Self::general(text) }
    }

    fn general(text: impl Into<String>) -> Self {
        Self { file: None, line: None, rule: None, text: text.into() }
    }

    fn about(rule: &Rule, text: impl fmt::Display) -> Self {
        Self { line: rule.line, rule: Some(rule.to_string()), ..Self::general(text.to_string()) }
    }
}
