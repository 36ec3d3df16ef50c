//! A first look at a series that compresses nothing, so that ordinary traffic need not be assessed.

use arrow::datatypes::DataType;
use serde::Serialize;
use tollbook_secrets::{content, measured_markers};

use super::joined::Joined;
use super::{Piece, assess_undiluted, of_series, openings};
use crate::scalar::{Function, FunctionDoc};

const DOC: FunctionDoc = FunctionDoc {
    syntax: "skim_values(array_agg(struct(time, seq, position, counter, value)))",
    about: "A cheaper look than `assess_values`, as `{max_bytes, unreadable, alike}`. That function's `bytes` is at most `max_bytes`. \
            If the values are `unreadable`, its `reads_like` and `credential` are NULL. If they are `alike` here, they are there too.",
};

/// Bytes that are not UTF-8 grow when they are read as text, and compression adds a little to random ones.
const MAX_GROWTH: f64 = 1.25;

#[derive(Debug, Serialize)]
struct Skim {
    max_bytes: i64,
    unreadable: bool,
    alike: bool,
}

pub(super) fn function() -> Function {
    let fields = [("max_bytes", DataType::Int64), ("unreadable", DataType::Boolean), ("alike", DataType::Boolean)];
    of_series(DOC, &fields, skim)
}

fn skim(pieces: Vec<Piece>) -> Skim {
    // Masked values have been measured already.
    if pieces.iter().any(|(_, value)| measured_markers(value).next().is_some()) {
        let found = assess_undiluted(pieces);
        let unreadable = found.reads_like.is_none() && found.credential.is_none();
        return Skim { max_bytes: found.bytes, unreadable, alike: found.alike };
    }
    openings(&pieces).map(skim_stored).fold(skim_stored(&pieces), |whole, opening| Skim {
        max_bytes: whole.max_bytes.max(opening.max_bytes),
        unreadable: whole.unreadable && opening.unreadable,
        alike: whole.alike && opening.alike,
    })
}

fn skim_stored(pieces: &[Piece]) -> Skim {
    let joined = Joined::new(pieces.to_vec());
    let sent_bytes = joined.in_time_order.iter().map(|value| value.len()).sum();
    let longest = joined.readings.iter().map(|(text, _)| text.len()).fold(sent_bytes, usize::max);
    Skim {
        max_bytes: joined.for_all_pieces(longest as f64 * MAX_GROWTH),
        unreadable: joined.readings.iter().all(|(text, _)| content::kind_of(text).is_none())
            && joined.credential().is_none(),
        alike: joined.is_alike(),
    }
}

#[cfg(test)]
mod tests {
    use data_encoding::{BASE64, HEXLOWER};

    use super::*;

    #[test]
    fn a_skim_never_claims_what_an_assessment_would_not_find() {
        let random = Vec::from_iter((0..900u32).map(|at| (at.wrapping_pow(3).wrapping_mul(2_654_435_761) >> 24) as u8));
        let (prose, token) = ("the figures must stay here\n".repeat(30), format!("ghp_{}", "x7Kq".repeat(9)));
        let percent = |bytes: &[u8]| bytes.iter().map(|byte| format!("%{byte:02X}")).collect::<String>();
        let mut verdicts = Vec::new();
        for data in [&random[..], prose.as_bytes(), token.as_bytes(), &[prose.as_bytes(), &random].concat()] {
            for text in [BASE64.encode(data), HEXLOWER.encode(data), percent(data)] {
                for (size, start) in [(24, ""), (24, "cursor"), (300, ""), (5000, "")] {
                    let value = |piece| format!("{start}{}", String::from_utf8_lossy(piece));
                    let values: Vec<String> = text.as_bytes().chunks(size).map(value).collect();
                    let pieces: Vec<Piece> = values.iter().map(|value| (None, value.as_str())).collect();
                    let (skimmed, found) = (skim(pieces.clone()), assess_undiluted(pieces));
                    let is_readable = found.reads_like.is_some() || found.credential.is_some();
                    assert!(found.bytes <= skimmed.max_bytes, "{values:?}");
                    assert!(!(skimmed.unreadable && is_readable) && (found.alike || !skimmed.alike), "{values:?}");
                    verdicts.push((skimmed.unreadable, skimmed.alike));
                }
            }
        }
        assert!([(true, true), (true, false), (false, false)].iter().all(|it| verdicts.contains(it)));
    }
}
