//! Project aggregates for the SQL peers, recomputed apart from their transactions.
//!
//! Within them, every connection would queue for one project's row. A batch touches most projects,
//! so there is nothing to gain from recomputing only those.

use std::time::{Duration, Instant};

use anyhow::Result;
use talent_sync_clients::postgres::Session;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::sql::Progress;

const REFRESH: &str = concat!(
    "DELETE FROM analytics.project_aggregates; INSERT INTO analytics.project_aggregates ",
    include_str!("group_by.sql")
);
/// Keeps the refresh to a tenth of one connection's time.
const REST_FOR_EACH_SECOND: u32 = 9;
const LULL: Duration = Duration::from_secs(3);

pub async fn refresh(session: Session, mut progress: watch::Receiver<Progress>, backlog: u64) -> Result<()> {
    session.run("SET work_mem = '128MB'").await?;
    let mut rounds = progress.clone();
    loop {
        progress.changed().await?;
        let (is_loading, started) = (progress.borrow_and_update().backlog_events < backlog, Instant::now());
        session.run(REFRESH).await?;
        // The end of the backlog cuts the rest short, and so does a lull.
        let busy = async {
            while !(is_loading && rounds.borrow().backlog_events == backlog)
                && let Ok(Ok(())) = timeout(LULL, rounds.changed()).await
            {}
        };
        _ = timeout(started.elapsed() * REST_FOR_EACH_SECOND, busy).await;
    }
}
