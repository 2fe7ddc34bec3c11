//! What reaches the writer through Postgres: commands, PIN's claims on developer ids, and deadlines.

use anyhow::Result;
use talent_sync_clients::postgres::{Lock, Session, sealed_chunk};
use talent_sync_model::chunk::SealedChunk;
use talent_sync_model::id::CommandId;
use talent_sync_model::kind::{EntityRef, Kind};
use talent_sync_model::log::Entry;
use talent_sync_model::time::Timestamp;

use crate::intake::EPOCH_MAX_BYTES;

const EPOCH_MAX_CHUNKS: i64 = 1_000;
/// Few, as live events wait for them.
const EPOCH_MAX_OVERTAKERS: i64 = 100;
const EPOCH_MAX_EXPIRIES: i64 = 10_000;

pub struct Queued {
    pub id: i64,
    pub command: CommandId,
    pub chunk: SealedChunk,
}

pub struct Inbox {
    session: Session,
}

impl Inbox {
    pub async fn listen(session: Session) -> Result<Self> {
        // Each of these queries has an index, however misleading the statistics of a growing table are.
        // A bitmap scan would visit the same deleted rows each time.
        session.run("LISTEN talent_sync; SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off").await?;
        Ok(Self { session })
    }

    /// Completes when a command or PIN has committed something.
    pub async fn notified(&self) {
        self.session.notified().await;
    }

    /// The oldest chunks, up to about `max_records`, but for those that are being committed. A small
    /// command, such as a pause or an archiving, waits for no other and needs no room.
    pub async fn queued(&self, in_flight: &[i64], max_records: usize) -> Result<Vec<Queued>> {
        let select = "
            SELECT id, command_id, format, records, bytes FROM (
                SELECT *, sum(records) OVER (ORDER BY id) - records AS earlier_records,
                          sum(opened_bytes) OVER (ORDER BY id) - opened_bytes AS earlier_bytes,
                          sum(opened_bytes) OVER (PARTITION BY command_id ORDER BY id) < 10000 AS is_small
                FROM (SELECT * FROM sync.inbox WHERE id <> ALL($1) ORDER BY id LIMIT $2) oldest
            ) weighed WHERE is_small OR earlier_records < $3 AND earlier_bytes < $4 ORDER BY id";
        let rows = self
            .session
            .query(select, &[&in_flight, &EPOCH_MAX_CHUNKS, &(max_records as i64), &(EPOCH_MAX_BYTES as i64)])
            .await?;
        let queued = rows.iter().map(|row| Queued {
            id: row.get("id"),
            command: row.get("command_id"),
            chunk: sealed_chunk(row),
        });
        Ok(queued.collect())
    }

    /// The writer takes these itself, under its row locks. This only tells that it should look.
    pub async fn has_pin_changes(&self) -> Result<bool> {
        Ok(self.session.query_one("SELECT EXISTS (SELECT FROM sync.pin_changes)", &[]).await?.get(0))
    }

    /// How the ids that PIN's own developers hold differ from those in the log.
    pub async fn claims(&self) -> Result<Vec<Entry<'static>>> {
        let differences = "
            SELECT id, held.id IS NOT NULL
            FROM (SELECT DISTINCT unnest(ARRAY[id, coalesce(external_talent_id, id)]) AS id
                  FROM chessboard.developers WHERE sync_source = 'Manual') held
            FULL JOIN sync.developer_claims logged USING (id)
            WHERE held.id IS NULL OR logged.id IS NULL";
        let rows = self.session.query(differences, &[]).await?;
        Ok(rows.iter().map(|row| Entry::Claim { developer_id: row.get(0), is_held: row.get(1) }).collect())
    }

    /// Lets entities of `kinds`, whose history is whole, forget that they overtook it.
    pub async fn overtakers(&self, kinds: &[Kind]) -> Result<Vec<Entry<'static>>> {
        let select = "SELECT kind, id FROM sync.backlogs WHERE is_overtaking AND kind = ANY($1) LIMIT $2";
        let rows = self.session.query(select, &[&kinds, &EPOCH_MAX_OVERTAKERS]).await?;
        Ok(rows.iter().map(|row| Entry::HistoryLoaded(EntityRef { kind: row.get(0), id: row.get(1) })).collect())
    }

    /// Waits for `kinds` of parent that were past their deadline `at`. None during an import.
    pub async fn expiries(&self, kinds: &[Kind], at: Timestamp) -> Result<Vec<Entry<'static>>> {
        let due = format!(
            "SELECT parent_type, parent_id FROM sync.waits
             WHERE state = 'Waiting' AND parent_type = ANY($1) AND deadline_at <= $2
               AND NOT EXISTS (SELECT FROM sync.inbox) AND NOT EXISTS ({}) LIMIT $3",
            Lock::Import.holders()
        );
        let rows = self.session.query(&due, &[&kinds, &at, &EPOCH_MAX_EXPIRIES]).await?;
        Ok(rows.iter().filter_map(|row| EntityRef::parse(row.get(0), row.get(1))).map(Entry::Expire).collect())
    }
}
