//! The analyst's pages, rendered on the server from embedded templates.
//!
//! Every request passes `guard` and reaches a handler in `pages/` as a `RequestContext`. The handler queries through the
//! [`QueryService`], and renders a struct with a template from `templates/`. To add a page, write those two, add a route in
//! `pages/mod.rs`, and name the template in `render.rs`.

mod app;
mod cache;
mod finding_lists;
mod guard;
mod later_changes;
mod pages;
mod render;
mod request;
mod schema;
mod search;
mod sessions;
mod traffic;
mod window;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tollbook_config::{Address, ConfigFile, Tls};
use tollbook_ledger::VerifierKey;
use tollbook_listener::http::{ConnectionLimits, serve};
use tollbook_query::{Accounts, Person, QueryService, Role};
use toml::Spanned;
use url::Url;

use crate::app::App;
use crate::sessions::Sessions;
pub use app::Options;

const DEFAULT_PORT: u16 = 4380;
/// Separate from the limit of `[http]`, so that browsers cannot crowd out senders.
const MAX_CONNECTIONS: usize = 128;

/// The `[console]` table.
#[derive(Clone, Debug, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConsoleSettings {
    pub enabled: bool,
    listen: Option<Address>,
    tls: Option<Spanned<Tls>>,
    /// The console's public URL, if people reach it by a name.
    url: Option<Spanned<String>>,
    /// What `serve`'s console verifies the ledger against.
    pub key: Option<VerifierKey>,
    pub checkpoints: Vec<PathBuf>,
}

/// A console that is listening.
pub struct Console {
    /// The address of its sign-in page, with a token if none is configured.
    pub link: String,
    pub url: String,
    pub address: SocketAddr,
    /// The configured accounts, or the one that was made for the link.
    pub accounts: Arc<Accounts>,
    app: Arc<App>,
}

impl Default for ConsoleSettings {
    fn default() -> Self {
        Self { enabled: true, listen: None, tls: None, url: None, key: None, checkpoints: Vec::new() }
    }
}

impl ConsoleSettings {
    /// `url`, checked, and without a trailing slash.
    pub fn public_url(&self, file: &ConfigFile) -> Result<Option<String>> {
        let Some(written) = &self.url else { return Ok(None) };
        let url = Url::parse(written.get_ref()).ok().filter(|url| {
            let is_local = url.host_str().is_some_and(guard::is_local_name);
            url.path() == "/" && (url.scheme() == "https" || url.scheme() == "http" && is_local)
        });
        let cause = "`url` must be like https://tollbook.example.com, with no path; only localhost may have http";
        Ok(Some(url.ok_or_else(|| file.error_at(written, cause))?.origin().ascii_serialization()))
    }
}

impl Console {
    /// Binds the address, and adds the server's task, which never ends, to `tasks`.
    pub fn start(
        settings: &ConsoleSettings,
        options: Options,
        mut accounts: Accounts,
        queries: Arc<QueryService>,
        tasks: &mut JoinSet<()>,
    ) -> Result<Self> {
        let file = &queries.home().settings.file;
        let tls = file.tls_acceptor(settings.tls.as_ref())?;
        let address = options.listen.or(settings.listen).map(|address| address.0);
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
            (settings.public_url(file)?.unwrap_or(own_url), Person { name: options.name.clone(), role: Role::Analyst });
        // The token is in the fragment, which a browser never sends, so it reaches no proxy's log.
        let link = match accounts.is_empty() {
            true => format!("{url}/sign-in#token={}", accounts.invite(person)?),
            false => format!("{url}/sign-in"),
        };
        let (address, accounts) = (listener.local_addr()?, Arc::new(accounts));
        let app = Arc::new(App {
            queries,
            accounts: accounts.clone(),
            options,
            sessions: Sessions::new(address.port(), url.starts_with("https:")),
            url: url.clone(),
            templates: render::templates()?,
            caches: Default::default(),
        });
        let limits =
            ConnectionLimits { max_connections: MAX_CONNECTIONS, idle: guard::IDLE, stopping: Default::default() };
        tasks.spawn(serve(listener, tls, pages::router(app.clone()), limits));
        Ok(Self { link, url, address, accounts, app })
    }

    /// Starts to compute what the first pages will need.
    pub fn warm_up(&self) {
        self.app.warm_up();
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
