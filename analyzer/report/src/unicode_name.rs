//! How an international host name reads.

use std::collections::BTreeSet;

use tollbook_text::printable;

const SHOWN_CODE_POINTS: usize = 8;

/// `bücher.example, with U+00FC` for `xn--bcher-kva.example`. The code points give away letters that pass for others.
/// `None` unless `host` is a valid international name.
pub fn unicode_name(host: &str) -> Option<String> {
    let is_encoded = host.len() <= 253 && host.split('.').any(|label| label.starts_with("xn--"));
    let (name, validity) = is_encoded.then(|| idna::domain_to_unicode(host))?;
    validity.ok()?;
    let foreign: BTreeSet<u32> = name.chars().filter(|c| !c.is_ascii()).map(u32::from).collect();
    let shown: Vec<String> = foreign.iter().take(SHOWN_CODE_POINTS).map(|code| format!("U+{code:04X}")).collect();
    let more = if foreign.len() > shown.len() { " …" } else { "" };
    Some(format!("{}, with {}{more}", printable(&name), shown.join(" ")))
}
