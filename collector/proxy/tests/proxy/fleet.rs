//! The proxy that sandboxes share.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};

use tollbook_proxy::{FleetKey, FleetProxy, FleetSettings};
use tollbook_schemas::{Event, SecretClass, Verdict};
use tollbook_secrets::{Formats, Registered, Scanner};

use crate::site::Site;
use crate::support::*;

struct Fleet {
    site: Site,
    proxy: FleetProxy,
    keys: tempfile::TempDir,
    events: Receiver<Event<'static>>,
}

impl Fleet {
    fn start(change: impl FnOnce(&mut FleetSettings)) -> Self {
        let site = Site::start(&[], |request| {
            let reply =
                hyper::Response::builder().header("location", format!("/next?c=after-{}", &request.uri().path()[1..]));
            reply.body(Default::default()).unwrap()
        });
        let keys = tempfile::tempdir().unwrap();
        let mut settings = FleetSettings {
            listen: "127.0.0.1:0".parse().unwrap(),
            key: FleetKey::open(keys.path()).unwrap(),
            next_proxy: None,
            allow_private: vec!["127.0.0.1".to_owned().try_into().unwrap()],
            tunnelled: Vec::new(),
            variables: [("SSL_CERT_FILE".into(), site.authority.clone().into())].into(),
            scanner: Arc::new(|| SCANNER.clone()),
        };
        change(&mut settings);
        let (sender, events) = channel();
        let proxy = FleetProxy::start(settings, move |event| drop(sender.send(event))).unwrap();
        let certificates = FleetKey::open(keys.path()).unwrap().certificates(&Default::default()).unwrap();
        std::fs::write(keys.path().join("bundle.pem"), certificates).unwrap();
        Self { site, proxy, keys, events }
    }

    fn access(&self, run_id: &str) -> Access {
        let (key, bundle) = (FleetKey::open(self.keys.path()).unwrap(), self.keys.path().join("bundle.pem"));
        Access::from_variables(key.environment(run_id, &self.proxy.address().to_string(), &bundle))
    }

    fn send(&self, access: &Access, target: &str, body: &[u8]) -> Event<'static> {
        let stream = secure(access.tunnel(&format!("localhost:{}", self.site.port)), "localhost", &access.bundle);
        exchange(stream, &format!("POST {target} HTTP/1.1\r\nHost: localhost\r\n"), body);
        self.events.recv().unwrap()
    }
}

#[test]
fn each_run_is_its_own_proxy_user_with_its_own_values_and_cannot_pass_for_another() {
    let fleet = Fleet::start(|_| ());
    let [first, second] = ["r1", "r2"].map(|run| fleet.access(run));
    assert_eq!(fleet.send(&first, "/start", b"").status, Some(200));
    for (access, user, from_reply) in [(&second, "r2", ""), (&first, "r1", "query:c")] {
        let event = fleet.send(access, "/next?c=after-start", b"");
        assert_eq!([event.proxy_user.unwrap(), event.from_reply.unwrap()], [user, from_reply]);
    }
    let forged = Access { credentials: first.credentials.replace("r1:", "r2:"), ..first };
    assert!(forged.get(&format!("http://localhost:{}/", fleet.site.port)).starts_with("HTTP/1.1 407"));
    let key = fleet.keys.path().join("proxy-authority.key");
    assert_eq!(key.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_run_whose_values_were_forgotten_has_none_explained_again() {
    let fleet = Fleet::start(|_| ());
    let from_reply = |run: &str| {
        fleet.access(run).get(&format!("http://127.0.0.1:{}/", fleet.site.port));
        fleet.events.recv().unwrap().from_reply
    };
    (0..100).for_each(|number| assert!(from_reply(&format!("r{number}")).is_some()));
    assert_eq!((from_reply("r0"), from_reply("r99")), (None, Some("".into())));
}

#[test]
fn loopback_is_refused_after_resolving_by_every_way_in_unless_it_is_listed() {
    let fleet = Fleet::start(|settings| {
        settings.allow_private.clear();
        settings.tunnelled = vec!["127.0.0.1".parse().unwrap()];
    });
    let (access, port) = (fleet.access("r1"), fleet.site.port);
    for host in ["localhost", "127.0.0.1", "2130706433", "[::ffff:127.0.0.1]"] {
        assert!(access.get(&format!("http://{host}:{port}/")).contains("allow_private"), "{host}");
        for opening in ["GET / HTTP/1.1\r\n", "not HTTP\r\n"] {
            exchange(access.tunnel(&format!("{host}:{port}")), opening, b"");
        }
        assert!(fleet.events.iter().take(3).all(|event| event.verdict == Some(Verdict::Denied)), "{host}");
    }
    assert_eq!(fleet.send(&access, "/", b"").verdict, Some(Verdict::Denied));
    assert!(fleet.site.take_request().is_none());
}

#[test]
fn with_a_next_proxy_nothing_goes_around_it_not_even_to_loopback() {
    let (next, asked) = once(|mut stream| {
        assert!(read_until(&mut stream, "\r\n\r\n").starts_with("CONNECT localhost:"));
        stream.write_all(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n").unwrap();
    });
    let fleet = Fleet::start(|settings| settings.next_proxy = Some(format!("http://{next}")));
    let access = fleet.access("r1");
    assert_eq!(fleet.send(&access, "/", b"").verdict, Some(Verdict::Denied));
    asked.join().unwrap();
    // The next proxy is now down.
    assert_eq!(fleet.send(&access, "/", b"").verdict, Some(Verdict::Error));
    assert!(fleet.site.take_request().is_none());
}

#[test]
fn a_secret_is_found_in_a_body_that_was_clean_before_it_was_registered() {
    let current = Arc::new(Mutex::new(SCANNER.clone()));
    let shared = current.clone();
    let fleet = Fleet::start(|settings| settings.scanner = Arc::new(move || shared.lock().unwrap().clone()));
    let (access, secret) = (fleet.access("r1"), &token("canary")[4..]);
    let body = format!("{secret} {}", "and more words ".repeat(10_000));
    assert_eq!(fleet.send(&access, "/", body.as_bytes()).secrets, []);
    let registered = Registered::new(
        "canary",
        secret.as_bytes(),
        SecretClass::Registered,
        Vec::new(),
        SCANNER.key(),
        &Formats::load("").unwrap(),
    );
    let scanner = Scanner::new(SCANNER.key().clone(), Formats::load("").unwrap(), vec![registered.unwrap()]);
    *current.lock().unwrap() = scanner.unwrap().into();
    for _ in 0..2 {
        assert_eq!(fleet.send(&access, "/", body.as_bytes()).secrets[0].kind, "canary");
    }
}
