//! All the SQL that Tollbook ships, embedded from the folders beside this crate.
//!
//! Detections, hunts, rollups and views are found by the build script, and listed as pairs of a name and the file's text.

macro_rules! embed {
    ($folder:literal) => {
        include!(concat!(env!("OUT_DIR"), "/", $folder, ".rs"))
    };
}

macro_rules! embed_module {
    ($folder:ident, $about:literal: $($constant:ident=$file:ident)*) => {
        #[doc = $about]
        pub mod $folder {
            $(pub const $constant: &str = include_str!(concat!("../", stringify!($folder), "/", stringify!($file), ".sql"));)*
        }
    };
}

/// The files of the detection rules, by their paths.
pub const DETECTIONS: &[(&str, &str)] = embed!("detections");

/// The saved queries of `tollbook hunt`.
pub const HUNTS: &[(&str, &str)] = embed!("hunts");

/// The summaries of `events` that are stored with the snapshots.
pub const ROLLUPS: &[(&str, &str)] = embed!("rollups");

/// The views that every query can use.
pub const VIEWS: &[(&str, &str)] = embed!("views");

embed_module!(reports, "The queries behind a report. Their rollups have only its events, or else `$since`, `$until` and `$first_seq` choose them.":
    ACTIVITY=activity BROWSING_RUNS=browsing_runs COVERAGE=coverage DAYS=days DESTINATIONS=destinations GAPS=gaps
    RUNS_BY_LAYER=runs_by_layer RUNS_OF_PERIOD=runs_of_period SILENT_SOURCES=silent_sources TASK_UPLOADS=task_uploads
    RUN_DESTINATIONS=run_destinations TUNNELLED_HOSTS=tunnelled_hosts UNEXPECTED_HOSTS=unexpected_hosts UPLOAD_BASELINE=upload_baseline
);

embed_module!(allowlist, "The queries that compare a policy with past traffic.":
    CODE_HOSTS=code_hosts RUN_ATTRIBUTES=run_attributes REPORTED_HOSTS=reported_hosts
    DAYS=days DECIDED=decided FROM_EVENTS=from_events FROM_ROLLUPS=from_rollups JUDGED_TASKS=judged_tasks NAMES=names
    REPLAY=replay REPLAY_BLOCKED=replay_blocked REPLAY_TOTALS=replay_totals TAINTED_ACTORS=tainted_actors USAGE=usage
);

embed_module!(console, "The queries behind the console's pages, over a window of days or over one actor's events.":
    ACTIVITY=activity ACTORS=actors CONTACTS=contacts HOSTS=hosts PEERS=peers RUN_COUNT=run_count RUNS=runs SPAN=span
    TASKS=tasks TASK_HOSTS=task_hosts TASK_RUNS=task_runs TASK_RUN_COUNT=task_run_count
    RUN_BYTES=run_bytes RUN_EVENTS=run_events RUN_HOSTS=run_hosts RUN_PROCESSES=run_processes RUN_TOTALS=run_totals
);

embed_module!(questions, "The queries behind the answers about a run, a host or a period, which a command and a page share.":
    HOST_GROUPS=host_groups HOST_RELATIVES=host_relatives HOST_RUNS=host_runs HOST_TRAFFIC=host_traffic
    NEW_HOSTS=new_hosts NEW_RUN_ATTRIBUTES=new_run_attributes PERIOD_TOTALS=period_totals SOURCE_CHANGES=source_changes
    RUN_CREDENTIAL_READS=run_credential_reads RUN_SECRETS=run_secrets RUN_TOOLS=run_tools RUN_VISIBILITY=run_visibility RUN_WRITES=run_writes
);

embed_module!(detector, "The queries with which detection divides a ledger into parts.":
    CONTACTS_BY_HOUR=contacts_by_hour DESTINATIONS=destinations EXTENTS=extents FIRST_NEW=first_new
);

embed_module!(changes, "The queries that compare the tables as of a checkpoint with the present ones.":
    HOURS=hours MOVED=moved
);

/// The shipped rows of the lists that users can extend, as CSV.
pub mod lists {
    pub const DROP_SITES: &str = include_str!("../lists/drop_sites.csv");
    pub const OPERATIONS: &str = include_str!("../lists/operations.csv");
}
