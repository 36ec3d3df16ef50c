//! The rules to run, and how they differ from the shipped ones.

use std::path::PathBuf;

use tollbook_engine::{Error, Result, sql_file};
use tollbook_text::format_bytes;

use crate::override_summary::{Override, OverrideKind};
use crate::rule::{Rule, SECRET_SCAN};
use crate::rule_files;

/// The rules to run: the shipped ones, with the user's rules and settings applied.
#[derive(Default)]
pub struct RuleSet {
    pub rules: Vec<Rule>,
    /// Files that could not be loaded, each with its line and the cause.
    pub broken: Vec<String>,
    /// Every way in which these differ from the shipped rules.
    pub overrides: Vec<Override>,
}

impl RuleSet {
    /// The shipped rules, unchanged.
    pub fn shipped() -> Result<Self> {
        Self::load(&[])
    }

    /// Loads the shipped rules and those in `folders`, each given with the file or flag that named it. A rule with the id of a
    /// shipped rule replaces it.
    pub fn load(folders: &[(PathBuf, String)]) -> Result<Self> {
        let mut set = Self { rules: rule_files::shipped().map_err(Error::Invalid)?, ..Self::default() };
        let mut own: Vec<Rule> = Vec::new();
        for (folder, by) in folders {
            if !folder.is_dir() {
                return Err(Error::Invalid(format!("the rules folder {} does not exist", folder.display())));
            }
            for rule in rule_files::in_folder(folder, &set.rules)? {
                match rule {
                    Ok(rule) => match own.iter().find(|earlier| earlier.id == rule.id) {
                        Some(earlier) => {
                            set.broken.push(format!("{}:1: {} has the id {} too", rule.file, earlier.file, rule.id))
                        }
                        None => {
                            // A rule with the scan's id takes the place of the findings that scans have recorded.
                            let replaces = rule.id == SECRET_SCAN || set.get(&rule.id).is_ok();
                            let change = if replaces { OverrideKind::Replaced } else { OverrideKind::Added };
                            set.note(vec![rule.id.clone()], change, Some(format!("from {}", rule.file)), by);
                            own.push(rule);
                        }
                    },
                    Err(cause) => set.broken.push(cause),
                }
            }
        }
        set.rules.retain(|shipped| !own.iter().any(|rule| rule.id == shipped.id));
        set.rules.extend(own);
        Ok(set)
    }

    /// The rule with this id. The error lists the known ids.
    pub fn get(&self, id: &str) -> Result<&Rule> {
        self.rules.iter().find(|rule| rule.id == id).ok_or_else(|| {
            let known: Vec<&str> = self.rules.iter().map(|rule| rule.id.as_str()).collect();
            let near = tollbook_schemas::closest(id, known.iter().copied());
            let hint = near.map_or(String::new(), |near| format!(" (did you mean {near}?)"));
            Error::Invalid(format!("there is no rule {id:?}{hint}; there are {}", known.join(", ")))
        })
    }

    /// Whether a configuration file or a flag has switched the rule off.
    pub fn is_off(&self, id: &str) -> bool {
        self.overrides.iter().any(|it| it.change == OverrideKind::Off && it.rules.iter().any(|off| off == id))
    }

    /// Changes one setting of one rule. `by` names the file or flag that asks for it.
    pub fn set(&mut self, id: &str, name: &str, value: String, by: &str) -> Result<()> {
        let rule = self.get(id)?;
        let mut bound = sql_file::bind(&rule.settings, [(name, value)])
            .map_err(|cause| Error::Invalid(format!("{id}: {cause}")))?;
        let (Some(new), Some(old)) = (bound.remove(name), rule.parameters.get(name)) else { return Ok(()) };
        if new != *old {
            let detail = format!("{name} = {new}, in place of {old}");
            self.note(vec![id.into()], OverrideKind::Retuned, Some(detail), by);
        }
        self.rules.iter_mut().for_each(|rule| rule.set(id, name, &new));
        Ok(())
    }

    /// Removes the rules whose ids match. `by` names the file or flag that asks for it.
    pub fn switch_off(&mut self, is_off: impl Fn(&str) -> bool, by: &str) {
        let off = self.rules.extract_if(.., |rule| is_off(&rule.id)).map(|rule| rule.id).collect();
        self.note(off, OverrideKind::Off, None, by);
    }

    /// Records an override for each rule that reads the table `budgets`. Each budget is a task and its bytes.
    pub fn note_budgets<'b>(&mut self, budgets: impl Iterator<Item = (&'b str, u64)>, by: &str) {
        let listed: Vec<_> = budgets.map(|(task, bytes)| format!("{task} = {}", format_bytes(bytes as _))).collect();
        let readers = self.rules.iter().filter(|rule| !listed.is_empty() && rule.reads.contains("budgets"));
        let readers = readers.map(|rule| rule.id.clone()).collect();
        self.note(readers, OverrideKind::Retuned, Some(format!("budgets: {}", listed.join(", "))), by);
    }

    /// Records an override for each rule that calls `function`, whose list `files` extend.
    pub fn note_list(&mut self, function: &str, files: &[PathBuf], by: &str) {
        let callers = self.rules.iter().filter(|rule| !files.is_empty() && rule.calls(function));
        let callers = callers.map(|rule| rule.id.clone()).collect();
        let files: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
        self.note(callers, OverrideKind::Retuned, Some(format!("with the rows of {}", files.join(", "))), by);
    }

    fn note(&mut self, rules: Vec<String>, change: OverrideKind, detail: Option<String>, by: &str) {
        if !rules.is_empty() {
            self.overrides.push(Override { rules, change, detail, by: by.into() });
        }
    }
}
