//! The reference pages that are written from the code. `UPDATE_GENERATED=1` writes them again.

use std::fmt::Write;

use tollbook_detect::{Hunts, RuleSet, RuleView, Signal};
use tollbook_engine::{Engine, Store, table_names};
use tollbook_functions::function_docs;
use tollbook_ledger::DataDir;

use crate::support::{Site, in_repository};

const NOTICE: &str =
    "This page is written from the code: `UPDATE_GENERATED=1 cargo test --workspace docs::` writes it again.";

fn assert_current(path: &str, generated: &str) {
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(in_repository(path), generated).unwrap();
    }
    assert!(std::fs::read_to_string(in_repository(path)).unwrap() == generated, "{path} is out of date. {NOTICE}");
}

#[tokio::test]
async fn the_sql_reference_is_current_and_describes_every_column() {
    let site = Site::new();
    let engine = Engine::new(Store::open(&DataDir::new(site.path("data"))).unwrap(), Default::default()).unwrap();
    let mut page = format!(
        "# SQL reference\n\n{NOTICE}\n\n## Functions\n\nDataFusion's own are there too.\n\n| Function | Gives |\n|---|---|\n"
    );
    function_docs().iter().for_each(|doc| writeln!(page, "| `{}` | {} |", doc.syntax, doc.about).unwrap());
    page += "\n## Hunts\n\n| Hunt | Shows | Parameters |\n|---|---|---|\n";
    for hunt in Hunts::load(&[]).unwrap().hunts {
        let parameters = hunt.parameters.iter().map(|(name, it)| {
            format!("`{name}={}`: {}", it.value.as_ref().map_or("…".into(), ToString::to_string), it.about)
        });
        writeln!(page, "| `{}` | {} | {} |", hunt.name, hunt.about, parameters.collect::<Vec<_>>().join("; ")).unwrap();
    }
    page += "\n## Tables\n";
    for (name, _) in table_names().unwrap() {
        let table = engine.describe(name).await.unwrap();
        // These views repeat the columns of another table.
        let repeated = match name {
            "attributed_events" | "traffic" | "timeline" => engine.describe("events").await.unwrap().columns,
            "secret_uses" => engine.describe("event_secrets").await.unwrap().columns,
            "masked_values" => engine.describe("event_secrets").await.unwrap().columns,
            "actor_contacts" => engine.describe("contacts").await.unwrap().columns,
            _ => Vec::new(),
        };
        let columns: Vec<_> = table.columns.iter().filter(|it| !repeated.iter().any(|other| other.0 == it.0)).collect();
        writeln!(page, "\n### {name}\n\n{}", table.about).unwrap();
        page += if columns.is_empty() { "" } else { "\n| Column | Type | Meaning |\n|---|---|---|\n" };
        for (column, kind, about) in columns {
            assert!(!about.is_empty(), "{name}.{column} has no description");
            writeln!(page, "| `{column}` | {kind} | {about} |").unwrap();
        }
    }
    assert_current("docs/sql-reference.md", &page);
}

#[test]
fn the_rule_reference_is_current() {
    let mut page = format!("# Rule reference\n\n{NOTICE}\n");
    for rule in RuleSet::shipped().unwrap().rules {
        let link = |name: &str, file: &str| format!("[{name}](../queries/detections/{file})");
        writeln!(page, "\n## {}\n\n{}\n\n{}", link(&rule.id, &rule.file), rule.description, rule.next_steps).unwrap();
        if !rule.attack.is_empty() {
            writeln!(page, "\nATT&CK: {}.", rule.attack.join(", ")).unwrap();
        }
        if !rule.views.is_empty() {
            page += "\n| Signal | Reports |\n|---|---|\n";
            for Signal { name, file, about, .. } in &rule.signals {
                writeln!(page, "| {} | {about} |", link(name, file)).unwrap();
            }
            page += "\n| View | Holds |\n|---|---|\n";
            for RuleView { file, view, .. } in &rule.views {
                writeln!(page, "| {} | {} |", link(&view.name, file), view.about).unwrap();
            }
        }
        page += if rule.settings.is_empty() { "" } else { "\n| Setting | Default | Meaning |\n|---|--:|---|\n" };
        rule.settings
            .iter()
            .for_each(|(name, it)| writeln!(page, "| `{name}` | {} | {} |", rule.parameters[name], it.about).unwrap());
    }
    assert_current("docs/rule-reference.md", &page);
}
