//! Sends live events on a fixed schedule, and collects when the two watchers saw each.
//!
//! Lag counts from the time that an event was due, so a late sender hides none.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use talent_sync_clients::kafka::{Logger, REQUEST_TIMEOUT};
use talent_sync_model::id::Id;
use talent_sync_model::kind::Kind;
use talent_sync_sources::generate::Generator;
use tokio_util::sync::CancellationToken;

use super::scratch::Scratch;
use crate::threads;

#[derive(Clone, Copy)]
pub struct Sent {
    pub id: Id,
    pub version: u32,
    pub due: Instant,
}

#[derive(Clone, Copy)]
pub struct Sighting {
    pub due: Instant,
    pub lag: Duration,
}

#[derive(Clone, Default)]
pub struct Sightings(Arc<Mutex<Vec<Sighting>>>);

impl Sightings {
    pub fn all(&self) -> MutexGuard<'_, Vec<Sighting>> {
        self.0.lock().expect("no panic while noting a sighting")
    }

    pub fn note(&self, sent: &Sent, at: Instant) {
        self.all().push(Sighting { due: sent.due, lag: at - sent.due });
    }
}

/// A watcher's end. It hears of each event before Kafka does, and stops when the sender is gone.
pub struct Watch {
    pub sent: mpsc::Receiver<Sent>,
    pub sightings: Sightings,
}

#[derive(Clone)]
pub struct Live {
    producer: Arc<ThreadedProducer<Deliveries>>,
    topic: String,
    rate: u32,
    sent: Arc<AtomicUsize>,
    watchers: [mpsc::Sender<Sent>; 2],
    /// In Postgres, and on the topic.
    pub sightings: [Sightings; 2],
}

impl Live {
    pub fn new(scratch: &Scratch, rate: u32) -> Result<(Self, [Watch; 2])> {
        let producer = Arc::new(scratch.kafka_with("linger.ms=0")?.client(Deliveries::default())?);
        let topic = scratch.kafka.prefixed(&Kind::PropertyObject.topic());
        let ([(to_rows, rows), (to_topics, topics)], sightings) =
            ([mpsc::channel(), mpsc::channel()], <[Sightings; 2]>::default());
        let watches = [(rows, 0), (topics, 1)].map(|(sent, at)| Watch { sent, sightings: sightings[at].clone() });
        let live = Self { producer, topic, rate, sent: Arc::default(), watchers: [to_rows, to_topics], sightings };
        // Now, so that the first event does not wait for a connection.
        live.producer.client().fetch_metadata(Some(&live.topic), REQUEST_TIMEOUT)?;
        Ok((live, watches))
    }

    pub fn sent(&self) -> usize {
        self.sent.load(Ordering::Relaxed)
    }

    /// How many events have been seen in Postgres, and on the topic.
    pub fn seen(&self) -> [usize; 2] {
        self.sightings.each_ref().map(|sightings| sightings.all().len())
    }

    /// Sends every event that is due from now until `stop`, and gives the generator back.
    pub fn send(
        &self,
        mut generator: Generator,
        stop: CancellationToken,
    ) -> impl Future<Output = Result<Generator>> + use<> {
        let (live, started) = (self.clone(), Instant::now());
        threads::spawn("live", async move || {
            generator.follow_real_clock();
            let mut stopped = None;
            for due in (0..).map_while(|number| Some(started + Duration::from_secs(number).checked_div(live.rate)?)) {
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                if stop.is_cancelled() && due > *stopped.get_or_insert_with(Instant::now) {
                    break;
                }
                let (flat, event) = generator.change();
                for watcher in &live.watchers {
                    // A watcher that has failed says why by itself.
                    _ = watcher.send(Sent { id: flat.id, version: flat.version, due });
                }
                live.sent.fetch_add(1, Ordering::Relaxed);
                let key = event.key();
                live.producer
                    .send(BaseRecord::to(&live.topic).key(&key).payload(&event.json))
                    .map_err(|(error, _)| error)?;
            }
            Ok(generator)
        })
    }
}

#[derive(Default)]
struct Deliveries(Logger);

impl ClientContext for Deliveries {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.0.log(level, facility, message);
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            tracing::warn!(%error, "Kafka refused a live event, so this run cannot end well");
        }
    }
}
