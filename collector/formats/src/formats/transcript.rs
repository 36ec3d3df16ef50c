//! The transcripts of Claude Code, Codex and Gemini CLI. [`tollbook_harness::transcript`] says what their records mean.

use serde_json::Value;
use serde_json::value::RawValue;
use tollbook_harness::Agent;
use tollbook_harness::transcript::{self, Context};
use tollbook_schemas::Layer;

use super::json::Fields;
use super::{Format, Parsed, prefix};
use crate::ParserState;
use crate::framing::{MAX_AGENT_LINE_BYTES, records, rewrite};

/// Separates a line from the [`Context`] that `normalize` puts after it. It cannot occur in JSON.
const CONTEXT_MARK: char = '\u{1e}';
/// A parsed value takes about a hundred bytes, and a comma is all that one needs in the text.
const MAX_COMMAS: usize = 1 << 20;
const UNKNOWN: &str = "it is not a known type of record";

struct Transcript {
    agent: Agent,
    /// The conversation that the file's first line names.
    conversation: Option<String>,
}

pub(super) const fn name(agent: Agent) -> &'static str {
    match agent {
        Agent::ClaudeCode => "claude-code-transcript",
        Agent::Codex => "codex-transcript",
        Agent::GeminiCli => "gemini-cli-transcript",
    }
}

/// Whether `format` is the name of a transcript's format.
pub fn is_transcript(format: &str) -> bool {
    Agent::ALL.into_iter().any(|agent| name(agent) == format)
}

pub(super) fn variants(agent: Agent, sample: &[u8]) -> Result<Vec<Box<dyn Format>>, String> {
    let first = records(sample).next().and_then(|first| values(prefix::message(&first.text)).ok());
    let conversation = first.and_then(|first| transcript::conversation_of(agent, first.first()?));
    Ok(vec![Box::new(Transcript { agent, conversation })])
}

impl Format for Transcript {
    fn name(&self) -> &'static str {
        name(self.agent)
    }

    fn layer(&self) -> Option<Layer> {
        Some(Layer::Harness)
    }

    fn blind_spots(&self) -> Vec<&'static str> {
        vec!["the connections and requests that a command made", "anything that the agent left out or changed later"]
    }

    fn max_line_bytes(&self) -> usize {
        MAX_AGENT_LINE_BYTES
    }

    fn is_diagnostic(&self, line: &str) -> bool {
        self.parse(line, &mut Vec::new()).is_err_and(|cause| cause == UNKNOWN)
    }

    fn diagnostics(&self) -> &'static str {
        "records of unknown types"
    }

    fn parse<'a>(&self, line: &'a str, out: &mut Vec<Parsed<'a>>) -> Result<(), String> {
        let (line, context) = line.rsplit_once(CONTEXT_MARK).unwrap_or((line, ""));
        let mut context: Context = serde_json::from_str(context).unwrap_or_default();
        context.conversation = context.conversation.or_else(|| self.conversation.clone());
        let mut is_known = false;
        for record in values(line)? {
            let entries = transcript::read(self.agent, &record, &context)?;
            is_known |= entries.is_some();
            out.extend(entries.into_iter().flatten().map(Parsed::from));
        }
        if is_known && out.is_empty() {
            out.push(Parsed::Skipped("prompts, replies and other records with no tool call"));
        }
        if is_known { Ok(()) } else { Err(UNKNOWN.into()) }
    }

    fn normalize(&self, carry: &mut ParserState, text: Vec<u8>) -> Vec<u8> {
        let state = carry.transcript.get_or_insert_default();
        rewrite(text, MAX_AGENT_LINE_BYTES, |line| {
            let context = state.advance(self.agent, line, || values(prefix::message(line)).unwrap_or_default());
            Some(format!("{line}{CONTEXT_MARK}{}", serde_json::to_string(&context).ok()?))
        })
    }
}

/// A line's records. It has several if a writer was stopped before its newline.
pub(super) fn values(line: &str) -> Result<Vec<Value>, String> {
    if line.len() > MAX_COMMAS && memchr::memchr_iter(b',', line.as_bytes()).count() > MAX_COMMAS {
        return Err("the JSON has over a million parts".into());
    }
    Fields::parse(line).map(|record| vec![record.0]).or_else(|cause| {
        let parts = serde_json::Deserializer::from_str(line).into_iter::<&RawValue>();
        let records: Option<Vec<Value>> = parts.map(|part| Some(Fields::parse(part.ok()?.get()).ok()?.0)).collect();
        records.filter(|records| records.len() > 1).ok_or(cause)
    })
}
