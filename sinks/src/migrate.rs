//! The schema, embedded in the binary.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use refinery::error::Kind;
use talent_sync_clients::postgres::{Database, Lock};
use tokio_postgres::error::SqlState;

const RETRY_AFTER: Duration = Duration::from_millis(300);

refinery::embed_migrations!("../migrations");

/// Applies the migrations that the database lacks, and returns their names.
pub async fn migrate(database: &Database) -> Result<Vec<String>> {
    let mut session = database.connect().await?;
    let encoding: String = session.query_one("SHOW server_encoding", &[]).await?.get(0);
    ensure!(encoding == "UTF8", "the database {database} is in {encoding}; create it with ENCODING 'UTF8'");

    // The lock goes with the connection, and that ends if this process freezes.
    session.run("SET idle_session_timeout = '10s'; SET idle_in_transaction_session_timeout = '10s'").await?;
    session.run(&format!("SELECT pg_advisory_lock({})", Lock::Migration)).await?;
    let failed = || format!("cannot migrate the database {database}");
    if session.query_one("SELECT to_regnamespace('sync') IS NULL", &[]).await?.get(0) {
        session.run("CREATE SCHEMA sync").await.with_context(failed)?;
    }
    let mut runner = migrations::runner().set_grouped(true);
    runner.set_migration_table_name("sync.migrations");
    // Waiting longer for a table would queue PIN behind it, and could make PIN the victim of a deadlock.
    session.run("SET lock_timeout = '50ms'").await?;
    let mut told = false;
    loop {
        let error = match runner.run_async(&mut session.client).await {
            Ok(report) => return Ok(report.applied_migrations().iter().map(ToString::to_string).collect()),
            Err(error) => error,
        };
        match error.kind() {
            Kind::MissingVersion(unknown) => {
                bail!("the database {database} has migration {unknown}, which needs a newer talent-sync")
            }
            Kind::Connection(_, cause)
                if cause.downcast_ref().and_then(tokio_postgres::Error::code)
                    == Some(&SqlState::LOCK_NOT_AVAILABLE) =>
            {
                if !std::mem::replace(&mut told, true) {
                    tracing::warn!("the migration waits for other transactions to let go of its tables");
                }
                tokio::time::sleep(RETRY_AFTER).await;
            }
            _ => return Err(error).with_context(failed),
        }
    }
}
