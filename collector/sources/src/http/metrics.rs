//! The status in Prometheus's text format, which every scraper reads.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;

use crate::status::{SourceStatus, Status};

/// A name, its help, and its value if it has one. A name that ends in `_total` is a counter's.
type Metric<T> = (&'static str, &'static str, fn(&T) -> Option<u64>);

const OF_A_SOURCE: [Metric<SourceStatus>; 12] = [
    ("events_total", "Events sealed", |it| Some(it.events)),
    ("run_records_total", "Run records sealed", |it| Some(it.run_records)),
    ("unparsed_lines_total", "Lines sealed as unparsed", |it| Some(it.unparsed)),
    ("skipped_lines_total", "Lines that were understood and held no event", |it| Some(it.skipped)),
    ("known_lines_total", "Lines that were copies of sealed ones", |it| Some(it.known)),
    ("dropped_messages_total", "Messages known to be lost", |it| Some(it.dropped)),
    ("refused_requests_total", "Requests, connections and batches turned away", |it| Some(it.refused)),
    ("discarded_requests_total", "Exports of traces and metrics, which are not stored", |it| Some(it.discarded)),
    ("source_lag_bytes", "Bytes in its files that are not sealed yet", |it| it.lag_bytes),
    ("source_lag_messages", "Messages in its partitions that are not sealed yet", |it| it.lag_messages),
    ("source_last_sealed_seconds", "When the source last had a record sealed", |it| seconds(it.last_sealed?)),
    ("source_has_problem", "1 if the source has a problem", |it| Some(it.problem.is_some().into())),
];

const OF_THE_WHOLE: [Metric<Status>; 9] = [
    ("commits_total", "Checkpoints signed", |it| Some(it.commits)),
    ("paused", "1 if nothing can be sealed", |it| Some(it.paused.is_some().into())),
    ("ledger_blocks", "The size of the newest checkpoint", |it| Some(it.blocks)),
    ("last_commit_seconds", "When the newest checkpoint was signed", |it| seconds(it.last_commit)),
    ("last_snapshot_seconds", "When snapshots were last brought up to date", |it| seconds(it.last_snapshot?)),
    ("last_archive_seconds", "When the archive was last brought up to date", |it| seconds(it.last_archive?)),
    ("last_published_seconds", "When Kafka last took a collector's batch", |it| seconds(it.last_published?)),
    ("spool_bytes", "Bytes of a collector's spool that Kafka does not have yet", |it| it.spool_bytes),
    ("failing_jobs", "Scheduled jobs whose last attempt failed", |it| Some(it.failing.len() as u64)),
];

pub(super) fn of(status: &Status) -> Response {
    let labelled = |source: &'_ SourceStatus| {
        format!("{{source=\"{}\"}}", source.name.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
    };
    let sources: Vec<_> = status.sources.iter().map(|source| (labelled(source), source)).collect();
    let text = families(&OF_A_SOURCE, &sources) + &families(&OF_THE_WHOLE, &[(String::new(), status)]);
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response()
}

/// `subjects` pairs each value with its Prometheus labels.
fn families<T>(metrics: &[Metric<T>], subjects: &[(String, &T)]) -> String {
    let family = |(name, help, value): &Metric<T>| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let samples =
            subjects.iter().filter_map(|(labels, it)| Some(format!("tollbook_{name}{labels} {}\n", value(it)?)));
        format!("# HELP tollbook_{name} {help}.\n# TYPE tollbook_{name} {kind}\n{}", samples.collect::<String>())
    };
    metrics.iter().map(family).collect()
}

fn seconds(time: Timestamp) -> Option<u64> {
    time.as_second().try_into().ok()
}
