//! Stores checkpoints.

use anyhow::Result;
use talent_sync_clients::postgres::Session;
use talent_sync_model::checkpoint::Checkpoints;

pub(crate) async fn write(session: &Session, checkpoints: &Checkpoints) -> Result<()> {
    if checkpoints.is_empty() {
        return Ok(());
    }
    let upsert = "INSERT INTO sync.checkpoints (topic, partition, next_offset, topic_id)
                  SELECT * FROM unnest($1::text[], $2::integer[], $3::bigint[], $4::uuid[])
                  ON CONFLICT (topic, partition)
                  DO UPDATE SET next_offset = excluded.next_offset, topic_id = excluded.topic_id";
    let (topics, partitions): (Vec<_>, Vec<_>) = checkpoints.keys().cloned().unzip();
    let (offsets, ids): (Vec<_>, Vec<_>) = checkpoints.values().map(|at| (at.next_offset, at.topic_id)).unzip();
    session.execute(upsert, &[&topics, &partitions, &offsets, &ids]).await.map(drop)
}
