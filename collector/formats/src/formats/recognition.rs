//! Detecting a log's format from its first lines.

use std::io;
use std::path::Path;

use tollbook_harness::transcript::{is_private, is_tool_output, opened_by};

use super::{
    FORMATS, Format, Options, claims, is_diagnostic, is_transcript, misread_as, names, parse_line, prefix,
    reads_agents, transcript,
};
use crate::framing::{Record, records};

/// How many lines are sampled.
const SAMPLE_LINES: usize = 200;

/// How many lines of the sample a format recognises. The fields are compared in order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Score {
    claimed: usize,
    read: usize,
    preferred: usize,
}

/// The format that reads most of `sample`, the start of a log. The error may quote the log, and is not masked.
///
/// What is ingested is kept for good, so a log that is mostly unreadable is refused rather than stored as noise.
pub fn detect(sample: &[u8], options: &Options) -> Result<Box<dyn Format>, String> {
    let wanted = wanted(options)?;
    if let Some(agent) = records(sample).next().and_then(|first| opened_by(prefix::message(&first.text))) {
        let name = transcript::name(agent);
        return match wanted.filter(|wanted| *wanted != name) {
            Some(other) => Err(format!("it is in the format {name}, and cannot be read as {other}")),
            None => Ok(transcript::variants(agent, sample)?.remove(0)),
        };
    }
    let limit = if wanted.is_some() { usize::MAX } else { SAMPLE_LINES };
    let lines: Vec<Record> = records(sample).filter(|record| record.flaw.is_none()).take(limit).collect();
    let mut best: Option<(Score, Box<dyn Format>)> = None;
    for (_, variants) in FORMATS.iter().filter(|(name, _)| wanted.is_none_or(|wanted| wanted == *name)) {
        for format in variants(options, sample)? {
            let score = Score::of(&*format, &lines);
            if best.as_ref().is_none_or(|(best, _)| score > *best) {
                best = Some((score, format));
            }
        }
        if best.as_ref().is_some_and(|(score, _)| score.read == lines.len()) {
            break;
        }
    }
    let known = || names().collect::<Vec<_>>().join(", ");
    let Some((Score { claimed, read, .. }, format)) = best else {
        return Err(format!("there is no input format {:?}; there are {}", wanted.unwrap_or_default(), known()));
    };
    let mut judged = lines.iter().filter(|line| !is_diagnostic(&*format, &line.text));
    let recognised = wanted.is_some() || (claimed > 0 && claimed * 10 >= judged.clone().count());
    if recognised && read > 0 {
        return Ok(format);
    }
    match judged.find(|line| wanted.is_some() || claims(&*format, &line.text)).or(lines.first().filter(|_| !recognised))
    {
        Some(line) if recognised => {
            let cause = parse_line(&*format, &line.text, &mut Vec::new()).err().unwrap_or_default();
            let may_quote_prompt = is_private(&line.text) && !reads_agents(&*format);
            let cause = if may_quote_prompt { misread_as(format.name()) } else { cause };
            Err(format!("no line can be read as {}; line {}: {cause}", format.description(), line.index + 1))
        }
        None if recognised => Ok(format),
        _ if lines.first().is_some_and(|line| matches!(&*line.text, "{" | "[") || line.text.starts_with("[{")) => {
            Err("it is one JSON document, and events are read one to a line; `jq -c '.[]'` or `jq -c .` converts it"
                .into())
        }
        _ => Err(format!(
            "it is in no known format ({}); for a Squid log with a layout of its own pass --logformat, and for a log that \
             starts with other text pass --input-format",
            known()
        )),
    }
}

/// Whether a file in an agent's folder is something other than a transcript. It may be a tool's output, and so must not be
/// read even if it is a log. `sample` is its start, or why that could not be read.
pub fn is_beside_transcripts(path: &Path, sample: Result<&[u8], &io::Error>) -> bool {
    match sample {
        Ok(sample) => {
            is_tool_output(path) || !detect(sample, &Options::default()).is_ok_and(|it| is_transcript(it.name()))
        }
        // An error of the system is reported, since the file may be a transcript.
        Err(cause) => cause.raw_os_error().is_none(),
    }
}

/// The format that the options name or imply.
fn wanted(options: &Options) -> Result<Option<&str>, String> {
    let implied = options.logformat.as_ref().map(|layout| if layout.contains("${") { "aws-vpc-flow" } else { "squid" });
    match (options.format.as_deref(), implied) {
        (Some(named), Some(_)) if !matches!(named, "squid" | "aws-vpc-flow") => {
            Err("--logformat describes a Squid log or a VPC flow log, and cannot go with another --input-format".into())
        }
        (named, implied) => Ok(named.or(implied)),
    }
}

impl Score {
    fn of(format: &dyn Format, lines: &[Record]) -> Self {
        let mut score = Self::default();
        for Record { text: line, .. } in lines {
            let is_read = parse_line(format, line, &mut Vec::new()).is_ok();
            score.claimed += usize::from(is_read || claims(format, line));
            score.read += usize::from(is_read);
            score.preferred += usize::from(format.prefers(prefix::message(line)));
            if score.read == SAMPLE_LINES {
                break;
            }
        }
        score
    }
}
