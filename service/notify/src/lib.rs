//! Sealed reports, and the delivery of reports and alerts to a folder, a webhook, Slack or a mailbox.
//!
//! The ledger is the queue. Each [`Destination`] has an [`Outbox`] that remembers how far it has read, so whatever is sealed
//! is found again after any crash. A [`DeliveryWorker`] makes each message from the ledger only when it sends it.

mod destination;
mod message;
mod outbox;
pub mod reports;
mod settings;
mod worker;

pub use destination::{DeliverTable, Destination};
pub use outbox::{DeliveryStatus, Failed, Outbox, switch_off_others};
pub use settings::NotifySettings;
pub use worker::{DeliveryWorker, Round, deliver};
