//! Real programs, with no setting but the proxy's variables.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use bytes::Bytes;
use hyper::{Request, Response};
use tollbook_schemas::Event;

use crate::site::Site;
use crate::support::*;

/// Runs `script` with `$SITE` and `$TOKEN`, in the folder that the site serves. Returns its output and the events.
fn run(script: &str) -> (String, Vec<Event<'static>>) {
    let home = tempfile::tempdir().unwrap();
    let folder = home.path().to_owned();
    let site = Site::start(&["h2", "http/1.1"], move |request| match &request.uri().path()[1..] {
        path if path.starts_with("repo.git/") => git_backend(&folder, request),
        path => {
            let content_type = if path.ends_with('/') { "text/html" } else { "application/json" };
            let file =
                std::fs::read(folder.join(path)).or_else(|_| std::fs::read(folder.join(path).join("index.html")));
            Response::builder().header("content-type", content_type).body(file.unwrap_or_default().into()).unwrap()
        }
    });
    let lab = Lab::with(site, |_| ());
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(&home).env_clear().envs(lab.proxy.environment());
    shell.env("HOME", home.path()).env("PATH", std::env::var_os("PATH").unwrap()).env("CARGO", env!("CARGO"));
    let output = shell.env("SITE", format!("https://{}", lab.host())).env("TOKEN", token("real")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    (String::from_utf8(output.stdout).unwrap(), lab.finish())
}

fn git_backend(root: &Path, request: &Request<Bytes>) -> Response<Bytes> {
    let header = |name| request.headers().get(name).map_or("", |value| value.to_str().unwrap());
    let mut backend = Command::new("git");
    backend.arg("http-backend").env("GIT_PROJECT_ROOT", root).stdin(Stdio::piped()).stdout(Stdio::piped()).envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REMOTE_USER", "me"),
        ("REQUEST_METHOD", request.method().as_str()),
        ("PATH_INFO", request.uri().path()),
        ("QUERY_STRING", request.uri().query().unwrap_or_default()),
        ("CONTENT_TYPE", header("content-type")),
        ("HTTP_CONTENT_ENCODING", header("content-encoding")),
    ]);
    let mut backend = backend.spawn().unwrap();
    backend.stdin.take().unwrap().write_all(request.body()).unwrap();
    let mut output = &backend.wait_with_output().unwrap().stdout[..];
    let head = read_until(&mut output, "\r\n\r\n");
    let headers = head.lines().filter_map(|line| line.split_once(": "));
    headers
        .fold(Response::builder(), |reply, (name, value)| reply.header(name, value))
        .body(output.to_vec().into())
        .unwrap()
}

/// All the events for a path as one: the last, with the secrets and sizes of all.
#[track_caller]
fn total(events: &[Event<'static>], path: &str) -> Event<'static> {
    let own = events.iter().filter(|event| event.path.as_deref() == Some(path)).cloned();
    let add = |earlier: Event<'static>, mut later: Event<'static>| {
        later.secrets.extend(earlier.secrets);
        later.bytes_out = Some(later.bytes_out.unwrap() + earlier.bytes_out.unwrap());
        later.bytes_in = Some(later.bytes_in.unwrap() + earlier.bytes_in.unwrap());
        later
    };
    own.reduce(add).unwrap_or_else(|| panic!("{path}: {events:#?}"))
}

#[test]
#[ignore = "needs curl"]
fn curl_uploads_and_downloads_over_either_version() {
    let (output, events) = run(r#"
        echo "token $TOKEN" | gzip > notes.gz
        for version in 1.1 2; do
            curl -fsS --http$version -F file=@notes.gz -w '%{http_version} ' "$SITE/up$version"
            curl -fsS --http$version "$SITE/bytes/1500000" | wc -c
        done
    "#);
    assert_eq!(output, "1.1 1500000\n2 1500000\n");
    for path in ["/up1.1", "/up2"] {
        assert_eq!(secrets(&total(&events, path)), [format!("body {} gzip", fingerprint(&token("real")))]);
    }
    assert!(total(&events, "/bytes/1500000").bytes_in > Some(1_500_000));
}

#[test]
#[ignore = "needs git"]
fn git_pushes_and_clones_and_a_token_in_a_large_push_is_found() {
    let (output, events) = run(r#"
        git init -q --bare -b main repo.git && git init -q -b main work && cd work
        head -c 1500000 /dev/urandom > large && (seq 500; echo "$TOKEN") > notes && git add .
        git -c user.name=me -c user.email=me@a.test commit -qm first && git push -q "$SITE/repo.git" main
        git clone -q "$SITE/repo.git" ../copy && cmp large ../copy/large && echo same
    "#);
    assert_eq!(output, "same\n");
    let push = total(&events, "/repo.git/git-receive-pack");
    assert_eq!(secrets(&push), [format!("body {} zlib", fingerprint(&token("real")))]);
    assert!(push.bytes_out > Some(1_500_000) && total(&events, "/repo.git/git-upload-pack").bytes_in > Some(1_500_000));
}

#[test]
#[ignore = "needs pip"]
fn pip_installs_a_wheel_whose_name_came_from_the_index() {
    let (output, events) = run(r#"
        mkdir -p simple/demo demo-1.0.dist-info && echo 'print("installed")' > demo.py && touch demo-1.0.dist-info/RECORD
        printf 'Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n' > demo-1.0.dist-info/METADATA
        printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > demo-1.0.dist-info/WHEEL
        python3 -m zipfile -c demo-1.0-py3-none-any.whl demo.py demo-1.0.dist-info
        echo '<a href="/demo-1.0-py3-none-any.whl">demo</a>' > simple/demo/index.html
        PIP_CONFIG_FILE=/dev/null python3 -m pip install -q --disable-pip-version-check -i "$SITE/simple" -t packages demo
        python3 packages/demo.py
    "#);
    assert_eq!(output, "installed\n");
    assert_eq!(total(&events, "/demo-1.0-py3-none-any.whl").from_reply.as_deref(), Some("path:1"));
}

#[test]
#[ignore = "needs npm"]
fn npm_installs_a_package_and_its_token_is_fingerprinted() {
    let (output, events) = run(r#"
        mkdir package app && echo '{"name":"demo","version":"1.0.0"}' > package/package.json
        echo 'console.log("installed")' > package/index.js && tar czf demo-1.0.0.tgz package
        version='{"name":"demo","version":"1.0.0","dist":{"tarball":"'$SITE'/demo-1.0.0.tgz"}}'
        echo '{"name":"demo","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":'"$version"'}}' > demo
        printf 'registry=%s/\n%s/:_authToken=%s\n' "$SITE" "${SITE#https:}" "$TOKEN" > .npmrc
        cd app && echo '{}' > package.json && npm install --silent --no-audit --no-update-notifier demo && node -e 'require("demo")'
    "#);
    assert_eq!(output, "installed\n");
    let download = total(&events, "/demo-1.0.0.tgz");
    assert_eq!(download.auth_fingerprint, Some(fingerprint(&token("real")).into()));
    assert_eq!(download.from_reply.as_deref(), Some("path:1"));
}

#[test]
#[ignore = "needs Cargo to run"]
fn cargo_reads_a_registry() {
    let (output, events) = run(r#"
        mkdir -p index/de/mo app && echo '{"dl":"'$SITE'/crates"}' > index/config.json && cd app && touch lib.rs
        echo '{"name":"demo","vers":"1.0.0","deps":[],"features":{},"cksum":"'$(printf %064d 0)'"}' > ../index/de/mo/demo
        printf '[package]\nname="app"\n[lib]\npath="lib.rs"\n[dependencies]\ndemo={version="1",registry="own"}\n' > Cargo.toml
        RUSTC="${CARGO%/*}/rustc" CARGO_REGISTRIES_OWN_INDEX="sparse+$SITE/index/" "$CARGO" generate-lockfile -q
        grep -c 'name = "demo"' Cargo.lock
    "#);
    assert_eq!((&*output, total(&events, "/index/de/mo/demo").status), ("1\n", Some(200)));
}
