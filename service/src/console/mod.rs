//! The analyst's pages, and what they share with the command line.

mod basis;
pub mod cells;
mod chart;
mod digest;
mod guard;
mod kept;
mod pages;
mod render;
mod sign_in;
mod visit;

use std::io::{self, IsTerminal};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tollbook_config::{Address, Tls};
use tollbook_ledger::durable::{self, Access};
use tollbook_ledger::{Ledger, VerifierKey, verify};
use tollbook_listener::http::{ConnectionLimits, serve};
use toml::Spanned;
use url::Url;

use crate::accounts::{Accounts, Person, Role};
use crate::desk::Desk;
use crate::{Config, Home, Queue, Silent};
pub use pages::suppress::Preview;

const DEFAULT_PORT: u16 = 4380;
/// Apart from those of `[http]`, so that browsers cannot crowd out senders.
const MAX_CONNECTIONS: usize = 128;
const IDLE: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    enabled: bool,
    listen: Option<Address>,
    tls: Option<Spanned<Tls>>,
    /// Where people reach it, if that is by a name.
    url: Option<Spanned<String>>,
    /// What `serve`'s console verifies the ledger against.
    key: Option<VerifierKey>,
    checkpoints: Vec<PathBuf>,
}

pub struct Options {
    /// In place of the configured address.
    pub listen: Option<Address>,
    /// Whether analysts may triage and suppress.
    pub writes: bool,
    /// Who has the token that is made when none is configured.
    pub name: String,
    /// What the ledger is verified against.
    pub review: verify::Options,
}

pub struct Opened {
    pub link: String,
    tasks: JoinSet<()>,
}

struct App {
    desk: Arc<Desk>,
    /// Given inside `serve`.
    queue: Option<Queue>,
    accounts: Arc<Accounts>,
    options: Options,
    address: SocketAddr,
    /// With no slash at its end.
    url: String,
    sessions: sign_in::Sessions,
    templates: minijinja::Environment<'static>,
    memory: basis::Memory,
}

impl Default for Settings {
    fn default() -> Self {
        Self { enabled: true, listen: None, tls: None, url: None, key: None, checkpoints: Vec::new() }
    }
}

/// Opens the console and the SQL endpoint of `serve`. The tasks that it adds never end.
pub(crate) fn start(desk: &Arc<Desk>, queue: &Queue, tasks: &mut JoinSet<()>) -> Result<()> {
    let home = desk.home();
    // A link of an earlier `serve` would lead nowhere.
    drop(durable::remove(&link_file(home)));
    if !home.config.console.enabled {
        return crate::postgres::start(desk, &Arc::new(Accounts::new(&home.config)?), tasks);
    }
    let keys = home.config.console.key.iter().cloned().collect();
    let checkpoint_files = home.config.console.checkpoints.iter().map(|path| home.config.beside(path)).collect();
    let review = verify::TrustAnchors { keys, checkpoint_files, ..Default::default() }.for_one()?;
    let options = Options { listen: None, writes: true, name: "operator".into(), review };
    let (app, link) = App::start(desk, Some(queue.clone()), options, tasks)?;
    // A log is often shipped elsewhere, so the token goes only to a terminal, and to a file beside the keys.
    if io::stderr().is_terminal() {
        tracing::info!(console = link, "sign in");
    } else {
        tracing::info!(console = app.url, address = %app.address, "the console is open; `tollbook console --link` gives its sign-in link");
    }
    if let Err(cause) = durable::replace(&link_file(home), link.as_bytes(), Access::OwnerOnly) {
        tracing::warn!("`tollbook console --link` will not work: {cause}");
    }
    Ok(())
}

/// Opens the console and the SQL endpoint with no `serve`.
pub async fn open(mut home: Home, options: Options) -> Result<Opened> {
    let is_in_data = home.config.beside(Path::new("")).canonicalize().ok() == home.data.root().canonicalize().ok();
    if is_in_data {
        // Whoever made a copy must not be able to open a port on the reviewer's machine, nor to hold a token for it.
        let config = &mut home.config;
        (config.console, config.postgres, config.tokens) = Default::default();
    }
    if options.writes {
        tokio::task::block_in_place(|| home.begin(&Silent).map(drop)).context("--triage must be able to write")?;
    } else if let Err(cause) = Ledger::open(&home.data) {
        // Damage is for the pages to show.
        ensure!(matches!(cause, tollbook_ledger::Error::Damaged(_)), cause);
    }
    let mut tasks = JoinSet::new();
    let (app, link) = App::start(&Desk::new(home)?, None, options, &mut tasks)?;
    app.warm_up();
    Ok(Opened { link, tasks })
}

/// The sign-in link of the `serve` that is running.
pub fn link_of_serve(home: &Home) -> Result<String> {
    ensure!(
        home.is_served()?,
        "no `tollbook serve` is running on this ledger; `tollbook console` opens one without it"
    );
    durable::read_text(&link_file(home), 4096).context("`serve` has no console, or has another keys folder (--keys)")
}

impl Opened {
    /// It ends only by failing.
    pub async fn wait(mut self) -> Result<()> {
        bail!("the console stopped: {:?}", self.tasks.join_next().await)
    }
}

impl App {
    /// Gives the sign-in link too.
    fn start(
        desk: &Arc<Desk>,
        queue: Option<Queue>,
        options: Options,
        tasks: &mut JoinSet<()>,
    ) -> Result<(Arc<Self>, String)> {
        let config = &desk.home().config;
        let (tls, mut accounts) = (config.file.tls_acceptor(config.console.tls.as_ref())?, Accounts::new(config)?);
        let address = options.listen.or(config.console.listen).map(|address| address.0);
        if let Some(address) = address.filter(|address| !address.ip().to_canonical().is_loopback()) {
            ensure!(
                tls.is_some() && !accounts.is_empty(),
                "for the console to listen on {address}, beyond loopback, needs `tls` under [console] and a [[token]] with \
                 the scope reader or analyst"
            );
        }
        let listener = bind(address)?;
        let own_url = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr()?);
        let (url, person) =
            (public_url(config)?.unwrap_or(own_url), Person { name: options.name.clone(), role: Role::Analyst });
        // A browser sends no fragment, so the token reaches no proxy's log.
        let link = match accounts.is_empty() {
            true => format!("{url}/sign-in#token={}", accounts.invite(person)?),
            false => format!("{url}/sign-in"),
        };
        let app = Arc::new(Self {
            desk: desk.clone(),
            queue,
            accounts: accounts.into(),
            options,
            address: listener.local_addr()?,
            sessions: sign_in::Sessions::new(listener.local_addr()?.port(), url.starts_with("https:")),
            url,
            templates: render::templates()?,
            memory: Default::default(),
        });
        crate::postgres::start(desk, &app.accounts, tasks)?;
        let terms = ConnectionLimits { max_connections: MAX_CONNECTIONS, idle: IDLE, stopping: Default::default() };
        tasks.spawn(serve(listener, tls, pages::router(app.clone()), terms));
        Ok((app, link))
    }

    fn home(&self) -> &Home {
        self.desk.home()
    }
}

fn bind(address: Option<SocketAddr>) -> Result<TcpListener> {
    let on_loopback = |port| tollbook_listener::bind((Ipv4Addr::LOCALHOST, port).into());
    match address {
        Some(address) => {
            tollbook_listener::bind(address).with_context(|| format!("the console cannot listen on {address}"))
        }
        None => on_loopback(DEFAULT_PORT).or_else(|_| on_loopback(0)).context("the console cannot listen on loopback"),
    }
}

fn public_url(config: &Config) -> Result<Option<String>> {
    let Some(written) = &config.console.url else { return Ok(None) };
    let url = Url::parse(written.get_ref()).ok().filter(|url| {
        let is_local = url.host_str().is_some_and(guard::is_local_name);
        url.path() == "/" && (url.scheme() == "https" || url.scheme() == "http" && is_local)
    });
    let cause = "`url` must be like https://tollbook.example.com, with no path; only localhost may have http";
    Ok(Some(url.with_context(|| config.mistake(written, cause))?.origin().ascii_serialization()))
}

/// Not in the data folder, which is copied and handed to reviewers.
fn link_file(home: &Home) -> PathBuf {
    let data = home.data.root().canonicalize().unwrap_or_else(|_| home.data.root().into());
    home.keys.root().join(format!("console-{}.link", &blake3::hash(data.as_os_str().as_encoded_bytes()).to_hex()[..16]))
}
