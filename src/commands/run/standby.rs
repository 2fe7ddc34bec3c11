//! `run --until-caught-up` while another process is the writer.

use std::time::Duration;

use anyhow::Result;
use talent_sync_clients::kafka::{ProblemKind, TopicProblem};
use talent_sync_clients::postgres::{Database, Session};
use talent_sync_sources::{checkpoints, stored};

use super::goal::Goal;
use crate::job::Committed;

const LOOK_EVERY: Duration = Duration::from_millis(200);

/// Completes once that writer has committed, and published, what there is now.
pub async fn caught_up_elsewhere(database: &Database, goal: &mut Goal) -> Result<()> {
    let session = database.connect().await?;
    drained(&session, "sync.inbox", async || Ok(())).await?;
    drained(&session, "sync.pin_changes", async || Ok(())).await?;
    if !goal.has_kafka() {
        return Ok(());
    }
    let progress = async || {
        let (checkpoints, is_paused) = (checkpoints::load(&session).await?, stored::is_paused(&session).await?);
        anyhow::Ok((Committed { is_loaded: true, is_paused, checkpoints }, problems(&session).await?))
    };
    while progress().await.map(|(committed, problems)| !goal.is_as_near_as_can_be(&committed, &problems))? {
        tokio::time::sleep(LOOK_EVERY).await;
    }
    let ensure_reached =
        async || progress().await.and_then(|(committed, problems)| goal.ensure_reached(&committed, &problems));
    ensure_reached().await?;
    drained(&session, "sync.outbox", ensure_reached).await
}

/// Waits until the rows that `table` has now are gone, or `check` fails.
async fn drained(session: &Session, table: &str, check: impl AsyncFn() -> Result<()>) -> Result<()> {
    let last_id: i64 = session.query_one(&format!("SELECT coalesce(max(id), 0) FROM {table}"), &[]).await?.get(0);
    while session.execute(&format!("SELECT FROM {table} WHERE id <= $1 LIMIT 1"), &[&last_id]).await? > 0 {
        check().await?;
        tokio::time::sleep(LOOK_EVERY).await;
    }
    Ok(())
}

async fn problems(session: &Session) -> Result<Vec<TopicProblem>> {
    let rows = session.query("SELECT topic, partition, kind, detail FROM sync.topic_problems", &[]).await?;
    let problem = |row: &tokio_postgres::Row| {
        let kind = ProblemKind::ALL.into_iter().find(|kind| kind.as_str() == row.get::<_, &str>(2))?;
        Some(TopicProblem { topic: row.get(0), partition: row.get(1), kind, detail: row.get(3) })
    };
    Ok(rows.iter().filter_map(problem).collect())
}
