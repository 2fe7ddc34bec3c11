//! Publishes the outbox.
//!
//! Chunks go out in the order of their ids, a window of them in each Kafka transaction. They are
//! deleted only once that has committed, so a crash sends some messages again, byte for byte, and
//! loses none. A topic that cannot be written keeps its chunks, and the others flow.
//!
//! Every relay of a database has the same transactional id, so the broker takes messages only from
//! the courier that fenced last. A relay reads the outbox after it fences, never before. One that
//! wakes from a freeze therefore finds its queued messages refused, and cannot send them again: its
//! session is gone, or the outbox has moved on.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use talent_sync_clients::kafka::{Kafka, ProblemKind, TopicProblem};
use talent_sync_clients::outage::Outage;
use talent_sync_clients::postgres::Session;
use talent_sync_model::kind::Domain;
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::delivery::{FencedCourier, Undelivered};
use crate::messages::Topic;
use crate::outbox::Window;

const WINDOW_MAX_CHUNKS: i64 = 1_024;
/// A refusal aborts the whole transaction, so those that look for one are short.
const ONE_BY_ONE_MAX_MESSAGES: usize = 100;
/// A transaction costs the broker a marker in each partition, however little it holds. So in a load
/// they are spaced out, at some cost in lag, and a trickle goes at once.
const REST_FOR_EACH_MESSAGE: Duration = Duration::from_micros(100);
const LONGEST_ROUND: Duration = Duration::from_millis(200);
const RECHECK_EVERY: Duration = Duration::from_secs(5);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

pub struct Relay {
    session: Session,
    kafka: Kafka,
    transactional_id: String,
    /// One that has fenced, and has not failed since.
    courier: Option<FencedCourier>,
    /// One after a failure, which is then known to be about that chunk's topic. Each success doubles it.
    window_chunks: i64,
    /// The broker refuses whole batches. Up to this chunk, messages go alone, to find those at fault.
    one_by_one_through: Option<i64>,
    /// Topics, with their prefix, whose chunks stay in the outbox; and why.
    unwritable: BTreeMap<String, String>,
    /// `None` when a check is due.
    topics_checked_at: Option<Instant>,
    is_kafka_away: bool,
    /// Messages in this round.
    published: u32,
    problems: watch::Sender<Vec<TopicProblem>>,
    is_behind: watch::Sender<bool>,
}

impl Relay {
    /// The relay never reconnects: ending `session` is how a newer writer stops it. `is_behind` is true
    /// while the outbox holds more than one window can take.
    pub async fn new(
        session: Session,
        kafka: Kafka,
        problems: watch::Sender<Vec<TopicProblem>>,
        is_behind: watch::Sender<bool>,
    ) -> Result<Self> {
        let database: String = session.query_one("SELECT current_database()::text", &[]).await?.get(0);
        Ok(Self {
            transactional_id: kafka.prefixed(&format!("{}-{database}", Domain::Chessboard.consumer_group())),
            session,
            kafka,
            courier: None,
            window_chunks: WINDOW_MAX_CHUNKS,
            one_by_one_through: None,
            unwritable: BTreeMap::new(),
            topics_checked_at: None,
            is_kafka_away: false,
            published: 0,
            problems,
            is_behind,
        })
    }

    /// Publishes after each change of `commits`. When its sender is dropped, publishes what is left
    /// and returns. It fails promptly when the session ends, whatever the broker is doing. This
    /// blocks its thread, so give it one of its own.
    pub async fn run<T>(mut self, mut commits: watch::Receiver<T>) -> Result<()> {
        let closed = self.session.closed();
        let publish = async {
            let mut is_last_round = false;
            loop {
                let began = Instant::now();
                while self.step().await? {}
                self.is_behind.send_replace(false);
                if is_last_round {
                    return Ok(());
                }
                tokio::time::sleep(
                    REST_FOR_EACH_MESSAGE
                        .saturating_mul(std::mem::take(&mut self.published))
                        .min(LONGEST_ROUND)
                        .saturating_sub(began.elapsed()),
                )
                .await;
                is_last_round = matches!(tokio::time::timeout(RECHECK_EVERY, commits.changed()).await, Ok(Err(_)));
            }
        };
        tokio::select! {
            biased;
            () = closed => bail!(session_lost()),
            result = publish => result,
        }
    }

    /// Returns whether there is more to do at once.
    async fn step(&mut self) -> Result<bool> {
        // Nothing should wait for a relay that cannot publish.
        self.is_behind.send_modify(|is_behind| *is_behind &= self.courier.is_some());
        let is_due = |at: Instant| !self.unwritable.is_empty() && at.elapsed() >= RECHECK_EVERY;
        if self.topics_checked_at.is_none_or(is_due) && !self.check_topics().await? {
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            return Ok(!self.read_window().await?.0.is_empty());
        }
        match self.courier.take() {
            Some(courier) => self.publish_window(courier).await,
            None => self.fence().await,
        }
    }

    /// Returns whether Kafka answers.
    async fn check_topics(&mut self) -> Result<bool> {
        // It blocks while the broker is away, and must not keep the relay from ending.
        let (kafka, topics) = (self.kafka.clone(), Topic::all().map(Topic::spec).collect::<Vec<_>>());
        let checked =
            tokio::task::spawn_blocking(move || Handle::current().block_on(kafka.ensure_topics(&topics))).await?;
        let was_away = std::mem::replace(&mut self.is_kafka_away, checked.is_err());
        match checked {
            Ok(refused) => {
                self.unwritable.clear();
                self.hold(refused.into_iter().map(|(topic, cause)| (self.kafka.prefixed(&topic), cause)).collect());
            }
            Err(error) if !was_away => tracing::warn!("messages wait in the outbox: {error:#}"),
            Err(_) => {}
        }
        Ok(!self.is_kafka_away)
    }

    fn hold(&mut self, mut topics: BTreeMap<String, String>) {
        self.unwritable.append(&mut topics);
        self.topics_checked_at = Some(Instant::now());
        let problems = self.unwritable.iter().map(|(topic, cause)| TopicProblem {
            topic: topic.clone(),
            partition: None,
            kind: ProblemKind::Unwritable,
            detail: format!("cannot be created or written, so its messages stay in the outbox: {cause}"),
        });
        self.problems.send_replace(problems.collect());
    }

    async fn fence(&mut self) -> Result<bool> {
        let every_topic = self.kafka.prefixed("pin.*");
        if self.unwritable.contains_key(&every_topic) {
            return Ok(false);
        }
        self.ensure_session().await?;
        let courier = FencedCourier::new(&self.kafka, &self.transactional_id, self.one_by_one_through.is_some())?;
        match courier.fence(&|| !self.session.client.is_closed()) {
            Ok(()) => self.courier = Some(courier),
            Err(error) => {
                self.ensure_session().await?;
                if self.check_topics().await? {
                    let cause = format!(
                        "Kafka starts no transaction for the transactional id {}; check its ACL, and the \
                         broker's transaction.state.log settings: {error:#}",
                        self.transactional_id
                    );
                    self.hold([(every_topic, cause)].into());
                } else {
                    self.topics_checked_at = None;
                }
            }
        }
        Ok(true)
    }

    /// A relay that has lost its session should neither disturb its successor nor blame Kafka.
    async fn ensure_session(&self) -> Result<()> {
        self.session.run("SELECT").await.with_context(session_lost)
    }

    async fn read_window(&self) -> Result<Window> {
        let chunks = if self.one_by_one_through.is_some() { 1 } else { self.window_chunks };
        Window::read(&self.session, &self.kafka, &self.unwritable.keys().collect::<Vec<_>>(), chunks).await
    }

    /// Keeps `courier` if it can go on.
    async fn publish_window(&mut self, courier: FencedCourier) -> Result<bool> {
        let window = self.read_window().await?;
        self.is_behind.send_replace(window.is_full());
        let last_id = window.0.last().map(|stored| stored.id);
        if self.one_by_one_through.take_if(|through| last_id.is_none_or(|id| id > *through)).is_some() {
            return Ok(true);
        }
        if last_id.is_none() {
            self.courier = Some(courier);
            return Ok(false);
        }
        let (messages, is_one_by_one) = (window.messages()?, self.one_by_one_through.is_some());
        let count = if is_one_by_one { messages.len().min(ONE_BY_ONE_MAX_MESSAGES) } else { messages.len() };
        match courier.deliver(&messages[..count], &|| !self.session.client.is_closed()) {
            Ok(undelivered) if undelivered.is_empty() => {
                (self.courier, self.published) = (Some(courier), self.published.saturating_add(count as u32));
                if count < messages.len() {
                    window.take_out(&self.session, count, &[]).await?;
                } else {
                    window.delete(&self.session).await?;
                }
                let was_full = window.is_full() || window.0.len() as i64 == self.window_chunks;
                self.window_chunks = (2 * self.window_chunks).min(WINDOW_MAX_CHUNKS);
                return Ok(was_full || is_one_by_one);
            }
            Ok(Undelivered { unwritable, .. }) if !unwritable.is_empty() => self.hold(unwritable),
            Ok(Undelivered { refused, .. }) if is_one_by_one => window.take_out(&self.session, 0, &refused).await?,
            Ok(_) => self.one_by_one_through = last_id,
            Err(error) => {
                self.ensure_session().await?;
                tracing::warn!(messages = count, "Kafka did not commit some messages; sending them again: {error:#}");
                (self.window_chunks, self.topics_checked_at) = (1, None);
                drop(courier);
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
        Ok(true)
    }
}

fn session_lost() -> Outage {
    Outage("lost the connection to Postgres".into())
}
