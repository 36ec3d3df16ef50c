//! `run certificates` and `run env`, which connect a sandbox to the recording proxy of `serve` or `collect`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use tollbook_proxy::FleetKey;
use tollbook_writer::Home;

use crate::DONE;
use crate::shared::print;

#[derive(clap::Subcommand)]
pub(in crate::commands) enum Proxy {
    /// Print the certificates that a sandbox must trust to use the recording proxy of `serve`
    #[command(after_help = "Example:\n  tollbook run certificates > tollbook.pem")]
    Certificates,

    /// Print the variables that send a run's requests to that proxy, with a password that no other run has
    #[command(after_help = "Example:\n  tollbook run env r1 --address 172.17.0.1:3129 > r1.env")]
    Env {
        /// The run's id, which becomes its proxy user
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        run_id: String,
        /// Where the sandbox reaches the proxy
        #[arg(long, value_name = "HOST:PORT")]
        address: String,
        /// Where the sandbox has the output of `run certificates`
        #[arg(long, value_name = "FILE", default_value = "/etc/ssl/tollbook.pem")]
        certificates: PathBuf,
    },
}

impl Proxy {
    pub(super) fn run(self, home: &Home) -> Result<u8> {
        // This fails without the keys that `init` made. A key in any other folder would not be the one that `serve` uses.
        home.scanner()?;
        let key = FleetKey::open(home.keys.root())?;
        match self {
            Self::Certificates => print::out(key.certificates(&std::env::vars_os().collect())?)?,
            Self::Env { run_id, address, certificates } => {
                let has_port = address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
                ensure!(
                    has_port && !address.contains(['/', '@', ' ']),
                    "--address takes a host and a port, as in 10.0.0.1:3129"
                );
                for (name, value) in key.environment(&run_id, &address, &certificates) {
                    print::line(format!("{name}={}", value.display()))?;
                }
            }
        }
        Ok(DONE)
    }
}
