//! The README, and the first hours. `.ci/full` runs their installs.

use serde_json::json;

use super::page::shell;
use super::{FINDING, Page, SQUID_LOG, a_finding, blocks, site_with_logs};
use crate::as_of;
use crate::fleet::port;
use crate::support::{Ran, Site, at, copy_tree, eventually, lines, squid_lines, token};

#[test]
fn the_readme_goes_from_a_log_to_an_intact_ledger() {
    let site = site_with_logs();
    let mut page = Page::open(&site, "README.md");
    // `demo::` runs the first, and this is the second.
    ["cargo run", "cargo test", "cargo install"].iter().for_each(|command| page.skip(command));
    with_agent(&site, &mut page).through("run exec").says("tollbook connect claude-code");
    page.through("tollbook detect").says("query_exfiltration");
    page.through("tollbook verify").says("INTACT");
    // The page on scaling has this too.
    page.skip("tollbook detect --dir s3");
}

/// Gives the reader a transcript, and a `claude` that does nothing. `agents::` runs the real one.
fn with_agent<'p, 's>(site: &Site, page: &'p mut Page<'s>) -> &'p mut Page<'s> {
    let call = json!({"type": "tool_use", "id": "c1", "name": "Bash", "input": {"command": "ls"}});
    let line = json!({"type": "assistant", "sessionId": "talk", "uuid": "u1", "timestamp": at(0), "message": {"content": [call]}});
    site.write(".claude/projects/shop/talk.jsonl", lines([line]));
    std::os::unix::fs::symlink("/bin/true", site.path("claude")).unwrap();
    page.with("-- claude", "-- ./claude")
}

#[test]
fn an_agents_user_reads_its_transcripts_records_a_run_and_sets_a_gate() {
    let site = Site::empty();
    site.write("deploy.key", &token(1)[4..]);
    let mut page = Page::open(&site, "docs/guide-agents.md");
    with_agent(&site, &mut page).through("tollbook sql").says("Bash");
    page.through("tollbook detect").says("Coverage");
    page.through("hunt timeline").says("claude-hooks.json");
    page.through("--fail-on").says("checkpoint");

    let mut page = Page::open(&site, "docs/hooks.md");
    page.through("claude-code").says("PreToolUse");
    page.through("codex").says("127.0.0.1:4318/v1/logs");
}

#[test]
fn an_analyst_confirms_a_finding_and_a_reviewer_checks_what_they_hand_over() {
    let site = site_with_logs();
    let mut analyst = Page::open(&site, "docs/guide-analyst.md");
    analyst.with(" runs.jsonl", " logs/runs.jsonl").through("--dry-run").says("squid");
    analyst.through("tollbook detect").says("Coverage");
    analyst.through("tollbook changes").says("New findings");
    analyst.through("tollbook findings").says("query_exfiltration");
    let finding = site.json(&["finding", &a_finding(&site), "--dir", "tollbook-data"]).remove(0);
    let [run, person] = ["actor", "person"].map(|name| finding[name].as_str().unwrap());
    analyst.with(FINDING, a_finding(&site)).with("run-4711", run);
    analyst.through("tollbook finding").says(&format!("tollbook run credentials {run}"));
    analyst.through("run show").says(person);
    analyst.through("tollbook host").says("first seen");
    analyst.through("tollbook sql").says(person);
    analyst.through("run credentials").says("Rotate now");
    analyst.through("tollbook report");
    assert!(site.read("report.html").contains("confirmed"));
    analyst.through("tollbook console");

    let ended = "SELECT min(run_id) AS id FROM declared_runs WHERE ended IS NOT NULL";
    let evidence = format!(
        "tollbook checkpoint > today.checkpoint && tollbook evidence --finding {} -o incident.json && \
         tollbook evidence --run $(tollbook sql '{ended}' --format csv | tail -n 1) --checkpoint today.checkpoint -o run.json",
        a_finding(&site)
    );
    analyst.run(&evidence).ok();

    let desk = Site::empty();
    copy_tree(&site.path("tollbook-data"), &desk.path("copy"));
    ["ledger.vkey", "incident.json", "run.json", "today.checkpoint"]
        .iter()
        .for_each(|name| desk.write(name, site.read(name)));
    desk.write("march.checkpoint", site.read("today.checkpoint"));
    let mut reviewer = Page::open(&desk, "docs/guide-reviewer.md");
    reviewer.skip("cargo install");
    reviewer.through("tollbook-verify copy").says("INTACT");
    reviewer.through("tollbook-verify changed").says("DAMAGED").says("exit status 1");
    assert!(!reviewer.through("incident.json").says("PROVED").out.contains("did not make up"));
    reviewer.through("--require-complete").says("COMPLETE up to");
    reviewer.through("run.checkpoint --deep").says("INTACT").says("bears out");
    reviewer.through("--remember").says("INTACT");
    assert_eq!(desk.read("last.checkpoint"), desk.read("march.checkpoint"));
}

#[test]
fn the_reviewers_guide_exposes_each_way_of_changing_what_a_checkpoint_means() {
    let site = as_of::reviewed();
    as_of::backdate_a_run(&site);
    as_of::backdate_a_policy(&site);
    let review = || {
        let desk = Site::empty();
        copy_tree(&site.path("data"), &desk.path("copy"));
        desk.write("ledger.vkey", site.read("vkey"));
        desk.write("march.checkpoint", site.read("kept"));
        move |command: &str| {
            let block = blocks("docs/guide-reviewer.md", "sh").into_iter().find(|block| block.contains(command));
            Ran::from(shell(&desk, &block.unwrap()).output().unwrap()).ok()
        }
    };
    let typed = review();
    typed("tollbook-verify copy").says(r#"run "decoy" has records dated back"#).says("policy version 2 is backdated");
    typed("tollbook verify").says(r#"run "guilty" loses 2 events"#).says("mallory");
    assert!(!typed("--as-of").says("guilty").says("24000000").out.contains("decoy"));

    as_of::supersede(&site);
    let typed = review();
    for verifier in ["tollbook-verify copy", "tollbook verify"] {
        typed(verifier).says("but CHANGED").says("a supersession takes 4 events");
    }
    typed("--as-of").says("guilty").says("24000000");
}

#[test]
fn the_reviewers_guide_exposes_records_taken_out_of_evidence_and_a_false_commitment() {
    let (site, desk) = (crate::evidence::commitments::site_with_a_lie(), Site::empty());
    copy_tree(&site.path("data"), &desk.path("copy"));
    desk.write("ledger.vkey", site.read("vkey"));
    ["march.checkpoint", "today.checkpoint"].iter().for_each(|name| desk.write(name, site.read("kept")));
    let typed = |command: &str| {
        let block = blocks("docs/guide-reviewer.md", "sh").into_iter().find(|block| block.contains(command));
        Ran::from(shell(&desk, &block.unwrap()).output().unwrap())
    };
    let mut cut: serde_json::Value = serde_json::from_str(&site.read("lie.json")).unwrap();
    cut["blocks"].as_array_mut().unwrap().pop();
    desk.write("run.json", cut.to_string());
    typed("--require-complete").exits(1).says("DAMAGED");
    cut.as_object_mut().unwrap().remove("completeness");
    cut["format"] = "tollbook-evidence/1".into();
    desk.write("run.json", cut.to_string());
    typed("--require-complete").exits(1).says("FAILED");

    desk.write("run.json", site.read("lie.json"));
    typed("--require-complete").ok();
    typed("run.checkpoint --deep").exits(1).says("is false");
}

#[test]
fn an_operator_serves_backs_up_recovers_and_upgrades() {
    let site = Site::empty();
    site.write(SQUID_LOG, squid_lines(0..25));
    let mut page = Page::open(&site, "docs/guide-operator.md");
    // `.ci/full package installs` tries these ways to install.
    ["sha256sum", "sudo apt", "sudo tar", "podman load", "podman run", "cargo install"]
        .iter()
        .for_each(|it| page.skip(it));
    page.with("tollbook serve", format!("tollbook serve --listen {}", port())).through("tollbook init");
    let completed = "source .local/share/bash-completion/completions/tollbook; COMP_WORDS=(tollbook policy le); COMP_CWORD=2; \
                     _tollbook tollbook le policy; echo ${COMPREPLY[*]}";
    assert_eq!(page.run(completed).ok().out, "learn\n");
    assert!(site.read(".local/share/man/man1/tollbook-policy-learn.1").contains("Example"));
    assert!(site.read(".local/share/man/man1/tollbook-serve.1").contains(env!("CARGO_PKG_VERSION")));

    site.write("tollbook-data/tollbook.toml", page.filled_in(&blocks("docs/guide-operator.md", "toml")[0]));
    page.through("tollbook serve");
    eventually("the log to be sealed", || page.run("tollbook status").out.contains("25").then_some(()));
    page.through("--link").says("http://127.0.0.1");
    page.through("tollbook verify --dir backup").says("INTACT");
    page.through("GROUP BY origin").says("sandboxes   ┆       25").says("sandboxes-2 ┆        1");
    assert!(site.read("ledger-2.vkey").starts_with("audit.example.com/sandboxes-2+"));
    page.stop_servers();
    page.through("--deep").says("INTACT");
}

#[test]
fn a_user_of_agents_reads_their_transcripts() {
    let site = Site::empty();
    crate::transcripts::write_agent_folders(&site);
    let mut page = Page::open(&site, "docs/agent-records.md");
    page.through("FROM runs").says("gemini-cli");
    page.through("FROM events").says("make test");
}
