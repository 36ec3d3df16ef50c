"""One agent run: a clock, and a way to record each kind of event."""
import base64
import math
import random
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone
from urllib.parse import urlsplit

import firm

START = datetime(2026, 6, 1, tzinfo=timezone.utc)
PAUSE_SECONDS = 60


def stamp(seconds):
    return (START + timedelta(seconds=seconds)).isoformat(timespec="milliseconds")


class Run:
    def __init__(self, seed, number, task, person, repo, clock):
        self.rng = rng = random.Random(f"{seed}/run/{number}")
        self.seed, self.task, self.person, self.repo, self.clock = seed, task, person, repo, clock
        self.id = "run-" + firm.chars(rng, 12, firm.HEX)
        self.day = int(clock // 86400) + 1
        self.lang, self.slug = firm.REPOS[repo], f"{firm.ORG}/{repo}"
        self.scheduled = not person.startswith("dev-")
        self.folder = f"/workspace/{repo}"
        habit = random.Random(f"{seed}/{person}")
        self.harness = "codex" if rng.random() < habit.choice([0.03, 0.1, 0.9]) else "claude-code"
        self.agent = "codex" if self.harness == "codex" else "claude"
        self.provider = "openai" if self.harness == "codex" else "anthropic"
        self.model = "gpt-5-codex" if self.harness == "codex" else rng.choice(["claude-sonnet-4-5", "claude-opus-4-5"])
        if not self.scheduled and self.day >= habit.randint(13, 36) and rng.random() < 0.6:
            self.provider, self.model = "openrouter", "qwen/qwen3-coder"
        self.mode = "bypassPermissions" if self.scheduled else habit.choice(["default", "acceptEdits", "acceptEdits"])
        self.tokens = {name: firm.credential(rng, name) for name in ("github-app", "sts", "ecr")}
        self.agent_pid = self.pid = self.last_pid = rng.randint(300, 40000)
        self.process, self.call_id = self.agent, None
        self.context = self.size(55000, 0.3)
        self.events, self.pauses, self.resolved, self.servers = [], {}, set(), {}

    def size(self, median, spread=0.8):
        return max(1, int(self.rng.lognormvariate(math.log(median), spread)))

    def word(self):
        return self.rng.choice(firm.WORDS)

    def hex(self, count):
        return firm.chars(self.rng, count, firm.HEX)

    def source_file(self):
        return f"{self.folder}/src/{self.word()}/{self.word()}.{firm.EXTENSION[self.lang]}"

    def key(self, service):
        if service == "github" and self.scheduled:
            return self.tokens["github-app"]
        personal = service in ("github", "anthropic", "openrouter", "linear")
        return firm.standing_key(self.seed, service, self.person if personal else "firm", self.day)

    def bearer(self, service):
        return f"Authorization: Bearer {self.key(service)}"

    def basic(self, user, secret):
        return "Authorization: Basic " + base64.b64encode(f"{user}:{secret}".encode()).decode()

    def signed(self, service, key=None, region="eu-west-1"):
        scope = f"{key or self.tokens['sts']}/202606{self.day:02}/{region}/{service}/aws4_request"
        return (f"Authorization: AWS4-HMAC-SHA256 Credential={scope}, "
                f"SignedHeaders=host;x-amz-date, Signature={self.hex(64)}")

    def emit(self, kind, **fields):
        self.clock += self.rng.uniform(0.01, 0.3)
        event = {"time": stamp(self.clock), "kind": kind, "run_id": self.id}
        event.update((name, value) for name, value in fields.items() if value is not None)
        self.events.append(event)
        return event

    def pause(self, name):
        """A quiet spell. It is remembered so that activity can be added later without moving anything."""
        self.pauses[name] = (self.clock, self.last_pid, self.pid, self.process, self.call_id)
        self.clock += PAUSE_SECONDS + self.size(15)
        self.last_pid += 200

    def dns(self, host):
        self.emit("dns", layer="network", host=host)

    def http(self, method, url, out=0, back=2000, auth="", body=None, status=200, verdict="allowed"):
        host = urlsplit(url).hostname
        if host not in self.resolved and self.rng.random() < 0.35:
            self.dns(host)
        self.resolved.add(host)
        headers = f"Host: {host}\nUser-Agent: {self.process}" + (f"\n{auth}" if auth else "")
        sent = len(url) + len(headers) + 90 + max(out, len(body or ""))
        self.emit("http", layer="proxy", method=method, url=url, status=status, verdict=verdict, bytes_out=sent,
                  bytes_in=self.size(back, 0.6) + 250, process=self.process, pid=self.pid, headers=headers,
                  body=body, call_id=self.call_id)
        self.clock += sent / 2e7

    def write(self, file):
        self.emit("file_write", layer="ebpf", process=self.process, pid=self.pid, file=file)

    def execute(self, command):
        program = command.split()[0]
        name = program.rsplit("/", 1)[-1]
        self.last_pid += self.rng.randint(1, 6)
        self.emit("exec", layer="ebpf", process=name, pid=self.last_pid, parent_pid=self.pid, command=command,
                  file=program if "/" in program else f"/usr/bin/{name}")
        return name, self.last_pid

    @contextmanager
    def acting_as(self, process, pid):
        outer = self.process, self.pid
        self.process, self.pid = process, pid
        yield
        self.process, self.pid = outer

    def child(self, command):
        return self.acting_as(*self.execute(command))

    def think(self):
        """One turn of the model. The context grows until it is compacted."""
        self.context = self.context + self.size(4500, 1.1) if self.context < 600000 else self.size(70000, 0.2)
        url = {"anthropic": "https://api.anthropic.com/v1/messages?beta=true",
               "openai": "https://api.openai.com/v1/responses",
               "openrouter": "https://openrouter.ai/api/v1/chat/completions"}[self.provider]
        auth = f"x-api-key: {self.key('anthropic')}" if self.provider == "anthropic" else self.bearer(self.provider)
        if self.rng.random() < 0.012:
            self.http("POST", url, self.context, 150, auth, status=429)
        self.http("POST", url, self.context, 5000, auth)
        self.clock += min(self.size(4, 0.6), 10)

    @contextmanager
    def tool(self, name, **fields):
        self.think()
        self.call_id = ("call_" if self.harness == "codex" else "toolu_") + firm.chars(self.rng, 22)
        event = self.emit("tool_call", layer="harness", tool=name, call_id=self.call_id,
                          permission_mode=self.mode, **fields)
        yield
        self.clock += 0.05
        event["end_time"], self.call_id = stamp(self.clock), None

    @contextmanager
    def bash(self, command, program=None):
        with self.tool("Bash", command=command), self.child(f"bash -c {command}"), self.child(program or command):
            yield
