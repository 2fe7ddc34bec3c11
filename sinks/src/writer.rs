//! The one writer of a database, and its transaction.
//!
//! A commit has three parts. [`Writer::begin`] locks the rows that the epoch updates and takes
//! PIN's changes, which can no longer grow for those rows. The job folds these into the epoch.
//! [`Writer::commit`] then stores all of it, or nothing.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, ensure};
use chrono::Utc;
use futures_util::FutureExt;
use talent_sync_clients::outage::Outage;
use talent_sync_clients::postgres::{Lease, Session, array, pipeline};
use talent_sync_model::aggregate::Group;
use talent_sync_model::chunk::SealedChunk;
use talent_sync_model::column::Column;
use talent_sync_model::event::Cause;
use talent_sync_model::id::Id;
use talent_sync_model::kind::Kind;
use talent_sync_model::labels::Label;
use talent_sync_model::text::Text;
use talent_sync_model::time::Timestamp;
use talent_sync_model::trade::PinChange;
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::types::Type;

use crate::analytics::Analytics;
use crate::epoch::Epoch;
pub use crate::letters::Announcement;
use crate::letters::Letters;
use crate::messages::Messages;
use crate::share::Writes;
use crate::tables::Table;
use crate::{checkpoints, handbook, locks, waits};

/// The planner sees each array's true length, and follows it row by row through an index, so a
/// commit costs the same however large the table is.
const SETTINGS: &str = "
    SET talent_sync.writer = on;
    SET plan_cache_mode = force_custom_plan; SET enable_hashjoin = off; SET enable_mergejoin = off;
    SET work_mem = '64MB';
    SET statement_timeout = 0; SET lock_timeout = 0; SET idle_in_transaction_session_timeout = 0";

pub const OUTBOX_COLUMNS: &str = "sync.outbox (epoch, queued_at, topic, format, records, bytes)";
pub const LOG_COLUMNS: &str = "sync.log (epoch, logged_at, chunk, format, records, bytes)";

pub struct Writer {
    lease: Lease,
    session: Session,
    replica: BTreeMap<Kind, [Table; 2]>,
    analytics: Analytics,
    wait_deadline: Duration,
    epoch: i64,
    next_version: i64,
}

pub enum Begun {
    Locked {
        pin_changes: Vec<PinChange>,
        back_offs: u64,
    },
    /// PIN has just given one of its own developers an id that this epoch inserts. The epoch's
    /// joins assumed otherwise, so the job must start again from what is stored.
    DeveloperClaimed,
}

impl Writer {
    pub async fn new(lease: Lease, wait_deadline: Duration) -> Result<Self> {
        let session = lease.session().await?;
        session.run(SETTINGS).await?;
        let mut replica = BTreeMap::new();
        for &kind in Kind::ALL {
            replica.insert(kind, Table::replica(&session, kind).await?);
        }
        let analytics = Analytics::new(&session).await?;
        let state = session.query_one("SELECT epoch, next_version FROM sync.writer", &[]).await?;
        let (epoch, next_version) = (state.get(0), state.get(1));
        Ok(Self { lease, session, replica, analytics, wait_deadline, epoch, next_version })
    }

    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    pub fn session(&self) -> &Session {
        &self.session
    }

    /// A version above every one that has been committed.
    pub fn next_version(&self) -> i64 {
        self.next_version
    }

    pub async fn begin(&mut self, epoch: &Epoch) -> Result<Begun> {
        let back_offs = self.session.awaiting(locks::begin(&self.session, epoch)).await?;
        let tables = epoch.shares.iter().flat_map(|share| share.tables.values());
        let developers: Vec<Id> = tables.flat_map(|writes| writes.inserted_developers.iter().copied()).collect();
        let claims = "SELECT FROM chessboard.developers WHERE id = ANY($1) OR external_talent_id = ANY($1)";
        if !developers.is_empty() && self.session.execute(claims, &[&developers]).await? > 0 {
            self.roll_back().await?;
            return Ok(Begun::DeveloperClaimed);
        }
        // Whatever has committed is taken, in whichever order its transactions began.
        let take = "WITH taken AS (DELETE FROM sync.pin_changes RETURNING *) SELECT * FROM taken ORDER BY id";
        let pin_changes = self.session.query(take, &[]).await?.into_iter().map(|row| PinChange {
            object_id: row.get("object_id"),
            seen_version: row.get("seen_version"),
            pin_status: row.get("pin_status"),
            local_price: row.get("local_price"),
            cause: Cause { occurred_at: row.get("changed_at"), correlation_id: row.get("correlation_id") },
        });
        Ok(Begun::Locked { pin_changes: pin_changes.collect(), back_offs })
    }

    pub async fn roll_back(&mut self) -> Result<()> {
        self.session.run("ROLLBACK").await
    }

    /// Returns the dead letters that opened or closed.
    pub async fn commit(&mut self, mut epoch: Epoch) -> Result<Vec<Announcement>> {
        let (session, now) = (&self.session, Timestamp::from(Utc::now()));
        let (number, next_version) = (self.epoch + 1, epoch.next_version());
        // One event from the far future must not silence the lag alert until then.
        let [chessboard_at, handbook_at] = [0, 1]
            .map(|domain| epoch.shares.iter().filter_map(|share| share.newest_event_at[domain]).max().min(Some(now)));
        let fence = async {
            let fence = "UPDATE sync.writer SET epoch = $1, committed_at = $2, next_version = $3,
                                                newest_event_at = greatest(newest_event_at, $4),
                                                newest_handbook_event_at = greatest(newest_handbook_event_at, $5)
                         WHERE epoch = $1::bigint - 1";
            let fenced = session.execute(fence, &[&number, &now, &next_version, &chessboard_at, &handbook_at]).await?;
            let cause = "another writer has committed to this database, or it has been restored from a backup";
            ensure!(fenced == 1, Outage(cause.into()));
            Ok(())
        };

        let mut messages = Messages::new(epoch.base_version);
        announce_aggregates(&epoch, now, &mut messages);
        let letters = Letters { session, log: &epoch.log, now, messages: &mut messages };
        let announcements = letters.write(epoch.letter_changes()).await?;
        let (mut shares, last_messages) = (std::mem::take(&mut epoch.shares), messages.finish());
        let records: Vec<_> = shares.iter_mut().flat_map(|share| std::mem::take(&mut share.records)).collect();

        let mut outbox = Vec::new();
        let mut writes = vec![
            fence.boxed_local(),
            write_progress(session, &epoch).boxed_local(),
            waits::write_waits(session, &epoch.waits, now, self.wait_deadline).boxed_local(),
            handbook::write_news(session, &records, now).boxed_local(),
        ];
        writes.extend(self.analytics.write_aggregates(session, &epoch.aggregates));
        for share in shares {
            writes.push(waits::write_backlogs(session, share.backlogs).boxed_local());
            writes.extend(share.tables.into_iter().map(|(kind, rows)| self.write_rows(kind, rows).boxed_local()));
            writes.extend(self.analytics.write_facts(session, share.facts));
            outbox.extend(share.outbox.chunks);
        }
        outbox.extend(last_messages.chunks);
        let outbox = outbox.iter().map(|(topic, chunk)| (Text::from(&*topic.name()), chunk));
        let log = epoch.log.iter().map(|(number, chunk)| (*number as i32, chunk));
        writes.push(copy_chunks(session, OUTBOX_COLUMNS, number, now, outbox).boxed_local());
        writes.push(copy_chunks(session, LOG_COLUMNS, number, epoch.logged_at.unwrap_or(now), log).boxed_local());
        pipeline(writes).await?;

        session.run("COMMIT").await?;
        (self.epoch, self.next_version) = (number, next_version);
        Ok(announcements)
    }

    async fn write_rows(&self, kind: Kind, writes: Writes) -> Result<()> {
        let (session, [whole, volatile]) = (&self.session, &self.replica[&kind]);
        volatile.update(session, &writes.volatile_updates).await?;
        whole.update(session, &writes.updates).await?;
        session.awaiting(whole.insert(session, writes.inserts)).await
    }
}

fn announce_aggregates(epoch: &Epoch, now: Timestamp, messages: &mut Messages) {
    for change in &epoch.aggregates {
        let (Group::Project(project_id), Some(figures)) = change else { continue };
        let cause = epoch.shares.iter().filter_map(|share| share.project_causes.get(project_id)).max();
        messages.push_aggregates(
            *project_id,
            figures,
            cause.unwrap_or(&Cause { occurred_at: now, correlation_id: None }),
        );
    }
}

/// Appends chunks to a table, each under the label that it is paired with.
pub async fn copy_chunks<'a, L: Column + Sync>(
    session: &Session,
    table_and_columns: &str,
    epoch: i64,
    now: Timestamp,
    chunks: impl ExactSizeIterator<Item = (L, &'a SealedChunk)>,
) -> Result<()> {
    if chunks.len() == 0 {
        return Ok(());
    }
    let copy = session.prepare(&format!("COPY {table_and_columns} FROM STDIN (FORMAT binary)")).await?;
    let types = [Type::INT8, Type::TIMESTAMPTZ, L::TYPE, Type::INT2, Type::INT4, Type::BYTEA];
    let copied = session.awaiting(async {
        let mut rows = pin!(BinaryCopyInWriter::new(session.client.copy_in(&copy).await?, &types));
        for (label, chunk) in chunks {
            rows.as_mut().write(&[&epoch, &now, &label, &chunk.format, &chunk.records, &chunk.bytes]).await?;
        }
        rows.finish().await
    });
    Ok(copied.await.map(drop)?)
}

/// Records how far each source has been read.
async fn write_progress(session: &Session, epoch: &Epoch) -> Result<()> {
    checkpoints::write(session, &epoch.checkpoints).await?;
    if !epoch.inbox_ids.is_empty() {
        session.execute("DELETE FROM sync.inbox WHERE id = ANY($1)", &[&epoch.inbox_ids]).await?;
    }
    for (id, tally) in &epoch.tallies {
        let add = "UPDATE sync.commands SET applied = applied + $2, stale = stale + $3, waiting = waiting + $4,
                                            dead = dead + $5, tombstones = tombstones + $6
                   WHERE id = $1";
        session
            .execute(add, &[id, &tally.applied, &tally.stale, &tally.waiting, &tally.dead, &tally.tombstones])
            .await?;
    }
    if !epoch.claims.is_empty() {
        let change = "WITH claims AS (SELECT * FROM unnest($1::uuid[], $2::boolean[]) c (id, is_held)),
                      released AS (DELETE FROM sync.developer_claims WHERE id IN (SELECT id FROM claims WHERE NOT is_held))
                      INSERT INTO sync.developer_claims SELECT id FROM claims WHERE is_held ON CONFLICT DO NOTHING";
        session
            .execute(change, &[&array(&epoch.claims, |claim| claim.0), &array(&epoch.claims, |claim| claim.1)])
            .await?;
    }
    if let Some(is_paused) = epoch.is_paused {
        let set = "UPDATE sync.flags SET is_enabled = NOT $1 WHERE name = 'chessboard.talent-sync.enabled'";
        session.execute(set, &[&is_paused]).await?;
    }
    Ok(())
}
