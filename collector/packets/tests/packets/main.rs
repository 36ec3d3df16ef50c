//! What frames become. They are made up, and written by other crates' encoders than the readers under test.

mod captures;
mod flows;
mod hostile;
mod lookups;
mod names;
mod wire;
