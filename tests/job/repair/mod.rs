//! `revoke`, `verify` and `rebuild`. Every command here is a process of its own, so each one restarts the job.

mod analytics;
mod rebuild;
mod revoke;
mod upgrade;

use crate::harness::World;

/// Runs SQL past every trigger, as a careless administrator could.
fn tamper(world: &World, sql: &str) {
    world.connect().batch_execute(&format!("SET session_replication_role = replica; {sql}")).unwrap();
}
