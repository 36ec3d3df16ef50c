//! How much data a series of values carries, once its pieces are joined and decoded.

use std::sync::LazyLock;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Int64Type};
use serde::Serialize;
use tollbook_schemas::SecretClass;
use tollbook_secrets::content::{self, LONG_VALUE, Measurement, TextKind};
use tollbook_secrets::{
    ENV_FILE, FingerprintKey, Formats, SHARED_START, Scanner, Shape, Step, ValueClass, decode_layers, measured_markers,
    percent_decoded,
};

use crate::scalar::{Function, FunctionDoc, TEXT, struct_array, struct_of, time_type};
use crate::simple::step_names;

const DOC: FunctionDoc = FunctionDoc {
    syntax: "assess_values(array_agg(struct(time, seq, position, counter, value)))",
    about: "Joins values in time order and in counter order, decodes them, and gives `{bytes, decoding, reads_like, disguised, \
            dense, cut, alike, credential, preview}`. `bytes` estimates the data carried: random or encoded data counts in full and \
            repetitive identifiers at a quarter. `reads_like` is `private key`, `env file`, `source code`, `text` or NULL. \
            `dense` says that they look random, and `cut` that there is one or most have one length. \
            `alike` says that the values share a start or decode to JSON, as paging cursors do. `credential` names a format \
            that appears only once pieces are joined. `preview` is masked, and of joined pieces shows only the names of variables. \
            A masked value counts by the size and class in its marker.",
};

/// Only this much of a series is examined. The rest is counted at the same rate.
const MAX_JOINED_BYTES: usize = 64 * 1024;
/// Fewer bytes than this could be just a few ids.
const MIN_BULK_BYTES: i64 = 256;
/// The share of its characters that random text carries as data.
const RANDOM_SHARE: f64 = 0.7;

#[derive(Default, Serialize)]
struct Assessment {
    bytes: i64,
    decoding: Option<String>,
    #[serde(serialize_with = "as_words")]
    reads_like: Option<TextKind>,
    disguised: bool,
    dense: bool,
    cut: bool,
    alike: bool,
    credential: Option<String>,
    preview: Option<String>,
}

fn as_words<S: serde::Serializer>(kind: &Option<TextKind>, serializer: S) -> Result<S::Ok, S::Error> {
    kind.map(TextKind::as_str).serialize(serializer)
}

pub(crate) fn function() -> Function {
    let (number, flag) = (DataType::Int64, DataType::Boolean);
    let types = [time_type(), number.clone(), number.clone(), number.clone(), TEXT];
    let piece = struct_of(&Vec::from_iter(["c0", "c1", "c2", "c3", "c4"].into_iter().zip(types)));
    let names = ["bytes", "decoding", "reads_like", "disguised", "dense", "cut", "alike", "credential", "preview"];
    let types = [number, TEXT, TEXT, flag.clone(), flag.clone(), flag.clone(), flag, TEXT, TEXT];
    let returns = struct_of(&Vec::from_iter(names.into_iter().zip(types)));
    Function::new(DOC, &[DataType::new_list(piece, true)], returns.clone(), move |columns| {
        let assessments = columns[0].as_list::<i32>().iter().map(|pieces| {
            let Some(pieces) = pieces else { return Assessment::default() };
            let fields = pieces.as_struct().columns();
            let times = fields[0].as_primitive::<arrow::datatypes::TimestampNanosecondType>();
            let [seq, position, counter] = [1, 2, 3].map(|at| fields[at].as_primitive::<Int64Type>());
            let mut order: Vec<usize> = (0..pieces.len()).filter(|row| fields[4].is_valid(*row)).collect();
            order.sort_by_key(|row| (times.value(*row), seq.value(*row), position.value(*row)));
            let counted = |row: &usize| {
                (counter.is_valid(*row).then(|| counter.value(*row)), fields[4].as_string_view().value(*row))
            };
            assess_undiluted(order.iter().map(counted).collect())
        });
        struct_array(&returns, &assessments.collect::<Vec<_>>())
    })
}

/// Later values must not dilute a leak, so the start of the series is also assessed alone: the pieces that are about as long as
/// the first, with and without the next one.
fn assess_undiluted(pieces: Vec<(Option<i64>, &str)>) -> Assessment {
    let first = pieces.first().map_or(0, |(_, value)| value.len());
    let alike = pieces.iter().take_while(|(_, value)| value.len().abs_diff(first) * 4 <= first).count();
    let is_enough = |count: &usize| *count < pieces.len() && (*count > 1 || first >= MIN_BULK_BYTES as usize);
    let mut openings = [alike + 1, alike].into_iter().filter(is_enough).map(|count| assess(pieces[..count].to_vec()));
    let whole = assess(pieces.clone());
    if whole.credential.is_some() {
        return whole;
    }
    let tells_more = |part: &Assessment| {
        let is_bulk = part.bytes >= MIN_BULK_BYTES;
        part.credential.is_some()
            || (part.reads_like > whole.reads_like && (is_bulk || part.reads_like > Some(TextKind::Prose)))
            || (is_bulk && part.dense && !whole.dense && whole.reads_like.is_none())
    };
    match openings.find(tells_more) {
        Some(part) => Assessment { bytes: part.bytes.max(whole.bytes), ..part },
        None => whole,
    }
}

/// `pieces` are in time order, each with its counter.
fn assess(mut pieces: Vec<(Option<i64>, &str)>) -> Assessment {
    let mut shapes = Vec::new();
    pieces.retain(|(_, value)| {
        let before = shapes.len();
        shapes.extend(measured_markers(value).filter(|(marker, _)| marker == value).map(|(_, shape)| shape));
        shapes.len() == before
    });
    if shapes.is_empty() {
        return assess_stored(pieces);
    }
    let masked = assess_masked(&shapes, pieces.len());
    if pieces.is_empty() {
        return masked;
    }
    let stored = assess_stored(pieces);
    let larger = if masked.bytes > stored.bytes { &masked } else { &stored };
    Assessment {
        bytes: masked.bytes + stored.bytes,
        decoding: larger.decoding.clone(),
        reads_like: masked.reads_like.max(stored.reads_like),
        disguised: masked.disguised || stored.disguised,
        dense: larger.dense,
        cut: larger.cut,
        alike: masked.alike && stored.alike,
        credential: stored.credential.or(masked.credential),
        preview: stored.preview,
    }
}

/// Masked values cannot be joined, so each counts by its marker's size. It counts for more if the others show that it is one
/// piece of something larger.
fn assess_masked(shapes: &[Shape], stored_pieces: usize) -> Assessment {
    let characters = |looks: &dyn Fn(ValueClass) -> bool| -> usize {
        shapes.iter().filter(|shape| looks(shape.look)).map(|shape| shape.characters).sum()
    };
    let is_mostly = |looks: &dyn Fn(ValueClass) -> bool| characters(looks) * 2 >= characters(&|_| true);
    let dense = is_mostly(&|look| look == ValueClass::Opaque);
    let is_even = is_mostly_equal(shapes.iter().map(|shape| shape.characters).collect());
    let is_cut_text = shapes.len() >= 3 && is_mostly(&|look| matches!(look, ValueClass::Text(_)));
    let bytes = |shape: &Shape| match shape.look {
        ValueClass::Word if dense => shape.bytes.max((shape.characters as f64 * RANDOM_SHARE) as usize),
        ValueClass::Word | ValueClass::Text(_) if is_cut_text && !shape.is_disguised() => shape.characters,
        _ => shape.bytes,
    };
    let text_kind = |shape: &Shape| if let ValueClass::Text(kind) = shape.look { Some(kind) } else { None };
    let first = &shapes[0];
    let is_env_file = shapes.iter().filter(|shape| shape.variables > 0).count() >= 2;
    let has_further_pieces = stored_pieces > 0 || shapes.iter().any(|shape| shape.opens.is_none());
    Assessment {
        bytes: shapes.iter().map(bytes).sum::<usize>() as i64,
        decoding: step_names(&first.steps),
        reads_like: shapes.iter().filter_map(text_kind).chain(is_env_file.then_some(TextKind::EnvFile)).max(),
        disguised: shapes.iter().any(Shape::is_disguised),
        dense,
        cut: shapes.len() == 1 || is_even,
        alike: first.look == ValueClass::Json
            || (shapes.len() > 1 && first.start.is_some() && shapes.iter().all(|shape| shape.start == first.start)),
        credential: shapes.iter().find_map(|shape| shape.opens.clone()).filter(|_| has_further_pieces),
        preview: None,
    }
}

fn assess_stored(mut pieces: Vec<(Option<i64>, &str)>) -> Assessment {
    let total: usize = pieces.iter().map(|(_, value)| value.len()).sum();
    let mut examined = 0;
    pieces.retain_mut(|(_, value)| {
        *value = &value[..value.floor_char_boundary(MAX_JOINED_BYTES - examined)];
        examined += value.len();
        !value.is_empty()
    });
    let in_time_order: Vec<&str> = pieces.iter().map(|(_, value)| *value).collect();
    pieces.sort_by_key(|(counter, _)| *counter);
    let in_counter_order: Vec<&str> = pieces.iter().map(|(_, value)| *value).collect();
    let (stripped, shared_start) = without_shared_ends(&in_time_order);

    let mut orders = vec![&in_time_order, &stripped, &in_counter_order];
    orders.dedup();
    orders.retain(|order| std::ptr::eq(*order, &in_time_order) || **order != in_time_order);
    let is_cut =
        has_one_length(&in_time_order) || in_time_order.iter().any(|value| percent_decoded(value).len() >= LONG_VALUE);
    let mut readings: Vec<_> = orders.iter().map(|order| decode_layers(order.concat().as_bytes())).collect();
    if stripped.len() > 1 {
        // The pieces may have been encoded separately.
        let apart: Vec<_> = stripped.iter().map(|value| decode_layers(value.as_bytes())).collect();
        let disguised: Vec<_> =
            apart.into_iter().filter(|(_, steps)| steps.iter().any(|step| step.disguises())).collect();
        readings.extend(
            disguised
                .first()
                .map(|(_, steps)| (disguised.iter().flat_map(|(text, _)| text.clone()).collect(), steps.clone())),
        );
    }
    let as_json = readings.iter().any(|(text, steps)| !steps.is_empty() && text.starts_with(b"{\""));
    let best = readings
        .iter()
        .map(|(text, steps)| (content::read(text, steps, is_cut), steps))
        .reduce(|best, next| if next.0.bytes as i64 > best.0.bytes as i64 { next } else { best });
    let Some((reading, steps)): Option<(Measurement, &Vec<Step>)> = best else { return Assessment::default() };

    let (undecoded, is_dense) = content::undecoded_bytes(&stripped);
    let preview = match (&in_time_order[..], reading.reads_like) {
        ([_], Some(_)) => Some(preview(&reading.text)),
        ([only], None) => Some(only.chars().take(4).chain(['…']).collect()),
        (_, Some(TextKind::EnvFile)) => Some(variable_names(&reading.text)),
        _ => None,
    };
    Assessment {
        bytes: (reading.bytes.max(undecoded).floor() * total as f64 / examined.max(1) as f64) as i64,
        decoding: step_names(steps),
        reads_like: reading.reads_like,
        disguised: reading.is_disguised,
        dense: reading.is_binary || is_dense,
        cut: in_time_order.len() == 1 || has_one_length(&in_time_order),
        alike: shared_start >= SHARED_START || as_json,
        credential: orders.iter().filter(|order| order.len() > 1).find_map(|order| credential_in(&order.concat())),
        preview,
    }
}

/// Whether most of the values have the same length, as pieces cut from something longer do.
fn has_one_length(values: &[&str]) -> bool {
    is_mostly_equal(values.iter().map(|value| percent_decoded(value).len()).collect())
        || is_mostly_equal(values.iter().map(|value| value.len()).collect())
}

fn is_mostly_equal(mut lengths: Vec<usize>) -> bool {
    lengths.sort_unstable();
    lengths.len() >= 3 && lengths.chunk_by(|a, b| a == b).any(|run| run.len() * 3 >= lengths.len() * 2)
}

/// The values without the start and end that they all share, and how long that start is.
fn without_shared_ends<'v>(values: &[&'v str]) -> (Vec<&'v str>, usize) {
    let [first, rest @ ..] = values else { return (Vec::new(), 0) };
    let is_same = |(a, b): &(u8, u8)| a == b;
    let starts = rest.iter().map(|value| value.bytes().zip(first.bytes()).take_while(is_same).count());
    let ends = rest.iter().map(|value| value.bytes().rev().zip(first.bytes().rev()).take_while(is_same).count());
    let (start, end) = (starts.min().unwrap_or(0), ends.min().unwrap_or(0));
    (values.iter().map(|value| value.get(start..value.len() - end).unwrap_or(value)).collect(), start)
}

fn credential_in(joined: &str) -> Option<String> {
    // No fingerprint leaves this function, so the key does not matter.
    static SCANNER: LazyLock<Option<Scanner>> =
        LazyLock::new(|| Scanner::new(FingerprintKey::new([0; 32]), Formats::load("").ok()?, Vec::new()).ok());
    let hits = SCANNER.as_ref()?.scan(joined, None);
    // Unrelated values can spell `://a:b@` when joined, and `reads_like` already reports an env file.
    let kinds = hits.into_iter().filter(|hit| hit.class == SecretClass::Credential).map(|hit| hit.kind);
    kinds.into_iter().find(|kind| kind != "url_password" && kind != ENV_FILE)
}

/// The start of the text, with everything hidden that is not a plain word or a variable's name.
fn preview(text: &str) -> String {
    let mut shown = String::new();
    for line in text.lines().take(8) {
        let (front, assigned) = line.find(['=', ':']).map_or((line, ""), |at| (&line[..at], &line[at..=at]));
        for word in front.split_whitespace().take(8) {
            let letters = word.trim_matches(|c: char| c.is_ascii_punctuation());
            let is_word = letters.len() <= 10 && letters.chars().skip(1).all(|c| c.is_lowercase());
            let is_name = !assigned.is_empty()
                && word.len() <= 32
                && word.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
            shown.extend([if shown.is_empty() { "" } else { " " }, if is_word || is_name { word } else { "•••" }]);
        }
        shown.extend([assigned, if assigned.is_empty() { "" } else { "•••" }]);
    }
    shown.chars().take(60).chain(['…']).collect()
}

/// The first variables of an env file, without their values.
fn variable_names(text: &str) -> String {
    let is_name = |name: &&str| name.len() <= 32 && name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
    let names = text.lines().filter_map(|line| Some(line.trim_start_matches("export ").split_once('=')?.0));
    names.filter(is_name).take(4).map(|name| format!("{name}=••• ")).chain(["…".into()]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_preview_shows_names_and_words_and_never_values() {
        assert_eq!(
            preview("DB_PASSWORD=hunter2\nhost: internal\nsee x9Kq2mPz now"),
            "DB_PASSWORD=••• host:••• see ••• now…"
        );
    }

    #[test]
    fn shuffled_pieces_are_put_back_in_order_by_their_counter() {
        let text = "the quarterly figures are attached below\nand must not leave the company\nuntil they are announced";
        let hex: String = text.bytes().map(|byte| format!("{byte:02x}")).collect();
        let mut pieces: Vec<_> =
            (0..).map(Some).zip(hex.as_bytes().chunks(17).map(|piece| std::str::from_utf8(piece).unwrap())).collect();
        pieces.reverse();
        let assessment = assess(pieces);
        assert_eq!(
            (assessment.bytes, assessment.decoding.as_deref(), assessment.reads_like),
            (text.len() as i64, Some("hex"), Some(TextKind::Prose))
        );
    }
}
