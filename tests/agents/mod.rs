//! The real Claude Code, Codex, Gemini CLI and sandbox-runtime, driven by a mock model. `.ci/full agents` installs and runs them.

mod exports;
pub(crate) mod lab;
pub(crate) mod model;
mod recording;
pub(crate) mod web;
