"""Uses the demo's console as an analyst would, given its sign-in link and the binary. Downloads go to the working folder."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from datetime import datetime, timezone

from playwright.sync_api import expect, sync_playwright

FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
         "--disable-component-update", "--disable-sync"]
PATIENCE_MS = 120_000
PHONE_WIDTH = 390

link, tollbook = sys.argv[1:]
origin, token = link.split("/sign-in#token=")
faults = []


def download(page, control, name):
    with page.expect_download() as started:
        control.click()
    started.value.save_as(name)


@contextmanager
def refused(status):
    """The browser logs a refusal as an error. This one is expected."""
    yield
    faults.remove(next(fault for fault in faults if f"status of {status}" in fault))


def settle(page, heading):
    expect(page.locator("h1")).to_contain_text(heading)
    page.wait_for_load_state()
    expect(page.locator("[data-pending]")).to_have_count(0)
    expect(page.locator(".notice.bad:visible")).to_have_count(0)


def investigate(page):
    page.locator("#count-high").click()
    page.locator("tr", has_text="search.docs.example").get_by_role("link", name="query_exfiltration").click()
    settle(page, "query_exfiltration")
    expect(page.locator("#normal")).to_contain_text("earlier runs of review-pr")
    finding = page.url

    page.get_by_role("link", name="Show in the timeline").click()
    settle(page, "Run run-")
    expect(page.locator("tr.cited:target")).to_contain_text("search.docs.example")
    for layer in [".proxy", ":is(.ebpf, .vmm)"]:
        expect(page.locator(f"#timeline .layer{layer}").first).to_be_visible()
    download(page, page.get_by_role("link", name="Download evidence"), "run.json")

    page.get_by_role("link", name="query_exfiltration").click()
    page.get_by_role("link", name="Suppress…").click()
    settle(page, "Suppress")
    expect(page.get_by_role("heading", name="It would hide 1 open finding")).to_be_visible()
    page.get_by_label("Reason").fill("a drill")
    page.get_by_role("button", name="Suppress", exact=True).click()
    expect(page).to_have_url(finding)
    expect(page.locator("#status")).to_have_text("suppressed")
    download(page, page.get_by_role("link", name="Download evidence"), "finding.json")


def triage_by_keyboard(page):
    page.goto(origin + "/")
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to the content")).to_be_focused()
    page.keyboard.type("gf")
    settle(page, "Findings")
    page.keyboard.type("/direct_ip\n")
    expect(page).to_have_url(origin + "/findings?q=direct_ip")
    settle(page, "Findings 1")
    page.keyboard.type("jxnlooking")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("td .tag")).to_have_text("acknowledged")
    page.keyboard.type("j")
    for _link in ["host", "person", "repository", "run"]:
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    settle(page, "Run run-")
    expect(page.locator("#timeline tr", has_text="tools-cdn").filter(has=page.locator(".layer.proxy"))).to_contain_text("curl")


def query(page):
    page.goto(origin + "/sql")
    page.get_by_label("Query").fill("SELECT max(value % 7) FROM range(1000000000000000)")
    with page.expect_request(re.compile("range")):
        page.keyboard.press("Control+Enter")
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#progress")).to_have_text("Cancelled.")
    page.get_by_label("Query").fill("SELECT DISTINCT layer FROM events ORDER BY 1")
    page.get_by_role("button", name="Run", exact=True).click()
    expect(page.locator("#result td")).to_have_text(["ebpf", "proxy", "vmm"])
    page.reload()
    expect(page.locator("#result td")).to_have_count(3)
    download(page, page.get_by_role("button", name="Download CSV"), "query.csv")


def fail_a_download(page):
    page.get_by_label("Query").fill("SELECT nothing FROM events")
    with refused(400):
        page.get_by_role("button", name="Download CSV").click()
        expect(page.locator("#result [role=alert]")).to_contain_text("nothing")
    expect(page.get_by_label("Query")).to_have_value("SELECT nothing FROM events")


def outlast_a_sign_in(page):
    page.goto(origin + "/findings?q=metadata_access")
    page.get_by_label("Select all").check()
    page.get_by_label("Note").fill("typed before lunch")
    page.context.clear_cookies()
    with refused(401):
        page.get_by_role("button", name="Confirm").click()
        expect(page.get_by_role("alert")).to_contain_text("nothing was recorded")
    page.goto(link)
    expect(page).to_have_url(origin + "/findings?q=metadata_access")
    expect(page.get_by_label("Note")).to_have_value("typed before lunch")
    page.get_by_role("button", name="Confirm").click()
    expect(page.locator(".notice.done")).to_have_text("Confirmed 1 finding.")
    expect(page).to_have_url(origin + "/findings?q=metadata_access")


def wait_on_the_overview(page):
    page.goto(origin + "/")
    settle(page, "Overview")
    run = lambda *arguments, **more: subprocess.run([tollbook, "--dir", "tollbook-demo/data", "--keys", "tollbook-demo/keys", *arguments], check=True, **more)
    event = {"time": datetime.now(timezone.utc).isoformat(), "kind": "http", "run_id": "latecomer", "url": "http://metadata.google.internal/"}
    run("ingest", "-", "--no-snapshot", input=json.dumps(event).encode() + b"\n")
    run("detect", "--rule", "metadata_access")
    expect(page.locator("#attention tbody tr").first).to_contain_text("latecomer")


def read_on_a_phone(page):
    wide = page.viewport_size
    page.set_viewport_size({"width": PHONE_WIDTH, "height": 800})
    for path in ["/", "/findings", "/suppressions"]:
        page.goto(origin + path)
        edges = page.locator(".summary").evaluate_all("all => all.map(it => it.getBoundingClientRect().right)")
        assert edges and max(edges) <= PHONE_WIDTH, (path, edges)
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH, path
    page.set_viewport_size(wide)


def look_round(page):
    for name, heading in [("SQL", "SQL"), ("Runs", "Runs"), ("Suppressions", "Suppressions 1"), ("Health", "health"), ("Tasks", "Tasks")]:
        page.get_by_role("navigation", name="Sections").get_by_role("link", name=name).click()
        settle(page, heading)
    page.get_by_role("link", name="fix-tests").click()
    settle(page, "fix-tests")
    expect(page.locator(".diff")).to_contain_text("− allow *.amazonaws.com")

    background = lambda: page.evaluate("getComputedStyle(document.body).backgroundColor")
    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light
    page.get_by_role("button", name="Theme").click()
    page.reload()
    assert background() == light


with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium") or "chromium", args=FLAGS)
    page = browser.new_page(color_scheme="light")
    page.set_default_timeout(PATIENCE_MS)
    expect.set_options(timeout=PATIENCE_MS)
    # A breach of the content security policy is logged as an error.
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("request", lambda request: request.url.removeprefix("blob:").startswith(origin + "/") or faults.append(request.url))

    page.goto(link)
    settle(page, "Overview")
    assert page.url == origin + "/" and token not in str(page.context.cookies())
    for step in [investigate, triage_by_keyboard, query, fail_a_download, outlast_a_sign_in, read_on_a_phone, look_round, wait_on_the_overview]:
        step(page)
    assert not faults, faults

    with page.expect_console_message(lambda message: "Content Security Policy" in message.text):
        page.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran = 1'}))")
    assert faults and page.evaluate("window.ran") is None, "a breach would have gone unnoticed"
    browser.close()
