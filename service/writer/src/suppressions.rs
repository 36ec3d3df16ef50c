//! Checking, previewing, recording, listing and lifting suppressions.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use tollbook_engine::findings::FindingStore;
use tollbook_engine::{Engine, Store};
use tollbook_formats::mask_text;
use tollbook_ledger::Class;
use tollbook_policy::Breadth;
use tollbook_report::NameKind;
use tollbook_schemas::policy::Target;
use tollbook_schemas::{Finding, Record, Severity, Status, Suppression, SuppressionLifted};

use crate::home::Home;
use crate::transaction::Transaction;

const MAX_LENGTH: SignedDuration = SignedDuration::from_hours(366 * 24);
/// A form that is sent again asks for a slightly later end. One that adds less than this part of its length is a duplicate.
const DUPLICATE_WITHIN_ONE_IN: i32 = 50;

/// The number of the suppression that now has the scope which was asked for.
pub enum Suppressed {
    Recorded(u64),
    /// An earlier one has that scope for as long, so nothing was recorded.
    Duplicate(u64),
}

/// What some suppressions would do to the recorded findings.
pub struct SuppressionPreview<'b> {
    /// The open findings that they would hide.
    pub hidden: Vec<&'b Finding>,
    /// The critical findings in their scopes, which cannot be hidden.
    pub critical: Vec<&'b Finding>,
}

/// A recorded suppression, and what has become of it.
#[derive(Serialize)]
pub struct ListedSuppression {
    pub number: u64,
    pub suppression: Suppression,
    /// Whether it has neither expired nor been lifted.
    pub is_active: bool,
    /// How many findings it hides now.
    pub hides: usize,
    pub lifted: Option<Lifting>,
}

/// Who lifted a suppression, and when.
#[derive(Serialize)]
pub struct Lifting {
    pub by: String,
    pub time: Timestamp,
}

impl Transaction<'_> {
    /// Records a suppression, unless it is a duplicate.
    pub fn suppress(&mut self, suppression: &Suppression) -> Result<Suppressed> {
        check_suppression(suppression)?;
        let (mut masked, scanner) = (suppression.clone(), self.home.scanner()?);
        let scope = masked.task.iter_mut().chain(&mut masked.run_id).chain(masked.details.values_mut());
        scope.chain([&mut masked.owner, &mut masked.reason]).for_each(|text| *text = mask_text(&scanner, text));
        let earlier = duplicate_of(&masked, self.home.store()?.findings()?);
        match earlier {
            Some(number) => Ok(Suppressed::Duplicate(number)),
            None => self.seal(&masked).map(Suppressed::Recorded),
        }
    }

    /// Ends a suppression before it expires.
    pub fn lift_suppression(&mut self, number: u64, by: &str) -> Result<()> {
        let book = self.home.store()?.findings()?.clone();
        ensure!(
            book.suppressions().contains_key(&number),
            "there is no suppression {number} to lift; `tollbook suppress list` shows them"
        );
        self.seal(&SuppressionLifted { suppression: number, by: by.into() }).map(drop)
    }
}

impl<'b> SuppressionPreview<'b> {
    /// Previews `suppressions` against the current findings in `book`.
    pub fn of(suppressions: &[Suppression], book: &'b FindingStore) -> Self {
        let covered = book.findings().filter(|finding| suppressions.iter().any(|it| it.covers(finding)));
        let (critical, mut hidden): (Vec<_>, Vec<_>) = covered.partition(|it| it.severity == Severity::Critical);
        let now = Timestamp::now();
        hidden.retain(|it| book.status(it, now) == Status::Open);
        Self { hidden, critical }
    }

    /// The hosts of the findings that they would hide.
    pub fn hosts(&self) -> BTreeSet<&'b str> {
        self.hidden.iter().filter_map(|it| it.host.as_deref()).collect()
    }
}

/// Every suppression that was recorded, oldest first.
pub fn list_suppressions(store: &Store) -> Result<Vec<ListedSuppression>> {
    let (ledger, book, now) = (store.ledger(), store.findings()?, Timestamp::now());
    let liftings = ledger.collect::<SuppressionLifted>(Class::Notes, SuppressionLifted::TYPE)?.into_iter();
    let mut liftings: HashMap<u64, Lifting> =
        liftings.map(|(_, header, it)| (it.suppression, Lifting { by: it.by, time: header.time() })).collect();
    let listed = |(number, _, suppression): (u64, _, Suppression)| {
        let lifted = liftings.remove(&number);
        let is_active = lifted.is_none() && suppression.expires > now;
        ListedSuppression { number, is_active, hides: hidden_by(number, book, now).count(), lifted, suppression }
    };
    Ok(ledger.collect(Class::Notes, Suppression::TYPE)?.into_iter().map(listed).collect())
}

/// The findings that the suppression with this number hides. One that an analyst has judged is not hidden.
pub fn hidden_by(number: u64, book: &FindingStore, now: Timestamp) -> impl Iterator<Item = &Finding> {
    let active = book.suppressions().get(&number).filter(|it| it.expires > now);
    active.into_iter().flat_map(move |suppression| {
        book.findings().filter(move |it| suppression.hides(it) && book.status(it, now) == Status::Suppressed)
    })
}

/// The number of a suppression that has the same rule and scope, and lasts as long.
pub fn duplicate_of(new: &Suppression, book: &FindingStore) -> Option<u64> {
    let slack = new.expires.duration_since(Timestamp::now()) / DUPLICATE_WITHIN_ONE_IN;
    let is_same = |old: &Suppression| {
        (&old.rule, &old.task, &old.run_id, &old.host, &old.details)
            == (&new.rule, &new.task, &new.run_id, &new.host, &new.details)
            && new.expires.duration_since(old.expires) <= slack
    };
    book.suppressions().iter().find(|(_, old)| is_same(old)).map(|(number, _)| *number)
}

/// Fails unless its rule, task and run exist. A recorded finding may outlast each of them.
pub async fn check_names(home: &Home, engine: &Engine, suppression: &Suppression) -> Result<()> {
    let book = engine.store().findings()?;
    if !book.findings().any(|it| it.rule == suppression.rule) {
        home.settings.rules(&[])?.get(&suppression.rule)?;
    }
    if let Some(task) = &suppression.task
        && !book.findings().any(|it| it.task == suppression.task)
    {
        NameKind::Task.check(engine, task).await?;
    }
    if let Some(run) = &suppression.run_id
        && !book.findings().any(|it| it.run_id == suppression.run_id)
    {
        NameKind::Run.check(engine, run).await?;
    }
    Ok(())
}

/// A suppression must be narrow, owned, explained, and must end.
pub fn check_suppression(suppression: &Suppression) -> Result<()> {
    let Suppression { task, run_id, host, details, owner, reason, expires, .. } = suppression;
    let narrow_host = host.as_ref().is_some_and(|host| Breadth::of(&Target::Host(host.clone())) <= Breadth::Wildcard);
    ensure!(
        narrow_host || host.is_none(),
        "that host pattern also matches strangers' hosts; name the hosts, or one party's domain"
    );
    ensure!(
        task.is_some() || run_id.is_some() || narrow_host || !details.is_empty(),
        "a suppression needs a scope: --task, --run, --host or --where"
    );
    ensure!(!owner.trim().is_empty() && !reason.trim().is_empty(), "a suppression needs an owner and a reason");
    let now = Timestamp::now();
    ensure!(*expires > now, "that suppression would have expired already");
    ensure!(expires.duration_since(now) <= MAX_LENGTH, "a suppression lasts a year at most");
    Ok(())
}
