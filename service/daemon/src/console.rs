//! Opening the console and the SQL endpoint, inside `serve` or by themselves, and passing on the sign-in link.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::task::JoinSet;
use tollbook_config::Address;
use tollbook_console::{Console, Options};
use tollbook_ledger::durable::{self, Access};
use tollbook_ledger::{Ledger, verify};
use tollbook_query::{AccessLog, Accounts, QueryService};
use tollbook_writer::{Home, Silent};

use crate::config::Config;
use crate::daemon::Daemon;

/// The flags of `tollbook console`.
pub struct ConsoleOptions {
    pub listen: Option<Address>,
    /// Whether analysts may triage and suppress.
    pub writes: bool,
    /// Who signs in with the link, if no token is configured.
    pub name: String,
    pub anchors: verify::Options,
}

/// A console that runs without `serve`.
pub struct OpenConsole {
    pub link: String,
    /// `None` if it cannot write to the ledger.
    pub access_log: Option<Arc<AccessLog>>,
    tasks: JoinSet<()>,
}

/// Opens the console and the SQL endpoint of `serve`. The tasks that it adds never end.
pub(crate) fn start(daemon: &Daemon, access_log: &Arc<AccessLog>, tasks: &mut JoinSet<()>) -> Result<()> {
    let (home, config) = (&daemon.home, &daemon.config);
    let (queries, file) = (QueryService::new(home.clone(), Some(access_log.clone()))?, &home.settings.file);
    tasks.spawn(access_log.clone().keep_sealing());
    // An earlier `serve`'s link no longer works.
    drop(durable::remove(&link_file(home)));
    let accounts = Accounts::new(file, &config.tokens)?;
    if !config.console.enabled {
        return tollbook_postgres::start(&config.postgres, &queries, &accounts.into(), tasks);
    }
    let keys = config.console.key.iter().cloned().collect();
    let checkpoint_files = config.console.checkpoints.iter().map(|path| file.resolve(path)).collect();
    let anchors = verify::TrustAnchors { keys, checkpoint_files, ..Default::default() }.for_one()?;
    let (queue, notify) = (Some(daemon.queue.clone()), config.notify());
    let options = Options { listen: None, writes: true, name: "operator".into(), anchors, queue, notify };
    let Console { link, url, address, accounts, .. } =
        Console::start(&config.console, options, accounts, queries.clone(), tasks)?;
    tollbook_postgres::start(&config.postgres, &queries, &accounts, tasks)?;
    // Logs are often shipped elsewhere, so the token goes only to a terminal, and to a file beside the keys.
    if io::stderr().is_terminal() {
        tracing::info!(console = link, "sign in");
    } else {
        tracing::info!(console = url, %address, "the console is open; `tollbook console --link` gives its sign-in link");
    }
    if let Err(cause) = durable::replace(&link_file(home), link.as_bytes(), Access::OwnerOnly) {
        tracing::warn!("`tollbook console --link` will not work: {cause}");
    }
    Ok(())
}

/// Opens the console and the SQL endpoint without `serve`.
pub async fn open_console(home: Home, options: ConsoleOptions) -> Result<OpenConsole> {
    let (ConsoleOptions { listen, writes, name, anchors }, mut config) = (options, Config::of(&home)?);
    if home.settings.file.resolve(Path::new("")).canonicalize().ok() == home.data.root().canonicalize().ok() {
        // This configuration came with the data. Whoever made the copy must not open a port on the reviewer's machine, or hold a
        // token for it.
        (config.console, config.postgres, config.tokens) = Default::default();
    }
    if writes {
        tokio::task::block_in_place(|| home.begin(&Silent).map(drop)).context("--triage must be able to write")?;
    } else if !home.as_of.is_empty() {
        home.store()?;
    } else if let Err(cause) = Ledger::open(&home.data) {
        // A damaged ledger is allowed, since the pages show the damage.
        ensure!(matches!(cause, tollbook_ledger::Error::Damaged(_)), cause);
    }
    let accounts = Accounts::new(&home.settings.file, &config.tokens)?;
    let access_log = (writes || home.is_writable_original()).then(|| AccessLog::new(&home, None));
    let queries = QueryService::new(home, access_log.clone())?;
    let mut tasks: JoinSet<()> = access_log.iter().map(|log| log.clone().keep_sealing()).collect();
    let options = Options { listen, writes, name, anchors, queue: None, notify: config.notify() };
    let console = Console::start(&config.console, options, accounts, queries.clone(), &mut tasks)?;
    tollbook_postgres::start(&config.postgres, &queries, &console.accounts, &mut tasks)?;
    console.warm_up();
    Ok(OpenConsole { link: console.link, access_log, tasks })
}

/// The sign-in link of the `serve` that is running.
pub fn console_link(home: &Home) -> Result<String> {
    ensure!(
        home.is_served()?,
        "no `tollbook serve` is running on this ledger; `tollbook console` opens one without it"
    );
    durable::read_text(&link_file(home), 4096).context("`serve` has no console, or has another keys folder (--keys)")
}

impl OpenConsole {
    /// Serves until `stop`, or until the console fails. Then it seals the rest of the access log.
    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        let outcome = tokio::select! {
            () = stop => Ok(()),
            ended = self.tasks.join_next() => Err(anyhow!("the console stopped: {ended:?}")),
        };
        if let Some(log) = &self.access_log {
            log.close().await?;
        }
        outcome
    }
}

/// Not in the data folder, which is copied and handed to reviewers.
fn link_file(home: &Home) -> PathBuf {
    let data = home.data.root().canonicalize().unwrap_or_else(|_| home.data.root().into());
    home.keys.root().join(format!("console-{}.link", &blake3::hash(data.as_os_str().as_encoded_bytes()).to_hex()[..16]))
}
