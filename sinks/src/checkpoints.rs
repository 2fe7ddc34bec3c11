//! Stores checkpoints: an epoch's, and those that an operator sets.

use anyhow::Result;
use talent_sync_clients::postgres::{Session, array};
use talent_sync_model::checkpoint::{Checkpoint, Checkpoints};
use talent_sync_model::chunk::Chunk;
use talent_sync_model::kind::Kind;
use talent_sync_model::log::{Decision, Entry};

use crate::epoch::Epoch;
use crate::writer::Writer;

pub(crate) async fn write(session: &Session, checkpoints: &Checkpoints) -> Result<()> {
    if checkpoints.is_empty() {
        return Ok(());
    }
    let upsert = "
        INSERT INTO sync.checkpoints (topic, partition, next_offset, topic_id, live_from_offset, live_next_offset,
                                      window_from_offset, window_to_offset)
        SELECT * FROM unnest($1::text[], $2::integer[], $3::bigint[], $4::uuid[], $5::bigint[], $6::bigint[],
                             $7::bigint[], $8::bigint[])
        ON CONFLICT (topic, partition) DO UPDATE SET next_offset = excluded.next_offset, topic_id = excluded.topic_id,
            live_from_offset = excluded.live_from_offset, live_next_offset = excluded.live_next_offset,
            window_from_offset = excluded.window_from_offset, window_to_offset = excluded.window_to_offset";
    let (topics, partitions): (Vec<_>, Vec<_>) = checkpoints.keys().cloned().unzip();
    let (offsets, ids): (Vec<_>, Vec<_>) = checkpoints.values().map(|at| (at.next_offset, at.topic_id)).unzip();
    let (live_froms, live_nexts): (Vec<_>, Vec<_>) =
        checkpoints.values().map(|at| at.ahead.map(|ahead| (ahead.from, ahead.next)).unzip()).unzip();
    let (froms, tos): (Vec<_>, Vec<_>) =
        checkpoints.values().map(|at| at.window.map(|window| (window.from, window.to)).unzip()).unzip();
    session.execute(upsert, &[&topics, &partitions, &offsets, &ids, &live_froms, &live_nexts, &froms, &tos]).await?;
    Ok(())
}

/// An operator's change to one partition's checkpoint. `None` is having none.
#[derive(Clone, Copy)]
pub struct Move {
    pub partition: i32,
    pub from: Option<Checkpoint>,
    pub to: Option<Checkpoint>,
}

impl Writer {
    /// Commits the moves and their log entries as one epoch. It changes no row, so it does without
    /// [`Writer::begin`], and PIN's changes stay for the job.
    pub async fn move_checkpoints(&mut self, kind: Kind, topic: &str, moves: &[Move]) -> Result<()> {
        let decisions = moves.iter().map(|&Move { partition, from, to }| {
            let [from_offset, to_offset] = [from, to].map(|at| at.map(|at| at.next_offset));
            let topic_id = to.and_then(|to| to.topic_id);
            Entry::Decision(Decision::SetCheckpoint { kind, partition, from_offset, to_offset, topic_id })
        });
        let epoch = Epoch {
            base_version: self.next_version(),
            log: (0..).zip(Chunk::split(decisions).map(|chunk| chunk.seal())).collect(),
            checkpoints: moves.iter().filter_map(|one| Some(((topic.to_owned(), one.partition), one.to?))).collect(),
            ..Epoch::default()
        };
        let clear = "WITH mended AS (DELETE FROM sync.topic_problems WHERE topic = $1 AND partition = ANY($2))
                     DELETE FROM sync.checkpoints WHERE topic = $1 AND partition = ANY($2)";
        self.session().run("BEGIN").await?;
        self.session().execute(clear, &[&topic, &array(moves, |one| one.partition)]).await?;
        self.commit(epoch).await.map(drop)
    }
}
