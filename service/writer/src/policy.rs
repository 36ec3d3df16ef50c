//! Sealing a version of the policy.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use tollbook_engine::Store;
use tollbook_formats::mask_text;
use tollbook_schemas::policy::{Policy, PolicyVersion, Rule};

use crate::transaction::Transaction;

impl Transaction<'_> {
    /// Seals a policy. Returns the newest version, and whether it is new. `since` defaults to now.
    pub fn apply_policy(
        &mut self,
        mut policy: Policy,
        file: &str,
        since: Option<Timestamp>,
        note: Option<&str>,
        by: &str,
    ) -> Result<(PolicyVersion, bool)> {
        ensure!(
            since.is_none_or(|since| since <= Timestamp::now()),
            "--since is in the future; apply it when it comes into force"
        );
        // A policy can never be erased, so a credential that was pasted into a note must not get in.
        let scanner = self.home.scanner()?;
        for rule in &mut policy.rules {
            rule.owner
                .iter_mut()
                .chain(&mut rule.reason)
                .chain(&mut rule.paths)
                .for_each(|text| *text = mask_text(&scanner, text));
        }
        let newest = Store::open(&self.home.data)?.policies()?.pop().map(|sealed| sealed.version);
        let unlined =
            |policy: &Policy| policy.rules.iter().map(|rule| Rule { line: None, ..rule.clone() }).collect::<Vec<_>>();
        if let Some(newest) = newest
            .as_ref()
            .filter(|it| unlined(&it.policy) == unlined(&policy) && since.is_none_or(|since| since >= it.since))
        {
            return Ok((newest.clone(), false));
        }
        if let Some((newest, since)) = newest.as_ref().zip(since).filter(|(newest, since)| *since <= newest.since) {
            self.progress.warn(&format!(
                "version {} was in force from {:.0}; all traffic from {since:.0} on is now judged by this one instead",
                newest.version, newest.since
            ));
        }
        let version = PolicyVersion {
            version: newest.map_or(1, |newest| newest.version + 1),
            since: since.unwrap_or_else(Timestamp::now),
            by: by.into(),
            file: mask_text(&scanner, file),
            note: note.map(|note| mask_text(&scanner, note)),
            policy,
        };
        self.seal(&version)?;
        Ok((version, true))
    }
}
