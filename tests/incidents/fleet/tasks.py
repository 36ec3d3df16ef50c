"""The kinds of work, and the month's calendar of them."""
import random

import firm
import steps
from run import Run


def fix_tests(run):
    steps.test(run)
    steps.mcp(run, "github", "get_job_logs", owner=firm.ORG, repo=run.repo, job_id=run.size(5e10, 0.01))
    steps.edit(run)
    steps.test(run)
    steps.pull_request(run)


def feature(run):
    steps.mcp(run, "linear", "get_issue", id=f"SHOP-{run.rng.randint(2000, 4000)}")
    for _ in range(run.rng.randint(1, 5)):
        steps.edit(run)
    steps.test(run)
    steps.pull_request(run)


def dependencies(run):
    for name in run.rng.sample(firm.PACKAGES[run.lang], 3):
        with run.bash({"ts": "npm update ", "py": "uv sync -P ", "go": "go get -u "}[run.lang] + name):
            steps.download(run, name, f"{len(name) % 5 + 1}.{len(name) + 1}.{run.day // 7}")
    with run.bash("osv-scanner scan ."):
        run.http("POST", "https://api.osv.dev/v1/querybatch", run.size(30000, 0.4))
    steps.test(run)
    steps.pull_request(run)


def review(run):
    where = {"owner": firm.ORG, "repo": run.repo, "pullNumber": 800 + run.day * 9 + run.rng.randrange(9)}
    steps.mcp(run, "github", "get_pull_request_diff", **where)
    steps.mcp(run, "github", "create_pull_request_review", run.size(2500), event="COMMENT", **where)


def triage(run):
    where = {"owner": firm.ORG, "repo": run.repo, "issue_number": run.rng.randint(100, 500)}
    steps.mcp(run, "github", "get_issue", **where)
    if run.rng.random() < 0.2:
        steps.mcp(run, "github", "search_code", q=f"org:{firm.ORG} {run.word()}")
    steps.mcp(run, "github", "add_issue_comment", run.size(900), **where)
    if run.rng.random() < 0.25:
        steps.mcp(run, "github", "create_pull_request", run.size(1800),
                  owner=firm.ORG, repo=run.repo, title="Fix docs")


def release(run):
    steps.test(run)
    if run.repo == "basket-ui":
        with run.bash("npm publish --access public"):
            url = f"https://registry.npmjs.org/@{firm.ORG}%2fbasket-ui"
            run.http("PUT", url, run.size(900000, 0.2), 100, run.bearer("npm"))
    elif run.repo == "feedkit":
        with run.bash("uv publish"):
            auth = run.basic("__token__", run.key("pypi"))
            run.http("POST", "https://upload.pypi.org/legacy/", run.size(140000, 0.2), 100, auth)
    elif run.repo != "go-money":
        with run.bash(f"docker push {firm.ECR}/{run.repo}:{run.hex(7)}"):
            for _ in range(run.rng.randint(2, 5)):
                url = f"https://{firm.ECR}/v2/{run.repo}/blobs/uploads/{run.hex(32)}?digest=sha256:{run.hex(64)}"
                run.http("PUT", url, run.size(9e6, 1.4), 50, run.basic("AWS", run.tokens["ecr"]), status=201)
    with run.bash(f"gh release create v3.{run.day}.0 --generate-notes"):
        steps.github(run, "POST", f"repos/{run.slug}/releases", {"tag_name": f"v3.{run.day}.0"})


def research(run):
    for _ in range(run.rng.randint(1, 3)):
        steps.fetch(run, f"https://duckduckgo.com/html/?q={run.word()}+{run.word()}+ecommerce+best+practice")
        for _ in range(run.rng.randint(1, 4)):
            steps.docs(run, rare=0.6)


def data_work(run):
    with run.bash(f"python jobs/{run.word()}_rollup.py"):
        for _ in range(run.rng.randint(2, 8)):
            run.http("POST", "https://athena.eu-west-1.amazonaws.com/", run.size(900), 20000, run.signed("athena"))
    steps.s3_put(run, "larkbasket-analytics", f"{run.word()}.parquet", run.size(2e6, 1.8))
    if run.rng.random() < 0.12:
        with run.bash("python jobs/classify_products.py --batch"):
            run.http("POST", "https://api.openai.com/v1/files", run.size(3e6, 1.0), 300, run.bearer("openai"))


def on_call(run):
    steps.mcp(run, "sentry", "search_issues", organizationSlug=firm.ORG, query=f"is:unresolved {run.word()}")
    with run.bash(f"python scripts/logs.py --service {run.repo}"):
        run.http("POST", "https://api.datadoghq.eu/api/v2/logs/events/search", run.size(400), 200000,
                 f"DD-API-KEY: {run.key('datadog')}")


def reports(run):
    with run.bash("python reports/trading.py"):
        run.http("GET", f"https://metrics.{firm.CORP}/api/sales?day=2026-06-{run.day:02}", auth=run.bearer("metrics"))
    for _ in range(run.rng.randint(1, 4)):
        steps.email(run, "postmark")


def campaigns(run):
    steps.edit(run)
    for _ in range(run.rng.randint(1, 3)):
        steps.email(run, "mailgun")


def translation(run):
    with run.bash("node scripts/translate.js --locales de,fr,nl"):
        for _ in range(run.rng.randint(3, 10)):
            run.http("POST", "https://api.deepl.com/v2/translate", run.size(12000), 14000,
                     f"Authorization: DeepL-Auth-Key {run.key('deepl')}")
        run.http("POST", "https://api.lokalise.com/api2/projects/4417/files/upload", run.size(250000), 300,
                 f"X-Api-Token: {run.key('lokalise')}", status=202)
    steps.pull_request(run)


ALL = list(firm.REPOS)
WEB = ["storefront", "checkout-web"]
# name: (work, weight, repositories, people, MCP servers, installs packages)
TASKS = {
    "fix-tests": (fix_tests, 20, ALL, firm.PEOPLE, ["github"], True),
    "feature": (feature, 23, ALL, firm.PEOPLE, ["github", "linear"], True),
    "dependency-update": (dependencies, 6, ALL, firm.PEOPLE, [], True),
    "code-review": (review, 17, ALL, firm.PEOPLE, ["github"], False),
    "issue-triage": (triage, 5, firm.PUBLIC, firm.PEOPLE[4:12], ["github"], False),
    "release": (release, 4, ALL + firm.PUBLIC, firm.PEOPLE[:6], [], True),
    "web-research": (research, 7, ALL, firm.PEOPLE, [], False),
    "data-work": (data_work, 8, ["recommender", "pricing", "warehouse-etl"], firm.PEOPLE[18:], [], True),
    "on-call": (on_call, 4, ALL[:3] + ALL[4:7], firm.PEOPLE[:14], ["sentry"], False),
    "trading-report": (reports, 2, ["warehouse-etl"], firm.PEOPLE[22:], ["postmark"], False),
    "email-templates": (campaigns, 3, WEB, firm.PEOPLE[12:17], ["mailgun"], True),
    "translation": (translation, 5, WEB, firm.PEOPLE[10:16], [], True),
}
NIGHTLY = [("dependency-update", 2)] * 4 + [("data-work", 3), ("issue-triage", 5), ("trading-report", 6)]


def perform(run):
    work, _, _, _, servers, installs = TASKS[run.task]
    run.emit("run_start", task=run.task, person=run.person, repo=run.slug, harness=run.harness, model=run.model,
             phase="setup", browsing=run.task == "web-research", mcp_servers=list(servers))
    with run.child(f"git clone --depth 50 https://github.com/{run.slug}.git"):
        steps.git(run, run.slug, "upload", run.size(500, 0.3), len(run.repo) * 900000)
    for server in servers:
        if server in steps.MCP_PACKAGES:
            steps.start_server(run, server, steps.MCP_PACKAGES[server])
    run.emit("run_phase", phase="execution")
    if installs:
        steps.install(run)
    for _ in range(min(60, 2 + run.size(7))):
        run.rng.choices([steps.read, steps.search, steps.docs, steps.telemetry], [10, 5, 1.3, 0.7])[0](run)
    if run.rng.random() < 0.1:
        steps.setup_oddity(run)
    run.pause("work")
    work(run)
    run.think()
    steps.telemetry(run)
    run.emit("run_end")
    return run


def month(seed):
    rng, plan = random.Random(seed), []
    activity = {person: rng.lognormvariate(0, 0.55) for person in firm.PEOPLE + [firm.NEWCOMER]}
    for day in range(30):
        for task, hour in NIGHTLY:
            plan.append((task, f"job-{task}", day * 86400 + hour * 3600 + rng.uniform(0, 600)))
        names = [name for name in TASKS if name != "translation" or day >= 14]
        for _ in range(rng.randint(3, 9) if day % 7 > 4 else rng.randint(56, 76)):
            task = rng.choices(names, [TASKS[name][1] for name in names])[0]
            people = TASKS[task][3]
            if day >= 17 and people is firm.PEOPLE:
                people = people + [firm.NEWCOMER]
            person = rng.choices(people, [activity[each] for each in people])[0]
            plan.append((task, person, day * 86400 + rng.triangular(6.5, 20, 12) * 3600))
    plan.sort(key=lambda entry: entry[2])
    return [perform(Run(seed, number, task, person, rng.choice(TASKS[task][2]), clock))
            for number, (task, person, clock) in enumerate(plan)]
