//! The environment variables by which programs find a proxy, and the certificates that they trust.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use data_encoding::BASE64;
use rustls::pki_types::CertificateDer;
use rustls_native_certs::{load_certs_from_paths, load_native_certs};

/// An environment, by name.
pub type Variables = BTreeMap<OsString, OsString>;

/// Those after the first six take precedence over them in one program.
const PROXY_VARIABLES: [&str; 14] = [
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "CARGO_HTTP_PROXY",
    "PIP_PROXY",
    "npm_config_proxy",
    "npm_config_https_proxy",
    "NPM_CONFIG_PROXY",
    "NPM_CONFIG_HTTPS_PROXY",
    "YARN_HTTP_PROXY",
    "YARN_HTTPS_PROXY",
];
const BYPASS_VARIABLES: [&str; 4] = ["no_proxy", "NO_PROXY", "npm_config_noproxy", "NPM_CONFIG_NOPROXY"];
/// Each names a file of trusted certificates. OpenSSL, Go, uv and Ruby read the first.
const TRUST_VARIABLES: [&str; 13] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "npm_config_cafile",
    "NPM_CONFIG_CAFILE",
    "CARGO_HTTP_CAINFO",
    "CODEX_CA_CERTIFICATE",
    "AWS_CA_BUNDLE",
    "DENO_CERT",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
];

/// The variables that send a program's requests to the proxy at `url`, except for the `bypassed` hosts, and make it
/// trust the certificates in `bundle`.
pub(crate) fn client_variables(url: &str, bypassed: &str, bundle: &Path) -> Vec<(String, OsString)> {
    let proxies = PROXY_VARIABLES.map(|name| (name, url.into()));
    let bypasses = BYPASS_VARIABLES.map(|name| (name, bypassed.into()));
    let trust = TRUST_VARIABLES.map(|name| (name, bundle.into()));
    // Without it, Node's own `fetch` and `https` ignore the proxy.
    let node = ("NODE_USE_ENV_PROXY", "1".into());
    let all = proxies.into_iter().chain(bypasses).chain(trust).chain([node]);
    all.map(|(name, value)| (name.to_owned(), value)).collect()
}

/// The value of a proxy variable, whose name is in lower case or in capitals.
pub(crate) fn proxy_variable(variables: &Variables, name: &str) -> Option<String> {
    let values = [name.to_owned(), name.to_uppercase()].map(|name| variables.get(&OsString::from(name)));
    values.into_iter().flatten().find(|value| !value.is_empty()).map(|value| value.to_string_lossy().into_owned())
}

/// The system's roots, and those in each file that a trust variable names. A file that cannot be read adds none.
pub(crate) fn trusted_roots(variables: &Variables) -> Vec<CertificateDer<'static>> {
    let files = TRUST_VARIABLES.iter().filter_map(|name| variables.get(&OsString::from(name)));
    let mut roots = load_native_certs().certs;
    for file in files.collect::<std::collections::BTreeSet<_>>() {
        roots.extend(load_certs_from_paths(Some(file.as_ref()), None).certs);
    }
    roots.sort_unstable_by(|first, second| first.cmp(second));
    roots.dedup();
    roots
}

/// The authority's certificate followed by `roots`, which hosts that are tunnelled need.
pub(crate) fn bundle(authority_pem: String, roots: &[CertificateDer]) -> String {
    let mut wrapped = BASE64.specification();
    (wrapped.wrap.width, wrapped.wrap.separator) = (64, "\n".into());
    let wrapped = wrapped.encoding().unwrap_or(BASE64);
    let pem = |root: &CertificateDer| {
        format!("-----BEGIN CERTIFICATE-----\n{}-----END CERTIFICATE-----\n", wrapped.encode(root))
    };
    [authority_pem].into_iter().chain(roots.iter().map(pem)).collect()
}
