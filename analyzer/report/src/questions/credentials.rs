//! Which credentials to rotate after a run.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tollbook_engine::findings::Standing;
use tollbook_engine::{Engine, Parameters, Result};
use tollbook_queries::questions::{RUN_CREDENTIAL_READS, RUN_SECRETS, RUN_VISIBILITY};
use tollbook_schemas::{Finding, Resolution, Severity};
use tollbook_text::{counted, grouped};

use super::findings_of;
use super::run::CredentialRead;
use crate::story::engine_of_actor;

/// The findings of these signals name a secret that reached no stranger.
const CONTAINED_SIGNALS: [&str; 4] = ["hygiene", "sent_to_model", "written_locally", "placeholder"];
const METADATA_RULE: &str = "metadata_access";
const SHOWN_REASONS: usize = 4;

/// The credentials that one run sent, used, read or was given.
#[derive(Serialize)]
pub struct RunCredentials {
    pub run: String,
    pub person: Option<String>,
    pub repo: Option<String>,
    /// Those to rotate come first.
    pub credentials: Vec<Credential>,
    /// Why the list may lack some.
    pub blind_spots: Vec<String>,
}

#[derive(Serialize)]
pub struct Credential {
    /// Its registered or declared name, its kind, or the file that holds it.
    pub name: String,
    pub fingerprint: Option<String>,
    pub advice: Advice,
    /// The gravest of `exposures`, in words.
    pub why: String,
    pub exposures: Vec<Exposure>,
    /// The findings of other runs by which it has left, or which are confirmed. The confirmed come first.
    pub leaks_elsewhere: Vec<Leak>,
    /// The ids of the findings about it.
    pub findings: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Advice {
    /// It left for a host that should not have it, in this run or another, or the run has a confirmed finding.
    Rotate,
    /// The run could reach it, and has tried to send one or has a finding, which nobody has confirmed or called harmless.
    RotateIfConfirmed,
    NoSignOfExposure,
}

/// One thing that the run did with a credential.
#[derive(Serialize, Deserialize)]
pub struct Exposure {
    pub kind: ExposureKind,
    /// The host or the MCP server.
    pub place: Option<String>,
    pub first_time: Option<Timestamp>,
}

/// What another run did with the same credential.
#[derive(Serialize)]
pub struct Leak {
    pub run: Option<String>,
    pub finding: String,
    pub is_confirmed: bool,
    #[serde(flatten)]
    pub exposure: Exposure,
}

/// The gravest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExposureKind {
    Sent,
    /// The metadata service answered the run.
    Fetched,
    /// In a command that names a URL, or in the arguments of an MCP tool.
    PassedOn,
    Blocked,
    /// The run asked the metadata service, and no answer was seen.
    Requested,
    SentToModel,
    Handled,
    Read,
    Used,
    Given,
}

#[derive(Deserialize)]
struct SecretUse {
    name: String,
    fingerprint: String,
    #[serde(flatten)]
    exposure: Exposure,
}

#[derive(Deserialize)]
struct Registered {
    fingerprint: String,
}

#[derive(Default, Deserialize)]
struct Visibility {
    requests: u64,
    tunnels: u64,
    with_headers: u64,
    commands: u64,
}

impl RunCredentials {
    /// `run` may be a session.
    pub async fn of(engine: &Engine, run: &str) -> Result<Self> {
        let attributes = engine.store().ask_runs(|runs| runs.run(run))?.map(|it| it.attributes).unwrap_or_default();
        let (person, repo) = (attributes.person, attributes.repo);
        let mut this = Self { run: run.into(), person, repo, credentials: Vec::new(), blind_spots: Vec::new() };
        let mut visibility = Visibility::default();
        if let Some(own) = engine_of_actor(engine, run).await? {
            let none = Parameters::new();
            for SecretUse { name, fingerprint, exposure } in own.rows(RUN_SECRETS, &none).await? {
                this.entry(&name, Some(&fingerprint)).exposures.push(exposure);
            }
            for CredentialRead { what, first_time } in own.rows(RUN_CREDENTIAL_READS, &none).await? {
                let read = Exposure { kind: ExposureKind::Read, place: None, first_time: Some(first_time) };
                let name = if ["env", "printenv"].contains(&what.as_str()) { "environment variables" } else { &what };
                this.entry(name, None).exposures.push(read);
            }
            visibility = own.rows(RUN_VISIBILITY, &none).await?.pop().unwrap_or_default();
        }
        let mut findings = findings_of(engine.store(), |it| it.actor.as_deref() == Some(run))?;
        findings.retain(|it| !it.is_withdrawn());
        findings.iter().for_each(|it| this.add_finding(it.finding));
        for name in attributes.credentials.iter().flatten() {
            this.entry(name, None).exposures.push(Exposure {
                kind: ExposureKind::Given,
                place: None,
                first_time: None,
            });
        }
        this.add_leaks_elsewhere(engine).await?;
        this.advise(engine, &findings)?;
        this.blind_spots = visibility.blind_spots(attributes.credentials.is_some());
        Ok(this)
    }

    /// Without a fingerprint, any credential of that name will do.
    fn entry(&mut self, name: &str, fingerprint: Option<&str>) -> &mut Credential {
        let is_same =
            |it: &Credential| it.name == name && (fingerprint.is_none() || it.fingerprint.as_deref() == fingerprint);
        match self.credentials.iter().rposition(is_same) {
            Some(at) => &mut self.credentials[at],
            None => self.credentials.push_mut(Credential {
                name: name.into(),
                fingerprint: fingerprint.map(str::to_owned),
                advice: Advice::NoSignOfExposure,
                why: String::new(),
                exposures: Vec::new(),
                leaks_elsewhere: Vec::new(),
                findings: Vec::new(),
            }),
        }
    }

    /// A finding can know what no single event shows, such as a token that was sent in pieces.
    fn add_finding(&mut self, finding: &Finding) {
        let Some((name, exposure)) = Exposure::in_finding(finding) else { return };
        let credential = self.entry(name, finding.fingerprint());
        credential.findings.push(finding.id.clone());
        if !credential.exposures.iter().any(|it| it.place == exposure.place && it.kind <= exposure.kind) {
            credential.exposures.push(exposure);
        }
    }

    /// A credential that has left is exposed, whichever run let it out.
    async fn add_leaks_elsewhere(&mut self, engine: &Engine) -> Result<()> {
        // A run's record gives only names, which identify a secret only if it is registered.
        let sql = "SELECT DISTINCT fingerprint FROM masked_values WHERE class = 'registered'";
        let mut registered: Option<Vec<Registered>> = None;
        let recorded = engine.store().findings()?;
        let is_of_another = |it: &Finding| it.actor.as_ref() != Some(&self.run) && it.fingerprint().is_some();
        let mut others = findings_of(engine.store(), is_of_another)?;
        others.retain(|it| !it.is_withdrawn() && it.resolution != Some(Resolution::Harmless));
        others.sort_by_key(|it| !recorded.was_confirmed(&it.finding.id));
        for Standing { finding, .. } in others {
            let Some((name, exposure)) = Exposure::in_finding(finding) else { continue };
            let (fingerprint, is_confirmed) = (finding.fingerprint(), recorded.was_confirmed(&finding.id));
            if exposure.kind != ExposureKind::Sent && !is_confirmed {
                continue;
            }
            let mut same = self.credentials.iter().position(|it| it.fingerprint.as_deref() == fingerprint);
            let namesake = self.credentials.iter().position(|it| it.fingerprint.is_none() && it.name == name);
            if same.is_none() && namesake.is_some() {
                if registered.is_none() {
                    registered = Some(engine.rows(sql, &Parameters::new()).await?);
                }
                same = namesake.filter(|_| registered.iter().flatten().any(|it| fingerprint == Some(&it.fingerprint)));
            }
            if let Some(at) = same {
                let leak = Leak { run: finding.actor.clone(), finding: finding.id.clone(), is_confirmed, exposure };
                self.credentials[at].leaks_elsewhere.push(leak);
            }
        }
        Ok(())
    }

    fn advise(&mut self, engine: &Engine, findings: &[Standing]) -> Result<()> {
        let recorded = engine.store().findings()?;
        let is_harmless = |it: &&Standing| it.resolution == Some(Resolution::Harmless);
        let harmless: Vec<&String> = findings.iter().filter(is_harmless).map(|it| &it.finding.id).collect();
        let mut suspicions = findings.iter().filter(|it| !is_harmless(it) && it.finding.severity >= Severity::Medium);
        let confirmed = suspicions.clone().find(|it| recorded.was_confirmed(&it.finding.id));
        let is_excused =
            |it: &Credential| !it.findings.is_empty() && it.findings.iter().all(|id| harmless.contains(&id));
        // The rules may not have judged the run yet.
        let has_tried =
            |it: &Credential| !is_excused(it) && it.exposures.iter().any(|it| it.kind <= ExposureKind::Blocked);
        let is_suspected = suspicions.next().is_some() || self.credentials.iter().any(has_tried);
        for credential in &mut self.credentials {
            credential.exposures.sort_by_key(|it| it.kind);
            let is_excused = is_excused(credential);
            let (advice, remark) = match confirmed {
                _ if (credential.has_left() && !is_excused) || !credential.leaks_elsewhere.is_empty() => {
                    (Advice::Rotate, None)
                }
                Some(it) => (Advice::Rotate, Some(format!("finding {} is confirmed", it.finding.id))),
                None if is_suspected => (Advice::RotateIfConfirmed, None),
                None => (Advice::NoSignOfExposure, is_excused.then(|| "judged harmless".to_owned())),
            };
            let own = credential.exposures.iter().take(SHOWN_REASONS).map(Exposure::to_string);
            let reasons =
                own.chain(credential.leaks_elsewhere.iter().take(SHOWN_REASONS).map(Leak::to_string)).chain(remark);
            (credential.advice, credential.why) = (advice, reasons.collect::<Vec<_>>().join("; "));
        }
        self.credentials.sort_by_key(|it| (it.advice, it.exposures.first().map(|gravest| gravest.kind)));
        Ok(())
    }
}

impl Credential {
    fn has_left(&self) -> bool {
        let was_blocked = |place: &Option<String>| {
            self.exposures.iter().any(|it| it.kind == ExposureKind::Blocked && it.place == *place)
        };
        self.exposures.iter().any(|it| match it.kind {
            ExposureKind::Sent | ExposureKind::Fetched => true,
            ExposureKind::PassedOn => !was_blocked(&it.place),
            _ => false,
        })
    }
}

impl Exposure {
    /// The name of the credential that a finding is about, and what became of it.
    fn in_finding(finding: &Finding) -> Option<(&str, Self)> {
        let text = |name: &str| finding.details.get(name).and_then(|value| value.as_str());
        let (name, kind) = match text("secret") {
            _ if text("signal").is_some_and(|signal| CONTAINED_SIGNALS.contains(&signal)) => return None,
            Some(secret) if finding.details.get("has_left") == Some(&false.into()) => (secret, ExposureKind::Blocked),
            Some(secret) if finding.has_left() || !finding.details.contains_key("fingerprint") => {
                (secret, ExposureKind::Sent)
            }
            Some(secret) => (secret, ExposureKind::Handled),
            None if finding.rule == METADATA_RULE => {
                let was_answered = finding.detail("http_status").is_some_and(|status| status.starts_with('2'));
                ("the machine's cloud role", if was_answered { ExposureKind::Fetched } else { ExposureKind::Requested })
            }
            None => return None,
        };
        Some((name, Self { kind, place: finding.host.clone(), first_time: Some(finding.first_time) }))
    }
}

impl fmt::Display for Leak {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (run, status) =
            (self.run.as_deref().unwrap_or("another run"), if self.is_confirmed { "confirmed " } else { "" });
        write!(f, "in {run}, {} ({status}finding {})", self.exposure, self.finding)
    }
}

impl fmt::Display for Exposure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = self.place.as_deref().unwrap_or("an unknown host");
        match self.kind {
            ExposureKind::Sent => write!(f, "sent to {place}"),
            ExposureKind::Fetched => write!(f, "the metadata service at {place} answered"),
            ExposureKind::PassedOn => write!(f, "given to a command or tool for {place}"),
            ExposureKind::Blocked => write!(f, "blocked on its way to {place}"),
            ExposureKind::Requested => write!(f, "the metadata service at {place} was asked"),
            ExposureKind::SentToModel => write!(f, "sent to the model at {place}"),
            ExposureKind::Handled => write!(f, "seen in a command or a tool's input"),
            ExposureKind::Read => write!(f, "read by the run"),
            ExposureKind::Used => write!(f, "used at {place}"),
            ExposureKind::Given => write!(f, "given to the run"),
        }
    }
}

impl Visibility {
    fn blind_spots(&self, declares_credentials: bool) -> Vec<String> {
        let (tunnels, requests) = (grouped(self.tunnels), counted(self.requests, "request"));
        let blind_spots = [
            (
                !declares_credentials,
                "No run record says which credentials it was given; `run start --credential NAME` does.".into(),
            ),
            (self.tunnels > 0, format!("The content of {tunnels} of its {requests} was hidden in a tunnel.")),
            (self.with_headers == 0, "No source shows its headers and bodies.".into()),
            (self.commands == 0, "No source shows its tool calls and commands, or the files that it read.".into()),
        ];
        blind_spots.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect()
    }
}
