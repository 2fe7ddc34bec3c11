//! An operator's command, which reaches the one writer through the inbox in Postgres.

use std::time::Duration;

use anyhow::Result;
use talent_sync_clients::postgres::{Database, Lock, Session};
use talent_sync_model::change::Tally;
use talent_sync_model::chunk::{Chunk, SealedChunk};
use talent_sync_model::id::CommandId;

/// Enough for the writer to have its next epoch ready while it commits one.
const MAX_QUEUED_CHUNKS: i64 = 250;
const POLL: Duration = Duration::from_millis(10);

pub struct Command {
    session: Session,
    id: CommandId,
    /// At least as many as are really queued.
    queued_chunks: i64,
}

impl Command {
    pub async fn open(database: &Database) -> Result<Self> {
        let session = database.connect().await?;
        let id = session.query_one("INSERT INTO sync.commands DEFAULT VALUES RETURNING id", &[]).await?.get(0);
        Ok(Self { session, id, queued_chunks: 0 })
    }

    pub fn id(&self) -> CommandId {
        self.id
    }

    /// Keeps waits from expiring while this command lasts, as it may yet bring their parents.
    pub async fn hold_deadlines(&self) -> Result<()> {
        self.session.run(&format!("SELECT pg_advisory_lock_shared({})", Lock::Import)).await
    }

    /// Queues a chunk, after waiting for room.
    pub async fn send(&mut self, chunk: &Chunk) -> Result<()> {
        self.wait_until_below(MAX_QUEUED_CHUNKS).await?;
        let SealedChunk { format, records, bytes } = chunk.seal();
        let insert = "WITH queued AS (INSERT INTO sync.inbox (command_id, opened_bytes, format, records, bytes)
                                      VALUES ($1, $2, $3, $4, $5))
                      SELECT pg_notify('talent_sync', '')";
        self.session.execute(insert, &[&self.id, &(chunk.size_bytes() as i32), &format, &records, &bytes]).await?;
        self.queued_chunks += 1;
        Ok(())
    }

    pub async fn send_all(&mut self, chunks: impl IntoIterator<Item = Chunk>) -> Result<()> {
        for chunk in chunks {
            self.send(&chunk).await?;
        }
        Ok(())
    }

    /// Waits until the writer has committed every chunk, and tells what came of the events in them.
    pub async fn finish(mut self) -> Result<Tally> {
        self.wait_until_below(1).await?;
        let row = self.session.query_one("DELETE FROM sync.commands WHERE id = $1 RETURNING *", &[&self.id]).await?;
        let [applied, stale, waiting, dead, tombstones] =
            ["applied", "stale", "waiting", "dead", "tombstones"].map(|name| row.get(name));
        Ok(Tally { applied, stale, waiting, dead, tombstones })
    }

    async fn wait_until_below(&mut self, chunks: i64) -> Result<()> {
        while self.queued_chunks >= chunks {
            tokio::time::sleep(POLL).await;
            let count = "SELECT count(*) FROM sync.inbox WHERE command_id = $1";
            self.queued_chunks = self.session.query_one(count, &[&self.id]).await?.get(0);
        }
        Ok(())
    }
}
