use proptest::prelude::*;
use serde_json::json;
use tollbook_formats::mask_event;
use tollbook_secrets::{FingerprintKey, Formats, Scanner};

use crate::wire::{GUEST, RESOLVER, Wire, answer, hello, udp};

const NAMES: &str = "kind host dns_name server_name";

fn resolved(name: &str) -> Wire {
    let mut wire = Wire::default();
    wire.resolve(name, "192.0.2.9").wait(10).take();
    wire
}

#[test]
fn the_server_name_is_the_host_and_another_dns_name_is_kept() {
    let sent = |name: &str| resolved("cdn.test").connect().out("A", 1, &hello(name, 4000)).flush().rows(NAMES);
    assert_eq!(sent("api.test"), json!([["connection", "api.test", "cdn.test", null]]));
    assert_eq!(sent("CDN.test"), json!([["connection", "CDN.test", null, null]]));
    assert_eq!(sent(&"a.".repeat(128)), json!([["connection", "cdn.test", null, null]]));
    let plain = resolved("cdn.test").connect().out("A", 1, b"GET / HTTP/1.1\r\n").flush().rows(NAMES);
    assert_eq!(plain, json!([["connection", "cdn.test", null, null]]));
}

#[test]
fn a_hello_that_comes_after_the_first_report_is_told_of_and_leaves_the_host() {
    let rows = resolved("cdn.test").connect().wait(10).out("A", 1, &hello("api.test", 4000)).flush().rows(NAMES);
    assert_eq!(rows, json!([["connection", "cdn.test", null, null], ["counter", "cdn.test", null, "api.test"]]));
}

#[test]
fn a_hello_in_a_syn_is_read() {
    assert_eq!(Wire::default().out("S", 0, &hello("api.test", 4000)).flush().rows("host"), json!([["api.test"]]));
}

#[test]
fn no_guest_names_an_address_by_forgery_or_for_another() {
    let forged = answer(7, "pypi.org", &["192.0.2.9"]);
    let (mut sent, mut unasked, mut other) = (Wire::default(), Wire::default(), resolved("pypi.org"));
    sent.send(&udp(RESOLVER, GUEST, &forged), true).send(&udp(GUEST, RESOLVER, &forged), true);
    unasked.send(&udp(RESOLVER, GUEST, &forged), false);
    other.interface = 1;
    for mut wire in [sent, unasked, other] {
        wire.flush().take();
        assert_eq!(wire.connect().flush().rows("dst_port host"), json!([[443, null]]));
    }
}

#[test]
fn a_secret_across_labels_is_masked_in_the_second_name_too() {
    let scanner = Scanner::new(FingerprintKey::new([7; 32]), Formats::load("").unwrap(), Vec::new()).unwrap();
    let (front, back) = (["gh", "p_", "q8Zr2LmX0cVb7NtY"].concat(), "4KdW9sHj1FgA6uEo3PiC");
    let mut wire = resolved(&format!("{front}.{back}.evil.test"));
    let mut event = wire.connect().out("A", 1, &hello("api.test", 4000)).flush().take().remove(0);
    mask_event(&scanner, &mut event, &[]);
    let extra = event.extra.unwrap();
    assert!(!extra.contains(back) && extra.contains("evil.test"), "{extra}");
}

proptest! {
    #[test]
    fn a_hello_is_read_however_it_is_cut_repeated_and_ordered(
        record_len in 1..2000usize,
        first in prop_oneof![any::<u32>(), u32::MAX - 2000..],
        (count, order) in (1..30usize).prop_flat_map(|count| {
            (Just(count), Just((0..count).chain(0..count / 2).collect::<Vec<_>>()).prop_shuffle())
        }),
    ) {
        let (bytes, mut wire) = (hello("Api.example.test", record_len), Wire::default());
        wire.out("S", first, b"").back("SA", 0, b"");
        for part in order {
            let range = part * bytes.len() / count..(part + 1) * bytes.len() / count;
            wire.out("A", first.wrapping_add(1 + range.start as u32), &bytes[range]);
        }
        prop_assert_eq!(wire.flush().rows("host"), json!([["Api.example.test"]]));
    }
}
