//! A learned policy as a file for people to review.

use std::collections::BTreeSet;

use super::browsing::{Browsing, Reading};
use super::{Concern, FEW_RUNS, Learned, Offer, Proposal, TaskRules};

const SHOWN_NAMES: usize = 5;
const MAX_NAME_CHARS: usize = 100;

impl Learned {
    /// The policy as TOML, with each line of `preface` as a comment at the top.
    pub fn to_toml(&self, preface: &[String]) -> String {
        let mut text: String = preface.iter().map(|line| comment(line)).collect();
        for task in &self.tasks {
            text += "\n";
            text.extend(task.summary().iter().map(|line| comment(line)));
            text.extend(task.offers_with_flags().map(|line| comment(&line)));
            for proposal in &task.rules {
                let review = if proposal.concerns.is_empty() { "" } else { "REVIEW: " };
                text +=
                    &format!("\n{}{}", comment(&format!("{review}{}", task.basis(proposal))), proposal.rule.to_toml());
            }
            for rule in &task.denies {
                text += &format!("\n# Not part of reading anywhere.\n{}", rule.to_toml());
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

impl Offer {
    /// The flag of `policy learn` that accepts it.
    pub fn flag(self) -> &'static str {
        match self {
            Self::ReadAnywhere => "--read-anywhere",
            Self::OwnRepositories => "--own-repositories",
        }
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
        lines.extend(self.browsing.iter().flat_map(|browsing| self.about_browsing(browsing)));
        lines.extend(self.sole_person.iter().map(|person| {
            format!("REVIEW: {} started all of these runs, so every host is one person's.", shortened(person))
        }));
        let is_reported = |it: &&Proposal| it.concerns.iter().any(|it| matches!(it, Concern::OpenFinding(_)));
        let (reported, rare): (Vec<_>, Vec<_>) = self.left_out.iter().partition(is_reported);
        let kept_although =
            |has: fn(&Concern) -> bool| hosts(self.rules.iter().filter(|it| it.concerns.iter().any(has)));
        for (what, hosts) in [
            ("For review, left out with open high findings", hosts(reported)),
            ("For review, left out as rare or new", hosts(rare)),
            ("For review, kept although it has open high findings", hosts(self.rules.iter().filter(is_reported))),
            (
                "For review, kept although one person alone uses it",
                kept_although(|it| matches!(it, Concern::OnePerson(_))),
            ),
            (
                "For review, kept although outside the task's own repositories",
                kept_although(|it| matches!(it, Concern::OtherRepository | Concern::NoRepository)),
            ),
            (
                "For review, kept although rare, an address or a wildcard",
                kept_although(|it| matches!(it, Concern::Rare | Concern::AddressOrWildcard)),
            ),
            ("Never learned: denied by a rule, a metadata host, or malformed", self.refused.clone()),
        ] {
            lines.extend((!hosts.is_empty()).then(|| format!("{what}: {}.", listed(&hosts))));
        }
        lines
    }

    /// The offers that the task gets and that are not accepted, each with a sentence or two.
    pub fn offers(&self) -> Vec<(Offer, String)> {
        let mut offers = Vec::new();
        if let Some(Browsing { reading: Reading::Offered(broken), .. }) = self.browsing {
            let breakage = self.share(broken).map(|share| format!(" That would have broken {share}."));
            let text = "It could read from any public host, and write only to named ones.";
            offers.push((Offer::ReadAnywhere, format!("{text}{}", breakage.unwrap_or_default())));
        }
        if !self.open_code_hosts.is_empty() && !self.follows(Offer::OwnRepositories) {
            let hosts = listed(&self.open_code_hosts);
            let text = format!("These rules allow every repository on {hosts}. Paths are visible there,");
            offers.push((Offer::OwnRepositories, format!("{text} so they could allow only the task's own.")));
        }
        offers
    }

    /// [`Self::offers`], each with the flag that accepts it.
    pub fn offers_with_flags(&self) -> impl Iterator<Item = String> {
        self.offers().into_iter().map(|(offer, text)| format!("{text} Add {} for that.", offer.flag()))
    }

    /// The runs that used a rule, its last use, and the reasons to review it that those do not show.
    pub fn basis(&self, proposal: &Proposal) -> String {
        let concerns = proposal.concerns.iter().filter_map(|concern| match concern {
            Concern::OpenFinding(rule) => Some(format!("; open high findings of {}", shortened(rule))),
            Concern::OnePerson(person) => Some(format!("; only {} uses it", shortened(person))),
            Concern::OtherRepository => Some("; no run of the task declared this repository".into()),
            Concern::NoRepository => Some("; this path names no repository, and may reach any".into()),
            Concern::Rare | Concern::AddressOrWildcard => None,
        });
        format!(
            "{} of {}, last used {}, {}{}{}",
            proposal.runs.len(),
            counted(self.learned_from + self.tested_on, "run"),
            proposal.last_use.strftime("%Y-%m-%d %H:%M UTC"),
            if proposal.processes.is_empty() {
                "process not seen".into()
            } else {
                format!("by {}", listed(&proposal.processes))
            },
            if proposal.rule.methods.is_empty() { ", methods hidden" } else { "" },
            concerns.collect::<String>()
        )
    }

    fn about_browsing(&self, browsing: &Browsing) -> Vec<String> {
        let breakage =
            self.share(browsing.broken_by_list).map(|it| format!(" A list of hosts would have broken {it}."));
        let mut lines = vec![format!("This task browses the web.{}", breakage.unwrap_or_default())];
        match &browsing.reading {
            Reading::NotNeeded | Reading::Offered(_) => {}
            Reading::MethodsHidden => lines.push(
                "Tunnels hide its methods. With a proxy that decrypts HTTPS, it could read anywhere and write only to named hosts."
                    .into(),
            ),
            Reading::Accepted(addresses) => {
                lines.push(
                    "These rules let it read from any public host, so data can still leave in URLs and headers. \
                     They limit writes only in a proxy that decrypts HTTPS."
                        .into(),
                );
                let open = (!addresses.is_empty()).then(|| listed(addresses));
                lines.extend(open.map(|it| format!("REVIEW: it can also read from the private addresses that it uses: {it}.")));
            }
        }
        lines
    }

    /// `94% of runs (17 of the newest 18)`. `None` if no runs were held out.
    fn share(&self, broken: usize) -> Option<String> {
        let percent = match (100 * broken + self.tested_on / 2).checked_div(self.tested_on)? {
            0 if broken > 0 => "under 1".into(),
            100 if broken < self.tested_on => "over 99".into(),
            percent => percent.to_string(),
        };
        Some(format!("{percent}% of runs ({broken} of the newest {})", self.tested_on))
    }
}

/// Each rule's target, with its path if it has one.
fn hosts<'p>(proposals: impl IntoIterator<Item = &'p Proposal>) -> BTreeSet<String> {
    proposals.into_iter().map(|it| format!("{}{}", it.rule.target, it.rule.paths.concat())).collect()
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
