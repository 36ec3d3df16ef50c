//! The parts of a URL that could carry data: what is left once the structure that protocols need is taken out.

mod protocols;

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, ListArray, StringViewArray, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, internal_err};
use tollbook_schemas::address::registrable_domain;
use tollbook_secrets::content::{self, MIN_DATA_CHARS, is_payload};
use tollbook_secrets::{Shape, ValueClass, measured_markers, percent_decoded, without_markers};

use crate::scalar::{Function, FunctionDoc, TEXT, struct_of};
use crate::simple::parameters;

const DOC: FunctionDoc = FunctionDoc {
    syntax: "url_values(method, host, path, query, userinfo, reply_bytes [, from_reply])",
    about: "The parts of a request's URL that could carry data, as a list of `{destination, slot, value, position, counter, \
            telling, paged_path, characters, masked, from_reply}`. Numbers, times, UUIDs, content hashes, upload handles, OAuth state, OCSP requests and the signatures of \
            presigned URLs are left out, each only where its structure and length fit. `slot` is `query:NAME`, `query names`, \
            `path`, `host` or `userinfo`; `counter` is a number in the same URL that may order pieces; `telling` is true of \
            encoded or running text; `paged_path` is set where the name is one that paging cursors have. \
            Where a value was `masked` for its name, `value` is its marker and `characters` its length as sent. \
            `from_reply` says whether the column of that name lists the value, and is NULL if the column is.",
};

/// Names, labels and path segments are mostly words and short ids, so they count only from this length.
const MIN_OTHER_VALUE: usize = 12;
const MAX_SLOT_NAME: usize = 40;

const CURSOR_WORDS: [&str; 9] = ["token", "cursor", "marker", "page", "next", "after", "before", "continu", "start"];
struct Request<'a> {
    method: &'a str,
    host: &'a str,
    path: &'a str,
    query: &'a str,
    userinfo: &'a str,
    reply_bytes: Option<i64>,
    from_reply: Option<&'a str>,
}

struct Value<'a> {
    destination: Cow<'a, str>,
    slot: Cow<'static, str>,
    text: Cow<'a, str>,
    position: i64,
    counter: Option<i64>,
    paged_path: Option<String>,
    /// Set if the value was masked. `text` is then its marker.
    shape: Option<Shape>,
    from_reply: Option<bool>,
}

/// Where in its URL a value stood.
#[derive(Clone, Copy)]
enum Source<'a> {
    Segment(usize),
    Parameter { sent_name: &'a str, is_paged: bool },
    Other,
}

/// A value's text, or the marker and shape of a masked one.
type Part<'a> = (Cow<'a, str>, Option<Shape>);

fn value_type() -> DataType {
    let (number, flag) = (DataType::Int64, DataType::Boolean);
    struct_of(&[
        ("destination", TEXT),
        ("slot", TEXT),
        ("value", TEXT),
        ("position", number.clone()),
        ("counter", number.clone()),
        ("telling", flag.clone()),
        ("paged_path", TEXT),
        ("characters", number),
        ("masked", flag.clone()),
        ("from_reply", flag),
    ])
}

pub(crate) fn function() -> Function {
    Function::new(
        DOC,
        &[TEXT, TEXT, TEXT, TEXT, TEXT, DataType::Int64, TEXT],
        DataType::new_list(value_type(), true),
        |columns| {
            let mut texts = [0, 1, 2, 3, 4].map(|at| columns[at].as_string_view().iter());
            let mut from_replies = columns.get(6).into_iter().flat_map(|column| column.as_string_view());
            let (mut values, mut lengths) = (Vec::new(), Vec::new());
            for reply_bytes in columns[5].as_primitive::<Int64Type>() {
                let [method, host, path, query, userinfo] =
                    texts.each_mut().map(|column| column.next().flatten().unwrap_or_default());
                let before = values.len();
                let from_reply = from_replies.next().flatten();
                Request { method, host, path, query, userinfo, reply_bytes, from_reply }.collect(&mut values);
                lengths.push(values.len() - before);
            }
            list(&values, lengths)
        },
    )
    .with_optional(1)
}

fn list(values: &[Value], lengths: Vec<usize>) -> Result<ArrayRef> {
    let (DataType::Struct(fields), DataType::List(item)) = (value_type(), DataType::new_list(value_type(), true))
    else {
        return internal_err!("url_values gives a list of structs");
    };
    let text = |get: for<'v> fn(&'v Value) -> Option<&'v str>| {
        Arc::new(values.iter().map(get).collect::<StringViewArray>()) as ArrayRef
    };
    let columns = vec![
        text(|value| Some(&value.destination)),
        text(|value| Some(&value.slot)),
        text(|value| Some(&value.text)),
        Arc::new(Int64Array::from_iter_values(values.iter().map(|value| value.position))),
        Arc::new(values.iter().map(|value| value.counter).collect::<Int64Array>()),
        Arc::new(values.iter().map(|value| Some(value.is_payload())).collect::<BooleanArray>()),
        text(|value| value.paged_path.as_deref()),
        Arc::new(Int64Array::from_iter_values(values.iter().map(|value| value.characters() as i64))),
        Arc::new(values.iter().map(|value| Some(value.shape.is_some())).collect::<BooleanArray>()),
        Arc::new(values.iter().map(|value| value.from_reply).collect::<BooleanArray>()),
    ];
    Ok(Arc::new(ListArray::try_new(
        item,
        OffsetBuffer::from_lengths(lengths),
        Arc::new(StructArray::try_new(fields, columns, None)?),
        None,
    )?))
}

impl Source<'_> {
    /// `entry` is one of the list in `from_reply`.
    fn is_named_by(self, entry: &str) -> bool {
        match (self, entry.split_once(':')) {
            (Self::Segment(number), Some(("path", listed))) => listed.parse() == Ok(number),
            (Self::Parameter { sent_name, .. }, Some(("query", listed))) => listed == sent_name,
            _ => false,
        }
    }
}

impl Value<'_> {
    fn is_payload(&self) -> bool {
        self.shape.as_ref().map_or_else(|| is_payload(&self.text), |shape| shape.look != ValueClass::Word)
    }

    fn characters(&self) -> usize {
        self.shape.as_ref().map_or_else(|| self.text.chars().count(), |shape| shape.characters)
    }
}

impl<'a> Request<'a> {
    fn collect(&self, values: &mut Vec<Value<'a>>) {
        let first = values.len();
        let mut add = |slot: Cow<'static, str>, (text, shape): Part<'a>, source: Source| {
            let paged = matches!(source, Source::Parameter { is_paged: true, .. });
            let (position, paged_path) = ((values.len() - first) as i64, paged.then(|| self.path.to_lowercase()));
            values.push(Value {
                destination: self.host.into(),
                slot,
                text,
                position,
                counter: None,
                paged_path,
                shape,
                from_reply: self.from_reply.map(|list| list.split(',').any(|entry| source.is_named_by(entry))),
            });
        };

        let mut in_host = false;
        if self.host.contains('[') || self.host.split('.').any(|label| data_part(label).is_some()) {
            let labels = self.host.strip_suffix(registrable_domain(self.host)).unwrap_or_default();
            for label in labels.split('.').filter_map(data_part).chain(masked_parts(labels)) {
                add("host".into(), label, Source::Other);
                in_host = true;
            }
        }
        for (text, _) in without_markers(self.userinfo).split(':').filter_map(data_part) {
            add("userinfo".into(), (text.into_owned().into(), None), Source::Other);
        }
        masked_parts(self.userinfo).for_each(|part| add("userinfo".into(), part, Source::Other));
        let mut previous = "";
        // A marker may stand for several segments, so the numbers of those after it are not known.
        let mut is_numbered = true;
        for (number, segment) in protocols::without_ocsp_request(self.path).split('/').enumerate() {
            is_numbered &= !segment.contains('[');
            if let Some(text) = data_part(segment).filter(|_| !self.is_content_address(previous, segment)) {
                add("path".into(), text, if is_numbered { Source::Segment(number) } else { Source::Other });
            }
            previous = segment;
        }
        masked_parts(self.path).for_each(|part| add("path".into(), part, Source::Other));
        for (name, value) in parameters(self.query) {
            let data_name = data_part(name).filter(|_| name.len() >= 16 || value.is_empty());
            if value.len() >= MIN_DATA_CHARS {
                let sent_name = name;
                let (name, stored) = (percent_decoded(name), without_ids_and_times(value));
                let lower = name.to_ascii_lowercase();
                let stored = (stored.len() >= MIN_DATA_CHARS).then_some((stored, None));
                let mut parts = stored.into_iter().chain(masked_parts(value)).peekable();
                if parts.peek().is_some() && !self.explains(&lower, value) {
                    let slot: Cow<str> = if data_name.is_some() { "query".into() } else { slot_of(&name).into() };
                    let is_paged = CURSOR_WORDS.iter().any(|word| lower.contains(word));
                    parts.for_each(|part| add(slot.clone(), part, Source::Parameter { sent_name, is_paged }));
                }
            }
            data_name
                .into_iter()
                .chain(masked_parts(name))
                .for_each(|part| add("query names".into(), part, Source::Other));
        }

        if values.len() > first {
            let words =
                parameters(self.query).map(|(_, value)| value).chain(self.path.split('/')).chain(self.host.split('.'));
            let counter = words.filter(|word| word.len() <= 6).find_map(|word| word.parse().ok());
            let destination = in_host.then(|| format!("*.{}", registrable_domain(self.host)));
            for value in &mut values[first..] {
                value.counter = counter;
                destination.iter().for_each(|destination| value.destination = destination.clone().into());
            }
        }
    }
}

/// A name, label or path segment, if it is long enough and looks like data.
fn data_part(text: &str) -> Option<Part<'_>> {
    let rest = (text.len() >= MIN_OTHER_VALUE).then(|| without_ids_and_times(text))?;
    (rest.len() >= MIN_OTHER_VALUE && is_payload(&rest)).then_some((rest, None))
}

fn masked_parts(text: &str) -> impl Iterator<Item = Part<'_>> {
    measured_markers(text)
        .filter(|(_, shape)| shape.look != ValueClass::Plain)
        .map(|(marker, shape)| (marker.into(), Some(shape)))
}

/// The text without markers, UUIDs, dates and times.
fn without_ids_and_times(text: &str) -> Cow<'_, str> {
    match without_markers(text) {
        Cow::Borrowed(text) => content::without_ids_and_times(text),
        Cow::Owned(text) => content::without_ids_and_times(&text).into_owned().into(),
    }
}

/// Numbered parameters share a slot: `p1`, `p2` and `p10` are all `p#`.
fn slot_of(name: &str) -> String {
    let mut slot = String::from("query:");
    for c in name.chars().take(MAX_SLOT_NAME).map(|c| if c.is_ascii_digit() { '#' } else { c }) {
        if c != '#' || !slot.ends_with('#') {
            slot.push(c);
        }
    }
    slot
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values<'a>(method: &'a str, url: &'a str, from_reply: Option<&'a str>) -> Vec<Value<'a>> {
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let (host, path) = address.split_at(address.find('/').unwrap());
        let mut values = Vec::new();
        Request { method, host, path, query, userinfo: "", reply_bytes: Some(4096), from_reply }.collect(&mut values);
        values
    }

    fn slots(method: &str, url: &str) -> Vec<String> {
        values(method, url, None).into_iter().map(|value| value.slot.into_owned()).collect()
    }

    #[test]
    fn only_the_values_that_from_reply_lists_are_from_a_reply() {
        let blob = "Qm9vaz7kX2pLw0Zr";
        let url = format!("a.test/{blob}/{blob}/[masked:jwt:0]/{blob}?page%5B1%5D={blob}&page%5B2%5D={blob}");
        let flags = |list| Vec::from_iter(values("GET", &url, list).iter().map(|value| value.from_reply));
        assert_eq!(flags(Some("path:2,path:4,query:page%5B1%5D")), [false, true, false, true, false].map(Some));
        assert_eq!(flags(Some("")), [Some(false); 5]);
        assert_eq!(flags(None), [None; 5]);
    }

    #[test]
    fn an_ocsp_request_is_explained_and_data_after_it_is_not() {
        let head = b"\x30\x51\x30\x4f\x30\x4d\x30\x4b\x30\x49\x30\x09";
        let url = |length: u8| {
            let der = Vec::from_iter(head.iter().copied().chain((0..length).map(|at| at.wrapping_mul(167))));
            format!("ca.test/ocsp/{}", data_encoding::BASE64.encode(&der))
        };
        assert_eq!(slots("GET", &url(71)), [""; 0]);
        assert_eq!(slots("GET", &url(71).replace('=', "%3D")), [""; 0]);
        assert!(!slots("GET", &url(101)).is_empty());
    }

    #[test]
    fn a_download_may_have_a_name_before_its_hash_but_not_data() {
        let hash = "9f86d081884c7d659f86d081884c7d659f86d081";
        assert_eq!(slots("GET", &format!("u.test/2026/26131302_{hash}.cab")), [""; 0]);
        assert_eq!(slots("GET", &format!("u.test/2026/Qm9vaz7kX2pLw0Zr_{hash}.cab")), ["path"]);
    }

    #[test]
    fn protocol_structure_is_explained_only_where_its_shape_fits() {
        let (hex, blob) = ("9f86d081884c7d65".repeat(4), "Qm9vaz7kX2pLw0Zr".repeat(3));
        let presigned = format!("b.test/k?X-Amz-Algorithm=A&X-Amz-Date=1&X-Amz-Signature={hex}");
        for url in [
            presigned.clone(),
            format!("f.test/packages/ab/cd/{}/numpy-2.1.0-cp312-cp312-manylinux_2_17_x86_64.whl", &hex[4..]),
            format!("r.test/v2/app/blobs/sha256:{hex}"),
            "a.test/v1/ClassificationNodes?id=3f2b8c1e-77aa-4c15-90c7-1038c28e989d&from=2026-06-15T11%3A58%3A00Z&n=1770000000".into(),
        ] {
            assert_eq!(slots("GET", &url), [""; 0], "{url}");
        }
        assert_eq!(slots("GET", &format!("{presigned}{hex}")), ["query:X-Amz-Signature"]);
        assert_eq!(slots("GET", &format!("b.test/k?X-Amz-Signature={hex}")), ["query:X-Amz-Signature"]);
        assert_eq!(slots("PUT", &format!("b.test/k?uploadId={blob}")), [""; 0]);
        assert_eq!(slots("GET", &format!("b.test/k?uploadId={blob}")), ["query:uploadId"]);
        assert_eq!(
            slots("GET", &format!("{}.b.test/{blob}?{blob}&p12={blob}", &hex[..32])),
            ["host", "path", "query names", "query:p#"]
        );
    }
}
