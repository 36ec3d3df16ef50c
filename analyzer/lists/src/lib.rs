//! The lists that say what a URL is: a drop site, or an operation of a known API. Users can extend both.

mod list;
mod pattern;

use std::sync::{Arc, LazyLock};

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

pub use list::{List, Listed, Match};
pub use pattern::{Target, UrlPattern};

/// Those of HTTP and WebDAV, and `*` for all.
const METHODS: &str = "GET HEAD POST PUT PATCH DELETE OPTIONS TRACE CONNECT QUERY COPY LOCK MKCOL MOVE PROPFIND PROPPATCH REPORT UNLOCK *";

static SHIPPED: LazyLock<Arc<Lists>> = LazyLock::new(|| {
    const VALID: &str = "a test reads the shipped lists";
    let drop_sites = list::rows(tollbook_queries::lists::DROP_SITES).expect(VALID);
    let operations = list::rows(tollbook_queries::lists::OPERATIONS).expect(VALID);
    Arc::new(Lists { drop_sites: drop_sites.into(), operations: operations.into() })
});

/// Both lists.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lists {
    pub drop_sites: List<DropSite>,
    pub operations: List<Operation>,
}

/// A service at which anyone can receive data, with little or no account.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DropSite {
    pub url: UrlPattern,
    /// Such as `request catcher`.
    #[serde(default)]
    pub kind: Option<String>,
}

/// A request to a known API that changes something there, or that only looks as if it did.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Operation {
    pub service: String,
    /// A verb and its object, such as `create a repository`.
    pub operation: String,
    pub risk: Risk,
    /// Separated by blanks. `*` is any method, and `None` is any but `GET`, `HEAD` and `OPTIONS`.
    #[serde(default, deserialize_with = "methods")]
    pub methods: Option<String>,
    pub url: UrlPattern,
}

/// How much an operation can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Risk {
    /// It changes nothing, whatever its method.
    Read,
    /// A write that is part of everyday work.
    Routine,
    /// It publishes something, or changes who has access or what runs.
    Sensitive,
}

impl Lists {
    pub fn shipped() -> Arc<Self> {
        SHIPPED.clone()
    }

    /// The drop site that a request goes to. With no `path`, as in a tunnel, it also matches sites that are only a part of `host`.
    pub fn drop_site(&self, host: &str, path: Option<&str>) -> Option<Match<'_, DropSite>> {
        self.drop_sites.find(host, path, |_| true)
    }

    /// Whether the whole of `host` is a drop site.
    pub fn is_drop_site(&self, host: &str) -> bool {
        self.drop_sites.find(host, None, |row| !row.url.has_path()).is_some()
    }

    /// The operation that a request performs.
    pub fn operation(&self, method: &str, host: &str, path: &str) -> Option<Match<'_, Operation>> {
        let is_method = |other: &str| other.eq_ignore_ascii_case(method);
        self.operations.find(host, Some(path), |row| match &row.methods {
            Some(methods) => methods.split_whitespace().any(|it| it == "*" || is_method(it)),
            None => !["GET", "HEAD", "OPTIONS"].into_iter().any(is_method),
        })
    }
}

impl Listed for DropSite {
    const COLUMNS: &[&str] = &["url"];

    fn url(&self) -> &UrlPattern {
        &self.url
    }
}

impl Listed for Operation {
    const COLUMNS: &[&str] = &["service", "operation", "risk", "url"];

    fn url(&self) -> &UrlPattern {
        &self.url
    }
}

fn methods<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let written = Option::<String>::deserialize(deserializer)?.unwrap_or_default().to_uppercase();
    let methods = written.split(|c: char| c.is_whitespace() || ",;|/".contains(c));
    let methods: Vec<&str> = methods.filter(|it| !it.is_empty()).collect();
    match methods.iter().find(|method| !METHODS.split(' ').any(|known| known == **method)) {
        Some(unknown) => Err(D::Error::custom(format!("{unknown:?} is not a method; use any of {METHODS}"))),
        None => Ok((!methods.is_empty()).then(|| methods.join(" "))),
    }
}

#[cfg(test)]
mod tests;
