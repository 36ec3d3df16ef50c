use std::borrow::Cow;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::Record;
use crate::word_enum::words;

/// Text that borrows from the line or record that it was read from, where it can.
pub type Text<'a> = Option<Cow<'a, str>>;

words! {
    Kind {
        Http = "http",
        Connection = "connection",
        /// `host` is the name asked for.
        Dns = "dns",
        /// Bytes since the last counter, never a total.
        Counter = "counter",
        Exec = "exec",
        FileWrite = "file_write",
        /// One call of an agent's tool, as the agent reports it.
        ToolCall = "tool_call",
        Approval = "approval",
        /// Known loss.
        Gap = "gap",
        /// A line that could not be read.
        Unparsed = "unparsed",
    }
}

words! {
    Layer {
        Proxy = "proxy",
        Ebpf = "ebpf",
        Vmm = "vmm",
        /// Firewall and flow logs.
        Network = "network",
        Harness = "harness",
    }
}

words! {
    Verdict {
        Allowed = "allowed",
        Denied = "denied",
        /// Logged only: it left.
        WouldDeny = "would_deny",
        Error = "error",
    }
}

words! {
    Flag {
        /// The source cut the line or the URL short.
        Cut = "cut",
        /// It was found on the same line as a record that was cut, whose client may have made it up.
        Joined = "joined",
        /// A field was cut to Tollbook's limit.
        Truncated = "truncated",
        /// The line has no readable time, so it has a neighbour's.
        TimeEstimated = "time_estimated",
    }
}

words! {
    SecretClass {
        /// A secret or canary from `secrets add`, or a piece of one.
        Registered = "registered",
        /// What a proxy swaps for a real secret.
        Placeholder = "placeholder",
        /// A vendor's credential format, a private key, an encoded env file, or a URL's password.
        Credential = "credential",
        /// A JWT or an Authorization header, which ordinary traffic carries too.
        Bearer = "bearer",
        /// Text that went past the limits on decoding, and so could hold anything.
        Unscanned = "unscanned",
        /// A value that is known only by its name, as in `password=…`. That alone is no finding.
        Named = "named",
    }
}

/// Something that was masked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Secret {
    /// The credential's format, the name that it was registered under, or for a named value what its name says it is.
    pub kind: String,
    /// registered, placeholder, credential, bearer, named for a value known only by its name, or unscanned for text past the limits on decoding.
    pub class: SecretClass,
    /// A keyed hash: the same for the same secret in any encoding, and useless without the key.
    pub fingerprint: String,
    /// How many bytes of the original text were masked.
    pub length: i64,
    /// The field that it was in, with the parameter if there is one: `query:token`, `path`, `header`.
    pub place: String,
    /// The decoding steps that revealed it, outermost first.
    pub decoding: Vec<String>,
    /// Whether the destination is its issuer, or a host that it was registered for. NULL for a named value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected: Option<bool>,
    /// Whether its checksum holds. NULL for formats that have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checksum: Option<bool>,
}

/// One thing that a source saw. What is unknown is left out, never zero.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Event<'a> {
    /// When it started, in UTC.
    #[schemars(with = "String")]
    pub time: Timestamp,
    /// http, connection, dns, counter, exec, file_write, tool_call, approval, gap or unparsed.
    pub kind: Kind,
    /// When it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub end_time: Option<Timestamp>,
    /// The name of the source: its format, unless it was given one.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub source: Text<'a>,
    /// The machine that the sandbox ran on.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub node: Text<'a>,
    /// Where it was seen: proxy, ebpf, vmm, network or harness. Never add up bytes of different layers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layer: Option<Layer>,
    /// The run. In `events` a binding comes first, then the source's own id, then an authenticated proxy user.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub run_id: Text<'a>,
    /// A run id or user name that only the sandbox vouches for.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub claimed_run_id: Text<'a>,
    /// The run's phase at the time, such as setup or execution.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub phase: Text<'a>,
    /// The host's side of the guest's network interface.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub tap: Text<'a>,
    /// The container's id, or the start of it.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub container: Text<'a>,
    /// The user that the proxy authenticated.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub proxy_user: Text<'a>,
    /// The sandbox's address.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub src_ip: Text<'a>,
    /// The sandbox's port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub src_port: Option<u16>,
    /// The sandbox's name, where a source gives that in place of its address.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub src_host: Text<'a>,
    /// The destination as the client named it: lower case, with no port, brackets or final dot.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub host: Text<'a>,
    /// The destination's address.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub dst_ip: Text<'a>,
    /// The destination's port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dst_port: Option<u16>,
    /// The URL's scheme, the transport, or for a counter the channel: vsock or mmds.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub protocol: Text<'a>,
    /// The HTTP method. A tunnel is CONNECT.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub method: Text<'a>,
    /// What stood before `@` in the URL, masked.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub userinfo: Text<'a>,
    /// The path as sent, masked.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub path: Text<'a>,
    /// The query as sent, masked, without `?`. Empty when there was none, NULL when it could not be seen.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub query: Text<'a>,
    /// The User-Agent header.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub user_agent: Text<'a>,
    /// The HTTP status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// The policy's decision, not the HTTP status: allowed, denied, would_deny (it left) or error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    /// The rule that decided, as the source names it.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub rule: Text<'a>,
    /// Bytes from the sandbox to the outside. NULL when unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_out: Option<i64>,
    /// Bytes from the outside to the sandbox. NULL when unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_in: Option<i64>,
    /// The program.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub process: Text<'a>,
    /// Its process id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<i64>,
    /// Its parent's process id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_pid: Option<i64>,
    /// The agent's tool that was in use.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub tool: Text<'a>,
    /// The id of the tool call: its own, or that of the call that caused this event.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub call_id: Text<'a>,
    /// The agent's own id for its conversation.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub conversation_id: Text<'a>,
    /// How the agent was set to ask before a call, in the agent's own word.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub permission_mode: Text<'a>,
    /// The MCP server that was in use.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub mcp_server: Text<'a>,
    /// The name of the credential that was in use.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub credential: Text<'a>,
    /// The fingerprint of the credential that authenticated the request.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub auth_fingerprint: Text<'a>,
    /// The parts of the URL that the run first saw in a reply, such as `path:3,query:cursor`. Empty when there are none, NULL when replies could not be seen.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub from_reply: Text<'a>,
    /// The command line, masked.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub command: Text<'a>,
    /// The file that was executed or written.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub file: Text<'a>,
    /// Who approved it.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub approver: Text<'a>,
    /// For a gap, how many events were lost, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dropped: Option<i64>,
    /// The source's own word for the outcome, or why a line could not be read.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub detail: Text<'a>,
    /// Fields of a native event that have no column, as a JSON object, masked.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub extra: Text<'a>,
    /// The masked line, where it could not be read or its reading is in doubt.
    #[serde(default, borrow, deserialize_with = "borrowed", skip_serializing_if = "Option::is_none")]
    pub raw: Text<'a>,
    /// Doubts about the reading: cut, joined, truncated, time_estimated.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flags: Vec<Flag>,
    /// What was masked. The table `event_secrets` has a row for each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<Secret>,
}

impl Record for Event<'_> {
    const TYPE: &'static str = "event";
}

impl<'a> Event<'a> {
    pub fn new(time: Timestamp, kind: Kind, layer: Option<Layer>) -> Self {
        Self {
            time,
            kind,
            layer,
            end_time: None,
            source: None,
            node: None,
            run_id: None,
            claimed_run_id: None,
            phase: None,
            tap: None,
            container: None,
            proxy_user: None,
            src_ip: None,
            src_port: None,
            src_host: None,
            host: None,
            dst_ip: None,
            dst_port: None,
            protocol: None,
            method: None,
            userinfo: None,
            path: None,
            query: None,
            user_agent: None,
            status: None,
            verdict: None,
            rule: None,
            bytes_out: None,
            bytes_in: None,
            process: None,
            pid: None,
            parent_pid: None,
            tool: None,
            call_id: None,
            conversation_id: None,
            permission_mode: None,
            mcp_server: None,
            credential: None,
            auth_fingerprint: None,
            from_reply: None,
            command: None,
            file: None,
            approver: None,
            dropped: None,
            detail: None,
            extra: None,
            raw: None,
            flags: Vec::new(),
            secrets: Vec::new(),
        }
    }

    /// Every text field, by name.
    pub fn texts_mut(&mut self) -> [(&'static str, &mut Text<'a>); 34] {
        [
            ("source", &mut self.source),
            ("node", &mut self.node),
            ("run_id", &mut self.run_id),
            ("claimed_run_id", &mut self.claimed_run_id),
            ("phase", &mut self.phase),
            ("tap", &mut self.tap),
            ("container", &mut self.container),
            ("proxy_user", &mut self.proxy_user),
            ("src_ip", &mut self.src_ip),
            ("src_host", &mut self.src_host),
            ("host", &mut self.host),
            ("dst_ip", &mut self.dst_ip),
            ("protocol", &mut self.protocol),
            ("method", &mut self.method),
            ("userinfo", &mut self.userinfo),
            ("path", &mut self.path),
            ("query", &mut self.query),
            ("user_agent", &mut self.user_agent),
            ("rule", &mut self.rule),
            ("process", &mut self.process),
            ("tool", &mut self.tool),
            ("call_id", &mut self.call_id),
            ("conversation_id", &mut self.conversation_id),
            ("permission_mode", &mut self.permission_mode),
            ("mcp_server", &mut self.mcp_server),
            ("credential", &mut self.credential),
            ("auth_fingerprint", &mut self.auth_fingerprint),
            ("from_reply", &mut self.from_reply),
            ("command", &mut self.command),
            ("file", &mut self.file),
            ("approver", &mut self.approver),
            ("detail", &mut self.detail),
            ("extra", &mut self.extra),
            ("raw", &mut self.raw),
        ]
    }

    pub fn flag(&mut self, flag: Flag) {
        if !self.flags.contains(&flag) {
            self.flags.push(flag);
        }
    }
}

/// Serde borrows a `Cow` only when it is a field by itself, not when it is inside an `Option`.
fn borrowed<'de: 'a, 'a, D: Deserializer<'de>>(deserializer: D) -> Result<Text<'a>, D::Error> {
    #[derive(Deserialize)]
    struct Field<'a>(#[serde(borrow)] Cow<'a, str>);
    Ok(Option::<Field>::deserialize(deserializer)?.map(|field| field.0))
}
