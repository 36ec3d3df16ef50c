use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tollbook_ledger::{Ledger, VerifierKey};
use tollbook_text::counted;
use tollbook_witness::{Divergence, Witness, WitnessState};
use tollbook_writer::Home;

use crate::arguments::Places;
use crate::shared::print;
use crate::shared::verify_args::verifier_key;
use crate::{CHECK_FAILED, COULD_NOT_RUN, DONE};

/// Ask witnesses to cosign the newest checkpoint. Commands that write do this by themselves for configured ones
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tollbook cosign --url https://witness.example.org --witness witness.vkey")]
pub(super) struct Cosign {
    /// A witness's address [default: those in the configuration]
    #[arg(long, requires = "witness")]
    url: Option<String>,

    /// That witness's key, or a file that holds it
    #[arg(long, value_name = "WKEY", requires = "url", value_parser = verifier_key)]
    witness: Option<VerifierKey>,

    /// How many times to try an unreachable witness, with growing pauses
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=1000))]
    attempts: u32,
}

/// Be a witness for someone else's ledger: cosign each checkpoint that extends the last, and keep the proof of any fork
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  tollbook witness --name witness.example.org --ledger ledger.vkey --state /var/lib/witness"
)]
pub(super) struct Serve {
    /// This witness's name. Its key is made at first use, and printed
    #[arg(long)]
    name: String,

    /// The first key of a ledger to witness, or a file that holds it; may be repeated
    #[arg(long, value_name = "VKEY", required_unless_present = "print_key", value_parser = verifier_key)]
    ledger: Vec<VerifierKey>,

    /// Where to keep what it has cosigned and refused
    #[arg(long, value_name = "DIR", default_value = "tollbook-witness")]
    state: PathBuf,

    /// Where to listen. It speaks plain HTTP: all that passes is public and signed
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7380")]
    listen: SocketAddr,

    /// Print the key and stop
    #[arg(long)]
    print_key: bool,
}

impl Cosign {
    pub(super) fn run(self, home: &Home) -> Result<u8> {
        let witnesses = self
            .url
            .zip(self.witness)
            .map_or_else(|| home.settings.witnesses.clone(), |(url, key)| vec![Witness { url, key }]);
        ensure!(
            !witnesses.is_empty(),
            "no witness is configured; pass --url and --witness, or add [[witness]] to tollbook.toml"
        );
        witnesses.iter().try_for_each(Witness::check)?;
        let (ledger, mut status) = (Ledger::open(&home.data)?, DONE);
        for witness in &witnesses {
            match tollbook_witness::cosign(&ledger, witness, self.attempts) {
                Ok(checkpoint) => {
                    print::line(format!("{} cosigned {}.", witness.key.name(), counted(checkpoint.size, "block")))?
                }
                Err(error) => {
                    status =
                        if error.is::<Divergence>() || status == CHECK_FAILED { CHECK_FAILED } else { COULD_NOT_RUN };
                    print::error(&error.context(format!("witness {}", witness.key.name())));
                }
            }
        }
        Ok(status)
    }
}

impl Serve {
    pub(super) async fn run(self, places: &Places) -> Result<u8> {
        let key = WitnessState::key(&places.keys(), &self.name)?;
        print::line(key.public().to_string())?;
        if self.print_key {
            return Ok(DONE);
        }
        let state = WitnessState::open(&self.state, key, &self.ledger)?;
        let listener = tokio::net::TcpListener::bind(self.listen)
            .await
            .with_context(|| format!("cannot listen on {}", self.listen))?;
        print::note(format!("Listening on http://{}", listener.local_addr()?));
        tollbook_witness::serve(listener, state, |alarm| print::note(alarm)).await;
        Ok(DONE)
    }
}
