//! Flags and kinds of value that several commands take.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tollbook_archive::{Address, Versions};
use tollbook_config::ConfigFile;
use tollbook_daemon::Config;
use tollbook_engine::{Period, relative_time};
use tollbook_ledger::{DataDir, KeysDir, Ranges, SignedCheckpoint};
use tollbook_writer::Home;

const DEFAULT_DIR: &str = "tollbook-data";

#[derive(clap::Args)]
#[command(next_help_heading = "Where things are")]
pub(crate) struct Places {
    /// The data folder [default: ./tollbook-data]. Commands that only read also take s3://BUCKET/PREFIX, and
    /// verify and the commands that query or detect take several
    #[arg(long, global = true, env = "TOLLBOOK_DIR", value_name = "DIR")]
    pub dir: Vec<PathBuf>,

    /// The folder of private keys, outside the data [default: tollbook/keys in your configuration folder]
    #[arg(long, global = true, env = "TOLLBOOK_KEYS", value_name = "DIR")]
    pub keys: Option<PathBuf>,

    /// The configuration [default: tollbook.toml in the data folder, if it is there]
    #[arg(long, global = true, env = "TOLLBOOK_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct Between {
    /// From this time: RFC 3339, a date in UTC, or an age such as 7d
    #[arg(long, value_name = "T", value_parser = time_ago)]
    since: Option<Timestamp>,

    /// Up to this time, which is not included
    #[arg(long, value_name = "T", value_parser = time_ago)]
    until: Option<Timestamp>,
}

#[derive(Default, clap::Args)]
pub(crate) struct Cluster {
    /// Run on this Ballista scheduler, such as http://127.0.0.1:50050
    #[arg(long, env = "TOLLBOOK_CLUSTER", value_name = "URL")]
    pub cluster: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct AsOf {
    /// Read only the records that this checkpoint covers, as if nothing had been sealed since. One for each ledger
    #[arg(long = "as-of", id = "as_of", value_name = "CHECKPOINT_FILE")]
    pub files: Vec<PathBuf>,
}

#[derive(Default, clap::Args)]
pub(crate) struct By {
    /// Who is doing this, for the record [default: your login name]
    #[arg(long, env = "TOLLBOOK_USER", value_name = "NAME")]
    by: Option<String>,
}

impl Places {
    /// Opens each folder or archive. It reads no configuration, since a copy under review could contain a planted one.
    fn ledgers(&self) -> Result<Vec<DataDir>> {
        self.each_ledger().into_iter().collect()
    }

    /// As [`Self::ledgers`], for a command that goes on when one cannot be opened.
    pub(crate) fn each_ledger(&self) -> Vec<Result<DataDir>> {
        let default = [PathBuf::from(DEFAULT_DIR)];
        if self.dir.is_empty() { &default[..] } else { &self.dir }.iter().map(|path| ledger_at(path)).collect()
    }

    /// As [`Self::ledgers`], for a command that takes one.
    pub(crate) fn ledger(&self) -> Result<DataDir> {
        self.only_one()?;
        Ok(self.ledgers()?.remove(0))
    }

    /// The one folder of a command that may write.
    pub(crate) fn folder(&self) -> Result<&Path> {
        self.only_one()?;
        let folder = self.dir.first().map_or(DEFAULT_DIR.as_ref(), PathBuf::as_path);
        ensure!(
            !Address::is_one(&folder.to_string_lossy()),
            "this command needs a folder, and {} is an archive; `tollbook restore` copies it into one",
            folder.display()
        );
        Ok(folder)
    }

    /// Refuses `--dir` both before and after the command: the parser would keep only the later, and a ledger would go unread.
    pub(crate) fn check_none_was_dropped(&self, arguments: impl Iterator<Item = std::ffi::OsString>) -> Result<()> {
        let is_dir = |word: &std::ffi::OsString| word == "--dir" || word.as_encoded_bytes().starts_with(b"--dir=");
        let given = arguments.take_while(|word| word != "--").filter(is_dir).count();
        ensure!(given <= self.dir.len().max(1), "put every --dir after the command");
        Ok(())
    }

    fn only_one(&self) -> Result<()> {
        ensure!(
            self.dir.len() <= 1,
            "this command takes one --dir; verify and the commands that query or detect take several"
        );
        Ok(())
    }

    pub(crate) fn keys(&self) -> KeysDir {
        // With no home folder there is no default keys folder. Commands that only read never need one.
        KeysDir::new(
            self.keys
                .clone()
                .unwrap_or_else(|| dirs::config_dir().unwrap_or("/nonexistent".into()).join("tollbook/keys")),
        )
    }

    pub(crate) fn home(&self) -> Result<Home> {
        let folder = self.folder()?;
        ensure!(
            !DataDir::of_spool(folder).ledger().exists(),
            "{} is a collector's folder, and has no ledger; `collect`, `run` and `status` work there",
            folder.display()
        );
        self.home_at(DataDir::new(folder))
    }

    /// As [`Self::home`], for a command that also works in a collector's folder.
    pub(crate) fn home_or_spool(&self) -> Result<Home> {
        let spool = DataDir::of_spool(self.folder()?);
        if spool.ledger().exists() { self.home_at(spool) } else { self.home() }
    }

    /// For a command that only reads, and so also takes an archive.
    pub(crate) fn readable(&self) -> Result<Home> {
        self.only_one()?;
        self.together(&Cluster::default())
    }

    /// For a command that reads several ledgers as one. The configuration is the first one's.
    pub(crate) fn together(&self, cluster: &Cluster) -> Result<Home> {
        let mut ledgers = self.ledgers()?;
        let first = ledgers.remove(0);
        Ok(Home { others: ledgers, cluster: cluster.cluster.clone(), ..self.home_at(first)? })
    }

    pub(crate) fn home_at(&self, data: DataDir) -> Result<Home> {
        let own = Some(data.root().join(tollbook_writer::service_paths::CONFIG))
            .filter(|path| data.remote().is_none() && path.try_exists().unwrap_or(true));
        let config = self
            .config
            .clone()
            .or(own)
            .map(|path| Ok::<_, anyhow::Error>(Config::parse(ConfigFile::read(&path)?)?.ledger()))
            .transpose()?;
        Ok(Home::new(data, self.keys(), config.unwrap_or_default()))
    }
}

/// A data folder, a copy of its `ledger` folder, or an archive.
pub(crate) fn ledger_at(path: &Path) -> Result<DataDir> {
    match path.to_str().filter(|text| Address::is_one(text)) {
        Some(address) => Ok(tollbook_archive::open(&address.parse()?, Versions::Current)?),
        None => Ok(DataDir::of_copy(path)),
    }
}

impl Between {
    pub(crate) fn period(&self) -> Result<Period> {
        ensure!(
            self.since.zip(self.until).is_none_or(|(since, until)| since < until),
            "--since must be before --until"
        );
        Ok(Period { since: self.since, until: self.until })
    }
}

impl AsOf {
    /// `home` as of these checkpoints, if any were given.
    pub(crate) fn apply(&self, home: Home) -> Result<Home> {
        let as_of = self.files.iter().map(|path| SignedCheckpoint::read_user_file(path));
        let as_of = as_of.collect::<Result<Vec<_>, _>>()?;
        ensure!(as_of.is_empty() || as_of.len() == home.ledgers().count(), "give --as-of once for each --dir");
        Ok(Home { as_of, ..home })
    }
}

impl By {
    /// The name that was given, or else the login name, or else the account's name or number.
    pub(crate) fn name(&self) -> String {
        let logins = ["SUDO_USER", "USER", "LOGNAME"].into_iter().filter_map(|name| std::env::var(name).ok());
        self.by.clone().into_iter().chain(logins).find(|name| !name.trim().is_empty()).unwrap_or_else(|| {
            let uid = nix::unistd::getuid();
            nix::unistd::User::from_uid(uid).ok().flatten().map_or(format!("uid {uid}"), |account| account.name)
        })
    }
}

/// A time, or a length of time before now.
pub(crate) fn time_ago(text: &str) -> Result<Timestamp> {
    relative_time(text, -1).map_err(anyhow::Error::msg)
}

/// A time, or a length of time after now.
pub(crate) fn time_ahead(text: &str) -> Result<Timestamp> {
    relative_time(text, 1).map_err(anyhow::Error::msg)
}

/// `NAME=VALUE`
pub(crate) fn assignment(text: &str) -> Result<(String, String)> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).context("expected NAME=VALUE")
}

/// Numbers and ranges, separated by commas or white space.
pub(crate) fn seqs(text: &str) -> Result<Ranges> {
    let run = |word: &str| {
        let (first, last) = word.split_once('-').unwrap_or((word, word));
        let run = first.parse().ok().zip(last.parse::<u64>().ok()).filter(|(first, last)| first <= last);
        run.map(|(first, last)| first..last.saturating_add(1))
            .with_context(|| format!("{word:?} is not a number or a range such as 20-29"))
    };
    text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty()).map(run).collect()
}
