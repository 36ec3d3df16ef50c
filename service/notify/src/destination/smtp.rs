//! E-mail: plain text, with a report's files attached.

mod ehlo;

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, ensure};
use lettre::address::Envelope;
use lettre::message::header::{ContentTransferEncoding, ContentType, HeaderName, HeaderValue};
use lettre::message::{Attachment, Body, Mailbox, MultiPart, SinglePart};
use lettre::transport::smtp::Error;
use lettre::transport::smtp::authentication::{Credentials, Mechanism};
use lettre::transport::smtp::client::{Certificate, CertificateStore, SmtpConnection, TlsParameters};
use lettre::transport::smtp::extension::ClientId;
use serde::Deserialize;
use tollbook_config::SecretSetting;
use tollbook_schemas::ReportFormat;

use super::{Failure, FailureKind};
use crate::message::Message;

/// The timeout for each reply. A later reply leads to a repeat with the same `Message-ID`.
const TIMEOUT: Duration = Duration::from_mins(2);
const LISTED_FINDINGS: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Encryption {
    /// STARTTLS is required: a server that does not offer it gets nothing.
    Starttls,
    Implicit,
    None,
}

pub(crate) struct Mailer {
    host: String,
    port: u16,
    encryption: Encryption,
    tls: TlsParameters,
    /// `None` for this host's own name, which is looked up at each connection.
    ehlo: Option<ClientId>,
    login: Option<(String, SecretSetting)>,
    from: Mailbox,
    to: Vec<Mailbox>,
}

impl Mailer {
    pub(super) fn new(
        server: &str,
        encryption: Option<Encryption>,
        ca: Option<&str>,
        ehlo: Option<&str>,
        login: Option<(String, SecretSetting)>,
        from: &str,
        to: &[String],
    ) -> Result<Self> {
        let place = server.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse::<u16>().ok()?)));
        let place = place.filter(|(host, _)| !host.is_empty() && !host.contains(['/', '@']));
        let (host, port) = place.context("`smtp` is a host and a port, such as smtp.example.com:587")?;
        let host = host.trim_matches(['[', ']']).to_owned();
        let encryption = encryption.unwrap_or(if port == 465 { Encryption::Implicit } else { Encryption::Starttls });
        if let Some((_, password)) = &login {
            ensure!(
                encryption != Encryption::None || tollbook_listener::is_loopback(&host),
                "a password is not sent without `tls`"
            );
            ensure!(!password.read()?.is_empty(), "`password` is empty");
        }
        let mut tls = TlsParameters::builder(host.clone());
        for certificate in ca.map(super::http::certificates).transpose()?.unwrap_or_default() {
            let certificate = Certificate::from_der(certificate.der().to_vec())?;
            tls = tls.certificate_store(CertificateStore::None).add_root_certificate(certificate);
        }
        let mailbox = |text: &str| text.parse::<Mailbox>().map_err(|_| anyhow!("{text:?} is not an e-mail address"));
        let to = to.iter().map(|address| mailbox(address)).collect::<Result<Vec<_>>>()?;
        ensure!(!to.is_empty(), "`to` names nobody");
        let ehlo = ehlo.map(ehlo::parse).transpose()?;
        Ok(Self { host, port, encryption, tls: tls.build_rustls()?, ehlo, login, from: mailbox(from)?, to })
    }

    /// Each recipient gets a separate SMTP transaction, so that refusing one does not affect the others.
    pub(super) fn send(&self, message: &Message, reached: &mut Vec<String>) -> Result<(), Failure> {
        let (mail, mut connection, mut failures) = (self.compose(message)?, None, Vec::new());
        for address in self.to.iter().map(|mailbox| &mailbox.email) {
            if reached.contains(&address.to_string()) {
                continue;
            }
            let mut open = connection.take().map_or_else(|| self.connect(), Ok)?;
            let envelope = Envelope::new(Some(self.from.email.clone()), vec![address.clone()]);
            match open.send(&envelope.map_err(anyhow::Error::from)?, &mail) {
                Ok(_) => {
                    reached.push(address.to_string());
                    connection = Some(open);
                }
                Err(cause) => failures.push(failure(&format!("sending to {address}"), &cause)),
            }
        }
        let _it_has_been_taken = connection.map(|mut open| open.quit());
        // The message is retried as long as any recipient may still accept it.
        failures.into_iter().min_by_key(|failure| failure.kind == FailureKind::Refused).map_or(Ok(()), Err)
    }

    fn connect(&self) -> Result<SmtpConnection, Failure> {
        let server = (self.host.as_str(), self.port);
        let hello = self.ehlo.clone().unwrap_or_else(|| ehlo::of_this_host(self.from.email.domain(), server));
        let implicit = (self.encryption == Encryption::Implicit).then_some(&self.tls);
        let opened = SmtpConnection::connect(server, Some(TIMEOUT), &hello, implicit, None);
        let mut connection = opened.map_err(|cause| failure("connecting", &cause))?;
        if self.encryption == Encryption::Starttls {
            connection.starttls(&self.tls, &hello).map_err(|cause| failure("starting TLS", &cause))?;
        }
        if let Some((user, password)) = &self.login {
            let credentials = Credentials::new(user.clone(), password.read()?);
            let signed_in = connection.auth(&[Mechanism::Plain, Mechanism::Login], &credentials);
            signed_in.map_err(|cause| Failure { reply: None, ..failure("signing in", &cause) })?;
        }
        Ok(connection)
    }

    fn compose(&self, message: &Message) -> Result<Vec<u8>> {
        let head = self.to.iter().fold(lettre::Message::builder(), |head, mailbox| head.to(mailbox.clone()));
        let head = head
            .from(self.from.clone())
            .subject(message.title())
            .date(UNIX_EPOCH + message.time.as_duration().unsigned_abs())
            .message_id(Some(format!("<{}@{}>", message.id, self.from.email.domain())))
            .raw_header(HeaderValue::new(HeaderName::new_from_ascii_str("Auto-Submitted"), "auto-generated".into()));
        let paragraphs = message.paragraphs(LISTED_FINDINGS).into_iter();
        let paragraphs = paragraphs.map(|it| it.link.map_or(it.text.clone(), |link| format!("{}\n{link}", it.text)));
        let text = SinglePart::plain(paragraphs.collect::<Vec<_>>().join("\n\n"));
        if message.files().is_empty() {
            return Ok(head.singlepart(text)?.formatted());
        }
        let mut parts = MultiPart::mixed().singlepart(text);
        for file in message.files().iter().filter(|file| file.is_sendable()) {
            let content_type = ContentType::parse(match file.format {
                ReportFormat::Html => "text/html; charset=utf-8",
                ReportFormat::Markdown => "text/markdown; charset=utf-8",
                ReportFormat::Json => "application/json",
            })?;
            // Any other encoding changes line ends, and the file would no longer have its sealed hash.
            let body = Body::new_with_encoding(file.content.clone().into_bytes(), ContentTransferEncoding::Base64);
            let body = body.map_err(|_| anyhow!("cannot encode {}", file.name))?;
            parts = parts.singlepart(Attachment::new(file.name.clone()).body(body, content_type));
        }
        Ok(head.multipart(parts)?.formatted())
    }
}

/// RFC 5321: a 4xx reply is worth repeating, and a 5xx reply is not.
fn failure(doing: &str, cause: &Error) -> Failure {
    let kind = if cause.is_permanent() { FailureKind::Refused } else { FailureKind::Temporary(None) };
    let reply = Some(cause.to_string());
    match cause.status() {
        Some(code) => Failure { kind, cause: format!("{doing}: it answered {code}"), reply },
        None if cause.is_response() => Failure { kind, cause: format!("{doing}: its reply is not SMTP"), reply },
        None => Failure::new(kind, format!("{doing}: {cause}")),
    }
}
