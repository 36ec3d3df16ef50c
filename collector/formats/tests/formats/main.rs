//! What each format's lines mean. The fixtures are made up; the ignored tests read public samples.

mod agents;
mod arrival;
mod commands;
mod fixtures;
mod har;
mod mutations;
mod network_logs;
mod odd_lines;
mod otlp;
mod proxy_logs;
mod recognition;
mod samples;
mod support;
mod wrappers;
