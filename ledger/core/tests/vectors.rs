//! Other implementations' test vectors, from the folder that `TOLLBOOK_TEST_DATA` names.

use std::fs;
use std::path::{Path, PathBuf};

use data_encoding::HEXLOWER;
use serde_json::Value;
use tollbook_ledger::merkle::{Frontier, Rfc6962, Tree, check_consistency, check_inclusion};
use tollbook_ledger::{Hash, KeyHistory, Note, SignedCheckpoint, durable};

fn vectors(path: &str) -> PathBuf {
    Path::new(&std::env::var("TOLLBOOK_TEST_DATA").expect("TOLLBOOK_TEST_DATA")).join("ledger-vectors").join(path)
}

fn text(path: &str) -> String {
    fs::read_to_string(vectors(path)).unwrap()
}

fn files_below(path: PathBuf) -> Vec<PathBuf> {
    if path.is_dir() { durable::list(&path).unwrap().into_iter().flat_map(files_below).collect() } else { vec![path] }
}

#[test]
#[ignore = "needs TOLLBOOK_TEST_DATA"]
fn the_rfc6962_proofs_are_accepted_and_rejected_as_their_authors_say() {
    // One case expects success with roots of 12 bytes, which are no hashes.
    let mut paths = [files_below(vectors("rfc6962/inclusion")), files_below(vectors("rfc6962/consistency"))].concat();
    paths.retain(|path| !path.ends_with("additional/sizes-are-equal-one-and-proof-is-empty.json"));
    assert_eq!(paths.len(), 195);
    for path in paths {
        let case: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let (hash, size) = (|value: &Value| value.as_str()?.parse::<Hash>().ok(), |name: &str| case[name].as_u64());
        let passes = || {
            let proof: Vec<Hash> = case["proof"].as_array().into_iter().flatten().map(hash).collect::<Option<_>>()?;
            Some(match size("leafIdx") {
                Some(index) => check_inclusion::<Rfc6962>(
                    &hash(&case["leafHash"])?,
                    index,
                    size("treeSize")?,
                    &proof,
                    &hash(&case["root"])?,
                ),
                None => check_consistency::<Rfc6962>(
                    (size("size1")?, &hash(&case["root1"])?),
                    (size("size2")?, &hash(&case["root2"])?),
                    &proof,
                ),
            })
        };
        assert_eq!(passes() != Some(true), case["wantErr"], "{}", path.display());
    }
}

#[test]
#[ignore = "needs TOLLBOOK_TEST_DATA"]
fn the_rfc6962_roots_match_at_every_size() {
    let known: Value = serde_json::from_str(&text("rfc6962/roots.json")).unwrap();
    let mut tree = Frontier::<Rfc6962>::default();
    let mut roots = vec![Rfc6962::empty_root().to_hex()];
    for leaf in known["leaves_hex"].as_array().unwrap() {
        tree.push(Rfc6962::leaf(&HEXLOWER.decode(leaf.as_str().unwrap().as_bytes()).unwrap()));
        roots.push(tree.root().unwrap().to_hex());
    }
    assert_eq!(Value::from(roots), known["roots_hex_by_size"]);
}

#[test]
#[ignore = "needs TOLLBOOK_TEST_DATA"]
fn tesseras_checkpoints_and_the_specifications_note_verify() {
    let note: Note = text("c2sp/example.note").parse().unwrap();
    assert!(note.is_signed_by(&text("c2sp/example.vkey").trim().parse().unwrap()));

    let keys = KeyHistory::new(text("tessera-log/log.vkey").trim().parse().unwrap());
    let tree = Tree::<Rfc6962>::new(
        fs::read(vectors("tessera-log/tile/0/000.p/15")).unwrap().as_chunks().0.iter().copied().map(Hash).collect(),
    );
    for size in 0..=15 {
        let checkpoint = SignedCheckpoint::read(&vectors(&format!("tessera-log/checkpoint.{size}"))).unwrap();
        assert_eq!(
            (keys.check(&checkpoint), checkpoint.root),
            (Ok(()), tree.root_at(size).unwrap_or_else(Rfc6962::empty_root))
        );
    }
}

#[test]
#[ignore = "needs TOLLBOOK_TEST_DATA"]
fn blake3_gives_its_authors_hashes() {
    let known: Value = serde_json::from_str(&text("blake3/test_vectors.json")).unwrap();
    let key: [u8; 32] = known["key"].as_str().unwrap().as_bytes().try_into().unwrap();
    for case in known["cases"].as_array().unwrap() {
        let input: Vec<u8> = (0..251).cycle().take(case["input_len"].as_u64().unwrap() as usize).collect();
        assert_eq!(Hash::of(&input).to_hex(), case["hash"].as_str().unwrap()[..64]);
        assert_eq!(blake3::keyed_hash(&key, &input).to_hex()[..], case["keyed_hash"].as_str().unwrap()[..64]);
    }
}
