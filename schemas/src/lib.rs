//! The types that Tollbook seals in its ledger and reads from its users.
//!
//! Doc comments on fields are published: they become the JSON Schemas and the descriptions of SQL columns.

mod access;
pub mod address;
mod collector;
mod event;
mod finding;
mod host;
mod indicators;
mod manifest;
mod path;
pub mod policy;
mod report;
mod run;
mod stream;
pub mod time;
mod word_enum;

pub use access::{Access, AccessKind, Interface};
pub use collector::Enrollment;
pub use event::{Event, Flag, Kind, Layer, Secret, SecretClass, Text, Verdict};
pub use finding::{
    Finding, FindingEvents, Profile, RecordId, Resolution, Severity, Status, Suppression, SuppressionLifted, Triage,
};
pub use host::{HostPattern, normalize_host};
pub use indicators::{IndicatorList, IndicatorLists, IndicatorPart};
pub use manifest::{AddedFiles, KeptFiles, ListedFile, Manifest, ManifestRecord, SnapshotFile, TableFile};
pub use path::{is_model_api, normalize_path};
pub use report::{Confidence, ReportCounts, ReportFile, ReportFormat, SealedReport};
pub use run::{Bind, RunAttributes, RunKind, RunRecord};
pub use stream::{Heartbeat, Ingested, Registration, Replacement, ServeState, Supersession};
pub use word_enum::{UnknownWord, closest};

/// Shows queries, upload sizes and client ports, and bounds or escapes everything that the client chooses.
pub const RECOMMENDED_SQUID_LOGFORMAT: &str =
    "%ts.%03tu %tr %>a %>p %#.128un %Ss %03>Hs %>st %<st %#.32rm %<a %<p %<lp %err_code %.2048>ru %#.256{User-Agent}>h";

/// A type that is stored as one ledger record.
pub trait Record {
    /// What the ledger calls it.
    const TYPE: &'static str;
}

/// The JSON Schema of each record type, by the name of its file under `json/`.
pub fn json_schemas() -> Vec<(&'static str, serde_json::Value)> {
    fn of<T: Record + schemars::JsonSchema>() -> (&'static str, serde_json::Value) {
        (T::TYPE, schemars::schema_for!(T).to_value())
    }
    vec![
        of::<Event>(),
        of::<RunRecord>(),
        of::<policy::PolicyVersion>(),
        of::<Finding>(),
        of::<FindingEvents>(),
        of::<Triage>(),
        of::<Suppression>(),
        of::<SuppressionLifted>(),
        of::<ManifestRecord>(),
        of::<Ingested>(),
        of::<Supersession>(),
        of::<Replacement>(),
        of::<Registration>(),
        of::<Heartbeat>(),
        of::<SealedReport>(),
        of::<Enrollment>(),
        of::<IndicatorLists>(),
        of::<IndicatorPart>(),
        of::<Access>(),
    ]
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_published_schemas_are_those_of_the_types() {
        for (name, schema) in super::json_schemas() {
            let path = format!("{}/json/{name}.json", env!("CARGO_MANIFEST_DIR"));
            let generated = format!("{schema:#}\n");
            if std::env::var_os("UPDATE_GENERATED").is_some() {
                std::fs::write(&path, &generated).unwrap();
            }
            assert_eq!(std::fs::read_to_string(&path).unwrap(), generated, "run the tests with UPDATE_GENERATED=1");
        }
    }
}
