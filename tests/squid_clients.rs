//! One Squid configuration for all tasks, enforced by a real Squid on loopback.

use crate::squid::{Squid, start_origin};
use crate::support::{Ran, Site};

const POLICY: &str = r#"
allow = [
    { host = "origin.test", tasks = ["build"], phase = "execution" },
    { host = "mirror.test", tasks = ["build"], phase = "setup" },
    { host = "*.origin.test", tasks = ["Review"] },
    { host = "new.test" },
]
deny = [{ host = "up.origin.test" }, { host = "new.test", tasks = ["Review"] }]
"#;
const HOSTS: [&str; 5] = ["origin.test", "mirror.test", "a.origin.test", "up.origin.test", "new.test"];

fn export(policy: &str, flags: &str) -> Ran {
    let arguments = ["policy", "export", "-", "--to", "squid"].into_iter().chain(flags.split_whitespace());
    Site::empty().pipe(&arguments.collect::<Vec<_>>(), policy)
}

#[test]
fn clients_that_overlap_or_would_get_more_than_their_task_are_refused() {
    for (flags, why) in [
        (
            "--client-range build.setup=10.0.0.0/8 --client-range Review=10.1.0.0/16",
            "10.0.0.0/8 of build.setup overlaps",
        ),
        ("--by-proxy-user --proxy-user Review=BUILD.*", "overlaps build.execution of build.execution"),
        ("--client-range build=10.0.0.0/8", "cannot express its phase"),
        ("--client-range Review=10.0.0.1/8", "write 10.0.0.0/8"),
        ("--proxy-user build.setpu=b", "has no phase \"setpu\""),
        ("--proxy-user Review=*", "cannot be a proxy user"),
        ("--proxy-user Reveiw=r", "did you mean Review?"),
        ("--task biuld --phase setup", "did you mean build?"),
        ("", "--by-proxy-user"),
    ] {
        assert_eq!(export(POLICY, flags).exits(2).says(why).out, "", "{flags}");
    }
    let hostile = r#"allow = [{ host = "a.test", tasks = ["x\nhttp_access allow all"] }]"#;
    export(hostile, "--by-proxy-user").exits(2).says("give it a user with --proxy-user");
    export(POLICY, "--client-range build=10.0.0.0/8 --allow-wider")
        .ok()
        .says("wider: ")
        .says("\"Review\" has no client");
}

#[test]
fn reading_anywhere_is_exported_only_for_a_squid_that_decrypts() {
    let reads = "allow = [{ host = '*', methods = ['GET'] }]";
    assert_eq!(export(reads, "").exits(2).says("a tunnel can send anything to any host").out, "");
    assert!(!export(reads, "--ssl-bump").ok().err.contains("wider"));
}

#[test]
fn one_error_stands_for_six_hundred_alike_and_an_unlike_one_keeps_its_line() {
    let rules = (0..600).map(|n| format!("{{ host = 'h{n}.test', tasks = ['t{}'] }},\n", n % 12));
    let policy = format!("allow = [{}{{ host = 'a.test', runs = ['r'] }}]", rules.collect::<String>());
    let refused =
        export(&policy, "").exits(2).says("and 599 more like it, as on lines 2, 3, 4").says("-:601: allow a.test");
    assert!(refused.err.lines().count() < 10, "{}", refused.err);
    let by_host = Site::empty().pipe(&["policy", "export", "-", "--to", "awf", "--allow-wider"], policy);
    assert!(by_host.ok().says("and 599 more like it").err.lines().count() < 10);
}

#[test]
#[ignore = "needs curl, openssl and Squid"]
fn a_real_squid_gives_each_client_its_own_tasks_hosts_and_an_unknown_client_nothing() {
    let (site, origin_port) = (Site::empty(), start_origin());
    let by_range = "--client-range build.setup=127.0.1.0/24 --client-range Review=127.0.2.0/24";
    let by_user = "--proxy-user build.execution=build-* --proxy-user Review=review";
    let users = ["build-17", "build.setup", "build.execution", "buildxsetup", "review", "review2", "stranger"];
    site.write("squid/users", users.map(|user| format!("{user}:{}\n", password_hash(&site))).concat());
    let authentication =
        format!("auth_param basic program /usr/lib/squid/basic_ncsa_auth {}", site.path("squid/users").display());

    let (setup, execution, review) = (["mirror.test", "new.test"], ["origin.test", "new.test"], ["a.origin.test"]);
    let mixed: &[(&str, &str, &[&str])] = &[
        ("127.0.1.9", "", &setup),
        ("127.0.2.9", "", &review),
        ("127.0.2.9", "build-17:right", &review),
        ("127.0.3.9", "build-17:right", &execution),
        ("127.0.3.9", "review:right", &review),
        ("127.0.3.9", "review:wrong", &[]),
        ("127.0.3.9", "review2:right", &[]),
        ("127.0.3.9", "", &[]),
    ];
    let named_as_tasks: &[(&str, &str, &[&str])] = &[
        ("127.0.0.1", "build.setup:right", &setup),
        ("127.0.0.1", "build.execution:right", &execution),
        ("127.0.0.1", "review:right", &review),
        ("127.0.0.1", "buildxsetup:right", &[]),
        ("127.0.0.1", "stranger:right", &[]),
    ];
    for (flags, clients) in [(format!("{by_range} {by_user}"), mixed), ("--by-proxy-user".into(), named_as_tasks)] {
        site.write("squid/tasks.conf", export(POLICY, &flags).ok().out);
        // What follows the include must never be reached.
        let rules =
            format!("{authentication}\ninclude {}\nhttp_access allow all", site.path("squid/tasks.conf").display());
        let squid = Squid::start(&site, &rules, Some(origin_port));
        let parsed = site.run_program("squid", &["-k", "parse", "-f", "squid/squid.conf"]).ok().err;
        assert!(!parsed.contains("WARNING") && !parsed.contains("ERROR"), "{parsed}");
        for (address, user, expected) in clients {
            for tunnel in ["--no-proxytunnel", "--proxytunnel"] {
                let is_reached = |host: &&str| {
                    let (proxy, url) = (format!("127.0.0.1:{}", squid.port), format!("http://{host}:{origin_port}/"));
                    let mut arguments =
                        vec!["-q", "-s", "--noproxy", "", "-x", &proxy, "--interface", address, tunnel, &url];
                    arguments.extend(["--proxy-user", user].into_iter().filter(|_| !user.is_empty()));
                    site.run_program("curl", &arguments).out == "ok"
                };
                let reached: Vec<&str> = HOSTS.into_iter().filter(is_reached).collect();
                assert_eq!(reached, *expected, "{address} {user} {tunnel}\n{}", site.read("squid/tasks.conf"));
            }
        }
    }
}

fn password_hash(site: &Site) -> String {
    site.run_program("openssl", &["passwd", "-apr1", "right"]).ok().out.trim().into()
}
