//! The findings that the ledger holds, and what analysts have said of them. `tollbook-detect` runs the rules that make them.

mod cases;
mod event_lists;
mod ids;
mod judgement;
mod store;
mod stories;

pub use cases::{Standing, by_case, is_pressing, target_of, unlike_the_lead};
pub use event_lists::EventLists;
pub use ids::{case_id, finding_id, named_case_id, short_hash};
pub use store::{Change, FindingStore, NoMatch};
pub use stories::Corroboration;
