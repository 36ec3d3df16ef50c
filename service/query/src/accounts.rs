//! The configured tokens, and who may use the console and the SQL endpoint.

use anyhow::Result;
use tollbook_config::{ConfigFile, Scope, Token};
use toml::Spanned;

/// The people who may sign in, each with the hash of their token.
#[derive(Default)]
pub struct Accounts(Vec<(blake3::Hash, Person)>);

/// Someone who may sign in.
#[derive(Clone, Debug)]
pub struct Person {
    pub name: String,
    pub role: Role,
}

/// What a person may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Reader,
    /// May also triage and suppress.
    Analyst,
}

impl Accounts {
    /// Makes an account for each token with the scope `reader` or `analyst`. Other tokens are not read.
    pub fn new(file: &ConfigFile, tables: &[Spanned<Token>]) -> Result<Self> {
        let tokens = file.read_tokens(tables.iter().filter(|token| role(token.get_ref()).is_some()))?.into_iter();
        let account =
            |(hash, token): (_, &Token)| Some((hash, Person { name: token.name.clone(), role: role(token)? }));
        Ok(Self(tokens.filter_map(account).collect()))
    }

    /// Generates a token for `person`, valid until the process ends.
    pub fn invite(&mut self, person: Person) -> Result<String> {
        let token = new_secret()?;
        self.0.push((blake3::hash(token.as_bytes()), person));
        Ok(token)
    }

    /// Whether nobody can sign in.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The person whose token this is.
    pub fn identify(&self, token: &str) -> Option<&Person> {
        // These hashes compare in constant time.
        let hash = blake3::hash(token.as_bytes());
        self.0.iter().find(|(known, _)| *known == hash).map(|(_, person)| person)
    }
}

fn role(token: &Token) -> Option<Role> {
    let has = |scope| token.scopes.contains(&scope);
    has(Scope::Analyst).then_some(Role::Analyst).or(has(Scope::Reader).then_some(Role::Reader))
}

/// A random secret, as text.
pub fn new_secret() -> Result<String> {
    Ok(data_encoding::HEXLOWER.encode(&tollbook_ledger::random_bytes::<24>()?))
}
