//! Messages that the broker refused, and their way back into the outbox.
//!
//! Later messages of their keys have gone out meanwhile. So one that states how things are must not
//! follow them as it is, while one that reports a change must, or it would be missing for good.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_bytes::Bytes;
use talent_sync_clients::postgres::{Session, array};
use talent_sync_model::chunk::{Chunk, SealedChunk};
use talent_sync_model::kind::EntityRef;

use crate::messages::{Message, Topic};

/// How many values are in memory at once.
const REQUEUE_MESSAGES: usize = 100;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Parked {
    pub id: i64,
    /// With its prefix.
    pub topic: String,
    pub key: String,
    pub bytes: i32,
    pub cause: String,
    pub parked_at: DateTime<Utc>,
}

impl Parked {
    /// Oldest first; all of them without `ids`.
    pub async fn read(session: &Session, ids: Option<&[i64]>, limit: Option<i64>) -> Result<Vec<Self>> {
        let select = "SELECT id, topic, key, length(value), cause, parked_at FROM sync.parked_messages
                      WHERE $1::bigint[] IS NULL OR id = ANY($1) ORDER BY id LIMIT $2";
        let parked = session.query(select, &[&ids, &limit]).await?.into_iter().map(|row| Self {
            id: row.get(0),
            topic: row.get(1),
            key: row.get(2),
            bytes: row.get(3),
            cause: row.get(4),
            parked_at: row.get(5),
        });
        Ok(parked.collect())
    }

    /// The entity whose row the message shows, if it is an `-upserted` one.
    pub fn upserted(&self) -> Option<EntityRef> {
        let Topic::Upserted(kind) = topic_named(&self.topic)? else { return None };
        EntityRef::parse(kind, &self.key)
    }
}

fn topic_named(prefixed: &str) -> Option<Topic> {
    Topic::all().find(|topic| prefixed.ends_with(&topic.name()))
}

pub async fn forget(session: &Session, parked: &[&Parked]) -> Result<()> {
    let delete = "DELETE FROM sync.parked_messages WHERE id = ANY($1)";
    session.execute(delete, &[&array(parked, |parked| parked.id)]).await.map(drop)
}

/// Moves messages to the end of the outbox, as they are. Drops the aggregates and the states of
/// dead letters that have changed since, and returns how many those were.
pub async fn requeue(session: &Session, parked: &[&Parked]) -> Result<usize> {
    let take = "
        WITH taken AS (DELETE FROM sync.parked_messages WHERE id = ANY($1)
                       RETURNING *, convert_from(value, 'UTF8')::jsonb -> 'payload' AS payload)
        SELECT topic, key, value, CASE
            WHEN topic LIKE '%-aggregates-changed.v1' THEN EXISTS (
                SELECT FROM analytics.project_aggregates a, jsonb_each(to_jsonb(a)) present, jsonb_each(payload) sent
                WHERE a.project_id = taken.key::uuid
                  AND replace(present.key, '_', '') = lower(sent.key) AND present.value <> sent.value)
            WHEN topic LIKE '%-dlq.v1' THEN EXISTS (
                SELECT FROM sync.dead_letters l WHERE l.id = (payload ->> 'id')::bigint AND l.state <> payload ->> 'state')
            ELSE false END
        FROM taken ORDER BY id";
    let insert = "INSERT INTO sync.outbox (epoch, queued_at, topic, format, records, bytes)
                  SELECT epoch, now(), $1, $2, $3, $4 FROM sync.writer";
    let mut outdated = 0;
    for some in parked.chunks(REQUEUE_MESSAGES) {
        // No epoch may commit between the comparison and the insert, nor wait long for this one.
        let begin = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '10s'; SELECT FROM sync.writer FOR SHARE";
        session.run(begin).await?;
        let rows = session.query(take, &[&array(some, |parked| parked.id)]).await?;
        let mut by_topic = BTreeMap::<&str, Vec<Message>>::new();
        for row in &rows {
            if row.get(3) {
                outdated += 1;
            } else {
                by_topic.entry(row.get(0)).or_default().push((row.get(1), Bytes::new(row.get(2))));
            }
        }
        for (name, messages) in by_topic {
            let topic = topic_named(name).with_context(|| format!("{name} is not a topic of talent-sync's"))?;
            for chunk in Chunk::split(messages) {
                let SealedChunk { format, records, bytes } = chunk.seal();
                session.execute(insert, &[&topic.name(), &format, &records, &bytes]).await?;
            }
        }
        session.run("COMMIT").await?;
    }
    Ok(outdated)
}
