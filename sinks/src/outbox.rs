//! The oldest chunks of the outbox, read for publishing, and what is taken out of them afterwards.

use anyhow::{Context, Result};
use serde_bytes::Bytes;
use talent_sync_clients::kafka::Kafka;
use talent_sync_clients::postgres::{Session, array, sealed_chunk};
use talent_sync_model::chunk::Chunk;

use crate::delivery::Outgoing;
use crate::messages::Message;

pub struct StoredChunk {
    pub id: i64,
    /// With its prefix.
    topic: String,
    chunk: Chunk,
}

/// A few epochs of a first load.
const MAX_RECORDS: i64 = 32_000;
const MAX_BYTES: usize = 64 << 20;

pub struct Window(pub Vec<StoredChunk>);

impl Window {
    /// `skipped` are topics with their prefix.
    pub async fn read(session: &Session, kafka: &Kafka, skipped: &[&String], chunks: i64) -> Result<Self> {
        let select = "SELECT * FROM (SELECT id, $1 || topic AS prefixed, format, records, bytes,
                                            sum(records) OVER (ORDER BY id) - records AS earlier
                                     FROM sync.outbox WHERE $1 || topic <> ALL($2) ORDER BY id LIMIT $3) oldest
                      WHERE earlier < $4 ORDER BY id";
        let (rows, mut window) =
            (session.query(select, &[&kafka.prefixed(""), &skipped, &chunks, &MAX_RECORDS]).await?, Self(Vec::new()));
        let mut bytes = 0;
        for row in rows {
            let id = row.get("id");
            let chunk = sealed_chunk(&row).open().with_context(|| format!("cannot read row {id} of sync.outbox"))?;
            bytes += chunk.size_bytes();
            window.0.push(StoredChunk { id, topic: row.get("prefixed"), chunk });
            if bytes >= MAX_BYTES {
                break;
            }
        }
        Ok(window)
    }

    /// Whether it holds as many messages as a window can.
    pub fn is_full(&self) -> bool {
        let chunks = || self.0.iter().map(|stored| &stored.chunk);
        chunks().map(Chunk::records).sum::<usize>() as i64 >= MAX_RECORDS
            || chunks().map(Chunk::size_bytes).sum::<usize>() >= MAX_BYTES
    }

    pub fn messages(&self) -> Result<Vec<Outgoing<'_>>> {
        let mut messages = Vec::new();
        for StoredChunk { topic, chunk, .. } in &self.0 {
            for message in chunk.iter() {
                let (key, value): Message = message?;
                messages.push(Outgoing { topic, key, value });
            }
        }
        Ok(messages)
    }

    pub async fn delete(&self, session: &Session) -> Result<()> {
        let ids = array(&self.0, |stored| stored.id);
        session.execute("DELETE FROM sync.outbox WHERE id = ANY($1)", &[&ids]).await.map(drop)
    }

    /// For a window of one chunk: takes out its first `published` messages, and parks the `refused`.
    pub async fn take_out(&self, session: &Session, published: usize, refused: &[(usize, String)]) -> Result<()> {
        let [StoredChunk { id, .. }] = &self.0[..] else { panic!("a window of one chunk") };
        let (messages, mut rest) = (self.messages()?, Chunk::default());
        for (index, message) in messages.iter().enumerate().skip(published) {
            if refused.iter().all(|(at, _)| *at != index) {
                let message: Message = (message.key, Bytes::new(message.value));
                rest.push(&message);
            }
        }
        let (rest, parked) = (rest.seal(), array(refused, |(index, _)| &messages[*index]));
        let take_out =
            "WITH kept AS (UPDATE sync.outbox SET format = $2, records = $3, bytes = $4 WHERE id = $1 AND $3 > 0),
                        emptied AS (DELETE FROM sync.outbox WHERE id = $1 AND $3 = 0)
                        INSERT INTO sync.parked_messages (topic, key, value, cause)
                        SELECT $5, * FROM unnest($6::text[], $7::bytea[], $8::text[])";
        let (topic, keys) = (messages[0].topic, array(&parked, |message| message.key));
        let (values, causes) = (array(&parked, |message| message.value), array(refused, |(_, cause)| cause));
        session
            .execute(take_out, &[id, &rest.format, &rest.records, &rest.bytes, &topic, &keys, &values, &causes])
            .await?;
        for (key, cause) in keys.iter().zip(causes) {
            tracing::error!(
                topic,
                key,
                cause,
                "Kafka refuses a message, so it is parked; see `talent-sync outbox list`"
            );
        }
        Ok(())
    }
}
