//! A learned policy as a file for people to review.

use std::collections::BTreeSet;

use super::{FEW_RUNS, Learned, Proposal, TaskRules};

const SHOWN_NAMES: usize = 5;
const MAX_NAME_CHARS: usize = 100;

impl Learned {
    /// The policy as TOML, with each line of `preface` as a comment at the top.
    pub fn to_toml(&self, preface: &[String]) -> String {
        let mut text: String = preface.iter().map(|line| comment(line)).collect();
        for task in &self.tasks {
            text += "\n";
            text.extend(task.summary().iter().map(|line| comment(line)));
            for proposal in &task.rules {
                let review = if task.needs_review(proposal) { "REVIEW: " } else { "" };
                text +=
                    &format!("\n{}{}", comment(&format!("{review}{}", task.basis(proposal))), proposal.rule.to_toml());
            }
            for proposal in &task.left_out {
                text += &format!("\n{}", comment(&format!("REVIEW, left out: {}", task.basis(proposal))));
                text.extend(proposal.rule.to_toml().lines().map(comment));
            }
        }
        for rule in &self.denies {
            text += &format!("\n# Kept from the policy in force.\n{}", rule.to_toml());
        }
        text
    }
}

impl TaskRules {
    /// What it was learned from, what it would break, and what to review: a sentence each.
    pub fn summary(&self) -> Vec<String> {
        let name = match &self.task {
            Some(task) => format!("Task {}", shortened(task)),
            None => "Traffic of no known task, whose rules hold for every task".into(),
        };
        let (older, newer) = (self.learned_from, self.tested_on);
        let mut lines =
            vec![format!("{name}: {} learned from {}.", counted(self.rules.len(), "rule"), counted(older, "run"))];
        lines.push(match (newer, self.broken) {
            (0, _) if older < FEW_RUNS => format!("Breakage was not measured: that takes {FEW_RUNS} runs or more."),
            (0, _) => "Breakage was not measured: no runs were held out.".into(),
            (_, 0) => format!(
                "Breakage: 0 of {}. With so few runs, the true rate could still be {}% of runs.",
                counted(newer, "newer run"),
                300usize.div_ceil(newer).min(100)
            ),
            (_, broken) => format!(
                "Breakage: {broken} of {} ({:.1}%) would have had a request blocked, to {}.",
                counted(newer, "newer run"),
                100.0 * broken as f64 / newer as f64,
                listed(&self.broken_by)
            ),
        });
        let targets =
            |proposals: &mut dyn Iterator<Item = &Proposal>| proposals.map(|it| it.rule.target.to_string()).collect();
        for (what, hosts) in [
            ("For review, left out as rare or new", targets(&mut self.left_out.iter())),
            (
                "For review, kept although rare, an address or a wildcard",
                targets(&mut self.rules.iter().filter(|it| self.needs_review(it))),
            ),
            ("Never learned: denied by a rule, a metadata host, or malformed", self.refused.clone()),
        ] {
            lines.extend((!hosts.is_empty()).then(|| format!("{what}: {}.", listed(&hosts))));
        }
        lines
    }

    fn basis(&self, proposal: &Proposal) -> String {
        format!(
            "{} of {}, last used {}, {}{}",
            proposal.runs.len(),
            counted(self.learned_from + self.tested_on, "run"),
            proposal.last_use.strftime("%Y-%m-%d %H:%M UTC"),
            if proposal.processes.is_empty() {
                "process not seen".into()
            } else {
                format!("by {}", listed(&proposal.processes))
            },
            if proposal.rule.methods.is_empty() { ", methods hidden" } else { "" }
        )
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn listed(names: &BTreeSet<String>) -> String {
    let shown = names.iter().take(SHOWN_NAMES).map(|name| shortened(name)).collect::<Vec<_>>().join(", ");
    match names.len().saturating_sub(SHOWN_NAMES) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

fn shortened(name: &str) -> String {
    name.char_indices().nth(MAX_NAME_CHARS).map_or_else(|| name.to_owned(), |(end, _)| format!("{}...", &name[..end]))
}

/// A TOML comment on one line, whatever an agent put in the text.
fn comment(text: &str) -> String {
    let kept = |c: char| {
        if matches!(c, ' '..='~') || c.is_alphanumeric() { c.to_string() } else { c.escape_default().to_string() }
    };
    format!("# {}\n", text.chars().map(kept).collect::<String>())
}
