//! Connections to Postgres and Kafka, with errors that name the service and the setting to change.

pub mod consumers;
pub mod http;
pub mod kafka;
pub mod outage;
pub mod postgres;
pub mod secret;
pub mod topic_id;
