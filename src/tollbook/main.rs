//! The `tollbook` command: arguments and printing only.

mod arguments;
mod commands;
mod rows;
#[path = "../shared/mod.rs"]
mod shared;
mod table;
mod terminal;
mod umask;
mod wrap;

use std::process::ExitCode;

use shared::print;

/// Ingestion allocates on every core at once, which this allocator is made for.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Exit statuses. `verify` also has 3, for data that is consistent but unanchored.
const DONE: u8 = 0;
const CHECK_FAILED: u8 = 1;
const COULD_NOT_RUN: u8 = 2;

/// Planning a query recurses once for each operator in it.
const STACK_BYTES: usize = 256 << 20;

fn main() -> ExitCode {
    umask::close_to_others();
    let cli = commands::parse_arguments();
    let run = move || {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().thread_stack_size(STACK_BYTES).enable_all().build()?;
        // Never shut down: that would wait for its threads, and the process is about to end.
        std::mem::ManuallyDrop::new(runtime).block_on(cli.run())
    };
    let outcome = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(run).map(|thread| thread.join());
    ExitCode::from(match outcome {
        Ok(Ok(Ok(status))) => status,
        Ok(Ok(Err(error))) => fail(&error),
        Err(error) => fail(&error.into()),
        Ok(Err(_panicked)) => COULD_NOT_RUN,
    })
}

fn fail(error: &anyhow::Error) -> u8 {
    terminal::TERMINAL.clear();
    print::error(error);
    if is_damage(error) { CHECK_FAILED } else { COULD_NOT_RUN }
}

fn is_damage(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(tollbook_ledger::Error::Damaged(_)))
        || matches!(error.downcast_ref(), Some(tollbook_archive::Error::Ledger(tollbook_ledger::Error::Damaged(_))))
        || error.downcast_ref().is_some_and(tollbook_engine::Error::is_damage)
}
