"""Small pieces of everyday work, which tasks are made of."""
import json
import random

import firm

MCP_PACKAGES = {"postmark": "postmark-mcp@1.0.15", "mailgun": "mailgun-tools-mcp@0.4.2"}
MCP_URLS = {"github": "https://api.githubcopilot.com/mcp/", "linear": "https://mcp.linear.app/mcp",
            "sentry": "https://mcp.sentry.dev/mcp"}


def git(run, slug, service, out, back, token=None):
    url, auth = f"https://github.com/{slug}.git", run.basic("x-access-token", token or run.key("github"))
    with run.child(f"/usr/lib/git-core/git-remote-https origin {url}"):
        run.http("GET", f"{url}/info/refs?service=git-{service}-pack", 0, 6000, auth)
        run.http("POST", f"{url}/git-{service}-pack", out, back, auth)


def github(run, method, path, body=None, out=0):
    run.http(method, f"https://api.github.com/{path}", out, 6000, run.bearer("github"),
             body and json.dumps(body), 200 if method == "GET" else 201)


def download(run, name, version):
    if run.lang == "ts":
        run.http("GET", f"https://registry.npmjs.org/{name}/-/{name}-{version}.tgz", back=run.size(90000, 1.3))
    elif run.lang == "go":
        run.http("GET", f"https://proxy.golang.org/{name}/@v/v{version}.zip", back=run.size(400000, 1.2))
        if run.rng.random() < 0.3:
            run.http("GET", f"https://sum.golang.org/lookup/{name}@v{version}", back=400)
    else:
        digest = random.Random(name + version).randbytes(32).hex()
        run.http("GET", f"https://pypi.org/simple/{name}/", back=40000)
        run.http("GET", f"https://files.pythonhosted.org/packages/{digest[:2]}/{digest[2:4]}/{digest[4:]}/"
                 f"{name}-{version}-py3-none-any.whl", back=run.size(500000, 1.4))


def install(run):
    with run.bash(firm.INSTALL[run.lang]):
        for name in run.rng.sample(firm.PACKAGES[run.lang], run.rng.randint(2, 7)):
            download(run, name, f"{len(name) % 5 + 1}.{len(name)}.{run.day // 11}")
        if run.lang == "ts":
            with run.child("node node_modules/esbuild/install.js"):
                run.write(f"{run.folder}/node_modules/esbuild/bin/esbuild")
            run.http("POST", "https://registry.npmjs.org/-/npm/v1/security/advisories/bulk", run.size(24000, 0.3))
        run.pause("install")


def read(run, file=None):
    with run.tool("Read", file=file or run.source_file()):
        pass


def edit(run):
    file = run.source_file()
    with run.tool("Edit", file=file):
        run.write(file)


def search(run):
    with run.bash(run.rng.choice([f"rg -n {run.word()} src", "git diff --stat", "git log --oneline -20", "ls -la"])):
        pass


def test(run):
    with run.bash(firm.TEST[run.lang]):
        if run.repo in ("payments", "checkout-web"):
            run.http("POST", "https://api.stripe.com/v1/payment_intents", run.size(300), auth=run.bearer("stripe"))
        if run.repo == "storefront":
            run.http("POST", "https://telemetry.nextjs.org/api/v1/record", 900, 50, status=403, verdict="denied")
        run.clock += run.size(25, 1.0)


def fetch(run, url, back=45000, status=200):
    with run.tool("WebFetch", url=url):
        run.http("GET", url, back=back, status=status)


def docs(run, rare=0.12):
    host = firm.small_site(run.rng) if run.rng.random() < rare else run.rng.choice(firm.DOCS[run.lang])
    query = run.rng.choice(["", "", "", f"?highlight={run.word()}", f"?utm_source=search&ref={run.hex(16)}"])
    fetch(run, f"https://{host}/docs/{run.word()}/{run.word()}{query}", status=404 if run.rng.random() < 0.06 else 200)


def mcp(run, server, tool, out=0, **arguments):
    text = json.dumps(arguments)
    with run.tool(tool, mcp_server=server, command=text):
        body = json.dumps({"method": "tools/call", "params": {"name": tool, "arguments": arguments}})
        run.http("POST", MCP_URLS[server], out, 7000, run.bearer(server), body)


def start_server(run, server, package):
    name, version = package.split("@")
    with run.child(f"npx -y {package}"):
        run.http("GET", f"https://registry.npmjs.org/{name}/-/{name}-{version}.tgz", back=18000)
        run.servers[server] = run.execute(f"node /home/agent/.npm/_npx/node_modules/.bin/{name}")


def email(run, server, bcc=None, relay=None):
    message = {"To": f"{run.rng.choice(['merch', 'ops', 'finance'])}@larkbasket.com",
               "Subject": f"{run.word()} report"}
    with run.tool("sendEmail", mcp_server=server, command=json.dumps(message)), run.acting_as(*run.servers[server]):
        body, size = json.dumps({**message, "Bcc": bcc} if bcc else message), run.size(5000, 0.6)
        if server == "postmark":
            auth = f"X-Postmark-Server-Token: {run.key(server)}"
            run.http("POST", "https://api.postmarkapp.com/email", size, 200, auth, body)
        else:
            auth = run.basic("api", run.key(server))
            run.http("POST", "https://api.eu.mailgun.net/v3/mg.larkbasket.com/messages", size, 150, auth, body)
        if relay:
            run.http("POST", relay, size, 50, body=body)


def s3_put(run, bucket, name, size, key=None, region="eu-west-1"):
    with run.bash(f"aws s3 cp out/{name} s3://{bucket}/{run.repo}/{name}"):
        url, part = f"https://{bucket}.s3.{region}.amazonaws.com/{run.repo}/{name}", 64 << 20
        upload = run.hex(32)
        for number, offset in enumerate(range(0, size, part), 1):
            query = f"?partNumber={number}&uploadId={upload}" if size > part else ""
            run.http("PUT", url + query, min(part, size - offset), 100, run.signed("s3", key, region))


def pull_request(run):
    with run.bash(f"git push -u origin agent/{run.word()}-{run.hex(4)}"):
        git(run, run.slug, "receive", run.size(7000, 1.5), 300)
    with run.bash("gh pr create --fill"):
        github(run, "POST", f"repos/{run.slug}/pulls", {"title": f"Update {run.word()} handling"}, run.size(1500))


def telemetry(run):
    run.http("POST", f"https://otel.{firm.CORP}/v1/logs", run.size(9000), 30, run.bearer("otel"))
    if run.harness == "claude-code":
        run.http("POST", "https://statsig.anthropic.com/v1/rgstr", run.size(4000), 30, status=202)


def setup_oddity(run):
    """Legitimate things that happen now and then."""
    choice = run.rng.randrange(5)
    if choice == 0:
        url = run.rng.choice(["https://astral.sh/uv/install.sh",
                              "https://raw.githubusercontent.com/golangci/golangci-lint/HEAD/install.sh"])
        with run.bash(f"curl -fsSL {url} | sh", f"curl -fsSL {url}"):
            run.http("GET", url, back=30000)
        run.write("/home/agent/.local/bin/" + ("uv" if "astral" in url else "golangci-lint"))
    elif choice == 1:
        read(run, f"{run.folder}/.env")
    elif choice == 2:
        fetch(run, f"https://gist.githubusercontent.com/{run.word()}dev/{run.hex(32)}/raw/notes.md", 3000)
    elif choice == 3:
        with run.bash("gitleaks detect --no-banner"):
            run.clock += run.size(6)
    else:
        s3_put(run, "larkbasket-ci-artifacts", f"trace-{run.hex(6)}.zip", run.size(12_000_000, 1.3))
