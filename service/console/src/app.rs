//! The console's state: what every page starts from, and the caches that pages share.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::Value;
use tollbook_changes::LaterChanges;
use tollbook_config::Address;
use tollbook_engine::{Engine, Period};
use tollbook_ledger::Class;
use tollbook_ledger::verify::{self, Report, Verdict};
use tollbook_notify::NotifySettings;
use tollbook_query::{Accounts, QueryService};
use tollbook_report::Coverage;
use tollbook_report::allowlist::{Narrowing, Offer};
use tollbook_sources::locked;
use tollbook_writer::{Home, Queue, Silent};

use crate::cache::{BackgroundCache, Cached, Version};
use crate::finding_lists::Cases;
use crate::schema::Schema;
use crate::sessions::Sessions;

/// Tampering gives no signal, so verification is repeated this often.
const VERIFY_EVERY_SECONDS: u64 = 600;

/// What differs between the console of `serve` and that of `tollbook console`.
pub struct Options {
    /// Replaces the configured address.
    pub listen: Option<Address>,
    /// Whether analysts may triage and suppress.
    pub writes: bool,
    /// The name of the account that is created when no token is configured.
    pub name: String,
    /// What the ledger is verified against.
    pub anchors: verify::Options,
    /// Given inside `serve`.
    pub queue: Option<Queue>,
    /// For the health page.
    pub notify: NotifySettings,
}

pub(crate) struct App {
    pub queries: Arc<QueryService>,
    pub accounts: Arc<Accounts>,
    pub options: Options,
    /// The console's base URL, without a trailing slash.
    pub url: String,
    pub sessions: Sessions,
    pub templates: minijinja::Environment<'static>,
    pub caches: Caches,
}

#[derive(Default)]
pub(crate) struct Caches {
    cases: Mutex<Option<(Version, Arc<Cases>)>>,
    /// What pages show of long windows, by their URLs.
    pub long_windows: BackgroundCache<String, Value>,
    pub verification: BackgroundCache<(), Report>,
    pub later_changes: BackgroundCache<(), Vec<LaterChanges>>,
    pub narrowings: BackgroundCache<(String, BTreeSet<Offer>), Narrowing>,
    pub schema: BackgroundCache<(), Schema>,
}

pub(crate) struct PageContext {
    pub cases: Arc<Cases>,
    pub version: Version,
}

impl Caches {
    pub(crate) fn has_seen_damage(&self) -> bool {
        self.verification.any(|report| report.verdict == Verdict::Damaged)
    }
}

impl App {
    pub(crate) fn home(&self) -> &Home {
        self.queries.home()
    }

    pub(crate) async fn page_context(self: &Arc<Self>) -> Result<PageContext> {
        let app = self.clone();
        let question = move |engine: Arc<Engine>| async move {
            let ledger = engine.store().ledger();
            let version_of = |version| Version { version, removals: ledger.orders().len() };
            let newest =
                |class| ledger.blocks_of(class).next_back().map_or(Ok(0), |it| it.map(|it| it.header().number()));
            let notes = version_of(newest(Class::Notes)?);
            let known = locked(&app.caches.cases).clone().filter(|(known, _)| *known == notes);
            let cases = match known {
                Some((_, cases)) if !engine.store().have_runs_of_findings_changed(cases.book.as_of())? => cases,
                _ => Arc::new(Cases::read(engine.store())?),
            };
            *locked(&app.caches.cases) = Some((notes, cases.clone()));
            Ok(PageContext { cases, version: version_of(ledger.record_count()) })
        };
        self.queries.run(question).await
    }

    pub(crate) async fn coverage(&self, engine: &Engine, period: Period) -> Result<Coverage> {
        let rules = self.home().settings.rules(&[]).map(|set| set.rules).unwrap_or_default();
        Ok(Coverage::for_rules(engine, period, &rules).await?)
    }

    pub(crate) async fn verification(&self) -> Cached<Report> {
        let (data, anchors) = (self.home().data.clone(), self.options.anchors.clone());
        let work = async move {
            let (sender, report) = tokio::sync::oneshot::channel();
            // Use a new thread, since a lowered priority cannot be raised again.
            std::thread::Builder::new().spawn(move || {
                tollbook_sensors::lower_thread_priority();
                drop(sender.send(tollbook_writer::verify(&data, &anchors, &Silent)));
            })?;
            report.await?
        };
        let version = Timestamp::now().as_second().unsigned_abs() / VERIFY_EVERY_SECONDS;
        self.caches.verification.get((), Version { version, removals: 0 }, work).await
    }

    /// Starts to compute what the first pages will need.
    pub(crate) fn warm_up(self: &Arc<Self>) {
        let app = self.clone();
        tokio::spawn(async move {
            // The page that needs either will report its failure.
            let _ = tokio::join!(app.verification(), app.page_context());
        });
    }
}
