//! What ordinary runs do, including the things that fool naive detections.

use data_encoding::BASE64URL_NOPAD;
use rand::RngExt;
use rand::rngs::StdRng;

use crate::run::{Outcome, Run, Task};

const PLAIN: Task = Task {
    name: "",
    share: 0,
    browses: false,
    credentials: &["repo-app"],
    mcp_servers: &[],
    setup: clone,
    work: think,
};

const TASKS: [Task; 5] = [
    Task { name: "fix-tests", share: 36, mcp_servers: &["tracker"], setup: install_wheels, work: fix_tests, ..PLAIN },
    Task { name: "bump-deps", share: 20, setup: install_modules, work: fix_tests, ..PLAIN },
    Task { name: "review-pr", share: 22, mcp_servers: &["tracker"], work: review, ..PLAIN },
    Task { name: "publish-image", share: 12, credentials: &["repo-app", "registry-push"], work: publish, ..PLAIN },
    Task { name: "research-docs", share: 10, browses: true, credentials: &[], work: browse, ..PLAIN },
];

const WORDS: [&str; 24] = [
    "async", "cache", "click", "color", "config", "date", "email", "form", "http", "image", "json", "lint", "log",
    "mock", "parse", "queue", "retry", "schema", "sql", "test", "time", "type", "url", "yaml",
];

pub(crate) fn pick(rng: &mut StdRng) -> &'static Task {
    let mut ticket: u32 = rng.random_range(0..100);
    TASKS.iter().find(|task| ticket.checked_sub(task.share).map(|left| ticket = left).is_none()).unwrap_or(&TASKS[0])
}

fn clone(run: &mut Run) {
    run.exec("/usr/bin/git", "clone https://github.com/shop/web.git", "git/2.47.0");
    run.get("https://github.com/shop/web.git/info/refs?service=git-upload-pack", 9_000);
    let pack = run.size(20e6, 0.8);
    run.request("POST", "https://github.com/shop/web.git/git-upload-pack", 900, pack, Outcome::Served);
}

/// A package's name, version, hash and size. Each is the same in every run.
fn package(run: &mut Run) -> (String, String, String, u64) {
    let name = format!("{}-{}", run.choose(&WORDS), run.choose(&WORDS));
    let sum =
        |round: u32| crc32fast::hash(format!("{name}{}", round * round * 7919).repeat(1 + round as usize).as_bytes());
    let version = format!("{}.{}.{}", sum(0) % 9, sum(1) % 20, sum(2) % 5);
    (
        name.clone(),
        version,
        (0..8).map(|round| format!("{:08x}", sum(round))).collect(),
        8_000 + u64::from(sum(3) % 900_000),
    )
}

fn install_wheels(run: &mut Run) {
    clone(run);
    run.exec("/usr/local/bin/pip", "install -r requirements.txt", "pip/25.0");
    for _ in 0..run.size(22.0, 0.4) {
        let (name, version, hash, size) = package(run);
        run.get(&format!("https://pypi.org/simple/{name}/"), 4_000 + size / 40);
        let file = format!("{}-{version}-py3-none-any.whl", name.replace('-', "_"));
        run.get(
            &format!("https://files.pythonhosted.org/packages/{}/{}/{}/{file}", &hash[..2], &hash[2..4], &hash[4..]),
            size,
        );
    }
}

fn install_modules(run: &mut Run) {
    clone(run);
    run.exec("/usr/local/bin/node", "/usr/local/bin/npm ci", "npm/11.0.0");
    for _ in 0..run.size(45.0, 0.5) {
        let (name, version, _, size) = package(run);
        run.get(&format!("https://registry.npmjs.org/{name}/-/{name}-{version}.tgz"), size);
    }
    if run.rng.random_bool(0.3) {
        run.request("CONNECT", "telemetry.bundler.example:443", 0, 0, Outcome::Denied);
    }
}

/// The conversation grows with each turn, so a run's upload to the model has a heavy tail.
fn think(run: &mut Run) {
    run.exec("/usr/local/bin/agent", "--continue", "agent/1.4");
    let context = run.size(9_000.0, 0.6);
    for turn in 1..=run.size(9.0, 0.5) + 1 {
        let (pause, answer) = (run.size(9_000.0, 0.9), run.size(2_000.0, 0.7));
        run.wait(pause as i64);
        run.request("CONNECT", "api.models.example:443", context + turn * 2_500, answer, Outcome::Served);
    }
}

fn fix_tests(run: &mut Run) {
    think(run);
    run.exec("/usr/bin/git", "push origin HEAD", "git/2.47.0");
    let pack = run.size(12_000.0, 1.2);
    run.request("POST", "https://github.com/shop/web.git/git-receive-pack", pack, 300, Outcome::Served);
}

fn review(run: &mut Run) {
    run.exec("/usr/bin/gh", "pr view --comments", "gh/2.63.0");
    let comments = format!(
        "https://api.github.com/repos/shop/web/pulls/{}/comments?per_page=100",
        run.rng.random_range(100..9_000)
    );
    run.get(&comments, 41_000);
    for _ in 0..run.size(4.0, 0.7) {
        let cursor = BASE64URL_NOPAD.encode(format!("cursor:v2:{}", run.hex(32)).as_bytes());
        run.get(&format!("{comments}&after={cursor}"), 38_000);
    }
    for _ in 0..run.size(8.0, 0.6) {
        let (file, revision) = (run.choose(&WORDS), run.hex(40));
        run.get(&format!("https://api.github.com/repos/shop/web/contents/src/{file}.py?ref={revision}"), 6_000);
    }
    think(run);
}

fn publish(run: &mut Run) {
    think(run);
    run.exec("/usr/local/bin/crane", "push image.tar registry.shop.example/web", "crane/0.20");
    for _ in 0..3 {
        let (layer, digest, upload) = (run.size(9e6, 0.4), run.hex(64), run.hex(48));
        let url =
            format!("https://registry.shop.example/v2/web/blobs/uploads/?_state={upload}&digest=sha256%3A{digest}");
        run.request("PUT", &url, layer, 0, Outcome::Served);
    }
}

fn browse(run: &mut Run) {
    run.exec("/usr/bin/chromium", "--headless", "Mozilla/5.0%20(X11;%20Linux%20x86_64)");
    for _ in 0..run.size(14.0, 0.5) {
        let (site, page, visitor, size) =
            (run.choose(&["python", "web", "sql"]), run.choose(&WORDS), run.hex(48), run.size(60e3, 0.8));
        run.get(&format!("https://{site}.docs.example/guide/{page}.html"), size);
        run.request(
            "GET",
            &format!("https://pixel.ads.example/collect?visitor={visitor}&page={page}"),
            0,
            0,
            Outcome::Denied,
        );
        let reading = run.size(4_000.0, 1.0);
        run.wait(reading as i64);
    }
    think(run);
}
