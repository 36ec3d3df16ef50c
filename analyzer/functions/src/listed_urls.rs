//! What the lists of drop sites and operations say of a request.

use std::sync::Arc;

use arrow::datatypes::DataType;
use serde::Serialize;
use tollbook_lists::{Lists, Match, Risk};

use crate::scalar::{Consulted, Function, FunctionDoc, TEXT, sparse_struct_array, struct_of, text_rows};

const DROP_SITE: FunctionDoc = FunctionDoc {
    syntax: "drop_site(host, path)",
    about: "The first row of `drop_sites` that matches, as `{url, kind, target, unchecked}`; all NULL if none does. `unchecked` means \
            that the row is for only some paths of this host, and `path` is NULL.",
};
const OPERATION: FunctionDoc = FunctionDoc {
    syntax: "operation(method, host, path)",
    about: "The first row of `operations` that matches, as `{service, name, risk, target_kind, target}`; all NULL if none does.",
};

#[derive(Serialize)]
struct DropSite<'l> {
    url: &'l str,
    kind: &'l str,
    target: Option<String>,
    unchecked: bool,
}

#[derive(Serialize)]
struct Operation<'l> {
    service: &'l str,
    name: &'l str,
    risk: Risk,
    target_kind: Option<&'l str>,
    target: Option<String>,
}

pub(crate) fn functions(lists: Arc<Lists>) -> [Function; 2] {
    let consults = Some(Consulted::Lists(lists.clone()));
    [drop_site(lists.clone()), operation(lists)].map(|function| Function { consults: consults.clone(), ..function })
}

fn drop_site(lists: Arc<Lists>) -> Function {
    let returns = struct_of(&[("url", TEXT), ("kind", TEXT), ("target", TEXT), ("unchecked", DataType::Boolean)]);
    Function::new(DROP_SITE, &[TEXT, TEXT], returns.clone(), move |columns| {
        let found = text_rows(columns).map(|[host, path]| {
            let Match { row, target } = lists.drop_site(host?, path)?;
            Some(DropSite {
                url: row.url.as_str(),
                kind: row.kind.as_deref().unwrap_or("drop site"),
                target: target.map(|target| target.name),
                unchecked: path.is_none() && row.url.has_path() && !lists.is_drop_site(host?),
            })
        });
        sparse_struct_array(&returns, found)
    })
}

fn operation(lists: Arc<Lists>) -> Function {
    let returns = struct_of(&["service", "name", "risk", "target_kind", "target"].map(|name| (name, TEXT)));
    Function::new(OPERATION, &[TEXT, TEXT, TEXT], returns.clone(), move |columns| {
        let found = text_rows(columns).map(|[method, host, path]| {
            let Match { row, target } = lists.operation(method?, host?, path?)?;
            let (target_kind, target) = target.map(|target| (target.kind, target.name)).unzip();
            Some(Operation { service: &row.service, name: &row.operation, risk: row.risk, target_kind, target })
        });
        sparse_struct_array(&returns, found)
    })
    .once_for_each_value::<3>()
}
