//! The fields that every class has, and helpers that build objects without null fields.

use serde_json::{Map, Value, json};
use tollbook_engine::Run;

use super::Sealed;

const SCHEMA_VERSION: &str = "1.8.0";
/// These profiles add `device`, `actor`, an endpoint's `container`, and `action_id` to every class.
const PROFILES: [&str; 3] = ["container", "host", "security_control"];
pub(super) const OTHER: u8 = 99;

/// An OCSF class: its number and its name. The thousands are its category.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Class(u32, &'static str);

pub(super) const BASE: Class = Class(0, "Base Event");
pub(super) const FILE: Class = Class(1001, "File System Activity");
pub(super) const PROCESS: Class = Class(1007, "Process Activity");
pub(super) const FINDING: Class = Class(2004, "Detection Finding");
pub(super) const NETWORK: Class = Class(4001, "Network Activity");
pub(super) const HTTP: Class = Class(4002, "HTTP Activity");
pub(super) const DNS: Class = Class(4003, "DNS Activity");
pub(super) const API: Class = Class(6003, "API Activity");

/// An object of the fields that are not null, or null if there are none.
macro_rules! known {
    ($($name:literal: $value:expr),* $(,)?) => {
        $crate::ocsf::object::merged([], [$(($name, serde_json::Value::from($value))),*])
    };
}
pub(super) use known;

/// The fields of `objects`, and then `more`.
pub(super) fn merged<const N: usize, const M: usize>(objects: [Value; N], more: [(&str, Value); M]) -> Value {
    let fields = objects.into_iter().flat_map(fields_of);
    let more = more.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.to_owned(), value));
    let all: Map<_, _> = fields.chain(more).collect();
    if all.is_empty() { Value::Null } else { all.into() }
}

pub(super) fn fields_of(object: Value) -> Map<String, Value> {
    if let Value::Object(fields) = object { fields } else { Map::new() }
}

pub(super) fn classification(Class(uid, name): Class, (activity, activity_name): (u8, &str)) -> Value {
    let category = match uid / 1000 {
        1 => "System Activity",
        2 => "Findings",
        4 => "Network Activity",
        6 => "Application Activity",
        _ => "Uncategorized",
    };
    json!({
        "category_uid": uid / 1000, "category_name": category, "class_uid": uid, "class_name": name,
        "activity_id": activity, "activity_name": activity_name, "type_uid": uid * 100 + u32::from(activity),
        "type_name": format!("{name}: {}", if activity == OTHER { "Other" } else { activity_name }),
    })
}

/// A record's identity. An origin may have a `#` too, so the number is what follows the last.
pub(super) fn uid(origin: &str, seq: u64) -> String {
    format!("{origin}#{seq}")
}

pub(super) fn metadata(sealed: Sealed, run_id: Option<&str>, more: Value) -> Value {
    let common = known! {
        "version": SCHEMA_VERSION,
        "product": json!({"name": "Tollbook", "vendor_name": "Tollbook", "version": env!("CARGO_PKG_VERSION")}),
        "profiles": PROFILES,
        "uid": uid(sealed.origin, sealed.seq),
        "log_name": sealed.origin,
        // OCSF's integer has 32 bits.
        "sequence": i32::try_from(sealed.seq).ok(),
        "logged_time": sealed.time.as_millisecond(),
        "correlation_uid": run_id,
    };
    merged([common, more], [])
}

pub(super) fn actor(run_id: Option<&str>, run: Option<&Run>, process: Value) -> Value {
    let attributes = run.map(|run| &run.attributes);
    known! {
        "session": known! {"uid": run_id},
        "user": known! {"name": attributes.and_then(|it| it.person.as_deref())},
        "app_name": attributes.and_then(|it| it.harness.as_deref()),
        "process": process,
    }
}

/// A run's attributes, except those that [`actor`] has.
pub(super) fn rest_of_run(run: Option<&Run>) -> Value {
    let mut attributes = fields_of(json!(run.map(|run| &run.attributes)));
    attributes.retain(|name, _| !matches!(name.as_str(), "person" | "harness" | "bind"));
    merged([attributes.into()], [])
}
