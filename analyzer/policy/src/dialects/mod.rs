//! Other tools' spellings of an allowlist, a file for each.
//!
//! Reading one reports all that a policy cannot say. Writing one goes through a [`plan::Plan`], which holds only what the
//! dialect can say, and knows what that cost.

mod awf;
mod cilium;
mod claude_code;
mod codex;
mod daytona;
mod detect;
mod document;
mod grammar;
mod harden_runner;
mod plan;
mod reach;
mod reading;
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

use grammar::Grammar;
use plan::Plan;
use reading::Reading;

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

/// Something to be said about a place in a file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Diagnostic {
    /// Set when it is about another file than the one given, such as a list that a squid.conf names.
    pub file: Option<PathBuf>,
    pub line: Option<u64>,
    pub text: String,
}

#[derive(Debug)]
pub struct Imported {
    pub dialect: Dialect,
    pub rules: Vec<Rule>,
    /// Where the rules decide otherwise than the source, and what was left out.
    pub notes: Vec<Diagnostic>,
}

/// The files that an imported one names.
pub trait Files {
    /// Its text, or why that cannot be had.
    fn read(&self, file: &Path) -> Result<String, String>;

    /// What a folder holds, in any order. Nothing if it cannot be read.
    fn list(&self, folder: &Path) -> Vec<PathBuf>;
}

#[derive(Clone, Copy, Debug)]
pub struct ExportOptions<'a> {
    pub task: Option<&'a str>,
    pub phase: Option<&'a str>,
    pub now: Timestamp,
    pub allow_wider: bool,
}

#[derive(Debug)]
pub struct Exported {
    pub text: String,
    /// The rules for which the export allows more than the policy. Empty unless that was allowed.
    pub wider: Vec<Diagnostic>,
    pub notes: Vec<Diagnostic>,
}

#[derive(Debug)]
pub struct Refusal {
    /// Rules that could be exported wider.
    pub inexact: Vec<Diagnostic>,
    /// What has no wider form either.
    pub impossible: Vec<Diagnostic>,
}

/// Reads `text`, which is what `file` holds. The error is the first mistake in it.
pub fn import(file: &Path, text: &str, from: Option<Dialect>, files: &dyn Files) -> Result<Imported, Diagnostic> {
    if text.trim().is_empty() {
        return Err(Diagnostic::general("it is empty"));
    }
    let dialect = from.map_or_else(|| detect::dialect_of(file, text), Ok)?;
    let mut reading = Reading::default();
    match dialect {
        Dialect::Squid => squid::read(file, text, files, &mut reading),
        Dialect::Codex => codex::read(text, &mut reading),
        Dialect::ClaudeCode | Dialect::SandboxRuntime => claude_code::read(text, &mut reading),
        Dialect::Cilium => cilium::read(text, &mut reading),
        Dialect::Smokescreen => smokescreen::read(text, &mut reading),
        Dialect::Awf => awf::read(text, &mut reading),
        Dialect::HardenRunner => harden_runner::read(text, &mut reading),
        Dialect::Vercel | Dialect::Daytona => Err(Diagnostic::general(format!("{dialect} can only be exported"))),
    }?;
    Ok(reading.finish(dialect))
}

pub fn export(policy: &Policy, to: Dialect, options: &ExportOptions) -> Result<Exported, Refusal> {
    let mut plan = Plan::new(policy, to, options);
    let text = (to.grammar().write)(&plan).map_err(|cause| plan.impossible.push(Diagnostic::general(cause)));
    match text {
        Ok(text) if plan.impossible.is_empty() && (options.allow_wider || plan.wider.is_empty()) => {
            Ok(Exported { text, wider: plan.wider, notes: plan.notes })
        }
        _ if options.allow_wider => Err(Refusal { inexact: Vec::new(), impossible: plan.impossible }),
        _ => Err(Refusal { inexact: plan.wider, impossible: plan.impossible }),
    }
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
        format!("{file}{}: {}", self.line.map(|line| format!(":{line}")).unwrap_or_default(), self.text)
    }

    fn at(line: u64, text: impl Into<String>) -> Self {
        Self { line: Some(line), ..Self::general(text) }
    }

    fn general(text: impl Into<String>) -> Self {
        Self { file: None, line: None, text: text.into() }
    }

    fn about(rule: &Rule, text: impl fmt::Display) -> Self {
        Self { line: rule.line, ..Self::general(format!("{rule}: {text}")) }
    }
}
