use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tollbook_engine::{Check, Engine};
use tollbook_report::NameKind;

use super::print_rows::{print_query, print_rows};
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

    #[command(flatten)]
    as_of: AsOf,

    #[command(flatten)]
    cluster: Cluster,

    #[command(flatten)]
    output: Output,
}

impl Sql {
    pub(super) async fn run(self, places: &Places) -> Result<u8> {
        let home = &self.as_of.apply(places.together(&self.cluster)?)?;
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
        let home = &self.as_of.apply(places.together(&self.cluster)?)?;
        if self.name == "list" {
            let rows = tollbook_detect::Hunt::all()?.into_iter().map(|hunt| {
                let parameters = hunt
                    .parameters
                    .iter()
                    .map(|(name, it)| format!("{name}={}", it.value.as_ref().map_or("…".into(), ToString::to_string)));
                json!({"name": hunt.name, "parameters": parameters.collect::<Vec<_>>().join(" "), "about": hunt.about})
            });
            return self.output.values(&["name", "parameters", "about"], rows).map(|()| DONE);
        }
        let hunt = tollbook_detect::Hunt::named(&self.name)?;
        if self.show {
            return print::out(hunt.sql.trim_start()).map(|()| DONE);
        }
        let parameters = hunt.bind(&self.parameters)?;
        let ask = async |engine: &Engine| {
            NameKind::check_parameters(engine, &parameters).await?;
            hunt.run(engine, &parameters).await
        };
        print_rows(home, Check::Size, ask, self.output).await.map(|_| DONE)
    }
}
