use super::*;

fn operation_of(request: &str) -> String {
    let (method, url) = request.split_once(' ').unwrap();
    let (host, path) = url.split_at(url.find('/').unwrap());
    let lists = Lists::shipped();
    lists.operation(method, host, path).map_or("none".into(), |Match { row, target }| {
        let target = target.map_or(String::new(), |it| format!(", {} {}", it.kind, it.name));
        format!("{:?}: {}{target}", row.risk, row.operation)
    })
}

#[test]
fn every_shipped_pattern_compiles() {
    let lists = Lists::shipped();
    let drop_sites = lists.drop_sites.rows().iter().map(|row| &row.url);
    for pattern in drop_sites.chain(lists.operations.rows().iter().map(|row| &row.url)) {
        assert!(pattern.matches("example.com/index.html").is_none(), "{}", pattern.as_str());
        pattern.matches_host("example.com");
    }
}

#[test]
fn a_request_becomes_an_operation_and_a_target() {
    for (request, expected) in [
        ("POST api.github.com/user/repos", "Sensitive: create a repository"),
        ("GET api.github.com/user/repos", "none"),
        ("POST api.github.com/repos/Acme/Shop/pulls", "Routine: write to a repository, repository acme/shop"),
        (
            "PUT api.github.com/repos/a/b/contents/.github/workflows/x.yml",
            "Sensitive: change a workflow, repository a/b",
        ),
        ("POST api.github.com/repositories/12345/issues", "Routine: write to a repository, repository 12345"),
        ("POST api.github.com/repositories/12345/hooks", "Sensitive: change a webhook, repository 12345"),
        ("POST git.corp.test/api/v3/repos/a/b/hooks", "Sensitive: change a webhook, repository a/b"),
        ("POST github.com/a/b.git/git-receive-pack", "Routine: push, repository a/b"),
        ("POST git.corp.test/a/b/c/git-receive-pack", "Routine: push, repository a/b/c"),
        ("POST github.com/a/b.git/git-upload-pack", "Read: fetch, repository a/b"),
        (
            "POST gitlab.com/api/v4/projects/a%2Fb/merge_requests/1/notes",
            "Routine: write to a repository, repository a/b",
        ),
        ("PUT registry.npmjs.org/@acme%2fui", "Sensitive: publish a package, package @acme/ui"),
        ("POST registry.npmjs.org/-/npm/v1/security/advisories/bulk", "Read: audit packages"),
        ("POST upload.pypi.org/legacy/", "Sensitive: publish a package"),
        ("PUT crates.io/api/v1/crates/new", "Sensitive: publish a package"),
        ("PUT ghcr.io/v2/acme/api/manifests/v1", "Sensitive: publish an image, image acme/api"),
        ("PUT logs.s3.eu-west-1.amazonaws.com/a/b.tgz", "Routine: upload an object, bucket logs"),
        ("PUT s3.amazonaws.com/logs/a/b.tgz", "Routine: upload an object, bucket logs"),
        ("POST storage.googleapis.com/upload/storage/v1/b/logs/o", "Routine: upload an object, bucket logs"),
        ("POST api.anthropic.com/v1/files", "Sensitive: upload a file"),
        ("POST api.anthropic.com/v1/messages", "none"),
    ] {
        assert_eq!(operation_of(request), expected, "{request}");
    }
}

#[test]
fn another_spelling_of_a_path_is_the_same_operation() {
    for path in ["//user//repos/", "/user/%72epos", "/USER/REPOS", "/x/../user/./repos"] {
        assert_eq!(operation_of(&format!("post api.github.com{path}")), "Sensitive: create a repository", "{path}");
    }
}

#[test]
fn a_drop_site_covers_its_subdomains_and_no_other_name() {
    let lists = Lists::shipped();
    let is_listed = |host, path| lists.drop_site(host, path).is_some();
    assert!(is_listed("webhook.site", None) && is_listed("a.b.webhook.site", Some("/x")));
    assert!(!is_listed("mywebhook.site", None) && !is_listed("webhook.site.example.com", Some("/")));
    assert!(is_listed("discord.com", Some("/api/webhooks/1/x")) && !is_listed("discord.com", Some("/developers/docs")));
}

#[test]
fn a_users_rows_come_first_however_they_are_written() {
    let mut lists = Lists::clone(&Lists::shipped());
    lists
        .drop_sites
        .prepend("# ours\r\n\"Kind\", URL ,Note\r\nvendor,https://Webhook.site/\r\n,,\r\n,bücher.example")
        .unwrap();
    assert_eq!(lists.drop_site("webhook.site", None).unwrap().row.kind.as_deref(), Some("vendor"));
    assert!(lists.drop_site("xn--bcher-kva.example", Some("/")).is_some());
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let mistake = |csv: &str| Lists::clone(&Lists::shipped()).drop_sites.prepend(csv).unwrap_err();
    assert!(mistake("a.example\n").starts_with("1: the first row must name the columns"));
    assert!(
        mistake("url\n\n# note\na.example/(x\n")
            .starts_with("4: the URL pattern \"a.example/(x\" leaves a bracket open")
    );
    assert!(
        mistake("url\r\na.example\r\nb.example:8080\r\n")
            .starts_with("3: the URL pattern \"b.example:8080\" must have no port")
    );
}

#[test]
fn a_host_matches_however_it_is_spelled_and_its_file_is_delimited() {
    for csv in [
        "sep=;\nurl;kind\na.bücher.example;Tunnel",
        "Our sites\n\nurl\tkind\nhxxps[://]bücher[.]example\ttunnel",
        "url,kind\n.bücher.example,tunnel",
        "url,kind\n.bücher.example/%40in//*,tunnel",
        "url,kind,note\n*.bücher.example.,tunnel,\"two\nlines\"",
    ] {
        let mut lists = Lists::clone(&Lists::shipped());
        lists.drop_sites.prepend(csv).unwrap();
        let found = lists.drop_site("a.xn--bcher-kva.example", Some("/@in/x"));
        assert_eq!(found.and_then(|it| it.row.kind.as_deref()), Some("tunnel"), "{csv}");
    }
}

#[test]
fn a_row_that_would_be_lost_or_match_nothing_is_a_mistake() {
    for (csv, start) in [
        ("url,note\na.example,\"open\nb.example,x", "2: a quote is not closed"),
        ("url,note\na.example,\"open\nb.example,\"too\nc.example,x", "2: a quote is not closed"),
        ("url\na.example,b.example", "2: it has more fields"),
        ("url\nme@a.example", "2: the URL pattern"),
        ("url\na..example", "2: the URL pattern"),
        ("a.example\nurl\nb.example", "1: the first row"),
    ] {
        let mistake = Lists::clone(&Lists::shipped()).drop_sites.prepend(csv).unwrap_err();
        assert!(mistake.starts_with(start), "{csv}: {mistake}");
    }
}

#[test]
fn methods_match_as_they_are_meant_and_an_unknown_one_is_a_mistake() {
    let matches_post = |methods: &str| {
        let mut lists = Lists::clone(&Lists::shipped());
        let csv = format!("service,operation,risk,methods,url\ns,o,Sensitive,{methods},a.example");
        lists.operations.prepend(&csv).map(|()| lists.operation("POST", "a.example", "/").is_some())
    };
    for methods in ["\"PUT, POST\"", "put|post", "*", ""] {
        assert_eq!(matches_post(methods), Ok(true), "{methods}");
    }
    assert_eq!(matches_post("PUT"), Ok(false));
    assert!(matches_post("PUTT").unwrap_err().starts_with("2: \"PUTT\" is not a method"));
    assert!(matches_post("PUT,POST").unwrap_err().starts_with("2: it has more fields"));
}
