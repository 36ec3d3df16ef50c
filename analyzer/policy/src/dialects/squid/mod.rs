//! Squid: `acl`, `http_access` and `ssl_bump` lines, or a bare list of `dstdomain` values.

mod access;
mod acl;
mod bump;
mod bump_action;
mod clients;
mod line;
mod ports;
mod write;

use std::path::Path;

use tollbook_schemas::policy::Effect;

use super::importer::{Importer, list_lines, model};
use super::{Diagnostic, Files};

pub use clients::{Client, Clients, export_for_clients};
pub(super) use write::GRAMMAR;

/// Finds a `.` or `..` in a path. Squid does not resolve them, so `/open/../secret` would pass for `/open/*`.
const DOT_SEGMENTS: &str = r"^[^?]*/\.\.?(/|\?|$)";

pub(super) fn is_configuration(text: &str) -> bool {
    list_lines(text).any(|(_, line)| matches!(line.split_whitespace().next(), Some("acl" | "http_access" | "include")))
}

pub(super) fn read(file: &Path, text: &str, files: &dyn Files, importer: &mut Importer) -> Result<(), Diagnostic> {
    if is_configuration(text) {
        return access::read(&acl::Configuration::parse(file, text, files, importer)?, importer);
    }
    for (line, value) in list_lines(text) {
        let targets = acl::domain(&acl::Place::given(line), value, importer)?;
        importer.add_each(line, &model(Effect::Allow), targets)?;
    }
    Ok(())
}
