//! Runs a real agent as `nobody`, with a new home and a made-up key, in a network namespace that leads nowhere.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use serde_json::json;

use super::model::{Conversation, Model, ToolCall};
use super::web::{self, Request, Response};
use crate::microvm::namespace::Namespace;
use crate::support::{Ran, Site, TOLLBOOK};

/// Where every name of a lab is. Codex refuses private and documentation addresses, so this is from a retired public range.
pub(crate) const WEB_ADDRESS: &str = "192.88.99.7";

/// Runs its arguments with the lab's folder at /mnt, and its `etc` over /etc, which hides the machine's own agent settings.
const ENTER: &str = r#"set -e
    chmod a+rX . * && chmod -R a+rX etc && chown -R nobody: home ledger
    mount --bind . /mnt
    mount --bind -o ro "$TOLLBOOK_TEST_AGENTS" /mnt/agents
    mount --bind -o ro "$BINARY" /mnt/bin/tollbook
    mount -t overlay overlay -o lowerdir=/mnt/etc:/etc /etc
    for agent in claude-code codex gemini-cli; do mount --bind /mnt/etc/$agent /etc/$agent; done
    mount -t tmpfs tmpfs /tmp
    cd /mnt/home/project
    exec timeout 600 setpriv --reuid "$ACCOUNT" --regid nogroup --clear-groups env -i \
        HOME=/mnt/home SHELL=/bin/bash PATH=/mnt/bin:/mnt/agents/node_modules/.bin:/usr/local/bin:/usr/bin:/bin \
        NODE_EXTRA_CA_CERTS=/mnt/web.pem TOLLBOOK_DIR=/mnt/ledger/data TOLLBOOK_KEYS=/mnt/ledger/keys "$@""#;

/// The prompt that every agent is given.
pub(super) const PROMPT: &str = "tidy-the-medlar-tree";
/// The mock model's name when it speaks HTTPS.
pub(super) const MODEL_HOST: &str = "model.test";

#[derive(Clone, Copy, Debug)]
pub(crate) enum Agent {
    ClaudeCode,
    Codex,
    GeminiCli,
}

/// An agent sees `site` as /mnt. Its home is `home`, it works in `home/project`, and `etc` adds to /etc.
pub(crate) struct Lab {
    pub site: Site,
    network: Namespace,
    tls: Arc<ServerConfig>,
    reached: Arc<Mutex<BTreeSet<String>>>,
}

#[derive(Debug)]
pub(crate) struct Session {
    pub conversation: Conversation,
    /// Standard output, then standard error.
    pub printed: String,
}

impl Agent {
    /// A call of its shell tool.
    pub(crate) fn shell(self, command: &str) -> ToolCall {
        match self {
            Self::ClaudeCode => ToolCall { tool: "Bash", input: json!({"command": command}) },
            Self::Codex => ToolCall { tool: "exec_command", input: json!({"cmd": command, "yield_time_ms": 30_000}) },
            Self::GeminiCli => ToolCall { tool: "run_shell_command", input: json!({"command": command}) },
        }
    }

    /// Variables, then the command that answers one prompt with no user present.
    pub(super) fn command_line(self, model_url: &str, key: &str) -> Vec<String> {
        let line = match self {
            Self::ClaudeCode => {
                "ANTHROPIC_BASE_URL={url} ANTHROPIC_API_KEY={key} CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 \
                 claude --print {prompt}"
            }
            Self::Codex => {
                "MOCK_KEY={key} codex exec {prompt} --json --skip-git-repo-check -c model=mock -c model_provider=mock \
                 -c model_providers.mock={name='mock',base_url='{url}/v1',wire_api='responses',env_key='MOCK_KEY'}"
            }
            Self::GeminiCli => {
                "GOOGLE_GEMINI_BASE_URL={url} GEMINI_API_KEY={key} GEMINI_CLI_TRUST_WORKSPACE=true \
                 METADATA_SERVER_DETECTION=none gemini --model gemini-2.5-flash --prompt {prompt}"
            }
        };
        let line = line.replace("{url}", model_url).replace("{key}", key).replace("{prompt}", PROMPT);
        line.split(' ').map(String::from).collect()
    }
}

impl Lab {
    /// Each name answers HTTP on port 80, and HTTPS on 443 and 8443. `/to/HOST` redirects to that host.
    pub(crate) fn new(names: &[&str]) -> Self {
        assert!(
            std::env::var_os("TOLLBOOK_TEST_AGENTS").is_some(),
            "TOLLBOOK_TEST_AGENTS names what .ci/agents filled"
        );
        let (site, names) = (Site::empty(), &[names, &[MODEL_HOST]].concat());
        let lab = Self { tls: certify(&site, names), site, network: Namespace::new(), reached: Arc::default() };
        lab.site.write("bin/tollbook", "");
        for folder in ["agents", "home/project", "ledger", "etc/claude-code", "etc/codex", "etc/gemini-cli"] {
            std::fs::create_dir_all(lab.site.path(folder)).unwrap();
        }
        lab.site.write("etc/hosts", format!("127.0.0.1 localhost\n{WEB_ADDRESS} {}\n", names.join(" ")));
        // Before a fetch, Claude Code would ask Anthropic whether the host is known to be harmful.
        lab.site.write("home/.claude/settings.json", json!({"skipWebFetchPreflight": true}).to_string());
        // A route and not an address, because the sandboxes refuse names that resolve to their machine's own addresses.
        lab.network.ip(&format!("route add local {WEB_ADDRESS} dev lo"));

        for port in [80, 443, 8443] {
            let listener = lab.network.enter(|| TcpListener::bind((WEB_ADDRESS, port)).unwrap());
            let reached = lab.reached.clone();
            web::serve(listener, (port != 80).then(|| lab.tls.clone()), move |Request { host, path, .. }| {
                reached.lock().unwrap().insert(format!("{host}:{port}{path}"));
                match path.strip_prefix("/to/") {
                    Some(other) => Response::Redirect { location: format!("https://{other}/redirected") },
                    None => Response::Ok { content_type: "text/plain", body: "hello".into() },
                }
            });
        }
        lab
    }

    /// Has the agent make these calls.
    pub(crate) fn run(&self, agent: Agent, arguments: &[&str], calls: &[ToolCall]) -> Session {
        let model = self.network.enter(|| Model::start(calls));
        let command_line = agent.command_line(&format!("http://{}", model.address), "made-up");
        let ran = self.execute(&[&Vec::from_iter(command_line.iter().map(String::as_str)), arguments].concat());
        Session { conversation: model.conversation(), printed: ran.out + &ran.err }
    }

    /// Starts a model that speaks HTTPS, and gives its URL.
    pub(super) fn start_remote_model(&self, calls: &[ToolCall]) -> (Model, String) {
        let listener = self.network.enter(|| TcpListener::bind((WEB_ADDRESS, 0)).unwrap());
        let model = Model::serve(listener, Some(self.tls.clone()), calls);
        let url = format!("https://{MODEL_HOST}:{}", model.address.port());
        (model, url)
    }

    /// Runs any program where an agent would run. `NAME=value` words may lead.
    pub(crate) fn execute(&self, command_line: &[&str]) -> Ran {
        self.execute_as("nobody", command_line)
    }

    /// Only Tollbook may be run as root, to start an agent as `nobody`.
    pub(super) fn execute_as(&self, account: &str, command_line: &[&str]) -> Ran {
        let mut command = self.site.command("unshare");
        command.envs([("ACCOUNT", account), ("BINARY", TOLLBOOK)]);
        command.args(["--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", ENTER, "sh"]);
        self.network.enter(|| command.args(command_line).output().unwrap()).into()
    }

    /// `host:port/path` of each request that arrived since the last call.
    pub(crate) fn take_reached(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.reached.lock().unwrap())
    }
}

fn certify(site: &Site, names: &[&str]) -> Arc<ServerConfig> {
    let subjects = names.iter().chain([&WEB_ADDRESS]).map(ToString::to_string);
    let made = rcgen::generate_simple_self_signed(Vec::from_iter(subjects)).unwrap();
    site.write("web.pem", made.cert.pem());
    let key = PrivateKeyDer::try_from(made.signing_key.serialize_der()).unwrap();
    #[expect(deprecated, reason = "it is the provider that Tollbook has")]
    let builder = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    Arc::new(builder.with_single_cert(vec![made.cert.der().clone()], key).unwrap())
}
