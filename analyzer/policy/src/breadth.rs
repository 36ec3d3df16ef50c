//! How much of the internet a rule's target allows.

use tollbook_schemas::policy::Target;

use tollbook_schemas::address::registrable_domain;

/// Domains under which any customer gets a name, and which the Public Suffix List covers only partly or not at all.
const SHARED_DOMAINS: [&str; 26] = [
    "akamaihd.net",
    "aliyuncs.com",
    "amazonaws.com",
    "atlassian.net",
    "azure.com",
    "azure.net",
    "azurecr.io",
    "backblazeb2.com",
    "cloudflarestorage.com",
    "digitaloceanspaces.com",
    "fastly.net",
    "googleapis.com",
    "googleusercontent.com",
    "jfrog.io",
    "linodeobjects.com",
    "myqcloud.com",
    "oraclecloud.com",
    "pipedream.net",
    "pkg.dev",
    "sentry.io",
    "sharepoint.com",
    "slack.com",
    "snowflakecomputing.com",
    "visualstudio.com",
    "wasabisys.com",
    "windows.net",
];

/// How broad a target is, from the narrowest to the broadest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Breadth {
    Host,
    Wildcard,
    Range,
    /// Anyone can get a name that it matches, and so receive what is sent there.
    SharedTenant,
    Any,
}

impl Breadth {
    pub fn of(target: &Target) -> Self {
        match target {
            Target::Cidr(range) if range.prefix_len() == 0 => Self::Any,
            Target::Cidr(range) if range.prefix_len() == range.max_prefix_len() => Self::Host,
            Target::Cidr(_) => Self::Range,
            Target::Host(pattern) if pattern.is_exact() => Self::Host,
            Target::Host(pattern) if pattern.fixed_suffix().is_empty() => Self::Any,
            Target::Host(pattern) if is_shared(pattern.fixed_suffix()) => Self::SharedTenant,
            Target::Host(_) => Self::Wildcard,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::Wildcard => "wildcard",
            Self::Range => "range",
            Self::SharedTenant => "shared_tenant",
            Self::Any => "any",
        }
    }
}

/// Whether the names below `suffix` belong to different parties.
pub(crate) fn is_shared(suffix: &str) -> bool {
    let below = format!("tenant.{suffix}");
    registrable_domain(&below) == below || SHARED_DOMAINS.contains(&registrable_domain(suffix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_is_shared_where_strangers_can_get_a_name_under_it() {
        let breadth = |pattern: &str| Breadth::of(&Target::Host(pattern.parse().unwrap()));
        for shared in [
            "*.amazonaws.com",
            "*.s3.eu-west-1.amazonaws.com",
            "*.blob.core.windows.net",
            "*.cloudfront.net",
            "+.github.io",
            "*.co.uk",
        ] {
            assert_eq!(breadth(shared), Breadth::SharedTenant, "{shared}");
        }
        for own in ["*.pythonhosted.org", "*.ours.github.io", "api-*.example.com"] {
            assert_eq!(breadth(own), Breadth::Wildcard, "{own}");
        }
    }
}
