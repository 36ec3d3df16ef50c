use crate::support::{Ran, Site, TOLLBOOK};

#[test]
fn the_demo_finds_what_it_planted_catches_a_tampering_and_suggests_commands_that_work() {
    let site = Site::empty();
    let run = |program: &str, arguments: &[&str]| {
        Ran::from(site.command(program).env_remove("TOLLBOOK_DIR").args(arguments).output().unwrap())
    };
    let out = run(TOLLBOOK, &["demo"])
        .ok()
        .says("DAMAGED: 1 problem")
        .says("13 other findings: 5 bandwidth_anomaly, 4 broad_allowlist, 3 new_destination, 1 unusual_operation")
        .out;
    assert_eq!((out.matches("   found ").count(), out.matches("MISSED").count()), (13, 0));
    assert!(site.read("tollbook-demo/report.html").contains("INTACT and anchored") && !site.path("keys").exists());
    let suggested: Vec<&str> =
        out.split("Try next:\n").nth(1).unwrap().lines().take_while(|it| !it.is_empty()).collect();
    assert_eq!(suggested.len(), 3);
    suggested.iter().for_each(|command| drop(run("sh", &["-c", command]).ok()));
}
