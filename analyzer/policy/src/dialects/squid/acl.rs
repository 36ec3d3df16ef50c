//! The `acl`, `http_access` and `ssl_bump` lines of a squid.conf, with the files that it names.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::IpAddr;
use std::path::Path;
use std::rc::Rc;

use ipnet::{IpNet, Ipv4Subnets, Ipv6Subnets};
use tollbook_schemas::policy::{Effect, Target};

use super::ports::Ports;
use super::{DOT_SEGMENTS, bump_action};
use crate::dialects::importer::{Importer, and_below, list_lines, pattern};
use crate::dialects::{Diagnostic, Files, overlap, regex};

/// Squid's own limit.
const MAX_INCLUDE_DEPTH: usize = 16;

/// The ACLs that Squid defines by itself, bar `manager`.
const BUILT_IN: &str = "acl all src all\nacl localhost src 127.0.0.1\nacl CONNECT method CONNECT\n\
                        acl to_localhost dst 127.0.0.0/8 0.0.0.0 ::1\nacl to_linklocal dst 169.254.0.0/16 fe80::/10";

/// ACL types that say which client it is.
#[rustfmt::skip]
const ABOUT_CLIENTS: [&str; 16] = [
    "src", "srcdomain", "srcdom_regex", "arp", "eui64", "localip", "localport", "myip", "myport", "myportname",
    "proxy_auth", "proxy_auth_regex", "ident", "ident_regex", "ext_user", "ext_user_regex",
];
/// ACL types that match the moment, or what any client can choose to send.
const ABOUT_CIRCUMSTANCES: [&str; 3] = ["browser", "time", "maxconn"];
/// Directives that can refuse a request which `http_access` has allowed.
const OTHER_FILTERS: [&str; 4] = ["adapted_http_access", "miss_access", "url_rewrite_program", "adaptation_access"];

#[derive(Clone)]
pub(super) struct Place {
    file: Option<Rc<Path>>,
    pub line: u64,
}

pub(super) enum Acl {
    All,
    /// Squid's own cache manager, which is no traffic to the outside.
    Manager,
    Hosts(Vec<Target>),
    Ports(Ports),
    Methods(BTreeSet<String>),
    Paths(BTreeSet<String>),
    Clients,
    Circumstances,
    /// The steps of a TLS handshake, from 1, at which it matches.
    Steps(BTreeSet<u8>),
    /// A condition on the request that a policy cannot express.
    Unknown,
}

/// A line of `http_access`, or with another `Action` of `ssl_bump`.
pub(super) struct Access<Action = Effect> {
    pub place: Place,
    pub effect: Action,
    /// Names of ACLs, each with whether it must match or must not.
    pub terms: Vec<(String, bool)>,
}

#[derive(Default)]
pub(super) struct Configuration {
    /// By name in lower case, with the type that it was declared with.
    acls: HashMap<String, (String, Acl)>,
    /// The ACLs, by the same names, that match more than the values that could be read.
    partial: HashSet<String>,
    pub accesses: Vec<Access>,
    pub bumps: Vec<Access<bump_action::Action>>,
}

struct Parser<'a> {
    folder: &'a Path,
    files: &'a dyn Files,
    importer: &'a mut Importer,
    found: Configuration,
    /// The lines that send requests to a peer, and whether there is one.
    never_direct: Vec<Place>,
    has_peer: bool,
}

impl Place {
    pub(super) fn given(line: u64) -> Self {
        Self { file: None, line }
    }

    pub(super) fn remark(&self, text: impl Into<String>) -> Diagnostic {
        Diagnostic { file: self.file.as_deref().map(Path::to_path_buf), ..Diagnostic::at(self.line, text) }
    }
}

impl Configuration {
    pub(super) fn parse(
        file: &Path,
        text: &str,
        files: &dyn Files,
        importer: &mut Importer,
    ) -> Result<Self, Diagnostic> {
        let mut parser = Parser {
            folder: file.parent().unwrap_or(file),
            files,
            importer,
            found: Self::default(),
            never_direct: Vec::new(),
            has_peer: false,
        };
        parser.parse(None, BUILT_IN, 0)?;
        parser.found.acls.insert("manager".into(), (String::new(), Acl::Manager));
        parser.parse(None, text, 0)?;
        for place in parser.never_direct.iter().filter(|_| !parser.has_peer) {
            parser
                .importer
                .widen(place.remark("`never_direct` is left out, and with no `cache_peer` it refuses requests"));
        }
        Ok(parser.found)
    }

    pub(super) fn acl(&self, name: &str, place: &Place) -> Result<&Acl, Diagnostic> {
        let found = self.acls.get(&name.to_lowercase()).map(|(_, acl)| acl);
        found.ok_or_else(|| place.remark(format!("no `acl` line defines {name:?}")))
    }

    pub(super) fn is_partial(&self, name: &str) -> bool {
        self.partial.contains(&name.to_lowercase())
    }
}

impl Parser<'_> {
    fn parse(&mut self, file: Option<Rc<Path>>, text: &str, depth: usize) -> Result<(), Diagnostic> {
        let mut lines = (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.starts_with('#'));
        let mut open_ifs = 0usize;
        while let Some((line, start)) = lines.next() {
            let (place, mut whole) = (Place { file: file.clone(), line }, start.to_owned());
            while whole.ends_with('\\') {
                whole.pop();
                whole.extend(lines.next().map(|(_, more)| more));
            }
            let words: Vec<&str> = whole.split_whitespace().take_while(|word| !word.starts_with('#')).collect();
            if open_ifs > 0 && matches!(words[..], ["acl" | "http_access" | "ssl_bump" | "include", ..]) {
                self.importer.widen(place.remark("this line is read whether or not its `if` holds"));
            }
            let terms = |names: &[&str]| {
                names.iter().map(|it| (it.strip_prefix('!').unwrap_or(it).to_owned(), !it.starts_with('!'))).collect()
            };
            match words[..] {
                ["acl", name, kind, ref values @ ..] => self.define(&place, name, kind, values)?,
                ["acl", ..] => return Err(place.remark("an `acl` line needs a name, a type and values")),
                ["http_access", effect, ref names @ ..] if !names.is_empty() => {
                    let effect = effect.parse().map_err(|cause| place.remark(format!("{cause}")))?;
                    self.found.accesses.push(Access { place, effect, terms: terms(names) });
                }
                ["ssl_bump", action, ref names @ ..] => {
                    let effect = bump_action::Action::named(action).map_err(|cause| place.remark(cause))?;
                    self.found.bumps.push(Access { place, effect, terms: terms(names) });
                }
                ["http_access", ..] => return Err(place.remark("`http_access` needs allow or deny, and an ACL")),
                ["include", ref names @ ..] => names.iter().try_for_each(|name| self.include(&place, name, depth))?,
                ["never_direct", "allow", ..] => self.never_direct.push(place),
                ["cache_peer", ..] => self.has_peer = true,
                ["if", ..] => open_ifs += 1,
                ["endif", ..] => open_ifs = open_ifs.saturating_sub(1),
                ["adapted_http_access" | "miss_access", "allow", "all"] | ["adaptation_access", _, "deny", ..] => {}
                [other, ..] if OTHER_FILTERS.contains(&other) => {
                    self.importer.widen(place.remark(format!("`{other}` is left out, and can refuse requests")));
                }
                ["http_reply_access", "deny", ..] => {
                    self.importer
                        .remark(place.remark("`http_reply_access` is left out: it acts once a request has left"));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn include(&mut self, place: &Place, name: &str, depth: usize) -> Result<(), Diagnostic> {
        if depth == MAX_INCLUDE_DEPTH {
            return Err(place.remark(format!("includes go over {MAX_INCLUDE_DEPTH} deep; does {name} include itself?")));
        }
        for name in self.matching(place, name.trim_matches('"')) {
            let (file, text) = self.open(place, &name)?;
            self.parse(Some(file), &text, depth + 1)?;
        }
        Ok(())
    }

    /// The files that `conf.d/*.conf` stands for, in the order in which Squid reads them.
    fn matching(&mut self, place: &Place, pattern: &str) -> Vec<String> {
        if !pattern.contains(['*', '?', '[']) {
            return vec![pattern.into()];
        }
        let (folder, glob) = pattern.split_at(pattern.rfind('/').map_or(0, |slash| slash + 1));
        let fits = |name: &&str| {
            let rest = glob.split_once('*').and_then(|(start, end)| name.strip_prefix(start)?.strip_suffix(end));
            rest.is_some() && !name.starts_with('.')
        };
        let listed = self.files.list(&self.folder.join(".").join(folder));
        let names: BTreeSet<&str> = listed.iter().filter_map(|file| file.file_name()?.to_str()).filter(fits).collect();
        if names.is_empty() {
            let text = format!("{pattern} is left out: no file matches it, with one `*` in the file's name");
            self.importer.remark(place.remark(text));
        }
        names.iter().map(|name| format!("{folder}{name}")).collect()
    }

    /// Opens a named file. A configuration that was copied off its server still has the paths from there.
    fn open(&mut self, place: &Place, name: &str) -> Result<(Rc<Path>, String), Diagnostic> {
        let named = self.folder.join(name);
        let beside = self.folder.join(named.file_name().unwrap_or_default());
        let (file, text) = match self.files.read(&named) {
            Ok(text) => (named, text),
            Err(cause) => {
                let text = self.files.read(&beside).map_err(|_| place.remark(cause))?;
                self.importer.remark(place.remark(format!("{name} cannot be read; {} stands in", beside.display())));
                (beside, text)
            }
        };
        // Files that each name the next one many times would otherwise take for ever.
        self.importer.count(place.line, 100 + text.len() / 16)?;
        Ok((file.into(), text))
    }

    fn define(&mut self, place: &Place, name: &str, kind: &str, words: &[&str]) -> Result<(), Diagnostic> {
        let key = name.to_lowercase();
        let mut acl = match self.found.acls.remove(&key) {
            Some((_, built_in @ Acl::Manager)) => built_in,
            Some((declared, _)) if declared != kind => {
                return Err(place.remark(format!("the ACL {name:?} is already of the type {declared}")));
            }
            Some((_, acl)) => acl,
            None => match kind {
                "dstdomain" | "dstdom_regex" | "ssl::server_name" | "ssl::server_name_regex" | "dst" | "any-of" => {
                    Acl::Hosts(Vec::new())
                }
                "at_step" => Acl::Steps(BTreeSet::new()),
                "port" => Acl::Ports(Ports::default()),
                "method" => Acl::Methods(BTreeSet::new()),
                "urlpath_regex" => Acl::Paths(BTreeSet::new()),
                _ if ABOUT_CLIENTS.contains(&kind) => Acl::Clients,
                _ if ABOUT_CIRCUMSTANCES.contains(&kind) => Acl::Circumstances,
                _ => Acl::Unknown,
            },
        };
        let flags = words.iter().take_while(|word| word.starts_with(['-', '+'])).count();
        if kind.starts_with("dstdom") && !words.contains(&"-n") {
            let text = "without `-n`, Squid also matches an address by its reverse DNS name; the policy does not";
            self.importer.remark(Diagnostic::general(text));
        }
        let mut is_whole = !(kind == "urlpath_regex" && words.contains(&"-i"));
        if !is_whole {
            self.importer.remark(place.remark("these paths match in any case; a policy's match only as written"));
        }
        for word in &words[flags..] {
            let quoted = word.strip_prefix("parameters(").unwrap_or(word).strip_prefix(['"', '\'']);
            match quoted.map(|name| name.trim_end_matches(['"', '\'', ')'])) {
                None => is_whole &= self.add_value(&mut acl, kind, place, word)?,
                // Lists of users and the like are not needed, so they are not read.
                Some(_)
                    if matches!(acl, Acl::All | Acl::Manager | Acl::Clients | Acl::Circumstances | Acl::Unknown) => {}
                Some(name) => {
                    let (file, text) = self.open(place, name)?;
                    for (line, value) in list_lines(&text) {
                        is_whole &= self.add_value(&mut acl, kind, &Place { file: Some(file.clone()), line }, value)?;
                    }
                }
            }
        }
        self.found.partial.extend((!is_whole).then(|| key.clone()));
        self.found.acls.insert(key, (kind.into(), acl));
        Ok(())
    }

    /// Returns whether all that the value matches was added.
    fn add_value(&mut self, acl: &mut Acl, kind: &str, place: &Place, value: &str) -> Result<bool, Diagnostic> {
        let is_not = |what: &str| place.remark(format!("{value:?} is not {what}"));
        let leave_out = |importer: &mut Importer| {
            importer.remark(
                place.remark(format!("{value} is left out of its ACL: no pattern of a policy matches the same")),
            );
            Ok(false)
        };
        match (&mut *acl, kind) {
            // It matches a request that has no name.
            (Acl::Hosts(_), "dstdomain" | "ssl::server_name") if value == "none" => return leave_out(self.importer),
            (Acl::Hosts(targets), "dstdomain" | "ssl::server_name") => {
                targets.extend(domain(place, value, self.importer)?)
            }
            (Acl::Hosts(targets), "dstdom_regex" | "ssl::server_name_regex") => match regex::to_hosts(value) {
                Some(found) => targets.extend(found),
                None => return leave_out(self.importer),
            },
            (Acl::Hosts(targets), "dst") => match addresses(value) {
                Some(found) => targets.extend(found),
                None if value.starts_with(char::is_alphabetic) => return leave_out(self.importer),
                None => return Err(is_not("an address or a range of them")),
            },
            (Acl::Hosts(targets), _) => match self.found.acl(value.trim_start_matches('!'), place)? {
                Acl::Hosts(more) if !value.starts_with('!') => {
                    self.importer.count(place.line, more.len())?;
                    targets.extend_from_slice(more);
                    return Ok(!self.found.is_partial(value));
                }
                _ => *acl = Acl::Unknown,
            },
            (Acl::Steps(steps), _) => {
                let step = (1..=3).find(|step| value.eq_ignore_ascii_case(&format!("SslBump{step}")));
                steps.extend(step);
            }
            (Acl::Ports(ports), _) => ports.add(value).ok_or_else(|| is_not("a port or a range of them"))?,
            (Acl::Methods(methods), _) if value.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-') => {
                methods.insert(value.to_ascii_uppercase());
            }
            (Acl::Methods(_), _) => return leave_out(self.importer),
            // A policy resolves these before it matches a path.
            (Acl::Paths(_), _) if value == DOT_SEGMENTS => {}
            (Acl::Paths(paths), _) => match regex::to_path(value) {
                Some(path) => paths.extend([path]),
                None => return leave_out(self.importer),
            },
            (Acl::Clients, "src") if ["all", "0.0.0.0/0", "0.0.0.0/0.0.0.0"].contains(&value) => *acl = Acl::All,
            _ => {}
        }
        Ok(true)
    }
}

/// A value of `dstdomain`, where a dot in front adds all below the name.
pub(super) fn domain(place: &Place, value: &str, importer: &mut Importer) -> Result<Vec<Target>, Diagnostic> {
    let name = value.strip_prefix('.');
    let target = pattern(place.line, name.unwrap_or(value)).map_err(|error| place.remark(error.text))?;
    if value.contains('*') {
        importer
            .remark(place.remark(format!("{value} is left out: to Squid a `*` is no wildcard, so it matches nothing")));
        return Ok(Vec::new());
    }
    Ok(if name.is_some() { and_below(target) } else { vec![target] })
}

/// A value of `dst`: an address, one with a prefix length or a mask, or `first-last`.
fn addresses(value: &str) -> Option<Vec<Target>> {
    let ranges: Vec<IpNet> = match (value, value.split_once('-'), value.split_once('/')) {
        ("all", ..) => return Some(vec![overlap::everything()]),
        ("ipv4", ..) => vec![IpNet::V4(Default::default())],
        ("ipv6", ..) => vec![IpNet::V6(Default::default())],
        (_, Some((first, last)), _) => match (first.parse().ok()?, last.trim_end_matches("/32").parse().ok()?) {
            (IpAddr::V4(first), IpAddr::V4(last)) => Ipv4Subnets::new(first, last, 0).map(IpNet::V4).collect(),
            (IpAddr::V6(first), IpAddr::V6(last)) => Ipv6Subnets::new(first, last, 0).map(IpNet::V6).collect(),
            _ => return None,
        },
        (_, _, Some((address, mask))) => {
            vec![value.parse().ok().or_else(|| IpNet::with_netmask(address.parse().ok()?, mask.parse().ok()?).ok())?]
        }
        _ => vec![value.parse::<IpAddr>().ok()?.into()],
    };
    Some(ranges.iter().map(|range| Target::Cidr(range.trunc())).collect())
}
