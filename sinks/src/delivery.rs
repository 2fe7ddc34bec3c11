//! Hands a run of messages to the broker, and learns the fate of each.
//!
//! The producer is idempotent and gapless: when the broker refuses a batch, nothing behind it is
//! written. So the rest can be sent again, in order, on a new producer.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::Result;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use talent_sync_clients::kafka::{Kafka, Logger};

pub struct Outgoing<'a> {
    /// With its prefix.
    pub topic: &'a str,
    pub key: &'a str,
    pub value: &'a [u8],
}

/// What did not reach the broker. Everything else did.
#[derive(Default)]
pub struct Undelivered {
    /// Messages that the broker will never take, by their index, with why.
    pub refused: Vec<(usize, String)>,
    /// Topics that take no messages for now, with why.
    pub unwritable: BTreeMap<String, String>,
}

pub struct Courier {
    kafka: Kafka,
    producer: ThreadedProducer<Reports>,
}

impl Courier {
    pub fn new(kafka: &Kafka) -> Result<Self> {
        Ok(Self { kafka: kafka.clone(), producer: kafka.client(Reports::default())? })
    }

    /// Blocks until each message has a fate, however long the broker is away.
    pub fn deliver(&mut self, messages: &[Outgoing]) -> Result<Undelivered> {
        use RDKafkaErrorCode::*;

        let mut undelivered = Undelivered::default();
        let mut pending: Vec<usize> = (0..messages.len()).collect();
        // The broker refuses whole batches. Sending their members alone finds those at fault.
        let mut is_suspect = vec![false; messages.len()];
        while let Some(&first) = pending.first() {
            let together =
                if is_suspect[first] { 1 } else { pending.iter().take_while(|at| !is_suspect[**at]).count() };
            let failures = self.send(messages, &pending[..together]);
            pending.drain(..together);
            if failures.is_empty() {
                continue;
            }
            let mut again = Vec::new();
            let mut has_learnt_why = false;
            for (index, code) in failures {
                match code {
                    MessageSizeTooLarge | MessageBatchTooLarge | InvalidRecord | InvalidMessageSize => {
                        has_learnt_why = true;
                        if std::mem::replace(&mut is_suspect[index], true) {
                            undelivered.refused.push((index, code.to_string()));
                            continue;
                        }
                    }
                    UnknownTopic
                    | UnknownTopicOrPartition
                    | UnknownPartition
                    | TopicAuthorizationFailed
                    | InvalidTopic => {
                        has_learnt_why = true;
                        undelivered.unwritable.insert(messages[index].topic.to_owned(), code.to_string());
                    }
                    _ => {}
                }
                again.push(index);
            }
            if !has_learnt_why {
                let cause = self.producer.context().logger.last_error();
                tracing::warn!(cause, messages = again.len(), "Kafka did not take some messages; sending them again");
                std::thread::sleep(Duration::from_secs(1));
            }
            again.append(&mut pending);
            again.retain(|index| !undelivered.unwritable.contains_key(messages[*index].topic));
            pending = again;
            self.producer = self.kafka.client(Reports::default())?;
        }
        Ok(undelivered)
    }

    /// Returns the messages that failed or were not tried, in order.
    fn send(&self, messages: &[Outgoing], indices: &[usize]) -> BTreeMap<usize, RDKafkaErrorCode> {
        let reports = self.producer.context();
        let (mut sent, mut unsent) = (0, BTreeMap::new());
        while let Some(&index) = indices.get(sent) {
            let Outgoing { topic, key, value } = messages[index];
            match self.producer.send(BaseRecord::with_opaque_to(topic, index).key(key).payload(value)) {
                Ok(()) => sent += 1,
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), _)) => {
                    let one_more = sent.min(reports.lock().reported + 1);
                    drop(reports.wait_for(one_more));
                    std::thread::yield_now();
                }
                Err((error, _)) => {
                    unsent.extend(indices[sent..].iter().map(|index| (*index, RDKafkaErrorCode::PurgeQueue)));
                    unsent.insert(index, code_of(&error));
                    break;
                }
            }
        }
        let mut failures = std::mem::take(&mut *reports.wait_for(sent)).failures;
        failures.append(&mut unsent);
        failures
    }
}

fn code_of(error: &KafkaError) -> RDKafkaErrorCode {
    error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail)
}

#[derive(Default)]
struct Reports {
    logger: Logger,
    tally: Mutex<ReportTally>,
    reached: Condvar,
}

#[derive(Default)]
struct ReportTally {
    reported: usize,
    awaited: usize,
    failures: BTreeMap<usize, RDKafkaErrorCode>,
}

impl Reports {
    fn lock(&self) -> MutexGuard<'_, ReportTally> {
        self.tally.lock().expect("no panic while counting reports")
    }

    fn wait_for(&self, reports: usize) -> MutexGuard<'_, ReportTally> {
        let mut tally = self.lock();
        tally.awaited = reports;
        self.reached.wait_while(tally, |tally| tally.reported < reports).expect("no panic while counting reports")
    }
}

impl ClientContext for Reports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.logger.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.logger.error(error, reason);
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, index: usize) {
        let mut tally = self.lock();
        tally.reported += 1;
        if let Err((error, _)) = result {
            tally.failures.insert(index, code_of(error));
        }
        if tally.reported == tally.awaited {
            self.reached.notify_one();
        }
    }
}
