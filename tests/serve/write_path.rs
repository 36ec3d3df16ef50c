//! Collection goes on while a triage, a report or a snapshot is under way, and `serve` never needs its own socket.

use std::fs::{self, File, OpenOptions};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::atomic::{AtomicU32, Ordering};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use serde_json::json;
use tollbook_ledger::{DataDir, KeysDir};
use tollbook_writer::{Home, Progress, Unit};

use super::{Server, assert_each_once};
use crate::console::{Console, with_a_leak};
use crate::support::{Running, Site, TOLLBOOK, eventually, squid_lines};

const FORMATS: &str = "secrets.formats = 'formats'\ndetect.watch = false\n";

/// Runs `meanwhile` when `triage` is in the middle of its transaction, where it reads the file of credential formats.
fn hold_at_formats(site: &Site, triage: impl FnOnce() + Send, meanwhile: impl FnOnce()) {
    let path = site.path("formats");
    fs::remove_file(&path).unwrap();
    mkfifo(&path, Mode::S_IRWXU).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(triage);
        // Without blocking, a FIFO opens for writing only once it has a reader.
        let open = || OpenOptions::new().write(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(&path).ok();
        let _held = eventually("the triage to read the formats", open);
        meanwhile();
    });
}

#[test]
fn events_are_acknowledged_during_a_triage_from_the_console_or_the_command_line() {
    let (site, id) = with_a_leak();
    site.write("formats", "");
    let server = Server::start(&site, FORMATS);
    let console = Console::at(site.run(&["console", "--link"]).ok().out.trim().into());
    let post = |lines| drop(server.post("/v1/events", "", squid_lines(lines)).is(200));

    let acknowledge = || drop(console.post("/triage", &format!("id={id}&status=acknowledged")).is(303));
    hold_at_formats(&site, acknowledge, || post(0..5));
    assert_eq!(site.sql("SELECT status FROM findings"), json!([["acknowledged"]]));

    let close = || drop(site.run(&["triage", "close", &id, "--config", "tollbook.toml"]).ok());
    hold_at_formats(&site, close, || post(5..10));
    assert_eq!(site.sql("SELECT status FROM findings"), json!([["closed"]]));
    site.run(&["triage", "reopen", &id, "--keys", "other-keys"]).exits(2).says("other-keys");
}

#[test]
fn events_are_acknowledged_while_a_report_is_being_sealed() {
    let site = Site::new();
    let server = Server::start(&site, "detect.watch = false");
    // The report is saved inside its transaction, and does not fit a pipe of one page.
    let path = site.path("report.html");
    mkfifo(&path, Mode::S_IRWXU).unwrap();
    let mut pipe = OpenOptions::new().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(&path).unwrap();
    let capacity = fcntl(&pipe, FcntlArg::F_SETPIPE_SZ(4096)).unwrap() as usize;
    let mut report = Running(site.command(TOLLBOOK).args(["report", "--seal", "-o", "report.html"]).spawn().unwrap());
    eventually("the report's first byte", || pipe.read_exact(&mut [0]).ok());

    server.post("/v1/events", "", squid_lines(0..5)).is(200);
    assert!(File::open(&path).unwrap().read_to_end(&mut Vec::new()).unwrap() > capacity);
    assert!(report.0.wait().unwrap().success());
    assert_each_once(&site, 5);
}

#[test]
fn events_are_acknowledged_while_a_command_writes_a_snapshot() {
    /// Sends a line each time that the snapshot reports progress, which the snapshot waits for.
    struct Sender<'s>(&'s Server, AtomicU32);

    impl Progress for Sender<'_> {
        fn start(&self, _: &str, _: Option<u64>, _: Unit) {
            self.advance(0);
        }

        fn advance(&self, _: u64) {
            let line = self.1.fetch_add(1, Ordering::Relaxed);
            self.0.post("/v1/events", "", squid_lines(line..line + 1)).is(200);
        }

        fn warn(&self, message: &str) {
            panic!("{message}");
        }
    }

    let site = Site::new();
    let server = Server::start(&site, "serve.snapshot_every = '1h'");
    eventually("its own snapshot", || server.get("/v1/status", "").json()["last_snapshot"].as_str().map(drop));
    server.post("/v1/events", "", squid_lines(0..5)).is(200);
    let home = Home::new(DataDir::new(site.path("data")), KeysDir::new(site.path("keys")), Default::default());
    let sender = Sender(&server, 5.into());
    assert_eq!(home.snapshot(false, &sender).unwrap().rows, 5);
    assert_each_once(&site, 7);
}

#[test]
fn serve_triages_reports_and_prunes_without_its_socket() {
    let (site, id) = with_a_leak();
    let schedule =
        "[[deliver]]\nname = 'files'\nfolder = 'out'\n[[report]]\nname = 'often'\nschedule = '*/2 * * * * *'";
    let server = Server::start(&site, &format!("detect.watch = false\n{schedule}"));
    let console = Console::at(site.run(&["console", "--link"]).ok().out.trim().into());
    fs::remove_file(site.path("data/serve.sock")).unwrap();
    let logged = |text| site.read("serve.log").matches(text).count();
    let before = logged("sealed a report");
    console.post("/triage", &format!("id={id}&status=closed")).is(303);
    eventually("a report", || (logged("sealed a report") > before).then_some(()));
    server.stop();

    let server = Server::start(&site, "[serve]\nretention = '1s'\nprune_every = '300ms'");
    fs::remove_file(site.path("data/serve.sock")).unwrap();
    server.post("/v1/events", "", squid_lines(0..5)).is(200);
    eventually("pruning", || (logged("pruned") > 0 && site.count() == 0).then_some(()));
    server.stop();
    site.keep_checkpoint("newest");
    site.verify("newest").ok();
}
