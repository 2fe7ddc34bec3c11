//! Reads the stored checkpoints.

use anyhow::Result;
use talent_sync_clients::postgres::Session;
use talent_sync_model::checkpoint::{Checkpoint, Checkpoints};

pub async fn load(session: &Session) -> Result<Checkpoints> {
    let rows = session.query("SELECT topic, partition, next_offset, topic_id FROM sync.checkpoints", &[]).await?;
    let checkpoint = |row: &tokio_postgres::Row| Checkpoint { next_offset: row.get(2), topic_id: row.get(3) };
    Ok(rows.iter().map(|row| ((row.get(0), row.get(1)), checkpoint(row))).collect())
}
