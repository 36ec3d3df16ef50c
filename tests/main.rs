//! End to end, through the real binaries, linked as one program.
//!
//! Tests that need a real component or public data are ignored unless asked for; `.ci/run` installs what they need.
//! Those named `long_…` are for `.ci/full`.

mod access_log;
mod agents;
mod alerts;
mod as_of;
mod clocks;
mod compatibility;
mod console;
mod demo;
mod detect;
mod dialects;
mod docs;
mod ebpf;
mod evidence;
mod exports;
mod faults;
mod fleet;
mod formats;
mod incidents;
mod increments;
mod index;
mod indicators;
mod ingest;
mod init;
mod inspect;
mod interop;
mod judgements;
mod lists;
mod manual;
mod microvm;
mod ocsf;
mod periods;
mod permissions;
mod policy;
mod postgres;
mod proxy;
mod quality;
mod removal;
mod report;
mod resolvers;
mod rollups;
mod runs;
mod secrets;
mod serve;
mod silencing;
mod sql;
mod squid;
mod stories;
mod story;
mod support;
mod transcripts;
mod verify;
mod watch;
mod witness;
