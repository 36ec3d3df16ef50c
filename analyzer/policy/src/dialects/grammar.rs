//! What a dialect can express, and its closest approximation of a rule that it cannot.

use tollbook_schemas::HostPattern;
use tollbook_schemas::policy::{Effect, Rule, Target};

use super::overlap::{self, Shape};
use super::{Diagnostic, Dialect};

pub(super) struct Grammar {
    pub spelling: fn(Effect, Shape) -> Spelling,
    /// Whether the dialect can express this condition, which the rule has.
    pub can_express: fn(&Rule, Condition) -> bool,
    /// Whether an allow or a deny of an address also holds for the names that resolve to it, as Tollbook's do.
    pub resolves: fn(Effect) -> bool,
    /// Whether every entry has to name its ports.
    pub needs_ports: bool,
    /// The rules for which the tool allows more than is written. Each makes the export inexact.
    pub gaps: fn(&Plan) -> Vec<Diagnostic>,
    /// How the tool departs from any list that it is given.
    pub caveats: fn(&Plan) -> Vec<&'static str>,
    /// Writes the file. It fails if the rules can each be expressed, but not together.
    pub write: fn(&Plan) -> Result<String, String>,
}

/// The rules that a dialect is to write, and how they differ from the policy.
#[derive(Default)]
pub(super) struct Plan {
    pub allows: Vec<Rule>,
    pub denies: Vec<Rule>,
    /// Comment lines that start with `#`, for the top of the file.
    pub header: String,
    /// As in `ExportOptions`.
    pub ssl_bump: bool,
    pub wider: Vec<Diagnostic>,
    pub impossible: Vec<Diagnostic>,
    pub notes: Vec<Diagnostic>,
}

pub(super) enum Spelling {
    Exact,
    /// The only spelling also matches this target.
    Also(Target),
    /// There are wildcards, but they do not stop at a dot.
    AcrossDots,
    /// It can be written, but the tool would not enforce it, for this reason.
    Unenforced(&'static str),
    None,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Condition {
    Ports,
    Methods,
    Paths,
    Phase,
    Tasks,
    Runs,
}

/// A rule that the dialect can express, and that matches everything that the original does.
pub(super) struct Nearest {
    pub rule: Rule,
    /// How `rule` differs from the original.
    pub losses: Vec<String>,
    /// An upper bound on what else its spelling matches, and why.
    pub excess: Option<(Rule, String)>,
}

impl Spelling {
    pub(super) fn exact_if(can: bool) -> Self {
        if can { Self::Exact } else { Self::None }
    }

    /// For a dialect whose `*` matches dots too. A leading `*` is the same as `*.name`, which is tried next anyway.
    pub(super) fn across_dots(pattern: &HostPattern) -> Self {
        let is_closer = !pattern.as_str().starts_with("+.") && pattern.fixed_suffix().contains('.');
        if is_closer { Self::AcrossDots } else { Self::None }
    }
}

/// Approximates a rule. The error says why only a rule for every host would do.
pub(super) fn nearest(original: &Rule, dialect: Dialect) -> Result<Nearest, String> {
    let grammar = dialect.grammar();
    let (mut rule, mut losses) = (original.clone(), Vec::new());
    let (settles_tasks, settles_phase) = match dialect {
        Dialect::Squid => (
            " (--by-proxy-user, --client-range or --task settles that)",
            " (--phase, or a client for each TASK.PHASE, settles that)",
        ),
        _ => (" (--task settles that)", " (--phase settles that)"),
    };
    let lacks = |condition| !(grammar.can_express)(original, condition);
    let mut lose = |what: &str, way_out: &str| losses.push(format!("{dialect} cannot express its {what}{way_out}"));
    if !rule.ports.is_empty() && lacks(Condition::Ports) {
        rule.ports.clear();
        lose("ports", "");
    }
    for (condition, values, what, way_out) in [
        (Condition::Methods, &mut rule.methods, "methods", ""),
        (Condition::Paths, &mut rule.paths, "paths", ""),
        (Condition::Tasks, &mut rule.tasks, "tasks", settles_tasks),
        (Condition::Runs, &mut rule.runs, "runs", ""),
    ] {
        if !values.is_empty() && lacks(condition) {
            values.clear();
            lose(what, way_out);
        }
    }
    if rule.phase.take_if(|_| lacks(Condition::Phase)).is_some() {
        lose("phase", settles_phase);
    }

    let spell = |target: &Target| match target {
        Target::Host(pattern) if could_match_an_address(pattern) => Spelling::None,
        _ => (grammar.spelling)(original.effect, overlap::shape(target)),
    };
    let around = match overlap::shape(&original.target) {
        Shape::Glob(pattern) => overlap::below(pattern.fixed_suffix()),
        _ => None,
    };
    if let (Spelling::None, Some(around)) = (spell(&rule.target), &around) {
        losses.push(format!("the nearest pattern that {dialect} has is {around}"));
        rule.target = around.clone();
    }
    let cannot = || format!("{dialect} cannot {} {}", original.effect, kind_of(&original.target));
    let excess = match spell(&rule.target) {
        Spelling::Exact => None,
        Spelling::Also(more) => Some((format!("in {dialect} it also matches {more}"), more)),
        Spelling::AcrossDots => around.map(|around| (format!("in {dialect} a wildcard also matches dots"), around)),
        Spelling::Unenforced(why) => return Err(format!("{}: {why}", cannot())),
        Spelling::None => return Err(cannot()),
    };
    if grammar.needs_ports && rule.ports.is_empty() {
        return Err(format!("{dialect} cannot express \"any port\"; give the rule `ports`"));
    }
    let excess = excess.map(|(why, target)| (Rule { target, ..rule.clone() }, why));
    Ok(Nearest { rule, losses, excess })
}

/// Other tools match a wildcard against the text of an address too. Tollbook does not.
fn could_match_an_address(pattern: &HostPattern) -> bool {
    let last_label = pattern.as_str().rsplit('.').next().unwrap_or_default();
    !pattern.is_exact()
        && pattern.as_str() != "*"
        && last_label.bytes().all(|byte| byte.is_ascii_digit() || b"*+".contains(&byte))
}

fn kind_of(target: &Target) -> &'static str {
    match overlap::shape(target) {
        Shape::Everything => "every host",
        Shape::Name(_) => "this name",
        Shape::Below(_) | Shape::Glob(_) => "this pattern",
        Shape::Address(_) => "this address",
        Shape::Range(_) => "this address range",
    }
}

/// A name or an address as most tools write it, with `*` for any wildcard.
pub(super) fn starred(target: &Target) -> String {
    match overlap::shape(target) {
        Shape::Address(address) => address.to_string(),
        _ => target.to_string().replace('+', "*"),
    }
}

/// A string in YAML or TOML, on one line of ASCII whatever it holds.
pub(super) fn quoted(text: &str) -> String {
    let is_plain = |c: char| matches!(c, ' '..='~') && !matches!(c, '"' | '\\');
    let escaped = text.chars().map(|c| if is_plain(c) { c.into() } else { format!("\\U{:08X}", u32::from(c)) });
    format!("\"{}\"", escaped.collect::<String>())
}

/// `key` and a YAML list of strings under it, `indent` spaces in.
pub(super) fn yaml_list(indent: usize, key: &str, values: impl IntoIterator<Item = String>) -> String {
    let items: String = values.into_iter().map(|value| format!("\n{:indent$}  - {}", "", quoted(&value))).collect();
    format!("{:indent$}{key}:{}\n", "", if items.is_empty() { " []" } else { &items })
}
