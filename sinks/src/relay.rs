//! Publishes the outbox.
//!
//! Chunks go out in the order of their ids, which the one writer assigns in commit order. A chunk
//! is deleted only once the broker has all of it, so a crash sends some messages again, byte for
//! byte, and loses none. A topic that cannot be written keeps its chunks, and the others flow.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use talent_sync_clients::kafka::{Kafka, ProblemKind, TopicProblem};
use talent_sync_clients::postgres::{Session, array, sealed_chunk};
use talent_sync_model::chunk::Chunk;
use tokio::sync::watch;

use crate::delivery::{Courier, Outgoing};
use crate::messages::{Message, Topic};

const WINDOW_CHUNKS: i64 = 32;
const RECHECK_TOPICS: Duration = Duration::from_secs(5);

pub struct Relay {
    session: Session,
    kafka: Kafka,
    courier: Courier,
    /// Topics, without their prefix, whose chunks stay in the outbox; and why.
    unwritable: BTreeMap<String, String>,
    checked_at: Instant,
    problems: watch::Sender<Vec<TopicProblem>>,
}

impl Relay {
    pub async fn new(session: Session, kafka: Kafka, problems: watch::Sender<Vec<TopicProblem>>) -> Result<Self> {
        let courier = Courier::new(&kafka)?;
        let mut relay =
            Self { session, kafka, courier, unwritable: BTreeMap::new(), checked_at: Instant::now(), problems };
        relay.check_topics().await?;
        Ok(relay)
    }

    /// Publishes after each change of `commits`. When its sender is dropped, publishes what is left
    /// and returns. This blocks its thread, so give it one of its own.
    pub async fn run<T>(mut self, mut commits: watch::Receiver<T>) -> Result<()> {
        let mut is_last_round = false;
        loop {
            while self.publish_window().await? {}
            if is_last_round {
                return Ok(());
            }
            is_last_round = matches!(tokio::time::timeout(RECHECK_TOPICS, commits.changed()).await, Ok(Err(_)));
        }
    }

    async fn check_topics(&mut self) -> Result<()> {
        self.checked_at = Instant::now();
        let topics: Vec<_> = Topic::all().map(Topic::spec).collect();
        let refused = self.kafka.ensure_topics(&topics).await?;
        self.set_unwritable(refused.into_iter().collect());
        Ok(())
    }

    fn set_unwritable(&mut self, unwritable: BTreeMap<String, String>) {
        self.unwritable = unwritable;
        let problems = self.unwritable.iter().map(|(topic, cause)| TopicProblem {
            topic: self.kafka.prefixed(topic),
            partition: None,
            kind: ProblemKind::Unwritable,
            detail: format!("cannot be created or written, so its messages stay in the outbox: {cause}"),
        });
        self.problems.send_replace(problems.collect());
    }

    /// Returns whether there may be more to publish.
    async fn publish_window(&mut self) -> Result<bool> {
        if !self.unwritable.is_empty()
            && self.checked_at.elapsed() >= RECHECK_TOPICS
            && let Err(error) = self.check_topics().await
        {
            tracing::warn!("{error:#}");
        }
        let window = self.read_window().await?;
        if window.is_empty() {
            return Ok(false);
        }
        let mut messages = Vec::new();
        for stored in &window {
            for message in stored.chunk.iter() {
                let (key, value): Message = message?;
                messages.push(Outgoing { topic: &stored.prefixed_topic, key, value });
            }
        }
        let undelivered = self.courier.deliver(&messages)?;

        let (held, done): (Vec<_>, Vec<_>) =
            window.iter().partition(|stored| undelivered.unwritable.contains_key(&stored.prefixed_topic));
        let parked: Vec<_> = undelivered.refused.iter().map(|(index, cause)| (&messages[*index], cause)).collect();
        self.settle(&array(&done, |stored| stored.id), &parked).await?;
        if !held.is_empty() {
            let causes = held
                .iter()
                .map(|stored| (stored.topic.clone(), undelivered.unwritable[&stored.prefixed_topic].clone()));
            self.set_unwritable(self.unwritable.clone().into_iter().chain(causes).collect());
            self.checked_at = Instant::now();
        }
        Ok(window.len() as i64 == WINDOW_CHUNKS)
    }

    async fn read_window(&self) -> Result<Vec<StoredChunk>> {
        let select =
            "SELECT id, topic, format, records, bytes FROM sync.outbox WHERE topic <> ALL($1) ORDER BY id LIMIT $2";
        let skipped: Vec<_> = self.unwritable.keys().collect();
        let rows = self.session.query(select, &[&skipped, &WINDOW_CHUNKS]).await?;
        let open = |row: tokio_postgres::Row| {
            let (id, topic): (i64, String) = (row.get("id"), row.get("topic"));
            let chunk = sealed_chunk(&row).open().with_context(|| format!("cannot read row {id} of sync.outbox"))?;
            Ok(StoredChunk { id, prefixed_topic: self.kafka.prefixed(&topic), topic, chunk })
        };
        rows.into_iter().map(open).collect()
    }

    /// Deletes published chunks, and in the same statement parks the messages that were refused.
    async fn settle(&self, published: &[i64], parked: &[(&Outgoing<'_>, &String)]) -> Result<()> {
        let settle = "WITH published AS (DELETE FROM sync.outbox WHERE id = ANY($1))
                      INSERT INTO sync.parked_messages (topic, key, value, cause)
                      SELECT * FROM unnest($2::text[], $3::text[], $4::bytea[], $5::text[])";
        let (topics, keys) = (array(parked, |(message, _)| message.topic), array(parked, |(message, _)| message.key));
        let (values, causes) = (array(parked, |(message, _)| message.value), array(parked, |(_, cause)| cause));
        self.session.execute(settle, &[&published, &topics, &keys, &values, &causes]).await?;
        if let Some((Outgoing { topic, key, .. }, cause)) = parked.first() {
            tracing::error!(
                messages = parked.len(),
                topic,
                key,
                cause,
                "Kafka refuses messages; see sync.parked_messages"
            );
        }
        Ok(())
    }
}

struct StoredChunk {
    id: i64,
    topic: String,
    prefixed_topic: String,
    chunk: Chunk,
}
