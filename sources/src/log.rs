//! Reads the log back, in order.

use std::pin::pin;

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use talent_sync_clients::postgres::{Session, sealed_chunk};
use talent_sync_model::log::{Entry, Marks, Precedence};
use talent_sync_model::time::Timestamp;
use tokio_postgres::RowStream;

/// The commit that logged an entry, and how the entry counts.
#[derive(Clone, Copy)]
pub struct Commit {
    pub epoch: i64,
    pub logged_at: Timestamp,
    pub precedence: Precedence,
}

/// Visits each entry that was logged from `since` and before `until`.
pub async fn read(
    session: &Session,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    visit: impl FnMut(Commit, Entry<'_>) -> Result<()>,
) -> Result<()> {
    let select = "SELECT * FROM sync.log
                  WHERE logged_at >= coalesce($1, timestamptz '-infinity') AND logged_at < coalesce($2, timestamptz 'infinity')
                  ORDER BY epoch, chunk";
    each(session.client.query_raw(select, [since, until]).await?, visit).await
}

/// Visits each entry of the epochs after this one.
pub async fn read_after(
    session: &Session,
    epoch: i64,
    visit: impl FnMut(Commit, Entry<'_>) -> Result<()>,
) -> Result<()> {
    let select = "SELECT * FROM sync.log WHERE epoch > $1 ORDER BY epoch, chunk";
    each(session.client.query_raw(select, [epoch]).await?, visit).await
}

async fn each(rows: RowStream, mut visit: impl FnMut(Commit, Entry<'_>) -> Result<()>) -> Result<()> {
    let mut rows = pin!(rows);
    while let Some(row) = rows.try_next().await? {
        let (epoch, logged_at, mut marks) = (row.get("epoch"), row.get("logged_at"), Marks::default());
        let unreadable = || format!("cannot read chunk {} of epoch {} in sync.log", row.get::<_, i32>("chunk"), epoch);
        for entry in sealed_chunk(&row).open().with_context(unreadable)?.iter() {
            let entry = entry.with_context(unreadable)?;
            visit(Commit { epoch, logged_at, precedence: marks.precedence(&entry) }, entry)?;
        }
    }
    Ok(())
}
