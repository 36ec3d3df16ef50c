//! The processes of a Ballista cluster.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result};
use tollbook_config::Address;
use tollbook_engine::cluster;

use crate::DONE;
use crate::shared::print;

/// Run part of a Ballista cluster, for --cluster. It has no authentication: keep it on a network of its own
#[derive(clap::Subcommand)]
pub(super) enum Cluster {
    /// Accept queries, and distribute them to executors
    #[command(after_help = "Example:\n  tollbook cluster scheduler --listen 10.0.0.2:50050")]
    Scheduler {
        /// The port or address
        #[arg(long, value_name = "ADDRESS", default_value = "50050")]
        listen: Address,
    },

    /// Run the parts of queries. It needs the ledgers' S3 credentials, or their folders at the same paths
    #[command(
        after_help = "Example:\n  tollbook cluster executor --scheduler http://10.0.0.2:50050 --listen 10.0.0.3:50051"
    )]
    Executor {
        #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:50050")]
        scheduler: String,
        /// The port or address. It also takes the next port
        #[arg(long, value_name = "ADDRESS", default_value = "50051")]
        listen: Address,
        /// The name by which the others reach it, if not its address
        #[arg(long, value_name = "HOST")]
        advertise: Option<String>,
        /// How many tasks it runs at once [default: one for each core]
        #[arg(long, value_name = "N")]
        cores: Option<NonZeroUsize>,
        /// Where to make its folder for the results of steps [default: the temporary folder]
        #[arg(long, value_name = "DIR")]
        work_dir: Option<PathBuf>,
    },
}

impl Cluster {
    pub(super) async fn run(self) -> Result<u8> {
        let (Self::Scheduler { listen: Address(address) } | Self::Executor { listen: Address(address), .. }) = self;
        if !address.ip().to_canonical().is_loopback() {
            print::note(format!(
                "warning: whoever reaches {address} can read all the files and buckets that the executors can"
            ));
        }
        tracing_subscriber::fmt()
            .with_writer(std::io::stderr)
            .with_max_level(tracing_subscriber::filter::LevelFilter::WARN)
            .init();
        print::note(format!("Starting on {address}."));
        match self {
            Self::Scheduler { .. } => cluster::scheduler(address).await?,
            Self::Executor { scheduler, advertise, cores, work_dir, .. } => {
                let parent = work_dir.unwrap_or_else(std::env::temp_dir);
                let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
                let folder = tempfile::Builder::new().prefix("tollbook-").permissions(private).tempdir_in(&parent);
                let folder = folder.with_context(|| format!("cannot make a folder in {}", parent.display()))?;
                cluster::executor(&scheduler, address, advertise, cores.map(usize::from), folder.path()).await?;
            }
        }
        Ok(DONE)
    }
}
