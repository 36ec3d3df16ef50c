//! The conditions of one `http_access` line.

use std::collections::BTreeSet;

use tollbook_schemas::policy::{Effect, Target};

use super::acl::{Access, Acl, Configuration};
use super::ports::Ports;
use crate::dialects::importer::Importer;
use crate::dialects::{Diagnostic, overlap};

/// The combined conditions of one line's ACLs.
#[derive(Default)]
pub(super) struct Line<'a> {
    /// A host must be in each of these.
    pub hosts: Vec<&'a [Target]>,
    pub not_hosts: Vec<&'a [Target]>,
    pub ports: Ports,
    /// `None` is any.
    pub methods: Option<BTreeSet<String>>,
    pub not_methods: BTreeSet<String>,
    pub paths: Option<&'a BTreeSet<String>>,
    /// The ACLs that say which client it is, each with whether it must match.
    pub clients: BTreeSet<(&'a str, bool)>,
    /// The name of an ACL about the time or the like.
    pub circumstance: Option<&'a str>,
    /// The name of an ACL that a policy cannot express.
    pub unknown: Option<&'a str>,
    pub matches_nothing: bool,
}

impl<'a> Line<'a> {
    pub(super) fn any() -> Self {
        Self { ports: Ports::all(), ..Self::default() }
    }

    /// An ACL of which only some values were read stands for those values, unless `is_upper_bound`: then a deny is given
    /// the most that it could match.
    pub(super) fn of(
        access: &'a Access,
        configuration: &'a Configuration,
        is_upper_bound: bool,
        importer: &mut Importer,
    ) -> Result<Self, Diagnostic> {
        let mut line = Self::any();
        for (name, must_match) in &access.terms {
            let acl = configuration.acl(name, &access.place)?;
            let size = match acl {
                Acl::Hosts(targets) => targets.len(),
                Acl::Ports(ports) => ports.ranges() + line.ports.ranges(),
                Acl::Methods(values) | Acl::Paths(values) => values.len(),
                _ => 0,
            };
            importer.count(access.place.line, size)?;
            match (access.effect, must_match, configuration.is_partial(name)) {
                (Effect::Deny, true, true) if is_upper_bound => {
                    line.unknown = Some(name);
                    continue;
                }
                (Effect::Allow, false, true) => {
                    importer.widen(access.place.remark(format!("this excepts only a part of the ACL {name}")));
                }
                _ => {}
            }
            match (acl, must_match) {
                (Acl::All, true) | (Acl::Manager, false) => {}
                (Acl::All, false) | (Acl::Manager, true) => line.matches_nothing = true,
                (Acl::Hosts(targets), true) => line.hosts.push(targets),
                (Acl::Hosts(targets), false) => line.not_hosts.push(targets),
                (Acl::Ports(ports), true) => line.ports = line.ports.and(ports),
                (Acl::Ports(ports), false) => line.ports = line.ports.and(&ports.others()),
                (Acl::Methods(methods), true) => line.methods = Some(both(line.methods.as_ref(), methods)),
                (Acl::Methods(methods), false) => line.not_methods.extend(methods.iter().cloned()),
                (Acl::Paths(paths), false) if paths.is_empty() => {}
                (Acl::Paths(paths), true) if line.paths.is_none() => line.paths = Some(paths),
                (Acl::Clients, _) => line.clients.extend([(name.as_str(), *must_match)]),
                (Acl::Circumstances, _) => line.circumstance = Some(name),
                (Acl::Paths(_) | Acl::Steps(_) | Acl::Unknown, _) => line.unknown = Some(name),
            }
        }
        Ok(line)
    }

    /// Whether the line has no conditions, apart from ports and exclusions.
    pub(super) fn is_unconditional(&self) -> bool {
        !self.has_list() && !self.matches_nothing && self.inexpressible().is_none()
    }

    /// Whether it matches every request of some clients, and no other.
    pub(super) fn is_only_about_clients(&self) -> bool {
        let has_exclusions = !self.not_hosts.is_empty() || !self.not_methods.is_empty() || !self.ports.is_all();
        !self.has_list() && !has_exclusions && self.unknown.or(self.circumstance).is_none()
    }

    /// The name of an ACL of the line that no rule can express.
    pub(super) fn inexpressible(&self) -> Option<&'a str> {
        self.unknown.or(self.circumstance).or(self.clients.first().map(|(name, _)| *name))
    }

    /// The first of its lists of hosts, or every host.
    pub(super) fn first_hosts(&self) -> Vec<Target> {
        self.hosts.first().map_or_else(|| vec![overlap::everything()], |first| first.to_vec())
    }

    fn has_list(&self) -> bool {
        !self.hosts.is_empty() || self.methods.is_some() || self.paths.is_some()
    }
}

/// The intersection of two sets, where `None` means any.
pub(super) fn both(one: Option<&BTreeSet<String>>, other: &BTreeSet<String>) -> BTreeSet<String> {
    one.map_or_else(|| other.clone(), |one| one & other)
}
