//! The certificate authority with which the proxy answers for any host.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use hashlink::LruCache;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::NoServerSessionStorage;

use crate::{locked, random_bytes};

const AUTHORITY_DAYS: i32 = 3650;
const HOST_DAYS: i32 = 30;
const CACHED_HOSTS: usize = 512;

pub(crate) struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// The key of every host's certificate.
    host_key: KeyPair,
    /// By the day on which the certificate was issued, so that none is served until it expires.
    hosts: Mutex<LruCache<(String, Date), Arc<ServerConfig>>>,
}

impl Authority {
    /// The authority's name comes from its key, so any certificate that was made for this key verifies its hosts.
    pub(crate) fn new(key: KeyPair) -> Result<Self> {
        let name = format!("Tollbook recording proxy {}", &blake3::hash(key.public_key_raw()).to_hex()[..16]);
        let mut params = certificate(&name, Vec::new(), AUTHORITY_DAYS)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let issuer = CertifiedIssuer::self_signed(params, key)?;
        Ok(Self { issuer, host_key: KeyPair::generate()?, hosts: LruCache::new(CACHED_HOSTS).into() })
    }

    pub(crate) fn certificate_pem(&self) -> String {
        self.issuer.pem()
    }

    /// The settings of a TLS server that answers as `host`, a name or an address.
    pub(crate) fn server_for(&self, host: &str) -> Result<Arc<ServerConfig>> {
        let key = (host.to_owned(), today());
        if let Some(config) = locked(&self.hosts).get(&key) {
            return Ok(config.clone());
        }
        let mut params = certificate("Recorded by Tollbook", vec![host.to_owned()], HOST_DAYS)?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let chain = vec![params.signed_by(&self.host_key, &self.issuer)?.into()];
        let mut config = ServerConfig::builder_with_provider(tollbook_listener::tls_provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(self.host_key.serialize_der()).into())?;
        config.alpn_protocols = crate::opening::HTTP_PROTOCOLS.map(Vec::from).into();
        config.session_storage = Arc::new(NoServerSessionStorage {});
        let config = Arc::new(config);
        locked(&self.hosts).insert(key, config.clone());
        Ok(config)
    }
}

fn certificate(subject: &str, hosts: Vec<String>, days: i32) -> Result<CertificateParams> {
    let in_days = |days: i32| {
        let date = today().saturating_add(days.days());
        rcgen::date_time_ymd(date.year().into(), date.month().unsigned_abs(), date.day().unsigned_abs())
    };
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, subject);
    params.serial_number = Some(random_bytes::<16>()?.to_vec().into());
    // A guest's clock may be behind.
    params.not_before = in_days(-2);
    params.not_after = in_days(days);
    Ok(params)
}

fn today() -> Date {
    TimeZone::UTC.to_datetime(Timestamp::now()).date()
}
