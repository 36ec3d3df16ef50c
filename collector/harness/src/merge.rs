//! Deciding whether two reports are of one call, and merging them.
//!
//! A merge only fills in what one report lacks. Reports that disagree about what was done, or that belong to different runs,
//! are never merged, so that reusing an id hides nothing.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Map, Value};
use tollbook_schemas::{Event, Flag, Kind};

use crate::fields::{items, text};
use crate::tool_call::{ASSIGNED_ID_PREFIX, OMITTED_BYTES, PATCH_TOOL, REPORTS, SHELL_TOOLS, UNNAMED_MCP_TOOL};

/// Reports further apart than this are of different calls.
pub const LONGEST_CALL: SignedDuration = SignedDuration::from_hours(24);
/// Without ids: how long after a call's end, and after the start of one with no known end, another report can start.
const AFTER_END: SignedDuration = SignedDuration::from_secs(1);
const AFTER_OPEN_START: SignedDuration = SignedDuration::from_hours(1);
/// How long after a call's end a run's own report of it can start.
const CLAIM_TIME: SignedDuration = SignedDuration::from_mins(1);
/// Merging must not let a record grow without limit.
const MAX_EXTRA_BYTES: usize = 64 << 10;
/// How many ways there are to report a call.
const WAYS: usize = 5;
const MAX_SECRETS: usize = 256;
/// In `extra`: the agent's id for a call whose `call_id` Tollbook had assigned.
const AGENT_CALL_ID: &str = "agent_call_id";
/// The fields, of the event or of its `extra`, in which reports of one call may differ.
const MAY_DIFFER: [&str; 18] = [
    "time",
    "end_time",
    "source",
    "node",
    "run_id",
    "claimed_run_id",
    "phase",
    "call_id",
    "permission_mode",
    "verdict",
    "approver",
    "detail",
    "extra",
    "flags",
    "secrets",
    OMITTED_BYTES,
    REPORTS,
    AGENT_CALL_ID,
];

/// A masked `tool_call` event: one report of a call, or several that were merged.
#[derive(Clone, Debug)]
pub struct CallReport {
    /// The event as JSON, so that every column is compared and merged.
    fields: Map<String, Value>,
    extra: Map<String, Value>,
    start: Timestamp,
    end: Option<Timestamp>,
    is_cut: bool,
}

impl CallReport {
    /// `None` unless the event is a call in a known conversation.
    pub fn of(event: &Event) -> Option<Self> {
        event.conversation_id.as_ref().filter(|_| event.kind == Kind::ToolCall)?;
        let Ok(Value::Object(fields)) = serde_json::to_value(event) else { return None };
        let extra = serde_json::from_str(event.extra.as_deref().unwrap_or("{}")).ok()?;
        Some(Self { fields, extra, start: event.time, end: event.end_time, is_cut: event.flags.contains(&Flag::Cut) })
    }

    pub fn conversation(&self) -> &str {
        self.text("conversation_id").unwrap_or_default()
    }

    /// Its start, and its end if that is known and later.
    pub fn times(&self) -> [Timestamp; 2] {
        [self.start, self.end.unwrap_or(self.start).max(self.start)]
    }

    /// What it is found by, within its conversation.
    pub fn keys(&self) -> [String; 2] {
        let tool = self.text("tool").unwrap_or_default();
        [format!("tool {tool}"), self.agents_id().map_or_else(|| format!("no id {tool}"), |id| format!("id {id}"))]
    }

    /// Any other report of this call has one of these among its [keys](Self::keys).
    pub fn wanted_keys(&self) -> Vec<String> {
        let tool = self.text("tool").unwrap_or_default();
        self.agents_id()
            .map_or_else(|| vec![format!("tool {tool}")], |id| vec![format!("id {id}"), format!("no id {tool}")])
    }

    /// `None` if the two may not be merged. Of several that may, the one with the least distance is the same call.
    pub fn distance(&self, other: &Self) -> Option<(bool, SignedDuration, SignedDuration)> {
        let (first, second) = if self.start <= other.start { (self, other) } else { (other, self) };
        let gap = second.start.duration_since(first.times()[1]).max(SignedDuration::ZERO);
        let is_one_by_id = match self.agents_id().zip(other.agents_id()) {
            Some((own, others)) => (own == others).then_some(true)?,
            None => self.text("call_id").is_some() && self.text("call_id") == other.text("call_id"),
        };
        // Each way reports a call once, so two reports by the same way are of two calls.
        let is_one_by_time = || {
            let sizes = self.extra.get(OMITTED_BYTES).zip(other.extra.get(OMITTED_BYTES));
            gap <= if first.end.is_some() { AFTER_END } else { AFTER_OPEN_START }
                && sizes.is_none_or(|(own, others)| own == others)
                && self.ways().next().and(other.ways().next()).is_some()
                && self.ways().all(|way| other.ways().all(|others| others != way))
        };
        let is_one = (is_one_by_id || is_one_by_time())
            && self.times()[1].max(other.times()[1]).duration_since(first.start) <= LONGEST_CALL
            && self.conversation() == other.conversation()
            && self.secrets().count() + other.secrets().count() <= MAX_SECRETS
            && self.agrees_with(other)
            && serde_json::to_vec(&[&self.extra, &other.extra]).is_ok_and(|both| both.len() <= MAX_EXTRA_BYTES)
            && self.may_join(other)
            && other.may_join(self);
        is_one.then(|| (!is_one_by_id, gap, second.start.duration_since(first.start)))
    }

    /// Merges a report for which [`Self::distance`] is `Some`. Where they may differ, the earlier one wins if it is trusted.
    pub fn merge(self, later: Self) -> Self {
        let (mut base, mut other) =
            if later.is_trusted() && !self.is_trusted() { (later, self) } else { (self, later) };
        if base.is_trusted() == other.is_trusted() {
            base.widen_times(&other);
        } else {
            other.fields.retain(|name, _| matches!(&**name, "permission_mode" | "verdict" | "approver" | "detail"));
        }
        base.merge_ids(&other);
        // A call ran if any report says so. The approver belongs to the verdict.
        if base.text("verdict").zip(other.text("verdict")).is_some_and(|(own, others)| own != others) {
            let outvoted =
                if other.text("verdict") == Some("allowed") && other.is_trusted() { &mut base } else { &mut other };
            outvoted.fields.retain(|name, _| !matches!(&**name, "verdict" | "approver"));
        }
        if other.text("detail") == Some("failed") && other.is_trusted() {
            base.fields.shift_remove("detail");
        }
        let is_whole = |report: &Self| !report.is_cut && report.subject().next().is_some();
        base.is_cut = (base.is_cut || other.is_cut) && !is_whole(&base) && !is_whole(&other);
        for (own, others) in [(&mut base.fields, other.fields), (&mut base.extra, other.extra)] {
            for (name, value) in others {
                let is_longer = |known: &str| value.as_str().is_some_and(|text| text.len() > known.len());
                match own.get_mut(&name) {
                    Some(Value::Array(known)) => {
                        items(&value).for_each(|item| known.extend((!known.contains(item)).then(|| item.clone())));
                    }
                    Some(Value::String(known)) if name == "tool" && known != UNNAMED_MCP_TOOL => {}
                    Some(Value::String(known)) if !MAY_DIFFER.contains(&&*name) && is_longer(known) => {
                        own.insert(name, value);
                    }
                    Some(_) => {}
                    None => drop(own.insert(name, value)),
                }
            }
        }
        base
    }

    /// The event, as JSON.
    pub fn into_event(self) -> Value {
        let mut event = Value::Object(self.fields);
        event["time"] = self.start.to_string().into();
        event["end_time"] = self.end.map(|end| end.to_string()).into();
        event["extra"] = (!self.extra.is_empty()).then(|| Value::Object(self.extra).to_string()).into();
        if let Some(flags) = event.get_mut("flags").and_then(Value::as_array_mut) {
            flags.retain(|flag| self.is_cut || flag != Flag::Cut.as_str());
        }
        event
    }

    /// Until there is an end, which never moves back, a start moves back only once for each way. So no series of reports can
    /// move a call far.
    fn widen_times(&mut self, other: &Self) {
        let is_new_way = self.ways().count() < WAYS && other.ways().any(|way| self.ways().all(|own| own != way));
        self.end = self.end.or(other.end).map(|_| self.times()[1].max(other.times()[1]));
        if self.end.is_some() || is_new_way {
            self.start = self.start.min(other.start);
        }
    }

    /// Keeps a run over a conversation, and an assigned call id over the agent's, since other events may carry them.
    fn merge_ids(&mut self, other: &Self) {
        if let Some(run) = other.run() {
            self.fields.insert("run_id".into(), run.into());
        }
        if let Some(assigned) = other.text("call_id").filter(|id| id.starts_with(ASSIGNED_ID_PREFIX)) {
            let earlier = self.fields.insert("call_id".into(), assigned.into());
            self.extra.extend(earlier.filter(|id| id != assigned).map(|id| (AGENT_CALL_ID.into(), id)));
        } else if let Some(id) =
            other.agents_id().filter(|_| self.text("call_id").is_some() && self.agents_id().is_none())
        {
            self.extra.insert(AGENT_CALL_ID.into(), id.into());
        }
    }

    fn agrees_with(&self, other: &Self) -> bool {
        let agree = |name: &str, own: &Value, others: &Value| match (name, own.as_str().zip(others.as_str())) {
            _ if own == others || MAY_DIFFER.contains(&name) => true,
            ("tool", Some((own, others))) => is_same_tool(own, others) || is_same_tool(others, own),
            ("mcp_server", Some((own, others))) => letters(own) == letters(others),
            ("file", Some((own, others))) if is_below(own, others) || is_below(others, own) => true,
            ("command" | "file" | "path" | "query", Some((own, others))) => {
                (self.is_cut && others.starts_with(own)) || (other.is_cut && own.starts_with(others))
            }
            _ => false,
        };
        [(&self.fields, &other.fields), (&self.extra, &other.extra)].into_iter().all(|(own, others)| {
            own.iter().all(|(name, value)| others.get(name).is_none_or(|others| agree(name, value, others)))
        })
    }

    /// Whether this report's sender has the right to add it to `other`.
    fn may_join(&self, other: &Self) -> bool {
        match (self.run(), other.run()) {
            (Some(own), Some(others)) => own == others,
            (Some(_), None) => other.end.is_none_or(|end| self.start.duration_since(end) <= CLAIM_TIME),
            // Anyone may have sent it, so it must say no more of what was done than the trusted report does.
            _ if !self.is_trusted() && other.is_trusted() => {
                self.subject().all(|(name, own)| other.text(name).is_some_and(|it| it.len() >= own.len()))
                    && self.secrets().all(|own| other.secrets().any(|it| it["fingerprint"] == own["fingerprint"]))
                    && self
                        .extra
                        .keys()
                        .all(|key| matches!(&**key, OMITTED_BYTES | REPORTS) || other.extra.contains_key(key))
                    && self.text("verdict").is_none_or(|it| it == "allowed" || other.text("verdict").is_some())
                    && (self.text("verdict") != Some("allowed") || other.text("verdict") != Some("denied"))
            }
            _ => true,
        }
    }

    /// The columns that say what was done.
    fn subject(&self) -> impl Iterator<Item = (&'static str, &str)> {
        ["command", "file", "host", "path", "query"].into_iter().filter_map(|name| Some((name, self.text(name)?)))
    }

    /// A source that is not trusted can only claim a run.
    fn is_trusted(&self) -> bool {
        self.fields.contains_key("run_id")
    }

    /// The run that its source put it in, if that is not just the conversation.
    fn run(&self) -> Option<&str> {
        self.text("run_id").filter(|run| *run != self.conversation())
    }

    fn agents_id(&self) -> Option<&str> {
        let own = self.text("call_id").filter(|id| !id.starts_with(ASSIGNED_ID_PREFIX));
        own.or_else(|| text(self.extra.get(AGENT_CALL_ID)?))
    }

    fn ways(&self) -> impl Iterator<Item = &Value> {
        self.extra.get(REPORTS).into_iter().flat_map(items)
    }

    fn secrets(&self) -> impl Iterator<Item = &Value> {
        self.fields.get("secrets").into_iter().flat_map(items)
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.fields.get(name)?.as_str()
    }
}

/// Codex's hooks call every shell `Bash`, and Codex takes some patches out of commands.
fn is_same_tool(name: &str, other: &str) -> bool {
    letters(name) == letters(other)
        || (SHELL_TOOLS.contains(&name) && (SHELL_TOOLS.contains(&other) || other == PATCH_TOOL))
        || (name == UNNAMED_MCP_TOOL && other.starts_with("mcp__"))
}

/// Agents replace the punctuation of a server's name when they put it into a tool's.
fn letters(name: &str) -> String {
    name.chars().filter(|it| it.is_alphanumeric()).collect()
}

/// Whether `path` is `relative` below some folder.
fn is_below(path: &str, relative: &str) -> bool {
    !relative.starts_with('/') && path.strip_suffix(relative).is_some_and(|folder| folder.ends_with('/'))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tool_call::{ToolCall, Way};

    #[test]
    fn another_way_moves_an_open_calls_start_back_and_repeating_a_way_does_not() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let report = |way, second| CallReport::of(&ToolCall::new(way, "c1", Some("t1"), at(second)).event).unwrap();
        let merged = report(Way::TelemetryDecision, 12).merge(report(Way::Transcript, 10));
        assert_eq!((merged.start, merged.end), (at(10), None));
        assert_eq!(merged.merge(report(Way::Transcript, 1)).start, at(10));
    }
}
