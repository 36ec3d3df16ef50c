//! All the SQL that Tollbook ships, embedded from the folders beside this crate. A new file must also be named here.
//!
//! Detections, hunts and views start with a TOML header, and are listed as pairs of a name and the file's text.

macro_rules! embed {
    ($folder:literal: $($name:ident)*) => {
        &[$((stringify!($name), include_str!(concat!("../", $folder, "/", stringify!($name), ".sql")))),*]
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

/// The detection rules, in the order in which they run.
pub const DETECTIONS: &[(&str, &str)] = embed!("detections":
    query_exfiltration bandwidth_anomaly broad_allowlist credential_leak dns_exfiltration metadata_access direct_ip
    proxy_bypass download_execute lateral_movement beacon policy_not_enforced stale_rule collector_silent
);

/// The saved queries of `tollbook hunt`.
pub const HUNTS: &[(&str, &str)] = embed!("hunts":
    timeline fingerprint host first_seen_hosts rare_hosts top_uploaders denials_by_process by_person by_harness by_model
    by_credential by_mcp_server side_channels masked unattributed unparsed
);

/// The views that every query can use.
pub const VIEWS: &[(&str, &str)] = embed!("views":
    runs coverage event_secrets finding_evidence attributed_events sessions traffic flows actors run_traffic connections
    request_processes requests decisions usage_window rule_use model_hosts gateways secret_uses event_calls timeline
);

embed_module!(reports, "The queries behind a report. `$since`, `$until` and `$first_seq` choose its events.":
    ACTIVITY=activity COVERAGE=coverage DAYS=days DESTINATIONS=destinations GAPS=gaps RUNS_BY_LAYER=runs_by_layer
    RUNS_WITH_REQUESTS=runs_with_requests SILENT_SOURCES=silent_sources TASK_UPLOADS=task_uploads
    RUN_DESTINATIONS=run_destinations TUNNELLED_HOSTS=tunnelled_hosts UNEXPECTED_HOSTS=unexpected_hosts UPLOAD_BASELINE=upload_baseline
);

embed_module!(allowlist, "The queries that compare a policy with past traffic.":
    REPLAY=replay REPLAY_BLOCKED=replay_blocked REPLAY_TOTALS=replay_totals RULE_USES=rule_uses
    SELECTED_ACTORS=selected_actors USAGE=usage
);

embed_module!(console, "The queries behind the console's pages. Those named `run_…` run on one actor's events.":
    ACTIVITY=activity CONTACTS=contacts RUN_BYTES=run_bytes RUN_EVENTS=run_events
    RUN_HOSTS=run_hosts RUN_PROCESSES=run_processes
);

embed_module!(watcher, "The queries of incremental detection.":
    ENTITY_STATS=entity_stats
);

#[cfg(test)]
mod tests {
    #[test]
    fn every_file_is_embedded() {
        for (folder, embedded) in [("detections", super::DETECTIONS), ("hunts", super::HUNTS), ("views", super::VIEWS)]
        {
            let files = std::fs::read_dir(format!("{}/{folder}", env!("CARGO_MANIFEST_DIR"))).unwrap();
            assert_eq!(files.count(), embedded.len(), "{folder}");
        }
    }
}
