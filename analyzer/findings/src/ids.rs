//! The ids of findings and cases. They are hashes of what each is about, so every run of the rules gives the same ones.

use serde_json::json;
use tollbook_ledger::Hash;
use tollbook_schemas::Finding;

const CASE_KEY: [&str; 3] = ["signal", "host", "parameter"];

/// A hash of the rule and the values of the rule's key.
pub fn finding_id(rule: &str, key: &[Option<String>]) -> String {
    short_hash(&json!([rule, key]).to_string())
}

/// A hash of the finding's rule and its values in `columns`: by default its signal, host and parameter.
///
/// Without a host, findings that name an actor and a signal or a parameter share a case by their task. Any other is a
/// case of its own, since nothing says that it is like another.
pub fn case_id(finding: &Finding, columns: Option<&[String]>) -> String {
    let has_kind = ["signal", "parameter"].iter().any(|name| finding.details.contains_key(*name));
    let value = |column: &str| match column {
        "host" if finding.host.is_some() => json!(finding.host),
        "host" if finding.actor.is_some() && has_kind => json!({"task": finding.task}),
        "host" => json!({"finding": finding.id}),
        "task" => json!(finding.task),
        "run_id" => json!(finding.run_id),
        detail => json!(finding.detail(detail)),
    };
    let values: Vec<_> = match columns {
        Some(columns) => columns.iter().map(|column| value(column)).collect(),
        None => CASE_KEY.map(value).into(),
    };
    short_hash(&json!(["case", finding.rule, values]).to_string())
}

/// The case of every finding that gives this name, whatever its rule.
pub fn named_case_id(name: &str) -> String {
    short_hash(&json!(["named case", name]).to_string())
}

/// The first 16 hex digits of the text's hash.
pub fn short_hash(text: &str) -> String {
    Hash::of(text.as_bytes()).to_hex()[..16].to_owned()
}
