//! `run --until-caught-up` while another process is the writer.

use std::time::Duration;

use anyhow::Result;
use talent_sync_clients::postgres::Database;
use talent_sync_sources::checkpoints;
use talent_sync_sources::survey::Survey;

const LOOK_EVERY: Duration = Duration::from_millis(200);

/// Completes once that writer has committed, and published, what there is now.
pub async fn caught_up_elsewhere(database: &Database, goal: Option<&Survey>) -> Result<()> {
    let session = database.connect().await?;
    let drained = async |table: &str| {
        let last_id: i64 = session.query_one(&format!("SELECT coalesce(max(id), 0) FROM {table}"), &[]).await?.get(0);
        while session.execute(&format!("SELECT FROM {table} WHERE id <= $1 LIMIT 1"), &[&last_id]).await? > 0 {
            tokio::time::sleep(LOOK_EVERY).await;
        }
        anyhow::Ok(())
    };
    drained("sync.inbox").await?;
    drained("sync.pin_changes").await?;
    if let Some(goal) = goal {
        while !goal.is_read(&checkpoints::load(&session).await?) {
            tokio::time::sleep(LOOK_EVERY).await;
        }
        drained("sync.outbox").await?;
    }
    Ok(())
}
