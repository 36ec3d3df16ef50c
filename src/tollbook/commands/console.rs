use std::path::PathBuf;

use anyhow::Result;
use tollbook_config::Address;
use tollbook_daemon::{ConsoleOptions, console_link, open_console};
use tollbook_ledger::VerifierKey;
use tollbook_ledger::verify::TrustAnchors;
use tollbook_writer::Home;

use super::serve::stop_signal;
use crate::DONE;
use crate::arguments::{AsOf, By};
use crate::shared::print;
use crate::shared::verify_args::verifier_key;

/// Serve the analyst's pages over a ledger or a copy of one, and print a sign-in link. Without --triage it seals only who looked, and in a copy nothing
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tollbook console --dir copy --key ledger.vkey --checkpoint today.checkpoint
  tollbook console --link         # for the console of a running `serve`")]
pub(super) struct Console {
    /// The port or address [default: 4380, or a free port if that is taken]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<Address>,

    /// Let analysts triage and suppress. It needs the ledger's keys
    #[arg(long, conflicts_with = "as_of")]
    triage: bool,

    /// The verifier key that `init` printed, or a file that holds it, to verify the ledger with
    #[arg(long, value_name = "VKEY", value_parser = verifier_key)]
    key: Option<VerifierKey>,

    /// A checkpoint that was kept outside, to verify the ledger against; may be repeated
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,

    #[command(flatten)]
    as_of: AsOf,

    /// Only print the sign-in link of the `serve` that is running on this ledger
    #[arg(long, conflicts_with_all = ["listen", "triage", "key", "checkpoint", "as_of"])]
    link: bool,

    #[command(flatten)]
    by: By,
}

impl Console {
    pub(super) async fn run(self, home: Home) -> Result<u8> {
        if self.link {
            return print::line(console_link(&home)?).map(|()| DONE);
        }
        let keys = self.key.into_iter().collect();
        let home = self.as_of.apply(home)?;
        let checkpoint_files = [self.as_of.files, self.checkpoint].concat();
        let anchors = TrustAnchors { keys, checkpoint_files, ..Default::default() }.for_one()?;
        tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false).init();
        if home.is_served().unwrap_or(false) {
            print::note("`serve` is running on this ledger; `tollbook console --link` gives the link to its console.");
        }
        let options = ConsoleOptions { listen: self.listen, writes: self.triage, name: self.by.name(), anchors };
        let (opened, stop) = (open_console(home, options).await?, stop_signal()?);
        print::note(match opened.access_log {
            Some(_) => "Its queries and downloads are sealed in the ledger's access log.",
            None => "Its queries and downloads are not logged: this is a copy, or it cannot be written.",
        });
        print::note(format!(
            "The console is open{}. Ctrl-C ends it. Sign in at:",
            if self.triage { "" } else { ", read-only" }
        ));
        print::line(&opened.link)?;
        opened.run_until(stop).await.map(|()| DONE)
    }
}
