//! Carrying an agent's hook payload from `tollbook hook` to the `run exec` above it, or to a `serve`.
//!
//! Both take a line of the format `agent-hook`. `run exec` listens on an abstract Unix socket, which any local process
//! could find, so a message starts with a password that only the run's environment has.

use std::io::{self, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use data_encoding::HEXLOWER;
use jiff::Timestamp;
use serde_json::{Map, Value, json};
use tokio::io::AsyncReadExt;
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, spawn_blocking};
use ureq::tls::{RootCerts, TlsConfig};

/// The variable in which `run exec` gives its socket and password.
pub const RUN_VARIABLE: &str = "TOLLBOOK_HOOK";
/// The largest payload, once the tool's output is left out.
pub const MAX_LINE_BYTES: u64 = 16 << 20;

/// The parts of a payload that hold a prompt, the model's text or a tool's output. They never leave the hook's process.
const PRIVATE_KEYS: [&str; 5] = ["tool_response", "prompt", "prompt_response", "last_assistant_message", "error"];
/// The longest that the agent waits for a `run exec` that has stalled.
const AGENT_PATIENCE: Duration = Duration::from_millis(250);
const DELIVERY_TIME: Duration = Duration::from_secs(5);
const MAX_SENDERS: usize = 4;
const PASSWORD_BYTES: usize = 16;

/// Turns a hook's payload into a line.
pub fn line_of(payload: &[u8], harness: &str) -> Result<String> {
    let mut fields: Map<String, Value> =
        serde_json::from_slice(payload).context("a hook's payload is a JSON object")?;
    let has_failed = fields.get("tool_response").is_some_and(|response| !response["error"].is_null());
    fields.retain(|key, _| !PRIVATE_KEYS.contains(&key.as_str()));
    fields.extend(has_failed.then(|| ("tool_response".into(), json!({"error": true}))));
    fields.entry("received").or_insert_with(|| Timestamp::now().to_string().into());
    fields.insert("harness".into(), harness.into());
    Ok(Value::Object(fields).to_string())
}

/// `address` is the value of [`RUN_VARIABLE`]. It returns once the line is queued, so a call is known before its processes.
pub fn send_to_run(address: &str, line: &str) -> io::Result<()> {
    let (name, password) = address.split_once(':').ok_or(io::ErrorKind::InvalidInput)?;
    let (address, message) = (SocketAddr::from_abstract_name(name)?, [password, line].concat());
    let (done, outcome) = std::sync::mpsc::channel();
    // Connecting has no timeout of its own.
    std::thread::spawn(move || {
        done.send(UnixStream::connect_addr(&address).and_then(|mut run| {
            run.write_all(message.as_bytes())?;
            run.shutdown(std::net::Shutdown::Write)?;
            run.read(&mut [0]).map(drop)
        }))
    });
    outcome.recv_timeout(AGENT_PATIENCE).unwrap_or(Err(io::ErrorKind::TimedOut.into()))
}

/// Posts a line to the `serve` at `base`.
pub fn post(base: &url::Url, token: Option<&str>, line: &str) -> Result<()> {
    let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(tollbook_listener::tls_provider());
    let roots = rustls_native_certs::load_native_certs().certs;
    let roots = RootCerts::from(roots.iter().map(|root| ureq::tls::Certificate::from_der(root).to_owned()));
    let mut config = ureq::Agent::config_builder().timeout_global(Some(DELIVERY_TIME)).max_redirects(0);
    // The line is not masked yet, and a proxy's loopback is not this machine's.
    if base.host_str().is_some_and(tollbook_listener::is_loopback) {
        config = config.proxy(None);
    }
    let agent = config.tls_config(tls.root_certs(roots).build()).build().new_agent();
    let request = agent.post(format!("{}/v1/events?format=agent-hook", base.as_str().trim_end_matches('/')));
    let request = token.iter().fold(request, |it, token| it.header("Authorization", format!("Bearer {token}")));
    request.send(format!("{line}\n")).map(drop).with_context(|| format!("cannot post to {base}"))
}

/// The socket of one `run exec`. Dropping it closes the socket.
pub struct RunListener {
    /// The value for [`RUN_VARIABLE`].
    pub address: String,
    task: AbortHandle,
}

impl RunListener {
    /// Listens on the current Tokio runtime. `take` gets each line, which is as untrusted as the agent, and may block.
    pub fn bind(take: impl Fn(String) + Send + Sync + 'static) -> Result<Self> {
        let random = || tollbook_ledger::random_bytes::<PASSWORD_BYTES>().map(|bytes| HEXLOWER.encode(&bytes));
        let (name, password) = (format!("tollbook-{}", random()?), random()?);
        let listener = tokio::net::UnixListener::bind(format!("\0{name}")).context("cannot listen for hooks")?;
        let (address, expected) = (format!("{name}:{password}"), blake3::hash(password.as_bytes()));
        let (take, senders) = (Arc::new(take), Arc::new(Semaphore::new(MAX_SENDERS)));
        let task = tokio::spawn(async move {
            loop {
                let (take, senders) = (take.clone(), senders.clone());
                match listener.accept().await {
                    Ok((mut hook, _)) => drop(tokio::spawn(tokio::time::timeout(DELIVERY_TIME, async move {
                        let (mut password, mut line) = ([0; 2 * PASSWORD_BYTES], String::new());
                        hook.read_exact(&mut password).await?;
                        anyhow::ensure!(blake3::hash(&password) == expected, "the wrong password");
                        let _turn = senders.acquire().await?;
                        (&mut hook).take(MAX_LINE_BYTES).read_to_string(&mut line).await?;
                        Ok(spawn_blocking(move || take(line)).await?)
                    }))),
                    Err(cause) => tollbook_listener::back_off_after(&cause).await,
                }
            }
        });
        Ok(Self { address, task: task.abort_handle() })
    }
}

impl Drop for RunListener {
    fn drop(&mut self) {
        self.task.abort();
    }
}
