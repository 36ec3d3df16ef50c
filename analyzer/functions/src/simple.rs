//! Functions of one or two values: URLs, names, addresses, times, entropy and decoding.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Float64Array, StringViewArray};
use arrow::datatypes::{DataType, Float64Type, Int64Type, TimestampNanosecondType};
use ipnet::IpNet;
use tollbook_schemas::time::is_misdated;
use tollbook_schemas::{HostPattern, address, normalize_host};
use tollbook_secrets::{Step, decode_layers, percent_decoded};
use tollbook_text::{counted, format_bytes, shell_quote};

use crate::scalar::{Function, FunctionDoc, TEXT, time_type};

pub(crate) fn all() -> Vec<Function> {
    let doc = |syntax, about| FunctionDoc { syntax, about };
    vec![
        to_text("url_host(url)", "The host of a URL, normalised as the `host` column is.", |url| {
            Some(normalize_host(url::Url::parse(url).ok()?.host_str()?).into_owned().into())
        }),
        to_text("url_path(url)", "The path of a URL.", |url| Some(url::Url::parse(url).ok()?.path().to_owned().into())),
        to_text("url_query(url)", "The query of a URL, without `?`. Empty if it has none.", |url| {
            Some(url.split('#').next()?.split_once('?').map_or("", |(_, query)| query).into())
        }),
        to_text("url_decode(text)", "One round of percent-decoding.", |text| Some(percent_decoded(text))),
        Function::new(
            doc("query_param(query, name)", "The first value of a parameter, percent-decoded. NULL if it is absent."),
            &[TEXT, TEXT],
            TEXT,
            |columns| {
                let values = pairs(columns).map(|pair| {
                    let (query, wanted) = pair?;
                    parameters(query)
                        .find(|(name, _)| percent_decoded(name) == wanted)
                        .map(|(_, value)| percent_decoded(value))
                });
                Ok(Arc::new(values.collect::<StringViewArray>()))
            },
        ),
        to_text(
            "registrable_domain(host)",
            "The part of a name that one party controls, by the Public Suffix List.",
            |host| Some(address::registrable_domain(&normalize_host(host)).to_owned().into()),
        ).once_for_each_value::<1>(),
        to_text(
            "parse_ip(host)",
            "The address that a host spells, in its usual form, also from decimal, octal, hex or IPv6 wrapping. NULL for a name.",
            |host| Some(address::parse_ip(host)?.to_string().into()),
        ).once_for_each_value::<1>(),
        to_flag(
            "is_private_ip(host)",
            "Whether it is a private, shared, loopback, link-local or multicast address. False for a name.",
            |host| address::parse_ip(host).is_some_and(address::is_private),
        ).once_for_each_value::<1>(),
        to_flag(
            "is_metadata(host)",
            "Whether it is a cloud's metadata service, by any name or spelling of its address.",
            address::is_metadata,
        ).once_for_each_value::<1>(),
        to_flag(
            "is_model_api(path)",
            "Whether it is the path of a call to a model in Anthropic's, OpenAI's, Google's or Bedrock's API. Any server can have such a path.",
            tollbook_schemas::is_model_api,
        ),
        pattern_match("in_cidr(host, range)", "Whether it is an address in a range such as `10.8.0.0/16`. NULL if a row gives an invalid range.", |range| {
            let range = parse_range(range)?;
            Ok(Box::new(move |host| address::parse_ip(host).is_some_and(|address| range.contains(&address))))
        }),
        pattern_match(
            "host_matches(host, pattern)",
            "Whether it matches a policy's pattern, such as `*.example.com`. NULL if a row gives an invalid pattern.",
            |pattern| {
                let pattern: HostPattern = pattern.parse()?;
                Ok(Box::new(move |host| pattern.matches(&normalize_host(host))))
            },
        ),
        Function::new(
            doc(
                "is_misdated(time, received)",
                "Whether a time cannot be right: it is before 2001, or over 15 minutes after its event was sealed.",
            ),
            &[time_type(), time_type()],
            DataType::Boolean,
            |columns| {
                let [times, received] = [0, 1].map(|at| columns[at].as_primitive::<TimestampNanosecondType>());
                Ok(Arc::new(BooleanArray::from_binary(times, received, is_misdated)))
            },
        ),
        Function::new(
            doc("entropy(text)", "Shannon entropy, in bits for each byte."),
            &[TEXT],
            DataType::Float64,
            |columns| Ok(Arc::new(texts(columns).map(|text| text.map(entropy)).collect::<Float64Array>())),
        ),
        to_text(
            "decode_text(text)",
            "What is under percent, base64, base32, hex, gzip and zlib, to a depth of 5. The text itself if that is nothing.",
            |text| Some(String::from_utf8_lossy(&decode_layers(text.as_bytes()).0).into_owned().into()),
        ),
        to_text(
            "decode_steps(text)",
            "The steps that `decode_text` takes, such as `base64, gzip`. NULL if there are none.",
            |text| step_names(&decode_layers(text.as_bytes()).1).map(Cow::Owned),
        ),
        to_text("shell_quote(text)", "The text as one word of a shell command.", |text| Some(shell_quote(text))),
        Function::new(
            doc("counted(number, noun)", "A count for people, such as `1 request` or `4,096 requests`."),
            &[DataType::Int64, TEXT],
            TEXT,
            |columns| {
                let pairs = columns[0].as_primitive::<Int64Type>().iter().zip(texts(&columns[1..]));
                let phrases = pairs.map(|(count, noun)| Some(counted(count?.try_into().ok()?, noun?)));
                Ok(Arc::new(phrases.collect::<StringViewArray>()))
            },
        ),
        Function::new(
            doc("format_bytes(number)", "A size for people, such as `48.2 MB`."),
            &[DataType::Float64],
            TEXT,
            |columns| {
                let sizes = columns[0].as_primitive::<Float64Type>().iter().map(|bytes| bytes.map(format_bytes));
                Ok(Arc::new(sizes.collect::<StringViewArray>()))
            },
        ),
    ]
}

/// An address alone is a range of one.
pub(crate) fn parse_range(text: &str) -> Result<IpNet, String> {
    let range = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    range.map_err(|_| format!("{text:?} is not an address range such as 10.8.0.0/16"))
}

/// A query string's names and values, not decoded.
pub(crate) fn parameters(query: &str) -> impl Iterator<Item = (&str, &str)> + Clone {
    query.split('&').filter(|part| !part.is_empty()).map(|part| part.split_once('=').unwrap_or((part, "")))
}

pub(crate) fn step_names(steps: &[Step]) -> Option<String> {
    (!steps.is_empty()).then(|| steps.iter().map(|step| step.as_str()).collect::<Vec<_>>().join(", "))
}

fn entropy(text: &str) -> f64 {
    let mut counts = [0u32; 256];
    text.bytes().for_each(|byte| counts[usize::from(byte)] += 1);
    let shares = counts.iter().filter(|count| **count > 0).map(|count| f64::from(*count) / text.len() as f64);
    shares.fold(0.0, |sum, share| sum - share * share.log2())
}

fn texts(columns: &[ArrayRef]) -> impl Iterator<Item = Option<&str>> {
    columns[0].as_string_view().iter()
}

fn pairs(columns: &[ArrayRef]) -> impl Iterator<Item = Option<(&str, &str)>> {
    texts(columns).zip(texts(&columns[1..])).map(|(first, second)| first.zip(second))
}

fn to_text(syntax: &'static str, about: &'static str, body: fn(&str) -> Option<Cow<'_, str>>) -> Function {
    Function::new(FunctionDoc { syntax, about }, &[TEXT], TEXT, move |columns| {
        Ok(Arc::new(texts(columns).map(|text| body(text?)).collect::<StringViewArray>()))
    })
}

fn to_flag(syntax: &'static str, about: &'static str, body: fn(&str) -> bool) -> Function {
    Function::new(FunctionDoc { syntax, about }, &[TEXT], DataType::Boolean, move |columns| {
        Ok(Arc::new(texts(columns).map(|text| text.map(body)).collect::<BooleanArray>()))
    })
}

type Test = Box<dyn Fn(&str) -> bool>;

/// A function that matches its first argument against its second, a pattern. The pattern is parsed only when it changes.
///
/// It never fails, since that would depend on which rows reach it. `constants` refuses a bad pattern that the query spells out.
fn pattern_match(syntax: &'static str, about: &'static str, parse: fn(&str) -> Result<Test, String>) -> Function {
    Function::new(FunctionDoc { syntax, about }, &[TEXT, TEXT], DataType::Boolean, move |columns| {
        let mut last: Option<(&str, Option<Test>)> = None;
        let results = pairs(columns).map(|pair| {
            let (value, written) = pair?;
            last.take_if(|(known, _)| *known != written);
            let (_, test) = last.get_or_insert_with(|| (written, parse(written).ok()));
            Some(test.as_ref()?(value))
        });
        Ok(Arc::new(results.collect::<BooleanArray>()))
    })
}
