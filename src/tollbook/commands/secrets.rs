use std::io::{IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::json;
use tollbook_engine::findings::Standing;
use tollbook_schemas::{HostPattern, SecretClass, Status};
use tollbook_text::{counted, shell_quote};
use tollbook_writer::{Home, registered_secrets};

use super::print_findings::print_findings;
use super::{exclusively, save, writing};
use crate::DONE;
use crate::arguments::By;
use crate::rows::Output;
use crate::shared::print;

const MAX_INPUT_BYTES: u64 = 64 * 1024;

/// Secrets and canaries to mask and watch for, whole or in pieces of 12 characters
#[derive(clap::Subcommand)]
pub(super) enum Secrets {
    /// Register a secret, read from standard input. It is kept in the keys folder, encrypted, and never in the ledger
    #[command(after_help = "Example:\n  tollbook secrets add deploy-key --host api.example.com < deploy.key")]
    Add {
        /// What findings will call it
        name: String,
        /// A host that may receive it; may be repeated. A canary has none
        #[arg(long, value_name = "PATTERN")]
        host: Vec<HostPattern>,
        /// It is what a proxy swaps for a real secret on the way to those hosts
        #[arg(long)]
        placeholder: bool,
        #[command(flatten)]
        by: By,
    },

    /// List the registered secrets
    #[command(after_help = "Example:\n  tollbook secrets list")]
    List(Output),

    /// Stop watching for a secret
    #[command(after_help = "Example:\n  tollbook secrets remove deploy-key")]
    Remove {
        name: String,
        #[command(flatten)]
        by: By,
    },

    /// Look for registered secrets in past traffic, record findings, and list the records to erase
    #[command(after_help = "Example:\n  tollbook secrets scan deploy-key --erase-list found.txt")]
    Scan {
        /// Only this one [default: all]
        name: Option<String>,
        /// Write the numbers of the records that hold it unmasked here, for `erase --seq-file`
        #[arg(long, value_name = "FILE")]
        erase_list: Option<PathBuf>,
        #[command(flatten)]
        output: Output,
    },

    /// List the credential formats that are recognised without being registered
    #[command(after_help = "Example:\n  tollbook secrets formats")]
    Formats(Output),
}

impl Secrets {
    pub(super) fn run(self, home: &Home) -> Result<u8> {
        match self {
            Self::Add { name, host, placeholder, by } => {
                let (secret, class) =
                    (read_secret()?, if placeholder { SecretClass::Placeholder } else { SecretClass::Registered });
                let fingerprint =
                    exclusively(home, |ledger| ledger.add_secret(&name, secret.trim_ascii(), class, host, &by.name()))?;
                print::line(format!("Registered {name}, with the fingerprint {fingerprint}."))?;
                if !placeholder {
                    print::note(format!(
                        "It is masked from now on. `tollbook secrets scan {name}` looks through what is stored already."
                    ));
                }
            }
            Self::List(output) => {
                let rows = registered_secrets(&home.keys)?.into_iter().map(
                    |it| json!({"name": it.name, "class": it.class, "fingerprint": it.fingerprint, "hosts": it.hosts}),
                );
                output.values(&["name", "class", "fingerprint", "hosts"], rows)?;
            }
            Self::Remove { name, by } => {
                exclusively(home, |ledger| ledger.remove_secret(&name, &by.name()))?;
                print::line(format!("Removed {name}."))?;
            }
            Self::Scan { name, erase_list, output } => {
                let scan = writing(home, |transaction| transaction.scan_secrets(name.as_deref()))?;
                print_findings(
                    home,
                    &scan
                        .findings
                        .iter()
                        .map(|finding| Standing { finding, status: Status::Open, resolution: None, triage: None })
                        .collect::<Vec<_>>(),
                    output,
                )?;
                print::note(format!(
                    "{}; {} hold it unmasked.",
                    counted(scan.findings.len() as u64, "finding"),
                    counted(scan.to_erase.count(), "record")
                ));
                let runs: Vec<String> =
                    scan.to_erase.runs().map(|run| tollbook_ledger::Ranges::from(run).to_string()).collect();
                let chosen = match erase_list {
                    Some(path) => {
                        save(home, &path, runs.iter().map(|run| format!("{run}\n")).collect::<String>().as_bytes())?;
                        format!("--seq-file {}", shell_quote(&path.to_string_lossy()))
                    }
                    None => format!("--seq {}", runs.join(",")),
                };
                if !runs.is_empty() {
                    print::note(format!("To erase them: tollbook erase {chosen} --reason 'a registered secret'"));
                }
            }
            Self::Formats(output) => {
                let formats = home.settings.formats()?;
                let rows = formats.iter().map(
                    |it| json!({"id": it.id, "vendor": it.vendor, "prefixes": it.prefixes, "issuers": it.issuers}),
                );
                output.values(&["id", "vendor", "prefixes", "issuers"], rows)?;
            }
        }
        Ok(DONE)
    }
}

/// Reads the secret from standard input. An argument would be visible to other users and in the shell's history.
fn read_secret() -> Result<Vec<u8>> {
    if std::io::stdin().is_terminal() {
        print::note("Paste the secret, then press Enter and Ctrl-D. To keep it off the screen, pipe it in instead.");
    }
    let mut bytes = Vec::new();
    std::io::stdin().take(MAX_INPUT_BYTES).read_to_end(&mut bytes).context("cannot read the secret")?;
    Ok(tollbook_text::decode(&bytes).map_or(bytes, String::into_bytes))
}
