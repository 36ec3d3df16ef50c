//! Loading a listener's certificate and key.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::Config;
use crate::serve::settings::Tls;

pub(crate) fn acceptor(tls: &Tls, config: &Config) -> Result<TlsAcceptor> {
    let read = |path| tollbook_text::read_user_file(&config.beside(path), 1 << 20);
    let chain: Vec<_> =
        CertificateDer::pem_slice_iter(read(&tls.certificate)?.as_bytes()).map_while(Result::ok).collect();
    ensure!(!chain.is_empty(), "{} holds no certificate in PEM", tls.certificate.display());
    let key = PrivateKeyDer::from_pem_slice(read(&tls.key)?.as_bytes()).ok();
    let key = key.with_context(|| format!("{} holds no unencrypted private key in PEM", tls.key.display()))?;
    let builder = rustls::ServerConfig::builder_with_provider(tollbook_listener::tls_provider());
    let server = builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key);
    Ok(Arc::new(server.context("the certificate and the key cannot be used together")?).into())
}
