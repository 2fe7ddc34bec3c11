//! Tests of the built binary against a real Postgres and a real Apache Kafka. `scripts/test` runs them.

mod harness;
mod model;

mod analytics;
mod bench;
mod cluster;
mod commands;
mod crm_guide;
mod dead_letters;
mod decoding;
mod deploy;
mod faults;
mod gaps;
mod handbook;
mod http;
mod import;
mod kafka;
mod lanes;
mod observability;
mod outages;
mod pin_writes;
mod properties;
mod races;
mod relay;
mod repair;
mod replication;
mod restarts;
mod secure;
mod talent_api;
mod waits;
