//! The console's state: what every page starts from, and the caches that pages share.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use jiff::Timestamp;
use tollbook_config::Address;
use tollbook_ledger::Class;
use tollbook_ledger::verify::{self, Report, Verdict};
use tollbook_notify::NotifySettings;
use tollbook_query::{Accounts, QueryService};
use tollbook_report::allowlist::Narrowing;
use tollbook_sources::locked;
use tollbook_writer::{Home, Queue, Silent};

use crate::cache::{BackgroundCache, Cached, Version};
use crate::finding_lists::Cases;
use crate::schema::Schema;
use crate::sessions::Sessions;
use crate::traffic_summary::{TrafficSummary, Window};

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
    traffic_summaries: BackgroundCache<Window, TrafficSummary>,
    pub verification: BackgroundCache<(), Report>,
    pub narrowings: BackgroundCache<(String, Window), Narrowing>,
    pub schema: BackgroundCache<(), Schema>,
}

pub(crate) struct PageContext {
    pub cases: Arc<Cases>,
    /// The version of the events and the runs.
    pub traffic: Version,
    pub everything: Version,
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
        let question = move |engine: Arc<tollbook_engine::Engine>| async move {
            let ledger = engine.store().ledger();
            let version_of = |version| Version { version, removals: ledger.orders().len() };
            let newest =
                |class| ledger.blocks_of(class).next_back().map_or(Ok(0), |it| it.map(|it| it.header().number()));
            let notes = version_of(newest(Class::Notes)?);
            let known = locked(&app.caches.cases).clone().filter(|(known, _)| *known == notes);
            let cases = match known {
                Some((_, cases)) => cases,
                None => Arc::new(Cases::read(engine.store())?),
            };
            *locked(&app.caches.cases) = Some((notes, cases.clone()));
            let traffic = version_of(newest(Class::Events)?.max(newest(Class::Runs)?));
            Ok(PageContext { cases, traffic, everything: version_of(ledger.record_count()) })
        };
        self.queries.run(question).await
    }

    pub(crate) async fn traffic_summary(&self, context: &PageContext, window: Window) -> Cached<TrafficSummary> {
        let (queries, home) = (self.queries.clone(), self.home().clone());
        let work = async move {
            let rules = home.settings.rules(&[]).map(|set| set.rules).unwrap_or_default();
            queries.run(move |engine| async move { TrafficSummary::of(&engine, window, &rules).await }).await
        };
        self.caches.traffic_summaries.get(window, context.traffic, work).await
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
            app.verification().await;
            if let Ok(context) = app.page_context().await {
                app.traffic_summary(&context, Window::default()).await;
            }
        });
    }
}
