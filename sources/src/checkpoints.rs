//! Reads the stored checkpoints.

use anyhow::Result;
use talent_sync_clients::postgres::Session;
use talent_sync_model::checkpoint::{Ahead, Checkpoint, Checkpoints, Span};

pub async fn load(session: &Session) -> Result<Checkpoints> {
    let select = "SELECT topic, partition, next_offset, topic_id, live_from_offset, live_next_offset,
                         window_from_offset, window_to_offset
                  FROM sync.checkpoints";
    let rows = session.query(select, &[]).await?;
    let checkpoint = |row: &tokio_postgres::Row| Checkpoint {
        next_offset: row.get(2),
        topic_id: row.get(3),
        ahead: row.get::<_, Option<i64>>(4).map(|from| Ahead { from, next: row.get(5) }),
        window: row.get::<_, Option<i64>>(6).map(|from| Span { from, to: row.get(7) }),
    };
    Ok(rows.iter().map(|row| ((row.get(0), row.get(1)), checkpoint(row))).collect())
}
