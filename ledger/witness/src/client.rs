//! Asking witnesses to cosign.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tollbook_ledger::durable::{self, Access};
use tollbook_ledger::{DataDir, KeyRole, Ledger, SignedCheckpoint, VerifierKey};
use ureq::tls::TlsConfig;

use crate::protocol::{AddCheckpoint, MAX_BODY_BYTES, origin_hash};

const TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// Attempts after a command that wrote. `tollbook cosign` makes more.
const AUTOMATIC_ATTEMPTS: u32 = 2;
/// How many extra requests may be spent on a wrong old size or an unknown rotation, which are not failures.
const MAX_CORRECTIONS: u32 = 4;

/// A witness's address and public key: `[[witness]]` in the configuration.
#[derive(Clone, Debug, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Witness {
    pub url: String,
    pub key: VerifierKey,
}

impl Witness {
    /// Checks the URL's scheme and the key's role.
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.url.starts_with("http://") || self.url.starts_with("https://"),
            "the witness URL {:?} must start with http:// or https://",
            self.url
        );
        ensure!(self.key.role() == KeyRole::Witness, "{} is a ledger's key, not a witness's", self.key);
        Ok(())
    }
}

/// A witness has cosigned a history that this copy of the ledger does not contain.
#[derive(Debug, thiserror::Error)]
pub enum Divergence {
    #[error("it has cosigned {seen} blocks, and this copy has only {own}")]
    Ahead { seen: u64, own: u64 },
    #[error("it has cosigned another history: {cause}")]
    OtherHistory { seen: u64, cause: String },
}

/// Gets the newest checkpoint cosigned, checks the cosignature, and stores it. Transient failures are retried.
pub fn cosign(ledger: &Ledger, witness: &Witness, attempts: u32) -> Result<SignedCheckpoint> {
    let path = stored_path(ledger.dir(), witness);
    let old_size = SignedCheckpoint::read(&path).map_or(0, |stored| stored.size.min(ledger.checkpoint().size));
    let cosigned = request_cosignature(ledger, witness, old_size, attempts)?;
    durable::create_dir(&ledger.dir().cosigned(), Access::Shared)?;
    durable::replace(&path, cosigned.to_string().as_bytes(), Access::Shared)?;
    Ok(cosigned)
}

/// `old_size` is a guess at what the witness cosigned last.
pub(crate) fn request_cosignature(
    ledger: &Ledger,
    witness: &Witness,
    mut old_size: u64,
    attempts: u32,
) -> Result<SignedCheckpoint> {
    let checkpoint = ledger.checkpoint();
    let (mut failures, mut sent_rotations) = (0, false);
    for _ in 0..attempts + MAX_CORRECTIONS {
        let proof = ledger.tree().prove_consistency(old_size)?.unwrap_or_default();
        let request = AddCheckpoint { old_size, proof, checkpoint: checkpoint.clone() };
        let failure = match call(witness, "add-checkpoint", Some(request.to_string())) {
            Ok((200, lines)) => return with_cosignature(checkpoint, &lines, witness),
            Ok((409, body)) => {
                let seen = body.trim().parse::<u64>().ok();
                // The specification also has 409 for the same size with another root, and gives that no body.
                if old_size == checkpoint.size && seen.is_none_or(|seen| seen == old_size) {
                    bail!(Divergence::OtherHistory { seen: old_size, cause: "its root at this size differs".into() });
                }
                old_size = seen.context("its reply is malformed")?;
                ensure!(old_size <= checkpoint.size, Divergence::Ahead { seen: old_size, own: checkpoint.size });
                continue;
            }
            // Tollbook's own witness follows rotations. Any other must be given the new key by its operator.
            Ok((403, _)) if !sent_rotations && ledger.keys().rotations().next().is_some() => {
                sent_rotations = true;
                ledger.keys().rotations().for_each(|note| drop(call(witness, "add-rotation", Some(note.to_string()))));
                continue;
            }
            Ok((403 | 404, _)) => {
                bail!("it does not know this ledger's key; its operator needs {}", ledger.keys().current())
            }
            Ok((422, cause)) => bail!(Divergence::OtherHistory { seen: old_size, cause: cause.trim().into() }),
            Ok((status @ (408 | 429 | 500..), _)) => anyhow::anyhow!("it answered {status}"),
            Ok((status, cause)) => bail!("it answered {status}: {}", cause.trim()),
            Err(cause) => cause,
        };
        failures += 1;
        if failures >= attempts {
            return Err(failure);
        }
        std::thread::sleep(FIRST_PAUSE * 2u32.pow(failures.min(6) - 1));
    }
    bail!("it keeps reporting a different size as the last that it cosigned")
}

/// Adds and checks the cosignature in `lines`, the body of a witness's 200 response.
pub(crate) fn with_cosignature(
    checkpoint: &SignedCheckpoint,
    lines: &str,
    witness: &Witness,
) -> Result<SignedCheckpoint> {
    let cosigned: SignedCheckpoint = format!("{checkpoint}{lines}").parse().context("its reply is malformed")?;
    ensure!(
        *cosigned == **checkpoint && cosigned.note().cosigned_at(&witness.key).is_some(),
        "its reply has no valid cosignature by {}",
        witness.key
    );
    Ok(cosigned)
}

/// Asks every witness to cosign the newest checkpoint. A failure is only a warning.
pub fn cosign_with_all(data: &DataDir, witnesses: &[Witness], warn: impl Fn(&str)) {
    let Some(ledger) = witnesses.first().and_then(|_| Ledger::open(data).ok()) else { return };
    for (witness, answer) in each_witness(witnesses, |witness| cosign(&ledger, witness, AUTOMATIC_ATTEMPTS)) {
        if let Err(cause) = answer {
            warn(&format!("witness {witness} has not cosigned: {cause:#}; `tollbook cosign` tries again"));
        }
    }
}

/// Asks all the witnesses in parallel, so that their delays do not add up.
pub(crate) fn each_witness<T: Send>(witnesses: &[Witness], ask: impl Fn(&Witness) -> T + Sync) -> Vec<(&str, T)> {
    std::thread::scope(|scope| {
        let asked: Vec<_> =
            witnesses.iter().map(|witness| (witness.key.name(), scope.spawn(|| ask(witness)))).collect();
        asked.into_iter().filter_map(|(name, thread)| Some((name, thread.join().ok()?))).collect()
    })
}

pub(crate) fn stored_path(data: &DataDir, witness: &Witness) -> PathBuf {
    data.cosigned().join(format!("{}-{}", &origin_hash(witness.key.name())[..8], witness.key.id_hex()))
}

/// A POST if there is a body, else a GET. Redirects are not followed: the configured address is the only one asked.
pub(crate) fn call(witness: &Witness, route: &str, body: Option<String>) -> Result<(u16, String)> {
    let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(tollbook_listener::tls_provider()).build();
    let mut config = ureq::Agent::config_builder()
        .http_status_as_error(false)
        .timeout_global(Some(TIMEOUT))
        .max_redirects(0)
        .tls_config(tls);
    let url: ureq::http::Uri = format!("{}/{route}", witness.url.trim_end_matches('/')).parse()?;
    if url.host().is_some_and(|host| matches!(host, "localhost" | "127.0.0.1" | "[::1]")) {
        config = config.proxy(None);
    }
    let agent = config.build().new_agent();
    let mut reply = match body {
        Some(body) => agent.post(url).send(body),
        None => agent.get(url).call(),
    }?;
    Ok((reply.status().as_u16(), reply.body_mut().with_config().limit(MAX_BODY_BYTES as u64).read_to_string()?))
}
