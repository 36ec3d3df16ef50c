//! `archive` and `restore`.

use anyhow::{Context, Result, ensure};
use tollbook_archive::Address;
use tollbook_text::{counted, format_bytes, shell_quote};
use tollbook_writer::{Home, check_unchanged, to_each_archive};

use super::writing;
use crate::DONE;
use crate::shared::print;
use crate::shared::verify_args::{VerifyArgs, remember};
use crate::terminal::TERMINAL;

/// Send all that is sealed, and its snapshots, to S3. The AWS_… variables give the credentials and the endpoint
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tollbook archive s3://audit/sandboxes")]
pub(super) struct Archive {
    /// Where [default: the configured address, and all that were given before]
    #[arg(value_name = "s3://BUCKET/PREFIX")]
    address: Option<Address>,

    /// Send nothing, and let erasing and pruning leave this address alone from now on
    #[arg(long, requires = "address")]
    forget: bool,
}

/// Copy an archive into a new data folder, and verify it. The copy can be read; to write, continue it under a new origin
#[derive(clap::Args)]
#[command(after_help = "Example:
  tollbook restore s3://audit/sandboxes --dir old --key ledger.vkey
  tollbook init --origin audit.example.com/sandboxes-2 --continues old")]
pub(super) struct Restore {
    #[arg(value_name = "s3://BUCKET/PREFIX")]
    address: Address,

    /// Let the copy be written: you know that nothing was signed after it was archived, as in a planned move
    #[arg(long)]
    same_origin: bool,

    #[command(flatten)]
    args: VerifyArgs,
}

impl Archive {
    pub(super) fn run(self, home: &Home) -> Result<u8> {
        if let Some(address) = self.address.as_ref().filter(|_| self.forget) {
            writing(home, |transaction| transaction.forget_archive(address))?;
            return print::line(format!("Erasing and pruning no longer reach {address}.")).map(|()| DONE);
        }
        let addresses = self.address.map_or_else(|| home.archives(), |address| Ok([address].into()))?;
        ensure!(
            !addresses.is_empty(),
            "no address; use `tollbook archive s3://BUCKET/PREFIX`, or `to` under [archive]"
        );
        to_each_archive(&addresses, |address| send(home, address)).map(|()| DONE)
    }
}

impl Restore {
    pub(super) fn run(self, home: &Home) -> Result<u8> {
        let restored = home.restore(&self.address, &self.args.options()?, self.same_origin, &TERMINAL)?;
        TERMINAL.clear();
        let (report, folder) = (&restored.report, home.data.root().to_string_lossy());
        self.args.print(report, || report.to_string().lines().map(str::to_owned).collect())?;
        let Some(sealed) = restored.sealed else { return Ok(report.verdict.exit_code()) };
        self.args.remember.iter().try_for_each(|path| remember(path, report.verdict, report.checkpoint.as_ref()))?;
        print::note(format!("Restored all that was sealed up to {sealed:.0} into {folder}."));
        if !self.same_origin {
            print::note(format!(
                "It can be read. To collect again: tollbook init --origin NEW-NAME --continues {} --dir NEW-FOLDER",
                shell_quote(&folder)
            ));
        }
        Ok(DONE)
    }
}

/// Applies an erasure or a pruning to the archives, even if it removed nothing here: an earlier one may not have reached them.
pub(super) fn follow_removal(home: &Home) -> Result<()> {
    to_each_archive(&home.archives()?, |address| send(home, address)).context(
        "it is gone from this folder, and an archive may still hold it; run `tollbook archive`, or give an address up with --forget",
    )
}

fn send(home: &Home, address: &Address) -> Result<()> {
    let done = home.archive(address, &TERMINAL)?;
    TERMINAL.clear();
    let [blocks, written] = [counted(done.blocks, "block"), counted(done.objects_written, "object")];
    let (bytes, deleted) = (format_bytes(done.bytes_written as f64), done.cleanup.deleted);
    print::line(format!("{address} has {blocks}: {written} written now ({bytes}), and {deleted} deleted."))?;
    if !done.cleanup.locked.is_empty() {
        let copies = counted(done.cleanup.locked.len() as u64, "earlier object");
        print::line(format!("The bucket would not delete {copies}, which may hold what was erased or pruned:"))?;
        for kept in &done.cleanup.locked {
            print::line(format!(
                "  locked  {}{}",
                kept.url,
                kept.version.as_ref().map_or(String::new(), |it| format!("  version {it}"))
            ))?;
        }
        print::note("Run `tollbook archive` again once their locks have expired.");
    }
    check_unchanged(&done)
}
