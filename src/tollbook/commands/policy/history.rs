//! `policy log` and `policy diff`.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tollbook_engine::Store;
use tollbook_policy::{Change, changes, last_changed, rule_id};
use tollbook_schemas::policy::{Policy, PolicyVersion};
use tollbook_text::counted;
use tollbook_writer::Home;

use super::file::{self, NO_POLICY};
use crate::DONE;
use crate::rows::Output;
use crate::shared::print;

/// Show who added, removed and changed which rule, and when
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tollbook policy log --format csv")]
pub(crate) struct Log {
    #[command(flatten)]
    output: Output,
}

/// Show what differs between two versions or files
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tollbook policy diff            # the newest version against the one before
  tollbook policy diff 2 5
  tollbook policy diff new.toml   # what to apply this file would change")]
pub(crate) struct Diff {
    /// Version numbers or files: the old, then the new. One alone is the new
    #[arg(value_name = "VERSION|FILE", num_args = 0..=2)]
    sides: Vec<String>,

    #[command(flatten)]
    output: Output,
}

impl Log {
    pub(super) fn run(self, home: &Home) -> Result<u8> {
        let (versions, nothing) = (Store::open(&home.data)?.policies()?, Policy::default());
        let before = std::iter::once(&nothing).chain(versions.iter().map(|sealed| &sealed.version.policy));
        let rows = versions.iter().zip(before).flat_map(|(sealed, before)| {
            let made = changes(before, &sealed.version.policy);
            // A version that only reorders or redates the previous one is listed too.
            let made: Vec<_> = if made.is_empty() { vec![None] } else { made.into_iter().map(Some).collect() };
            made.into_iter().map(|change| {
                let mut row = row(change, Some(&sealed.version));
                row["applied"] = json!(format!("{:.0}", sealed.applied));
                row
            })
        });
        let columns =
            ["version", "applied", "since", "by", "change", "rule", "owner", "reason", "expires", "was", "note"];
        self.output.values(&columns, rows)?;
        if versions.is_empty() {
            print::note(NO_POLICY);
        }
        Ok(DONE)
    }
}

impl Diff {
    pub(super) fn run(self, home: &Home) -> Result<u8> {
        let number = |side: &String| side.parse::<usize>().ok();
        let versions: Vec<PolicyVersion> = match &self.sides[..] {
            [old, new] if number(old).or(number(new)).is_none() => Vec::new(),
            _ => Store::open(&home.data)?.policies()?.into_iter().map(|sealed| sealed.version).collect(),
        };
        let newest = versions.len().to_string();
        let new = self.sides.last().or(Some(&newest).filter(|_| !versions.is_empty())).context(NO_POLICY)?;
        let earlier = number(new).map_or(versions.len(), |new| new.saturating_sub(1)).to_string();
        let old = if self.sides.len() == 2 { &self.sides[0] } else { &earlier };
        let load = |side: &String| match number(side) {
            None => file::read(Path::new(side)),
            Some(0) => Ok(Policy::default()),
            Some(wanted) => versions.get(wanted - 1).map(|it| it.policy.clone()).with_context(|| {
                format!("there is no version {wanted}; the ledger has {}", counted(versions.len() as u64, "version"))
            }),
        };
        let (after, before) = (load(new)?, load(old)?);
        let between = number(old).zip(number(new)).and_then(|(old, new)| versions.get(old..new)).unwrap_or_default();
        let makers = last_changed(&before, between, |_| true);
        let adders = last_changed(&before, between, |change| matches!(change, Change::Added(_)));
        let differences = changes(&before, &after);
        let rows = differences.iter().map(|change| {
            let versions = if matches!(change, Change::Added(_)) { &adders } else { &makers };
            row(Some(*change), versions.get(&rule_id(change.rule())).copied())
        });
        self.output.values(&["change", "rule", "owner", "reason", "expires", "was", "version", "since", "by"], rows)?;
        let name = |side: &String| if number(side).is_some() { format!("version {side}") } else { side.clone() };
        print::note(format!("{} from {} to {}.", counted(differences.len() as u64, "change"), name(old), name(new)));
        Ok(DONE)
    }
}

fn row(change: Option<Change>, version: Option<&PolicyVersion>) -> Value {
    let rule = change.map(|change| change.rule());
    json!({
        "change": change.map_or("none", |change| change.as_str()),
        "was": change.and_then(|change| change.was()),
        "rule": rule.map(ToString::to_string),
        "owner": rule.map(|rule| &rule.owner),
        "reason": rule.map(|rule| &rule.reason),
        "expires": rule.map(|rule| rule.expires),
        "version": version.map(|it| it.version),
        "since": version.map(|it| format!("{:.0}", it.since)),
        "by": version.map(|it| &it.by),
        "note": version.map(|it| &it.note),
    })
}
