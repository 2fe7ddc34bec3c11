//! Reads the log back, in order.

use std::pin::pin;

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use talent_sync_clients::postgres::{Session, sealed_chunk};
use talent_sync_model::log::Entry;
use talent_sync_model::time::Timestamp;

/// The commit that logged an entry.
#[derive(Clone, Copy)]
pub struct Commit {
    pub epoch: i64,
    pub logged_at: Timestamp,
}

/// Visits each entry that was logged from `since` and before `until`.
pub async fn read(
    session: &Session,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    mut visit: impl FnMut(Commit, Entry<'_>) -> Result<()>,
) -> Result<()> {
    let select = "SELECT * FROM sync.log
                  WHERE logged_at >= coalesce($1, timestamptz '-infinity') AND logged_at < coalesce($2, timestamptz 'infinity')
                  ORDER BY epoch, chunk";
    let mut rows = pin!(session.client.query_raw(select, [since, until]).await?);
    while let Some(row) = rows.try_next().await? {
        let commit = Commit { epoch: row.get("epoch"), logged_at: row.get("logged_at") };
        let unreadable =
            || format!("cannot read chunk {} of epoch {} in sync.log", row.get::<_, i32>("chunk"), commit.epoch);
        for entry in sealed_chunk(&row).open().with_context(unreadable)?.iter() {
            visit(commit, entry.with_context(unreadable)?)?;
        }
    }
    Ok(())
}
