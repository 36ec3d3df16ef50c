//! `hook` and `connect`: what an agent runs at each tool call, and the settings that make it do so.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use tollbook_harness::{Agent, settings};
use tollbook_sources::hooks;
use tollbook_text::{read_at_most, shell_quote};
use url::Url;

use crate::DONE;
use crate::shared::print;

/// A payload holds a tool's whole output, which is read only to be dropped.
const MAX_PAYLOAD_BYTES: u64 = 256 << 20;

/// Print the settings that make an agent report its tool calls
///
/// They take effect under `run exec`, and with --to everywhere else too.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tollbook connect claude-code
  tollbook connect codex --to http://127.0.0.1:4318")]
pub(super) struct Connect {
    /// The agent
    #[arg(value_parser = agent_by_name())]
    agent: Agent,

    /// Also send hooks and telemetry to the `tollbook serve` at this address
    #[arg(long, value_name = "URL")]
    to: Option<Url>,
}

/// Take one hook's payload from an agent, on standard input
///
/// It never makes the agent wait and never fails the call. `tollbook connect` prints the settings that run it.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tollbook hook claude-code < payload.json")]
pub(super) struct Hook {
    /// The agent
    #[arg(value_parser = agent_by_name())]
    agent: Agent,

    /// Outside `run exec`, post it to the `tollbook serve` at this address
    #[arg(long, value_name = "URL")]
    to: Option<Url>,

    /// The file that holds a token for --to [default: the variable TOLLBOOK_TOKEN]
    #[arg(long, value_name = "FILE", requires = "to")]
    token_file: Option<std::path::PathBuf>,

    /// Wait for the answer of `serve`, and fail if it refuses: for trying the settings
    #[arg(long, requires = "to")]
    wait: bool,
}

impl Connect {
    pub(super) fn run(self) -> Result<u8> {
        let program = std::env::current_exe().context("cannot find this program's path")?;
        let to = self.to.as_ref().map(|to| to.as_str().trim_end_matches('/'));
        let destination = to.map(|to| format!(" --to {}", shell_quote(to))).unwrap_or_default();
        // An agent takes the status 2 as a refusal of the call, so not even a wrong command line may give it.
        let hook =
            format!("{} hook {}{destination} || true", shell_quote(&program.to_string_lossy()), self.agent.name());
        settings::text(self.agent, &hook, to).lines().try_for_each(print::line)?;
        print::note(settings::instructions(self.agent));
        Ok(DONE)
    }
}

impl Hook {
    pub(super) fn run(self) -> Result<u8> {
        match self.deliver() {
            Err(cause) if self.wait => return Err(cause),
            Err(cause) => print::error(&cause),
            Ok(()) => {}
        }
        Ok(DONE)
    }

    fn deliver(&self) -> Result<()> {
        let payload = read_at_most(std::io::stdin(), MAX_PAYLOAD_BYTES).context("cannot read the hook's payload")?;
        let line = hooks::line_of(&payload, self.agent.name())?;
        match (std::env::var(hooks::RUN_VARIABLE), &self.to) {
            (_, Some(serve)) if self.wait => hooks::post(serve, self.token()?.as_deref().map(str::trim), &line),
            (Ok(run), _) => hooks::send_to_run(&run, &line).context("cannot reach `tollbook run exec`"),
            (Err(_), Some(_)) => post_in_background(&line),
            (Err(_), None) => Ok(()),
        }
    }

    fn token(&self) -> Result<Option<String>> {
        let Some(path) = &self.token_file else { return Ok(std::env::var("TOLLBOOK_TOKEN").ok()) };
        tollbook_text::read_user_file(path, 4096).map(Some).with_context(|| format!("cannot read {}", path.display()))
    }
}

fn agent_by_name() -> impl TypedValueParser<Value = Agent> {
    PossibleValuesParser::new(Agent::ALL.map(Agent::name)).try_map(|name| Agent::named(&name).context("no such agent"))
}

/// Runs this same command with --wait, in a process that the agent does not wait for.
fn post_in_background(line: &str) -> Result<()> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(std::env::args_os().skip(1)).arg("--wait").process_group(0);
    let poster = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    Ok(poster.stdin.context("it has no standard input")?.write_all(line.as_bytes())?)
}
