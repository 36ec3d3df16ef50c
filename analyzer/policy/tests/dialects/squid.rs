//! Reading a squid.conf, where the first line that matches decides.

use std::path::Path;

use tollbook_policy::dialects::{self, Diagnostic, Imported};

use crate::{InMemory, assert_remark, rules_of, try_import};

const ACLS: &str = "acl site dstdomain .a.test\nacl up dstdomain up.a.test\nacl other dstdomain b.test\n\
                    acl web port 80 443\nacl tls port 443\nacl read method GET\nacl office src 10.0.0.0/8\n\
                    acl private dst 10.0.0.0/255.0.0.0\nacl odd url_regex x\n";

/// `lines` start at line 10, and are followed by `deny all`.
fn with_acls(lines: &[&str]) -> Imported {
    let lines: String = lines.iter().chain(&["deny all"]).map(|line| format!("http_access {line}\n")).collect();
    try_import(&format!("{ACLS}{lines}"), None).unwrap()
}

fn with_files(text: &str, files: &[(&str, &str)]) -> Result<Imported, Diagnostic> {
    dialects::import(Path::new("etc/squid.conf"), text, None, &InMemory(files))
}

#[test]
fn the_order_of_the_lines_is_kept_wherever_a_policy_can_say_it() {
    let cases: [(&[&str], &[&str]); 8] = [
        (&["deny up", "allow site"], &["deny up.a.test", "allow a.test", "allow *.a.test"]),
        (&["allow site", "deny up"], &["allow a.test", "allow *.a.test"]),
        (&["allow up", "deny site", "allow other"], &["allow up.a.test", "deny a.test", "allow b.test"]),
        (&["deny site", "allow up"], &["deny a.test", "deny *.a.test"]),
        (&["allow up", "deny !web", "allow other"], &["allow up.a.test", "allow b.test ports 80,443"]),
        (
            &["deny !web", "deny CONNECT !tls", "allow up"],
            &["deny * ports 80 methods CONNECT", "allow up.a.test ports 80,443"],
        ),
        (&["deny !up !other", "allow all"], &["allow up.a.test", "allow b.test"]),
        (&["allow site up", "deny private"], &["allow up.a.test"]),
    ];
    for (lines, rules) in cases {
        let imported = with_acls(lines);
        assert_eq!(rules_of(&imported), rules, "{lines:?}");
        assert!(
            imported.notes.iter().all(|it| it.line.is_none() || it.text.contains("later lines")),
            "{:?}",
            imported.notes
        );
    }
}

#[test]
fn whatever_a_policy_cannot_say_is_noted_at_its_line() {
    let cases: [(&[&str], u64, &str); 7] = [
        (&["allow up", "deny site", "allow all"], 11, "an earlier allow can beat"),
        (&["allow office site"], 10, "holds for every run"),
        (&["allow localhost"], 10, "every host is left out"),
        (&["allow site", "deny odd"], 11, "cannot express the ACL odd"),
        (&["allow site read"], 10, "allows no tunnel"),
        (&["allow site !up"], 10, "they became denies"),
        (&["allow site private"], 10, "another ACL shares"),
    ];
    for (lines, line, text) in cases {
        assert_remark(&with_acls(lines).notes, line, text);
    }
}

#[test]
fn what_no_line_matches_is_allowed_when_the_last_line_denies() {
    let imported = try_import("acl bad dstdomain bad.test\nhttp_access deny bad\n", None).unwrap();
    assert_eq!(rules_of(&imported), ["deny bad.test", "allow *"]);
    assert_remark(&imported.notes, 2, "allows all that no line matches");
}

#[test]
fn lists_and_includes_are_found_beside_the_configuration() {
    let text = "acl ok dstdomain \"lists/a\" \\\n  c.test # why\nacl ok dstdomain \"/srv/b\"\ninclude rest.conf\n";
    let rest = "http_access allow ok\nhttp_access deny all";
    let files = [("etc/lists/a", "# ours\nA.test.\n"), ("etc/b", "*.b.test"), ("etc/rest.conf", rest)];
    let imported = with_files(text, &files).unwrap();
    assert_eq!(rules_of(&imported), ["allow a.test", "allow c.test"]);
    assert_remark(&imported.notes, 3, "etc/b stands in");
    assert_remark(&imported.notes, 1, "no wildcard");

    let mistake = with_files(text, &[("etc/lists/a", "a.test\nhttps://b.test\n")]).unwrap_err();
    assert!(mistake.placed_in("squid.conf").starts_with("etc/lists/a:2: \"https://b.test\" is not a host"));
}

#[test]
fn an_include_with_a_wildcard_reads_its_files_in_the_order_of_their_names() {
    let files = [
        ("etc/conf.d/2.conf", "http_access allow all"),
        ("etc/conf.d/1.conf", "acl bad dstdomain -n bad.test\nhttp_access deny bad"),
        ("etc/conf.d/0.conf.old", "http_access deny all"),
    ];
    let imported = with_files("include none/*.conf\ninclude conf.d/*.conf\n", &files).unwrap();
    assert_eq!(rules_of(&imported), ["deny bad.test", "allow *"]);
    assert_remark(&imported.notes, 1, "no file matches");
}

#[test]
fn files_that_include_each_other_and_lists_that_multiply_are_stopped() {
    let endless = with_files("include a", &[("etc/a", "include a a a a")]).unwrap_err();
    assert!(endless.text.contains("include itself"), "{endless:?}");
    let doubling: String = (0..60).map(|n| format!("acl a{} any-of a{n} a{n}\n", n + 1)).collect();
    let mistake = try_import(&format!("acl a0 dstdomain a.test\n{doubling}"), None).unwrap_err();
    assert!(mistake.text.contains("multiply"), "{mistake:?}");
}
