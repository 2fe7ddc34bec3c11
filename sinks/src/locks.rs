//! Locks the rows that an epoch updates, without ever making PIN the victim of a deadlock.
//!
//! Postgres only finds a deadlock among transactions that wait for locks. So the job waits for one
//! lock at most, as the first thing in its transaction, and takes the rest only if they are free.
//! If one stays busy, it lets everything go and starts again by waiting for that one.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use talent_sync_clients::postgres::{Lock, Session};
use talent_sync_model::id::Id;
use talent_sync_model::kind::{EntityRef, Kind};
use tokio_postgres::error::SqlState;

use crate::epoch::Epoch;

/// How long to keep trying for a busy row. PIN may be waiting for one of ours meanwhile.
const PATIENCE: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug)]
enum Busy {
    Table(Kind),
    Row(EntityRef),
    DeveloperClaims,
}

/// Begins a transaction that holds every lock that `epoch` needs. Returns how often it backed off.
pub async fn begin(session: &Session, epoch: &Epoch) -> Result<u64> {
    let mut back_offs = 0;
    session.run("BEGIN").await?;
    while let Some(busy) = try_all(session, epoch).await? {
        tracing::debug!(?busy, "PIN holds a lock that the commit needs; waiting for it alone");
        back_offs += 1;
        session.run("ROLLBACK; BEGIN").await?;
        wait_for(session, busy).await?;
    }
    Ok(back_offs)
}

async fn try_all(session: &Session, epoch: &Epoch) -> Result<Option<Busy>> {
    let kinds: BTreeSet<Kind> = epoch.shares.iter().flat_map(|share| share.tables.keys().copied()).collect();
    for kind in kinds {
        match session.client.batch_execute(&format!("{} NOWAIT", lock_table(kind))).await {
            Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => return Ok(Some(Busy::Table(kind))),
            result => result?,
        }
    }
    for (kind, writes) in epoch.shares.iter().flat_map(|share| &share.tables) {
        if let Some(id) = try_rows(session, *kind, writes.updated_ids.clone()).await? {
            return Ok(Some(Busy::Row(EntityRef { kind: *kind, id })));
        }
        if !writes.inserted_developers.is_empty() {
            let try_lock = format!("SELECT pg_try_advisory_xact_lock({})", Lock::DeveloperClaims);
            if !session.query_one(&try_lock, &[]).await?.get::<_, bool>(0) {
                return Ok(Some(Busy::DeveloperClaims));
            }
        }
    }
    Ok(None)
}

/// The lock that a write would otherwise wait for later, behind PIN's `CREATE INDEX` or the like.
fn lock_table(kind: Kind) -> String {
    format!("LOCK TABLE {} IN ROW EXCLUSIVE MODE", kind.table())
}

/// Returns a row that stayed busy, if any.
async fn try_rows(session: &Session, kind: Kind, mut busy: Vec<Id>) -> Result<Option<Id>> {
    let lock = format!(
        "SELECT id FROM unnest($1::{}[]) wanted (id)
         WHERE NOT EXISTS (SELECT FROM {} t WHERE t.id = wanted.id FOR NO KEY UPDATE SKIP LOCKED)",
        kind.id_type(),
        kind.table()
    );
    let mut give_up_at = None;
    while !busy.is_empty() {
        busy = session.query(&lock, &[&busy]).await?.iter().map(|row| row.get(0)).collect();
        if busy.is_empty() || Instant::now() >= *give_up_at.get_or_insert(Instant::now() + PATIENCE) {
            break;
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    Ok(busy.first().copied())
}

async fn wait_for(session: &Session, busy: Busy) -> Result<()> {
    match busy {
        Busy::Table(kind) => session.run(&lock_table(kind)).await,
        Busy::DeveloperClaims => session.run(&format!("SELECT pg_advisory_xact_lock({})", Lock::DeveloperClaims)).await,
        Busy::Row(entity @ EntityRef { kind, id }) => {
            let table = kind.table();
            let lock = format!("SELECT FROM {table} WHERE id = $1 FOR NO KEY UPDATE");
            let found = session.execute(&lock, &[&id]).await?;
            ensure!(found == 1, "row {} of {table} is gone, though the sync never deletes a row", entity.key());
            Ok(())
        }
    }
}
