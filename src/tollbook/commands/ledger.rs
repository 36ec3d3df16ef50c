//! Commands about the ledger itself.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;
use tollbook_ledger::{DataDir, Error, Ledger, VerifierKey};
use tollbook_text::{counted, format_bytes};
use tollbook_writer::{Home, OldKeys, Progress};

use super::exclusively;
use crate::DONE;
use crate::arguments::ledger_at;
use crate::rows::Output;
use crate::shared::print;
use crate::terminal::TERMINAL;

/// Create a ledger, and print the key that verifies it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tollbook init --origin audit.example.com/sandboxes > ledger.vkey")]
pub(super) struct Init {
    /// The ledger's name, unique in the world: a URL without its scheme is customary
    #[arg(long, value_name = "NAME")]
    origin: String,

    /// The folder or archive of a ledger that cannot be written any more. The new one cites it, and inherits its policy, open
    /// runs, collectors and positions in files and topics
    #[arg(long, value_name = "DIR")]
    continues: Option<PathBuf>,

    /// Go on without that ledger's keys. Files are read again from their start, and secrets must be registered again
    #[arg(long, requires = "continues")]
    keys_lost: bool,
}

/// Bring the Parquet files up to date
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tollbook snapshot")]
pub(super) struct Snapshot {
    /// Also hash every file, rebuild those that fail, and remove those that are in no manifest
    #[arg(long)]
    repair: bool,
}

/// Print the newest signed checkpoint, to be kept where the operator cannot change it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tollbook checkpoint > 2026-03-02.checkpoint")]
pub(super) struct Checkpoint {}

/// The ledger's signing keys
#[derive(clap::Subcommand)]
pub(super) enum Key {
    /// Replace the signing key and destroy the old one. Reviewers go on using the first key
    #[command(after_help = "Example:\n  tollbook key rotate")]
    Rotate,

    /// List the keys, and the size from which each signs
    #[command(after_help = "Example:\n  tollbook key list")]
    List(Output),
}

impl Init {
    /// The shell empties `ledger.vkey` before this runs, so if a ledger exists its key is always printed again.
    pub(super) fn run(self, home: &Home) -> Result<u8> {
        if home.data.ledger().exists() {
            return self.repeat(home);
        }
        let created = self.create(home);
        if let Err(Some(Error::OriginTaken(known))) = created.as_ref().map_err(|cause| cause.downcast_ref()) {
            match &known.first_key {
                Some(key) => print::line(key)?,
                None => print::note("`tollbook init` in that ledger's own folder prints its key again."),
            }
        }
        print::line(created?.to_string())?;
        print::note(format!("Created a ledger in {}. Give reviewers the key above.", home.data.root().display()));
        print::note(format!(
            "Its private keys are in {}: back them up, apart from the data.",
            home.keys.root().display()
        ));
        Ok(DONE)
    }

    fn create(&self, home: &Home) -> Result<VerifierKey> {
        let Some(old) = self.predecessor()? else { return home.init(&self.origin) };
        old.remote().and_then(|remote| remote.rollback()).iter().for_each(|rollback| TERMINAL.warn(rollback));
        let old_keys = if self.keys_lost { OldKeys::Lost } else { OldKeys::Here };
        home.init_continuing(&self.origin, &old, old_keys, &TERMINAL)
    }

    /// Succeeds if the folder already holds the ledger that was asked for.
    fn repeat(&self, home: &Home) -> Result<u8> {
        let (ledger, folder) = (Ledger::open(&home.data)?, home.data.root().display());
        print::line(ledger.keys().first().to_string())?;
        ensure!(
            ledger.origin() == self.origin,
            "{folder} already holds a ledger, {}, whose key is above; name another folder with --dir",
            ledger.origin()
        );
        ensure!(home.keys.signs(&ledger), Error::NoSigningKey(home.keys.root().to_owned()));
        if let Some(old) = self.predecessor()? {
            home.resume_continuing(&ledger, &old, &TERMINAL)?;
        }
        print::note(format!("{folder} already holds this ledger. Its key is above."));
        Ok(DONE)
    }

    fn predecessor(&self) -> Result<Option<DataDir>> {
        let Some(old) = self.continues.as_deref().map(ledger_at).transpose()? else { return Ok(None) };
        ensure!(
            old.remote().is_some() || old.ledger().exists(),
            "--continues names no ledger: {}",
            old.root().display()
        );
        Ok(Some(old))
    }
}

impl Snapshot {
    pub(super) fn run(self, home: &Home) -> Result<u8> {
        let done = home.snapshot(self.repair, &TERMINAL)?;
        TERMINAL.clear();
        let (rows, files, size) =
            (counted(done.rows, "event"), counted(done.files as u64, "file"), format_bytes(done.bytes as f64));
        print::line(format!(
            "The snapshot has {rows} in {files} ({size}); {} written now.",
            counted(done.written, "event")
        ))?;
        Ok(DONE)
    }
}

impl Checkpoint {
    pub(super) fn run(self, data: &DataDir) -> Result<u8> {
        print::out(Ledger::open(data)?.checkpoint().to_string())?;
        Ok(DONE)
    }
}

impl Key {
    pub(super) fn run(self, home: &Home) -> Result<u8> {
        match self {
            Self::Rotate => {
                print::line(exclusively(home, |ledger| ledger.rotate_key())?.to_string())?;
                print::note(
                    "This key signs from now on. Reviewers keep the first one; a witness that is not Tollbook's own needs this one.",
                );
                print::note("Back up the keys folder again: an earlier copy cannot sign for this ledger any more.");
            }
            Self::List(output) => {
                let ledger = Ledger::open(&home.data)?;
                let rows = ledger.keys().keys().map(
                    |(key, size)| json!({"key": key, "from_size": size, "in_force": key == ledger.keys().current()}),
                );
                output.values(&["key", "from_size", "in_force"], rows)?;
            }
        }
        Ok(DONE)
    }
}
