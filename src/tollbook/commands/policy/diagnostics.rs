//! Printing what an import or export has to say, with one line for many that are alike.

use std::collections::HashMap;

use tollbook_policy::dialects::Diagnostic;
use tollbook_text::{grouped, printable};

/// Up to this many alike are each printed.
const FEW: usize = 3;

/// A line for each diagnostic about the file `name`, or for the first of many with one cause.
pub(super) fn lines(diagnostics: &[Diagnostic], name: &str) -> Vec<String> {
    let (mut groups, mut places) = (Vec::<Vec<&Diagnostic>>::new(), HashMap::new());
    for diagnostic in diagnostics {
        let place = *places.entry((&diagnostic.file, cause(diagnostic))).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(diagnostic);
    }
    let line = |diagnostic: &Diagnostic| printable(&diagnostic.placed_in(name)).into_owned();
    let of_group = |group: Vec<&Diagnostic>| {
        if group.len() <= FEW {
            return group.into_iter().map(line).collect();
        }
        let (first, rest) = (line(group[0]), &group[1..]);
        let numbers: Vec<String> = rest.iter().filter_map(|it| Some(it.line?.to_string())).take(FEW).collect();
        let examples = if numbers.is_empty() { String::new() } else { format!(", as on lines {}", numbers.join(", ")) };
        vec![format!("{first}; and {} more like it{examples}", grouped(rest.len() as u64))]
    };
    groups.into_iter().flat_map(of_group).collect()
}

/// Its words, less those that are a host, an address, a number or a quoted name.
fn cause(diagnostic: &Diagnostic) -> Vec<&str> {
    let is_value = |word: &str| word.contains(|c: char| c.is_ascii_digit() || ".\"".contains(c));
    diagnostic.text.split(' ').filter(|word| !is_value(word)).collect()
}
