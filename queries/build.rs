//! Lists the files of each folder, so that adding one needs no Rust.

use std::fmt::Write;
use std::path::{Path, PathBuf};

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let mut entries: Vec<PathBuf> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    entries.sort();
    let is_query = |path: &PathBuf| path.extension().is_some_and(|it| it == "sql" || it == "toml");
    let files = entries.into_iter().flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] });
    files.filter(is_query).collect()
}

fn main() {
    let [root, out] = ["CARGO_MANIFEST_DIR", "OUT_DIR"].map(|name| PathBuf::from(std::env::var_os(name).unwrap()));
    for folder in ["detections", "hunts", "rollups", "views"] {
        println!("cargo::rerun-if-changed={folder}");
        let mut list = String::new();
        for path in files_under(&root.join(folder)) {
            let name = path.strip_prefix(root.join(folder)).unwrap();
            let name = if folder == "detections" { name.to_owned() } else { name.with_extension("") };
            writeln!(list, "({name:?}, include_str!({path:?})),").unwrap();
        }
        std::fs::write(out.join(format!("{folder}.rs")), format!("&[{list}]")).unwrap();
    }
}
