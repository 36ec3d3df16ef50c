//! Detecting a log's format, and what is wrapped around its lines, from its first lines.

use std::io;
use std::path::Path;

use tollbook_harness::transcript::{is_private, is_tool_output, opened_by};

use super::wrappers::{Line, Wrapper};
use super::{
    FORMATS, Format, Options, Parsed, claims, is_transcript, misread_as, names, prefix, reads_agents, transcript,
};
use crate::framing::{Record, records};

/// How many lines are sampled.
const SAMPLE_LINES: usize = 200;
/// If those are in no format, the last of this many are sampled, since a program may print much before its first record.
const START_UP_LINES: usize = 2000;

/// Why a log is not read. The cause may quote the log, and is not masked.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Unreadable {
    pub cause: String,
    /// Whether nothing in it looks like a record, as opposed to records that cannot be read.
    pub is_foreign: bool,
}

/// How far detection looks for a line inside a line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Search {
    Bare,
    /// JSON, but no unknown prefix. In a stream that many programs share, that could be any text which a client chose.
    Envelopes,
    EnvelopesAndPrefixes,
}

/// The format that reads most of a sample, inside one wrapper.
pub(crate) struct Reading {
    pub format: Box<dyn Format>,
    pub wrapper: Wrapper,
    /// False if the sample has only messages that any program could have written.
    pub is_confirmed: bool,
    score: Score,
    /// How many lines are not the program's own messages.
    judged: usize,
    refusal: Option<Unreadable>,
}

/// How many lines of the sample a format recognises.
#[derive(Clone, Copy, Default)]
struct Score {
    claimed: usize,
    read: usize,
    preferred: usize,
    /// Those that are read and not skipped, and those of them that have a time.
    kept: usize,
    dated: usize,
    /// How many lines precede the first that is read.
    start_up: Option<usize>,
}

/// The format that reads most of `sample`, the start of a log whose lines have no wrapper.
/// The error may quote the log, and is not masked.
pub fn detect(sample: &[u8], options: &Options) -> Result<Box<dyn Format>, String> {
    recognise(sample, options, Search::Bare).map(|reading| reading.format).map_err(|refusal| refusal.cause)
}

/// What is ingested is kept for good, so a log that is mostly unreadable is refused rather than stored as noise.
pub(crate) fn recognise(sample: &[u8], options: &Options, search: Search) -> Result<Reading, Unreadable> {
    let named = wanted(options)?;
    let best = best_reading(sample, options, search)?;
    // A format may take all the lines of another program for messages of its own.
    if named.is_some()
        && !best.has_records()
        && search == Search::EnvelopesAndPrefixes
        && let Ok(other) = best_reading(sample, &Options { format: None, logformat: None, ..options.clone() }, search)
        && other
            .refusal
            .as_ref()
            .map_or(other.has_records(), |it| !it.is_foreign && other.score.claimed > best.score.claimed)
        && other.format.name() != best.format.name()
    {
        let (name, other) = (best.format.description(), other.format.name());
        let cause = format!("no line can be read as {name}: it is in the format {other}");
        return Err(Unreadable { cause, is_foreign: true });
    }
    best.refusal.clone().map_or(Ok(best), Err)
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

fn best_reading(sample: &[u8], options: &Options, search: Search) -> Result<Reading, String> {
    let wanted = wanted(options)?;
    if let Some(agent) = records(sample).next().and_then(|first| opened_by(prefix::message(&first.text))) {
        let name = transcript::name(agent);
        if let Some(other) = wanted.filter(|wanted| *wanted != name) {
            return Err(format!("it is in the format {name}, and cannot be read as {other}"));
        }
        let (format, score) = (transcript::variants(agent, sample)?.remove(0), Score { kept: 1, ..Score::default() });
        return Ok(Reading {
            format,
            wrapper: Wrapper::default(),
            is_confirmed: true,
            score,
            judged: 0,
            refusal: None,
        });
    }
    let first = |count| Vec::from_iter(records(sample).filter(|record| record.flaw.is_none()).take(count));
    let head = first(if wanted.is_some() { usize::MAX } else { SAMPLE_LINES });
    let mut best = Reading::of(&head, Some(sample), Wrapper::default(), options)?;
    // The kernel's lines are read after any text, but a container's name is no part of a rule's prefix.
    if search == Search::EnvelopesAndPrefixes
        && best.has_records()
        && best.format.reads_prefix()
        && let Some(wrapper) =
            head.iter().take(SAMPLE_LINES).find_map(|it| Wrapper::naming_container(&it.text, options))
        && let other = Reading::of(&head, None, wrapper, options)?
        && other.rank() >= best.rank()
    {
        best = other;
    }
    // Such as one of Zeek's other logs. A line of JSON that is skipped may still be a wrapper.
    let is_all_skipped = best.score.kept == 0
        && best.score.read == head.len().min(SAMPLE_LINES)
        && head.first().is_some_and(|first| !first.text.contains('{'));
    // A prompt can quote a log.
    if search == Search::Bare
        || head.is_empty()
        || best.is_convincing()
        || (is_all_skipped && wanted.is_none())
        || head.iter().take(SAMPLE_LINES).any(|it| is_private(&it.text))
    {
        return Ok(best);
    }
    let lines = first(START_UP_LINES);
    let later = lines.len().checked_sub(SAMPLE_LINES).filter(|from| *from > 0).map(|from| &lines[from..]);
    for window in [&lines[..lines.len().min(SAMPLE_LINES)]].into_iter().chain(later) {
        for wrapper in Wrapper::candidates(window, options, search == Search::EnvelopesAndPrefixes) {
            let other = Reading::of(window, None, wrapper, options)?;
            // Cutting off a time that cannot be read must not make its line readable.
            let has_lost_time = other.score.dated == 0 && other.wrapper.ends_in_prefix() && best.score.claimed > 0;
            // A time that lacks its year or zone is asked about, rather than estimated.
            let has_found_time =
                best.score.dated == 0 && other.score.claimed >= best.score.claimed && other.asks_for_option();
            if (other.rank() > best.rank() && !has_lost_time) || (has_found_time && best.has_records()) {
                best = other;
            }
            if best.is_convincing() {
                return Ok(best);
            }
        }
        if best.has_records() {
            break;
        }
    }
    Ok(best)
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

impl Reading {
    /// Whether any line of the sample becomes a record.
    pub(crate) fn has_records(&self) -> bool {
        self.refusal.is_none() && self.score.kept > 0
    }

    /// `sample` is the text that `records` start, if it has no wrapper.
    fn of(records: &[Record], sample: Option<&[u8]>, wrapper: Wrapper, options: &Options) -> Result<Self, String> {
        let wanted = wanted(options)?;
        let lines: Vec<Line> = records.iter().map(|record| wrapper.open(record.borrowed())).collect();
        let joined = sample.is_none().then(|| Vec::from_iter(lines.iter().map(Line::text)).join("\n"));
        let sample = joined.as_ref().map(String::as_bytes).or(sample).unwrap_or_default();
        let mut best: Option<(Score, Box<dyn Format>)> = None;
        for (_, variants) in FORMATS.iter().filter(|(name, _)| wanted.is_none_or(|wanted| wanted == *name)) {
            for format in variants(options, sample)? {
                let score = Score::of(&*format, &lines);
                if best.as_ref().is_none_or(|(best, _)| score.rank() > best.rank()) {
                    best = Some((score, format));
                }
            }
            if best.as_ref().is_some_and(|(score, _)| score.read == lines.len()) {
                break;
            }
        }
        let Some((score, format)) = best else {
            return Err(format!("there is no input format {:?}; there are {}", wanted.unwrap_or_default(), known()));
        };
        let is_judged = |line: &&Line| !line.is_diagnostic(&*format);
        let judged = lines.iter().filter(is_judged).take(SAMPLE_LINES).count();
        let recognised = wanted.is_some()
            || (score.claimed > 0 && score.claimed * 10 >= judged)
            || (score.kept > 0 && score.start_up.is_some_and(|start_up| score.claimed * 2 > lines.len() - start_up));
        let refusal = match (recognised, score.read) {
            (true, 1..) => None,
            (true, 0) => {
                // Any JSON at all is a record of an unknown type to the reader of a transcript.
                let mut suspects = lines.iter().filter(|line| is_judged(line) || is_transcript(format.name()));
                let claimed = suspects.clone().find(|line| claims(&*format, line.text()));
                claimed.or(suspects.next()).map(|line| unreadable(&*format, line, claimed.is_none()))
            }
            (false, _) => Some(unknown(lines.first())),
        };
        let is_confirmed = score.read > 0 || lines.is_empty() || format.has_distinct_diagnostics();
        drop(lines);
        Ok(Self { format, wrapper, is_confirmed, score, judged, refusal })
    }

    /// Whether no wrapper could do much better.
    fn is_convincing(&self) -> bool {
        self.refusal.is_none() && self.score.dated > 0 && self.score.read * 3 >= self.judged * 2
    }

    fn asks_for_option(&self) -> bool {
        self.refusal.as_ref().is_some_and(|it| it.cause.ends_with("--timezone") || it.cause.ends_with("--year"))
    }

    /// Of two that are refused, the one that can say what is wrong is the better.
    fn rank(&self) -> (bool, usize, usize, bool) {
        let Score { read, kept, dated, .. } = self.score;
        match &self.refusal {
            None => (read > 0, kept, dated, false),
            Some(refusal) => (false, 0, 0, !refusal.is_foreign),
        }
    }
}

impl Score {
    fn of(format: &dyn Format, lines: &[Line]) -> Self {
        let mut score = Self::default();
        for (at, line) in lines.iter().enumerate() {
            let mut parsed = Vec::new();
            if line.parse(format, &mut parsed).is_ok() {
                (score.claimed, score.read) = (score.claimed + 1, score.read + 1);
                score.kept += usize::from(parsed.iter().any(|it| !matches!(it, Parsed::Skipped(_))));
                score.dated += usize::from(parsed.iter().any(|it| it.time().is_some()));
                score.start_up.get_or_insert(at);
            } else {
                score.claimed += usize::from(claims(format, line.text()));
            }
            score.preferred += usize::from(format.prefers(prefix::message(line.text())));
            if score.read == SAMPLE_LINES {
                break;
            }
        }
        score
    }

    fn rank(&self) -> [usize; 3] {
        [self.claimed, self.read, self.preferred]
    }
}

impl From<String> for Unreadable {
    fn from(cause: String) -> Self {
        Self { cause, is_foreign: false }
    }
}

fn unreadable(format: &dyn Format, line: &Line, is_foreign: bool) -> Unreadable {
    let cause = match is_private(line.text()) && !reads_agents(format) {
        true => misread_as(format.name()),
        false => line.parse(format, &mut Vec::new()).err().unwrap_or_default(),
    };
    let cause = format!("no line can be read as {}; line {}: {cause}", format.description(), line.record.index + 1);
    Unreadable { cause, is_foreign }
}

fn unknown(first: Option<&Line>) -> Unreadable {
    let cause = match first.map_or("", Line::text) {
        first if matches!(first, "{" | "[") || first.starts_with("[{") => {
            "it is one JSON document, and events are read one to a line; `jq -c '.[]'` or `jq -c .` converts it".into()
        }
        first if first.starts_with('{') => format!(
            "it is in no known format ({}); if a member of its objects holds a log's lines, `jq -r .MEMBER` extracts them, \
             and if Squid wrote it pass --logformat",
            known()
        ),
        _ => format!(
            "it is in no known format ({}); for a Squid log with a layout of its own pass --logformat, and for a log that \
             starts with other text pass --input-format",
            known()
        ),
    };
    Unreadable { cause, is_foreign: true }
}

fn known() -> String {
    names().collect::<Vec<_>>().join(", ")
}
