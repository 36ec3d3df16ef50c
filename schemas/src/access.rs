use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Record;
use crate::word_enum::words;

words! {
    Interface {
        Console = "console",
        Postgres = "postgres",
    }
}

words! {
    AccessKind {
        Query = "query",
        Download = "download",
    }
}

/// Someone asked the console or the SQL endpoint for data.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Access {
    /// When they asked. They may have got an error.
    #[schemars(with = "String")]
    pub time: Timestamp,
    /// The name of their token.
    pub accessed_by: String,
    /// console or postgres.
    pub interface: Interface,
    /// query or download.
    pub kind: AccessKind,
    /// Their SQL, or else the hunt or the file that they asked for, with credentials masked.
    pub request: String,
    /// The values of its parameters, each as `name=value`, masked too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parameters: Vec<String>,
}

impl Record for Access {
    const TYPE: &'static str = "access";
}
