//! Which repository a request to a code host is for, and the paths that a rule needs to allow it.

use std::collections::{HashMap, HashSet};

use tollbook_engine::Engine;
use tollbook_policy::learn::{CodePath, Repository};
use tollbook_schemas::normalize_path;

use super::tally::Kind;

/// The endpoints of git over HTTPS. Each is allowed on its own, so that fetching a repository gives no right to push to it.
const GIT_ENDPOINTS: [&str; 3] = ["/info/refs", "/git-upload-pack", "/git-receive-pack"];

/// The repositories that each task's runs declared.
pub(super) struct Repositories<'e> {
    engine: &'e Engine,
    /// Each in lower case, with and without its host and its groups, since a `repo` can be a URL or just `owner/name`.
    names_by_task: HashMap<Option<String>, HashSet<String>>,
}

impl<'e> Repositories<'e> {
    pub(super) fn new(engine: &'e Engine) -> Self {
        Self { engine, names_by_task: HashMap::new() }
    }

    pub(super) fn declare(&mut self, task: Option<String>, repo: &str) {
        let repo = repo.to_lowercase();
        let repo = repo.trim_end_matches('/').trim_end_matches(".git");
        let endings = repo.match_indices(['/', ':']).map(|(at, _)| &repo[at + 1..]);
        let names = [repo].into_iter().chain(endings).filter(|name| name.contains('/'));
        self.names_by_task.entry(task).or_default().extend(names.map(str::to_owned));
    }

    /// `None` for a request whose path is hidden or not wanted.
    pub(super) fn path_of(&self, request: &Kind) -> Option<CodePath> {
        let method = request.method.as_deref().filter(|method| *method != "CONNECT")?;
        let path = normalize_path(request.path.as_deref()?);
        let own = self.names_by_task.get(&request.task).filter(|names| !names.is_empty());
        // The web pages and archives of a repository are below `/owner/name`, and are no operations.
        let below_own = || {
            let name = path.split('/').skip(1).take(2).collect::<Vec<_>>().join("/").to_lowercase();
            own?.get(name.trim_end_matches(".git")).cloned()
        };
        let name = self.operated_on(method, &request.host, &path).or_else(below_own);
        let Some((end, name)) = name.and_then(|name| Some((end_of(&name, &path)?, name))) else {
            return Some(CodePath { glob: path.into_owned(), repository: Repository::Unnamed });
        };
        let repository = match own {
            Some(own) if own.contains(&name) => Repository::Own,
            Some(_) => Repository::Other,
            None => Repository::Undeclared,
        };
        let (root, rest) = path.split_at(end + if path[end..].starts_with(".git") { ".git".len() } else { 0 });
        let is_exact = rest.is_empty() || GIT_ENDPOINTS.contains(&rest);
        Some(CodePath { glob: if is_exact { path.to_string() } else { format!("{root}/*") }, repository })
    }

    /// The repository that `operations` finds in the URL. It lists mostly writes, so a read is also tried as one.
    fn operated_on(&self, method: &str, host: &str, path: &str) -> Option<String> {
        let as_fetch = path.strip_suffix("/info/refs").map(|root| format!("{root}/git-upload-pack"));
        let path = as_fetch.as_deref().unwrap_or(path);
        [method, "POST", "PUT"].into_iter().find_map(|method| {
            let target = self.engine.options().lists.operation(method, host, path)?.target?;
            (target.kind == "repository").then_some(target.name)
        })
    }
}

/// Where a repository's name ends in a path. GitLab's API spells its slashes `%2F`.
fn end_of(name: &str, path: &str) -> Option<usize> {
    let path = path.to_ascii_lowercase();
    let is_whole = |end: &usize| {
        let rest = &path[*end..];
        let rest = rest.strip_prefix(".git").unwrap_or(rest);
        rest.is_empty() || rest.starts_with('/')
    };
    [format!("/{name}"), format!("/{}", name.replace('/', "%2f"))]
        .iter()
        .find_map(|spelling| path.match_indices(spelling.as_str()).map(|(at, it)| at + it.len()).find(is_whole))
}
