use std::collections::BTreeMap;
use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tollbook_engine::{Check, Engine, LookupName};
use tollbook_report::NameKind;
use tollbook_writer::Home;

use super::detect::unless_broken;
use super::print_rows::{print_query, rows_of};
use crate::DONE;
use crate::arguments::{AsOf, Cluster, Places, assignment};
use crate::rows::Output;
use crate::shared::print;

const MAX_QUERY_BYTES: u64 = 1 << 20;

/// Run a read-only query over everything committed. With no query, open a shell
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  tollbook sql \"SELECT host, count(*) FROM events WHERE verdict = 'denied' GROUP BY 1 ORDER BY 2 DESC\""
)]
pub(super) struct Sql {
    /// The query; `-` reads it from standard input
    #[arg(allow_hyphen_values = true)]
    query: Option<String>,

    /// Read the query from a file
    #[arg(long, short, value_name = "FILE", conflicts_with = "query")]
    file: Option<PathBuf>,

    /// First hash every snapshot file whole. The bytes that a query reads are always checked
    #[arg(long)]
    verify: bool,

    #[command(flatten)]
    tables: Tables,

    #[command(flatten)]
    as_of: AsOf,

    #[command(flatten)]
    cluster: Cluster,

    #[command(flatten)]
    output: Output,
}

/// Run a saved query. `tollbook hunt list` shows them
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tollbook hunt timeline run=r1")]
pub(super) struct Hunt {
    /// The hunt, or `list`
    #[arg(default_value = "list")]
    name: String,

    /// Its parameters
    #[arg(value_name = "NAME=VALUE", value_parser = assignment)]
    parameters: Vec<(String, String)>,

    /// Print its SQL and do not run it
    #[arg(long)]
    show: bool,

    /// A folder of your own .sql hunts; may be repeated
    #[arg(long = "hunts", value_name = "DIR")]
    folders: Vec<PathBuf>,

    #[command(flatten)]
    tables: Tables,

    #[command(flatten)]
    as_of: AsOf,

    #[command(flatten)]
    cluster: Cluster,

    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
struct Tables {
    /// A CSV, JSON Lines or Parquet file to read as a table; may be repeated
    #[arg(long = "table", value_name = "NAME=FILE", value_parser = named_file)]
    files: Vec<(LookupName, PathBuf)>,
}

fn named_file(text: &str) -> Result<(LookupName, PathBuf)> {
    let (name, file) = text.split_once('=').context("expected NAME=FILE")?;
    // A relative path would be taken from the configuration's folder.
    Ok((name.to_owned().try_into().map_err(anyhow::Error::msg)?, std::path::absolute(file)?))
}

impl Tables {
    /// `home` with these tables, which hide configured ones of the same names.
    fn apply(self, mut home: Home) -> Result<Home> {
        let (count, by_name) = (self.files.len(), BTreeMap::from_iter(self.files));
        ensure!(by_name.len() == count, "give each --table a name of its own");
        home.settings.tables.extend(by_name);
        Ok(home)
    }
}

impl Sql {
    pub(super) async fn run(self, places: &Places) -> Result<u8> {
        let home = &self.tables.apply(self.as_of.apply(places.together(&self.cluster)?)?)?;
        let check = if self.verify { Check::Hash } else { Check::Size };
        let query = match (self.query, self.file) {
            (Some(dash), _) if dash == "-" => {
                let mut query = String::new();
                std::io::stdin()
                    .take(MAX_QUERY_BYTES + 1)
                    .read_to_string(&mut query)
                    .context("cannot read the query")?;
                ensure!(query.len() as u64 <= MAX_QUERY_BYTES, "the query has over {MAX_QUERY_BYTES} bytes");
                query
            }
            (Some(query), _) => query,
            (None, Some(path)) => tollbook_text::read_user_file(&path, MAX_QUERY_BYTES)?,
            (None, None) => return super::shell::run(home, check, self.output).await,
        };
        print_query(home, check, &query, self.output).await.map(|_| DONE)
    }
}

impl Hunt {
    pub(super) async fn run(self, places: &Places) -> Result<u8> {
        let home = &self.tables.apply(self.as_of.apply(places.together(&self.cluster)?)?)?;
        let hunts = home.settings.hunts(&self.folders)?;
        if self.name == "list" {
            let rows = hunts.hunts.iter().map(|hunt| {
                let parameters = hunt
                    .parameters
                    .iter()
                    .map(|(name, it)| format!("{name}={}", it.value.as_ref().map_or("…".into(), ToString::to_string)));
                json!({"name": hunt.name, "parameters": parameters.collect::<Vec<_>>().join(" "), "about": hunt.about})
            });
            self.output.values(&["name", "parameters", "about"], rows)?;
            return Ok(unless_broken(&Vec::from_iter(hunts.broken.into_values()), DONE));
        }
        let hunt = hunts.named(&self.name)?;
        if self.show {
            return print::out(hunt.sql.trim_start()).map(|()| DONE);
        }
        let parameters = hunt.bind(&self.parameters)?;
        let ask = async |engine: &Engine| {
            NameKind::check_parameters(engine, &parameters).await?;
            hunt.run(engine, &parameters).await
        };
        let rows = rows_of(home, Check::Size, ask).await?;
        self.output.query_with_optional(rows, &hunt.optional_columns).await.map(|_| DONE)
    }
}
