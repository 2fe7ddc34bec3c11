//! Tells a pooler that hands out server connections by the transaction, as PgBouncer can.
//!
//! Behind one, two clients meet the same server process, or one client meets several, whichever
//! order the pool uses. The questions leave nothing behind in a server's session.

use anyhow::{Result, ensure};
use tokio_postgres::{Client, SimpleQueryMessage};

/// Other clients of a busy pool could hide it for a round, by chance.
const ROUNDS: usize = 4;

pub async fn ensure_own_sessions(one: &Client, other: &Client) -> Result<()> {
    let first_seen = [server_process(one).await?, server_process(other).await?];
    let mut are_own = first_seen[0] != first_seen[1];
    for at in [1, 0, 0, 1].repeat(ROUNDS) {
        are_own = are_own && server_process([one, other][at]).await? == first_seen[at];
    }
    ensure!(
        are_own,
        "it leads to a pooler in transaction or statement mode, and talent-sync needs session locks and LISTEN; \
         connect to Postgres directly, or set pool_mode = session for this database in PgBouncer"
    );
    Ok(())
}

async fn server_process(client: &Client) -> Result<Option<String>> {
    Ok(client.simple_query("SELECT pg_backend_pid()").await?.iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
        _ => None,
    }))
}
