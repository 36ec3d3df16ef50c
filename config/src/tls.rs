//! Loading a listener's certificate and key.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::Deserialize;
use tokio_rustls::TlsAcceptor;
use toml::Spanned;

use crate::file::ConfigFile;

/// A listener's certificate and private key, as PEM files.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    certificate: PathBuf,
    key: PathBuf,
}

impl ConfigFile {
    /// Loads the files that a `tls` setting names, if it is given.
    pub fn tls_acceptor(&self, tls: Option<&Spanned<Tls>>) -> Result<Option<TlsAcceptor>> {
        tls.map(|tls| acceptor(tls.get_ref(), self).map_err(|cause| self.error_at(tls, cause))).transpose()
    }
}

fn acceptor(tls: &Tls, file: &ConfigFile) -> Result<TlsAcceptor> {
    let read = |path| file.read_named(path);
    let chain: Vec<_> =
        CertificateDer::pem_slice_iter(read(&tls.certificate)?.as_bytes()).map_while(Result::ok).collect();
    ensure!(!chain.is_empty(), "{} holds no certificate in PEM", tls.certificate.display());
    let key = PrivateKeyDer::from_pem_slice(read(&tls.key)?.as_bytes()).ok();
    let key = key.with_context(|| format!("{} holds no unencrypted private key in PEM", tls.key.display()))?;
    let builder = rustls::ServerConfig::builder_with_provider(tollbook_listener::tls_provider());
    let server = builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key);
    Ok(Arc::new(server.context("the certificate and the key cannot be used together")?).into())
}
