//! What a policy is learned from.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use jiff::Timestamp;
use tollbook_schemas::policy::Rule;

use super::{Runs, UsageKey};
use crate::Request;

/// The requests that runs made, and what is known of those runs and hosts.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    pub usage: Vec<Usage>,
    /// By the run's number.
    pub runs: Vec<RunAttributes>,
    /// The hosts that have open findings of `high` or above.
    pub reported: BTreeMap<String, Reported>,
    /// The hosts whose paths name repositories.
    pub code_hosts: BTreeSet<String>,
}

/// One kind of request of a task, and the runs that made it.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    pub task: Option<String>,
    pub phase: Option<String>,
    pub host: String,
    pub port: Option<u16>,
    pub method: Option<String>,
    /// Set only where a code host is to be narrowed.
    pub path: Option<CodePath>,
    /// The host's address, if that is outside the public internet.
    pub private_address: Option<IpAddr>,
    pub process: Option<String>,
    pub denied: bool,
    /// Whether the request got through although a kept deny rule, or the ban on metadata addresses, forbids it.
    pub forbidden: bool,
    /// Runs are numbered in the order in which they started.
    pub runs: Vec<u32>,
    pub last_use: Timestamp,
}

/// What a run's start record declared.
#[derive(Clone, Debug, Default)]
pub struct RunAttributes {
    pub person: Option<String>,
    pub browsing: bool,
}

/// The open findings about one host.
#[derive(Clone, Debug, Default)]
pub struct Reported {
    /// The ids of the detection rules that made them.
    pub rules: BTreeSet<String>,
    /// The runs that they are about. That these used the host is no reason to allow it.
    pub runs: Runs,
}

/// The part of a code host that a request used.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CodePath {
    /// As in a rule's `paths`.
    pub glob: String,
    pub repository: Repository,
}

/// Whose repository a path is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Repository {
    /// A run of the task declared it as its `repo`.
    Own,
    Other,
    /// No run of the task declared a `repo`.
    Undeclared,
    /// The path names no repository, as `/graphql` does not.
    Unnamed,
}

impl Observed {
    /// The one person who started all of `runs`, if there is one.
    pub(super) fn sole_person(&self, runs: &Runs) -> Option<&str> {
        let mut people = runs.iter().map(|run| self.runs.get(*run as usize)?.person.as_deref());
        people.next().flatten().filter(|first| people.all(|person| person == Some(first)))
    }
}

impl Usage {
    /// `None` if a rule cannot name its method or its path.
    pub(super) fn key(&self) -> Option<UsageKey<'_>> {
        let (method, path) = (self.visible_method(), self.path.as_ref());
        let is_nameable = method.is_none_or(|it| Rule::can_name_method(it) && it == it.to_ascii_uppercase())
            && path.is_none_or(|it| Rule::can_name_path(&it.glob))
            && self.port != Some(0);
        is_nameable.then_some(UsageKey { phase: self.phase.as_deref(), port: self.port, method, path })
    }

    /// `None` where a tunnel or the source hid it.
    pub(super) fn visible_method(&self) -> Option<&str> {
        self.method.as_deref().filter(|method| *method != "CONNECT")
    }

    /// As a request, at a time before any rule expires.
    pub(super) fn request(&self) -> Request<'_> {
        Request {
            time: Timestamp::MIN,
            host: Some(&self.host),
            port: self.port,
            method: self.method.as_deref(),
            path: self.path.as_ref().map(|path| path.glob.as_str()),
            phase: self.phase.as_deref(),
            task: self.task.as_deref(),
            ..Request::default()
        }
    }
}
