//! The SQL files beside this crate, embedded. Each is a name and the file's text.

macro_rules! embed {
    ($folder:literal: $($name:ident)*) => {
        &[$((stringify!($name), include_str!(concat!("../", $folder, "/", stringify!($name), ".sql")))),*]
    };
}

pub const DETECTIONS: &[(&str, &str)] = embed!("detections":
    query_exfiltration bandwidth_anomaly broad_allowlist credential_leak dns_exfiltration metadata_access direct_ip
    proxy_bypass download_execute lateral_movement beacon policy_not_enforced stale_rule collector_silent
);

pub const HUNTS: &[(&str, &str)] = embed!("hunts":
    timeline fingerprint host first_seen_hosts rare_hosts top_uploaders denials_by_process by_person by_harness by_model
    by_credential by_mcp_server side_channels masked unattributed unparsed
);

pub const VIEWS: &[(&str, &str)] = embed!("views":
    runs coverage event_secrets finding_evidence sessions traffic flows actors run_traffic connections
    request_processes requests decisions usage_window rule_use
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
