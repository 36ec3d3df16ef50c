//! Collectors, and the partitions that their batches come through.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::json;
use tollbook_ledger::{DataDir, VerifierKey};
use tollbook_writer::{Handover, Home, collector_statuses};

use super::writing;
use crate::DONE;
use crate::arguments::{By, Places};
use crate::rows::Output;
use crate::shared::print;
use crate::shared::verify_args::verifier_key;

const MAX_HANDOVER_BYTES: u64 = 256 << 20;
const COLUMNS: [&str; 11] = [
    "name",
    "revoked",
    "node",
    "declares_runs",
    "last_heard",
    "records",
    "missing",
    "same_fingerprint_key",
    "since",
    "by",
    "key",
];

/// The hosts that publish batches to Kafka, and which of them a ledger trusts
#[derive(clap::Subcommand)]
pub(super) enum Collector {
    /// On a host: create its key and its spool, and print the key to enroll
    #[command(after_help = "Example:\n  tollbook collector init host-17 > host-17.key")]
    Init {
        /// What the source of its events will start with
        name: String,
    },

    /// On a ledger: accept batches signed with these keys, including those refused earlier
    #[command(after_help = "Example:\n  tollbook collector enroll host-17.key --node host-17")]
    Enroll {
        /// What `collector init` printed, or a file that holds it
        #[arg(required = true, value_name = "KEY", value_parser = verifier_key)]
        collectors: Vec<VerifierKey>,
        /// Put all that it sends on this node, so that it cannot bind another's addresses
        #[arg(long, value_name = "NAME")]
        node: Option<String>,
        /// Keep its run records as unparsed, and its run ids as claims
        #[arg(long)]
        no_runs: bool,
        #[command(flatten)]
        by: By,
    },

    /// On a ledger: refuse a collector's batches from now on, whenever they were signed
    #[command(after_help = "Example:\n  tollbook collector revoke host-17")]
    Revoke {
        name: String,
        #[command(flatten)]
        by: By,
    },

    /// On a ledger: list the collectors, with each one's last batch and missing records
    #[command(after_help = "Example:\n  tollbook collector list")]
    List(Output),
}

/// Move a Kafka partition from one ledger to another, with nothing lost or sealed twice
#[derive(clap::Subcommand)]
pub(super) enum Partition {
    /// Stop reading it, and print where this ledger stopped
    #[command(after_help = "Example:\n  tollbook partition release tollbook 3 > partition-3.json")]
    Release { topic: String, partition: u16 },

    /// Resume where another ledger stopped. The source must also list the partition
    #[command(after_help = "Example:\n  tollbook partition adopt partition-3.json")]
    Adopt {
        /// What `partition release` printed
        file: PathBuf,
    },
}

impl Collector {
    pub(super) fn run(self, places: &Places) -> Result<u8> {
        match self {
            Self::Init { name } => {
                let home = places.home_at(DataDir::of_spool(places.folder()?))?;
                let (key, had_fingerprint_key) = home.init_collector(&name)?;
                print::line(key.to_string())?;
                print::note("Enroll the key above on its sealer, with `tollbook collector enroll`.");
                if !had_fingerprint_key {
                    print::note(format!(
                        "warning: before it collects, copy the sealers' fingerprint.key into {}, or one secret has another fingerprint on each host",
                        home.keys.root().display()
                    ));
                }
            }
            Self::Enroll { collectors, node, no_runs, by } => writing(&places.home()?, |transaction| {
                collectors.iter().try_for_each(|key| {
                    match transaction.enroll(key, node.as_deref(), !no_runs, &by.name())? {
                        true => print::line(format!("Enrolled {}.", key.name())),
                        false => print::line(format!("{} was enrolled already.", key.name())),
                    }
                })
            })?,
            Self::Revoke { name, by } => {
                writing(&places.home()?, |transaction| transaction.revoke(&name, &by.name()))?;
                print::line(format!("Revoked {name}."))?;
            }
            Self::List(output) => {
                output.values(&COLUMNS, collector_statuses(&places.readable()?)?.iter().map(|it| json!(it)))?
            }
        }
        Ok(DONE)
    }
}

impl Partition {
    pub(super) fn run(self, home: &Home) -> Result<u8> {
        match self {
            Self::Release { topic, partition } => {
                let handover = writing(home, |transaction| transaction.release_partition(&topic, partition.into()))?;
                print::json(&handover, false)?;
                print::note(format!(
                    "Released it at offset {}. Give the line above to one `partition adopt`.",
                    handover.offset()
                ));
            }
            Self::Adopt { file } => {
                let handover: Handover =
                    serde_json::from_str(&tollbook_text::read_user_file(&file, MAX_HANDOVER_BYTES)?)
                        .with_context(|| format!("{} is not what `partition release` printed", file.display()))?;
                let unenrolled = writing(home, |transaction| transaction.adopt_partition(&handover))?;
                let Handover { topic, partition, from, .. } = &handover;
                print::line(format!(
                    "Adopted partition {partition} of {topic} from {from}, at offset {}.",
                    handover.offset()
                ))?;
                if !unenrolled.is_empty() {
                    print::note(format!(
                        "warning: it has batches from {}, which must be enrolled here",
                        unenrolled.join(", ")
                    ));
                }
            }
        }
        Ok(DONE)
    }
}
