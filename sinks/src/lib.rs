//! Where the dataflow's changes go: one Postgres transaction an epoch, then PIN's topics.
//!
//! ```text
//! worker:  changes ─ share::Share::encode ─┐
//! worker:  changes ─ share::Share::encode ─┴─ epoch::Epoch ─ writer::Writer ─ sync.outbox ─ relay
//! ```

pub mod analytics;
pub mod checkpoints;
pub mod compare;
pub mod delivery;
pub mod epoch;
mod handbook;
mod letters;
mod locks;
pub mod messages;
pub mod migrate;
mod outbox;
pub mod parked;
pub mod relay;
pub mod share;
pub mod tables;
mod waits;
pub mod writer;
