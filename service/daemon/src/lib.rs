//! The running process: its configuration, its jobs, and the wiring of the other parts.
//!
//! [`serve()`] binds the sources, starts the sealer and its socket, opens the console and the SQL endpoint, and runs the
//! `jobs`: snapshots, retention, archives, witnesses, detection, reports and deliveries. [`Config`] gathers the parts' tables.

mod config;
mod console;
mod daemon;
mod jobs;
mod serve;

pub use config::Config;
pub use console::{ConsoleOptions, OpenConsole, console_link, open_console};
pub use serve::serve;
