//! The configured tokens, and who may use the console and the SQL endpoint.

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::Config;
use crate::serve::settings::{Scope, Token};

const MIN_TOKEN_BYTES: usize = 16;

#[derive(Default)]
pub(crate) struct Accounts(Vec<(blake3::Hash, Person)>);

#[derive(Clone, Debug)]
pub(crate) struct Person {
    pub name: String,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Reader,
    /// May also triage and suppress.
    Analyst,
}

impl Accounts {
    /// An account for each token that has the scope `reader` or `analyst`. The others are not read.
    pub(crate) fn new(config: &Config) -> Result<Self> {
        let tokens = read_tokens(config, |token| token.role().is_some())?.into_iter();
        let account =
            |(hash, token): (_, &Token)| Some((hash, Person { name: token.name.clone(), role: token.role()? }));
        Ok(Self(tokens.filter_map(account).collect()))
    }

    /// Makes up a token, which lasts as long as the process does.
    pub(crate) fn invite(&mut self, person: Person) -> Result<String> {
        let token = new_secret()?;
        self.0.push((blake3::hash(token.as_bytes()), person));
        Ok(token)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn identify(&self, token: &str) -> Option<&Person> {
        // These hashes compare in constant time.
        let hash = blake3::hash(token.as_bytes());
        self.0.iter().find(|(known, _)| *known == hash).map(|(_, person)| person)
    }
}

impl Token {
    fn role(&self) -> Option<Role> {
        let has = |scope| self.scopes.contains(&scope);
        has(Scope::Analyst).then_some(Role::Analyst).or(has(Scope::Reader).then_some(Role::Reader))
    }

    fn hash(&self, config: &Config) -> Result<blake3::Hash> {
        let text = match (&self.file, &self.env) {
            (Some(path), None) => tollbook_text::read_user_file(&config.beside(path), 4096)?,
            (None, Some(name)) => {
                std::env::var(name).ok().with_context(|| format!("the variable {name} is not set"))?
            }
            _ => bail!("it needs either `file` or `env`"),
        };
        let text = text.trim();
        ensure!(
            text.len() >= MIN_TOKEN_BYTES && text.bytes().all(|byte| byte.is_ascii_graphic()),
            "it must be one word of at least {MIN_TOKEN_BYTES} characters, such as `openssl rand -hex 32` makes"
        );
        ensure!(!self.scopes.is_empty(), "it has no scopes; there are events, runs, read, reader and analyst");
        Ok(blake3::hash(text.as_bytes()))
    }
}

pub(crate) fn new_secret() -> Result<String> {
    Ok(data_encoding::HEXLOWER.encode(&tollbook_ledger::random_bytes::<24>()?))
}

/// Each of the `wanted` tokens, with the hash of its value.
pub(crate) fn read_tokens(config: &Config, wanted: fn(&Token) -> bool) -> Result<Vec<(blake3::Hash, &Token)>> {
    let mut tokens: Vec<(blake3::Hash, &Token)> = Vec::new();
    for written in config.tokens.iter().filter(|written| wanted(written.get_ref())) {
        let token = written.get_ref();
        let blamed = |cause| anyhow!(config.mistake(written, format!("the token {:?}: {cause:#}", token.name)));
        let hash = token.hash(config).map_err(blamed)?;
        if tokens.iter().any(|(known, other)| *known == hash || other.name == token.name) {
            return Err(blamed(anyhow!("another has the same name or value")));
        }
        tokens.push((hash, token));
    }
    Ok(tokens)
}
