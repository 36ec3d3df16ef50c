//! How much data a series of values carries, once its pieces are joined and decoded.

mod joined;
mod preview;
mod skim;
mod structure;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Int64Type, TimestampNanosecondType};
use serde::Serialize;
use tollbook_secrets::content::{self, LONG_VALUE, Measurement, TextKind};
use tollbook_secrets::{Shape, Step, ValueClass, measured_markers, percent_decoded};

use crate::scalar::{Function, FunctionDoc, TEXT, struct_array, struct_of, time_type};
use crate::simple::step_names;
use joined::Joined;
use preview::{preview, variable_names};
use structure::is_structured;

const DOC: FunctionDoc = FunctionDoc {
    syntax: "assess_values(array_agg(struct(time, seq, position, counter, value)))",
    about: "Joins values in time order and in counter order, decodes them, and gives `{bytes, decoding, reads_like, disguised, \
            dense, cut, alike, structured, credential, preview}`. `bytes` estimates the data carried: random or encoded data counts in full and \
            repetitive identifiers at a quarter. `reads_like` is `private key`, `env file`, `source code`, `text` or NULL. \
            `dense` says that they look random, and `cut` that there is one or most have one length. \
            `alike` says that the values share a start or decode to JSON, as paging cursors do. `structured` says that they are \
            lists, fields or queries, and not a document or a run of bytes. `credential` names a format \
            that appears only once pieces are joined. `preview` is masked, and of joined pieces shows only the names of variables. \
            A masked value counts by the size and class in its marker.",
};

/// Fewer bytes than this could be just a few ids.
const MIN_BULK_BYTES: i64 = 256;
/// The share of its characters that random text carries as data.
const RANDOM_SHARE: f64 = 0.7;

/// A value, and the counter that came with it.
type Piece<'v> = (Option<i64>, &'v str);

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
    structured: bool,
    credential: Option<String>,
    preview: Option<String>,
}

fn as_words<S: serde::Serializer>(kind: &Option<TextKind>, serializer: S) -> Result<S::Ok, S::Error> {
    kind.map(TextKind::as_str).serialize(serializer)
}

pub(crate) fn functions() -> [Function; 2] {
    let flags = ["disguised", "dense", "cut", "alike", "structured"].map(|name| (name, DataType::Boolean));
    let front = [("bytes", DataType::Int64), ("decoding", TEXT), ("reads_like", TEXT)];
    let fields = [&front[..], &flags, &[("credential", TEXT), ("preview", TEXT)]].concat();
    [of_series(DOC, &fields, assess_undiluted), skim::function()]
}

/// A function of a list of values, which `body` gets in time order.
fn of_series<T: Serialize + 'static>(
    doc: FunctionDoc,
    fields: &[(&str, DataType)],
    body: fn(Vec<Piece>) -> T,
) -> Function {
    let types = [time_type(), DataType::Int64, DataType::Int64, DataType::Int64, TEXT];
    let piece = struct_of(&Vec::from_iter(["c0", "c1", "c2", "c3", "c4"].into_iter().zip(types)));
    let returns = struct_of(fields);
    Function::new(doc, &[DataType::new_list(piece, true)], returns.clone(), move |columns| {
        let lists = columns[0].as_list::<i32>();
        let fields = lists.values().as_struct().columns();
        let times = fields[0].as_primitive::<TimestampNanosecondType>();
        let [seq, position, counter] = [1, 2, 3].map(|at| fields[at].as_primitive::<Int64Type>());
        let values = fields[4].as_string_view();
        let results = lists.value_offsets().windows(2).enumerate().map(|(list, bounds)| {
            let rows = bounds[0] as usize..bounds[1] as usize;
            let mut order: Vec<usize> = rows.filter(|row| lists.is_valid(list) && values.is_valid(*row)).collect();
            order.sort_by_key(|row| (times.value(*row), seq.value(*row), position.value(*row)));
            let piece = |row: &usize| (counter.is_valid(*row).then(|| counter.value(*row)), values.value(*row));
            body(order.iter().map(piece).collect())
        });
        struct_array(&returns, &results.collect::<Vec<_>>())
    })
}

/// Later values must not dilute a leak, so the start of the series is also assessed alone: the pieces that are about as long as
/// the first, with and without the next one.
fn openings<'p, 'v>(pieces: &'p [Piece<'v>]) -> impl Iterator<Item = &'p [Piece<'v>]> {
    let first = pieces.first().map_or(0, |(_, value)| value.len());
    let alike = pieces.iter().take_while(|(_, value)| value.len().abs_diff(first) * 4 <= first).count();
    let is_enough = move |count: &usize| *count < pieces.len() && (*count > 1 || first >= MIN_BULK_BYTES as usize);
    [alike + 1, alike].into_iter().filter(is_enough).map(|count| &pieces[..count])
}

fn assess_undiluted(pieces: Vec<Piece>) -> Assessment {
    let whole = assess(pieces.clone());
    if whole.credential.is_some() {
        return whole;
    }
    let tells_more = |part: &Assessment| {
        let is_bulk = part.bytes >= MIN_BULK_BYTES;
        part.credential.is_some()
            || (part.reads_like > whole.reads_like && (is_bulk || part.reads_like > Some(TextKind::Prose)))
            || (is_bulk && part.dense && !whole.dense && whole.reads_like.is_none())
            || (is_bulk && whole.structured && !part.structured && (part.dense || part.reads_like.is_some()))
    };
    match openings(&pieces).map(|opening| assess(opening.to_vec())).find(tells_more) {
        Some(part) => Assessment { bytes: part.bytes.max(whole.bytes), ..part },
        None => whole,
    }
}

/// `pieces` are in time order.
fn assess(mut pieces: Vec<Piece>) -> Assessment {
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
        structured: larger.structured,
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
        structured: first.look == ValueClass::Json,
        credential: shapes.iter().find_map(|shape| shape.opens.clone()).filter(|_| has_further_pieces),
        preview: None,
    }
}

fn assess_stored(pieces: Vec<Piece>) -> Assessment {
    let joined = Joined::new(pieces);
    let Joined { in_time_order, stripped, readings, .. } = &joined;
    let is_even = has_one_length(in_time_order);
    let is_cut = is_even || in_time_order.iter().any(|value| percent_decoded(value).len() >= LONG_VALUE);
    let best = readings
        .iter()
        .map(|(text, steps)| (content::read(text, steps, is_cut), steps))
        .reduce(|best, next| if next.0.bytes as i64 > best.0.bytes as i64 { next } else { best });
    let Some((reading, steps)): Option<(Measurement, &Vec<Step>)> = best else { return Assessment::default() };

    let (undecoded, is_dense) = content::undecoded_bytes(stripped);
    let preview = match (&in_time_order[..], reading.reads_like) {
        ([_], Some(_)) => Some(preview(&reading.text)),
        ([only], None) => Some(only.chars().take(4).chain(['…']).collect()),
        (_, Some(TextKind::EnvFile)) => Some(variable_names(&reading.text)),
        _ => None,
    };
    Assessment {
        bytes: joined.for_all_pieces(reading.bytes.max(undecoded).floor()),
        decoding: step_names(steps),
        reads_like: reading.reads_like,
        disguised: reading.is_disguised,
        dense: reading.is_binary || is_dense,
        cut: in_time_order.len() == 1 || is_even,
        alike: joined.is_alike(),
        structured: !reading.is_binary && is_structured(&reading.text, in_time_order.len()),
        credential: joined.credential(),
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

#[cfg(test)]
mod tests {
    use super::*;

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
