//! Checking the certificates of servers.

use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tollbook_listener::tls_provider;

/// As webpki, but a server may also present one of the trusted certificates itself, as OpenSSL allows. What
/// `openssl req -x509` makes is marked as an authority, for which webpki would refuse it.
#[derive(Debug)]
struct Verifier {
    webpki: Arc<WebPkiServerVerifier>,
    roots: Vec<CertificateDer<'static>>,
}

/// The settings of a TLS client that trusts `roots`.
pub(crate) fn client_config(roots: Vec<CertificateDer<'static>>) -> Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(tls_provider()).with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(Verifier::new(roots)?)).with_no_client_auth())
}

impl Verifier {
    fn new(roots: Vec<CertificateDer<'static>>) -> Result<Self> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        let webpki = WebPkiServerVerifier::builder_with_provider(store.into(), tls_provider()).build();
        let webpki =
            webpki.context("no root certificates were found; install ca-certificates, or set SSL_CERT_FILE")?;
        Ok(Self { webpki, roots })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.webpki.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // Its dates are checked before its use, and fail with an error of their own.
            Err(Error::InvalidCertificate(CertificateError::Other(_))) if self.roots.contains(certificate) => {
                verify_server_name(&certificate.try_into()?, name).map(|()| ServerCertVerified::assertion())
            }
            verified => verified,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.webpki.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.webpki.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.webpki.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    #[test]
    fn a_self_signed_certificate_holds_only_if_it_is_trusted_current_and_for_the_host() {
        let [trusted, expired, stranger] = [3000, 2001, 3000].map(|last_year| {
            let mut params = CertificateParams::new(["a.test".to_owned()]).unwrap();
            (params.is_ca, params.not_after) =
                (IsCa::Ca(BasicConstraints::Unconstrained), date_time_ymd(last_year, 1, 1));
            params.self_signed(&KeyPair::generate().unwrap()).unwrap().der().clone()
        });
        let verifier = Verifier::new(vec![trusted.clone(), expired.clone()]).unwrap();
        let holds = |certificate, name: &str| {
            verifier.verify_server_cert(certificate, &[], &name.try_into().unwrap(), &[], UnixTime::now()).is_ok()
        };
        assert!(holds(&trusted, "a.test"));
        assert!(!holds(&trusted, "b.test") && !holds(&expired, "a.test") && !holds(&stranger, "a.test"));
    }
}
