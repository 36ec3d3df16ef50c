//! How the rules in use differ from the shipped ones. Every result shows this, since an override can hide findings.

use serde::{Deserialize, Serialize};

/// One difference, and what made it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Override {
    /// The ids of the rules.
    pub rules: Vec<String>,
    pub change: OverrideKind,
    /// Such as a setting's new value and its default.
    pub detail: Option<String>,
    /// The path of a configuration file, or a flag.
    pub by: String,
}

/// What was done to a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OverrideKind {
    Off,
    Replaced,
    Retuned,
    /// A rule that runs beside the shipped ones.
    Added,
}

impl Override {
    /// Whether the findings can differ from those of the rules as they are written.
    pub fn alters_a_rule(&self) -> bool {
        self.change != OverrideKind::Added
    }
}

impl std::fmt::Display for Override {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let verb = match self.change {
            OverrideKind::Off => "Switched off",
            OverrideKind::Replaced => "Replaced",
            OverrideKind::Retuned => "Retuned",
            OverrideKind::Added => "Added",
        };
        let detail = self.detail.as_ref().map_or(String::new(), |detail| format!(" ({detail})"));
        write!(f, "{verb} by {}: {}{detail}.", self.by, self.rules.join(", "))
    }
}
