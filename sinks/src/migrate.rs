//! The schema, embedded in the binary.

use anyhow::{Context, Result, bail, ensure};
use refinery::error::Kind;
use talent_sync_clients::postgres::{Database, Lock};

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
    match runner.set_migration_table_name("sync.migrations").run_async(&mut session.client).await {
        Ok(report) => Ok(report.applied_migrations().iter().map(ToString::to_string).collect()),
        Err(error) => match error.kind() {
            Kind::MissingVersion(unknown) => {
                bail!("the database {database} has migration {unknown}, which needs a newer talent-sync")
            }
            _ => Err(error).with_context(failed),
        },
    }
}
