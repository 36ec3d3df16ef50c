//! What the settings of all parts have in common: the [`ConfigFile`] they come from, and the kinds of value they take.
//!
//! Each part defines its own tables of `tollbook.toml`, and `tollbook-daemon` gathers them.

mod file;
mod private;
mod secret;
mod tls;
mod token;
mod values;

pub use file::ConfigFile;
pub use private::Private;
pub use secret::SecretSetting;
pub use tls::Tls;
pub use token::{Scope, Token};
pub use values::{Address, Every, Size};
