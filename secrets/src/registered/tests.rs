use std::sync::LazyLock;

use data_encoding::{BASE32_NOPAD, BASE64_NOPAD, BASE64URL_NOPAD, HEXLOWER, HEXUPPER};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const KEY: FingerprintKey = FingerprintKey([7; 32]);
static FORMATS: LazyLock<Formats> = LazyLock::new(|| Formats::load("").unwrap());

fn register(secret: &[u8], class: SecretClass) -> Result<Registered, String> {
    Registered::new("mine", secret, class, Vec::new(), &KEY, &FORMATS)
}

/// PEM's armour around `len` random characters.
fn private_key(seed: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len * 3 / 4];
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut bytes);
    let label = "PRIVATE KEY";
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----", BASE64_NOPAD.encode(&bytes)).into_bytes()
}

/// Every way to write a secret: the text, its step, the bits in a character, and the bytes left off its front.
fn written_out(secret: &[u8]) -> Vec<(Vec<u8>, u8, usize, usize)> {
    let plain = [
        secret.to_vec(),
        secret.to_ascii_lowercase(),
        secret.split(|byte| *byte == b' ').collect::<Vec<_>>().join(&b'+'),
    ];
    let mut all: Vec<_> = plain.into_iter().map(|text| (text, 0, 8, 0)).collect();
    for (encoding, step, alignments) in
        [(BASE64_NOPAD, 1, 3), (BASE64URL_NOPAD, 1, 3), (BASE32_NOPAD, 2, 5), (HEXLOWER, 3, 1), (HEXUPPER, 3, 1)]
    {
        for skipped in 0..alignments {
            let text = encoding.encode(&secret[skipped..]).into_bytes();
            all.extend((step == 2).then(|| (text.to_ascii_lowercase(), step, 5, skipped)));
            all.push((text, step, encoding.bit_width(), skipped));
        }
    }
    all
}

/// The file that version 0.1 wrote, with a hash of every distinctive fragment. `None` if there is no such fragment.
fn hashed(secret: &[u8], class: SecretClass) -> Option<Registered> {
    let (hasher, public, mut stored) = (HashedFragments::new(&KEY), public_ranges(secret, &FORMATS), Vec::new());
    let whole_only = class == SecretClass::Placeholder;
    for (text, step, bits, skipped) in written_out(secret).into_iter().take(if whole_only { 1 } else { usize::MAX }) {
        for (at, fragment) in text.windows(FRAGMENT_LEN).enumerate() {
            let covered = skipped + at * bits / 8..secret.len().min(skipped + ((at + FRAGMENT_LEN) * bits).div_ceil(8));
            let own = covered.clone().filter(|at| !public.iter().any(|range| range.contains(at))).count();
            if whole_only || own >= 6 && std::collections::BTreeSet::from_iter(&secret[covered]).len() >= 4 {
                stored.extend([&hasher.slot(fragment).to_be_bytes()[..], &[step], &hasher.hash(fragment)].concat());
            }
        }
    }
    let file = serde_json::json!({
        "name": "mine", "class": class, "fingerprint": "", "hosts": [], "fragments": BASE64_NOPAD.encode(&stored),
    });
    (!stored.is_empty()).then(|| serde_json::from_value(file).unwrap())
}

fn secret() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![
        prop::collection::vec(any::<u8>(), 12..60),
        "[a-fA-F0-9 +/_-]{12,60}".prop_map(String::into_bytes),
        "(a{3,14}|[a-d]{1,5}){12}".prop_map(String::into_bytes),
        "https://[a-z]{2,9}\\.test/[a-zA-Z0-9]{1,14}".prop_map(String::into_bytes),
        (0..9_usize, 40..90_usize).prop_map(|(seed, len)| private_key(seed, len)),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn anchors_find_exactly_what_a_hash_of_every_fragment_finds(
        secrets in prop::collection::vec((secret(), prop::bool::weighted(0.2)), 1..4),
        (damaged, cut) in (any::<prop::sample::Index>(), any::<prop::sample::Index>()),
    ) {
        let (mut encrypted, mut expected) = (Vec::new(), Vec::new());
        for (secret, is_placeholder) in &secrets {
            let class = if *is_placeholder { SecretClass::Placeholder } else { SecretClass::Registered };
            encrypted.extend(register(secret, class).ok());
            expected.extend(hashed(secret, class));
            prop_assert_eq!(encrypted.len(), expected.len());
        }
        let (index, expected) = (Index::new(&KEY, &mut encrypted).unwrap(), Index::new(&KEY, &mut expected).unwrap());
        for (whole, ..) in secrets.iter().flat_map(|(secret, _)| written_out(secret)) {
            let mut changed = whole.clone();
            *damaged.get_mut(&mut changed) ^= 0x20;
            let (front, back) = whole.split_at(cut.index(whole.len()));
            for text in [&whole, &changed, front, back, &[back, b"&", front].concat(), &whole.to_ascii_uppercase()] {
                prop_assert_eq!(index.find(text), expected.find(text), "{}", String::from_utf8_lossy(text));
            }
        }
    }
}

#[test]
fn a_private_key_of_1600_bytes_costs_3_kb_on_disk_and_under_60_kb_in_memory() {
    let keys: Vec<_> = (0..100).map(|seed| private_key(seed, 1546)).collect();
    let mut registered: Vec<_> = keys.iter().map(|key| register(key, SecretClass::Registered).unwrap()).collect();
    assert!(serde_json::to_vec(&registered).unwrap().len() < keys.len() * 3_000);
    let index = Index::new(&KEY, &mut registered).unwrap();
    assert!(index.anchors.heap_bytes() + index.hashed.table.heap_bytes() < keys.len() * 60_000);
    for (number, key) in keys.iter().enumerate() {
        assert_eq!(index.find(&key[700..712]), [(number, None, 0..12)]);
    }
}

#[test]
fn a_secrets_file_shows_none_of_it_and_is_refused_under_another_key() {
    let secret = private_key(1, 200);
    let file = serde_json::to_string(&register(&secret, SecretClass::Registered).unwrap()).unwrap();
    let read = |key| Index::new(&key, &mut [serde_json::from_str(&file).unwrap()]);
    assert_eq!(read(KEY).unwrap().find(&secret).len(), 1);
    assert_eq!(read(KEY).unwrap().find(file.as_bytes()), []);
    assert!(read(FingerprintKey::new([8; 32])).err().unwrap().contains("`tollbook secrets remove mine`"));
}

#[test]
fn a_file_that_version_0_1_wrote_still_finds_its_secret() {
    let index =
        Index::new(&KEY, &mut [serde_json::from_str(include_str!("../../tests/released.json")).unwrap()]).unwrap();
    assert_eq!(index.find(b"?q=just a canary&"), [(0, None, 3..16)]);
    assert_eq!(index.find(HEXLOWER.encode(b"a canary").as_bytes()), [(0, Some(Step::Hex), 0..16)]);
}
