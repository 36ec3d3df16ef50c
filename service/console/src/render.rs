//! Templates and assets. Every value is escaped on its way into a page, with its hidden characters spelled out.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use minijinja::value::Rest;
use minijinja::{Environment, Error, HtmlEscape, Value};
use tollbook_text::{counted, format_bytes, grouped, is_unprintable, printable, shell_quote};

macro_rules! templates {
    ($($name:ident)*) => {
        [$((concat!(stringify!($name), ".html"), include_str!(concat!("templates/", stringify!($name), ".html")))),*]
    };
}

/// Each a name, a media type and the text.
const ASSETS: [(&str, &str, &str); 3] = [
    ("console.css", "text/css; charset=utf-8", include_str!("assets/console.css")),
    ("console.js", "text/javascript; charset=utf-8", include_str!("assets/console.js")),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

/// Part of each asset's URL, so that a browser may cache assets for ever.
static ASSETS_VERSION: LazyLock<String> =
    LazyLock::new(|| blake3::hash(ASSETS.map(|(.., text)| text).concat().as_bytes()).to_hex()[..12].into());

pub(crate) fn templates() -> Result<Environment<'static>, Error> {
    let mut pages = Environment::new();
    pages.set_debug(false);
    pages.set_formatter(|out, _, value| {
        let text = if value.is_none() { String::new() } else { value.to_string() };
        Ok(out.write_str(&if value.is_safe() { text } else { escape_for_html(&text) })?)
    });
    let sources = templates!(
        layout parts sign_in problem overview attention queue finding suppress suppressions runs run event sql tasks task health
        changes credentials host run_actions
    );
    sources.into_iter().try_for_each(|(name, source)| pages.add_template(name, source))?;
    pages.add_template("chart.html", tollbook_report::chart::TEMPLATE)?;
    pages.add_global("assets_version", ASSETS_VERSION.as_str());
    pages.add_function("url", url);
    pages.add_filter("grouped", |number: Option<u64>| number.map(grouped));
    pages.add_filter("counted", |count: u64, noun: &str| counted(count, noun));
    pages.add_filter("bytes", |bytes: Option<f64>| bytes.map(format_bytes));
    // For one segment of a URL's path, where `+` is no space.
    pages.add_filter("segment", |text: &str| {
        url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
    });
    pages.add_test("session", |name: &str| tollbook_report::story::session_start(name).is_some());
    pages.add_filter("unicode", |host: &str| tollbook_report::unicode_name(host));
    pages.add_filter("share", share);
    pages.add_filter("shell", |text: &str| shell_quote(text).into_owned());
    pages.add_filter("time", |time: Option<&str>, layout: Option<&str>| {
        Some(time?.parse::<Timestamp>().ok()?.strftime(layout.unwrap_or("%Y-%m-%d %H:%M:%S")).to_string())
    });
    pages.add_filter("ago", |time: &str| time.parse().ok().map(ago));
    pages.add_filter("clip", |text: Option<&str>, most: usize| text.map(|text| clip(text, most)));
    pages.add_filter("prose", |text: &str| {
        let part = |(at, part)| {
            if at % 2 == 1 { format!("<code>{}</code>", escape_for_html(part)) } else { escape_for_html(part) }
        };
        Value::from_safe_string(text.trim().replace('\n', " ").split('`').enumerate().map(part).collect())
    });
    pages.add_filter("with_lines", |text: &str| {
        Value::from_safe_string(text.replace('\t', "    ").lines().map(escape_for_html).collect::<Vec<_>>().join("\n"))
    });
    // For a form's value, which must be posted back unchanged.
    pages.add_filter("exact", |text: Option<&str>| {
        let escaped = HtmlEscape(text.unwrap_or_default()).to_string();
        let entity = |c: char| {
            if is_unprintable(c) && !c.is_ascii_whitespace() { format!("&#{};", u32::from(c)) } else { c.into() }
        };
        Value::from_safe_string(escaped.chars().map(entity).collect())
    });
    Ok(pages)
}

pub(crate) async fn asset(Path(name): Path<String>) -> Response {
    match ASSETS.iter().find(|(known, ..)| *known == name) {
        Some((_, media_type, text)) => {
            ([(header::CONTENT_TYPE, *media_type), (header::CACHE_CONTROL, "max-age=31536000, immutable")], *text)
                .into_response()
        }
        None => StatusCode::NOT_FOUND.into_response(),
    }
}

pub(crate) fn link(path: &str, query: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> String {
    let mut encoded = url::form_urlencoded::Serializer::new(String::new());
    for (name, value) in query {
        encoded.append_pair(name.as_ref(), value.as_ref());
    }
    let query = encoded.finish();
    if query.is_empty() { path.into() } else { format!("{path}?{query}") }
}

pub(crate) fn clip(text: &str, most: usize) -> String {
    text.char_indices().nth(most).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

fn escape_for_html(text: &str) -> String {
    HtmlEscape(&printable(text)).to_string()
}

/// Builds a URL from maps of parameters. A later map's value replaces an earlier one's, and `none` removes it.
fn url(path: &str, maps: Rest<Value>) -> Result<String, Error> {
    let mut query = BTreeMap::new();
    for map in maps.iter() {
        for name in map.try_iter()? {
            let value = map.get_item(&name)?;
            query.insert(name.to_string(), (!value.is_none() && !value.is_undefined()).then(|| value.to_string()));
        }
    }
    Ok(link(path, query.into_iter().filter_map(|(name, value)| Some((name, value?)))))
}

/// A percentage, never rounded to 0 or 100.
fn share(part: u64, whole: u64) -> String {
    match (100 * part + whole / 2).checked_div(whole) {
        None => "–".into(),
        Some(0) if part > 0 => "<1%".into(),
        Some(100) if part < whole => ">99%".into(),
        Some(percent) => format!("{percent}%"),
    }
}

fn ago(time: Timestamp) -> String {
    let seconds = Timestamp::now().duration_since(time).as_secs();
    let length = match seconds.unsigned_abs() {
        ..60 => return "just now".into(),
        length @ ..3600 => format!("{} min", length / 60),
        length @ ..172_800 => format!("{} h", length / 3600),
        length => format!("{} days", (length + 43_200) / 86_400),
    };
    if seconds < 0 { format!("in {length}") } else { format!("{length} ago") }
}
