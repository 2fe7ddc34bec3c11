//! One process's part in the job: it reads its share of the partitions, and steps its workers when
//! the leader says so. The leader's own process has one too.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use talent_sync_clients::kafka::{Kafka, TopicProblem};
use talent_sync_model::checkpoint::Checkpoints;
use talent_sync_model::kind::{Domain, Kind};
use talent_sync_sources::intake::{Intake, Records, Stock};
use talent_sync_sources::reader::{Reader, Share};
use talent_sync_sources::survey::Survey;
use tokio::sync::watch;

use super::crew::Crew;
use super::orders::{Done, LogChunk, Order, Part, Reply, Step, first_chunk_of};
use super::worker::Work;
use crate::cluster::Seat;
use crate::cluster::link::Link;
use crate::threads;

const RECOUNT_STOCK: Duration = Duration::from_millis(250);

/// Talent's topics, for a job that reads them.
#[derive(Clone)]
pub struct Topics {
    pub kafka: Kafka,
    pub surveys: watch::Receiver<Arc<Survey>>,
}

pub struct Member {
    share: Share,
    crew: Crew,
    topics: Option<Topics>,
    intake: Arc<Intake>,
    halts: watch::Sender<Vec<TopicProblem>>,
    /// Each reader holds a receiver until it has started.
    starting: watch::Sender<()>,
    readers: FuturesUnordered<BoxFuture<'static, Result<()>>>,
}

impl Member {
    pub fn start(seat: Seat, topics: Option<Topics>, epoch_max_events: u32) -> Result<Self> {
        let share = Share { process: seat.process, processes: seat.mesh.len() };
        let intake = Arc::new(Intake::new((epoch_max_events as usize).div_ceil(share.processes)));
        let (halts, starting, readers) = Default::default();
        Ok(Self { share, crew: Crew::start(seat)?, topics, intake, halts, starting, readers })
    }

    /// Returns only a failure, or what [`Order::Finish`] says.
    pub async fn serve(mut self, leader: &mut Link<Reply, Order>) -> Result<Result<(), String>> {
        let (mut halts, mut told) = (self.halts.subscribe(), Stock::default());
        loop {
            let done = tokio::select! {
                order = leader.receive() => match order? {
                    Order::Finish(outcome) => return Ok(outcome),
                    order => tokio::select! {
                        done = self.perform(order) => done?,
                        outage = leader.broken() => return Err(outage.into()),
                    },
                },
                _ = tokio::time::timeout(RECOUNT_STOCK, self.intake.filled()) => None,
                _ = halts.changed() => {
                    halts.mark_changed();
                    None
                }
                Some(Err(error)) = self.readers.next() => return Err(error),
            };
            // Before the reply, so that the leader never acts on what an order has outdated.
            if halts.has_changed()? {
                leader.send(Reply::Halts(halts.borrow_and_update().clone()));
            }
            let stock = self.intake.stock();
            if std::mem::replace(&mut told, stock) != stock {
                leader.send(Reply::Stock(stock));
            }
            done.into_iter().for_each(|done| leader.send(Reply::Done(done)));
        }
    }

    async fn perform(&mut self, order: Order) -> Result<Option<Done>> {
        let done = match order {
            Order::Read(checkpoints) => return self.start_readers(&checkpoints).map(|()| None),
            Order::Restore(mut inputs) => {
                self.crew.work(|_| Work::Restore(std::mem::take(&mut inputs))).await?;
                Done::default()
            }
            Order::Settle => {
                self.starting.closed().await;
                Done::default()
            }
            Order::Step(step) => self.step(step).await?,
            Order::Wait(_) | Order::Form { .. } | Order::Finish(_) => unreachable!("not work for a formed cluster"),
        };
        Ok(Some(done))
    }

    async fn step(&self, Step { part: Part { chunks, now, base_version }, wanted }: Step) -> Result<Done> {
        let Records { chunks: read, checkpoints, bulk_records } =
            wanted.map(|wanted| self.intake.take(wanted)).unwrap_or_default();
        let read = (first_chunk_of(self.share.process)..).zip(read.into_iter().map(LogChunk::Fresh));
        let mut parts = deal(chunks.into_iter().chain(read), self.crew.workers());
        let work = if wanted.is_some() { Work::Epoch } else { Work::Amend };
        let reports =
            self.crew.work(|worker| work(Part { chunks: std::mem::take(&mut parts[worker]), now, base_version }));
        Ok(Done { checkpoints, bulk_records, reports: reports.await? })
    }

    fn start_readers(&mut self, checkpoints: &Checkpoints) -> Result<()> {
        let Some(Topics { kafka, surveys }) = &self.topics else { return Ok(()) };
        for kind in Kind::with_topics() {
            let reader = Reader::new(kafka, kind, self.share, checkpoints, self.intake.clone(), self.halts.clone())?;
            let (surveys, starting) = (surveys.clone(), self.starting.subscribe());
            self.readers.push(Box::pin(threads::spawn("reader", async move || reader.run(surveys, starting))));
        }
        for kind in Domain::Chessboard.kinds() {
            let (kafka, intake, halts) = (kafka.clone(), self.intake.clone(), self.halts.clone());
            let (surveys, starting) = (surveys.clone(), self.starting.subscribe());
            let read = async move || Reader::run_history(&kafka, kind, intake, halts, surveys, starting);
            self.readers.push(Box::pin(threads::spawn("history", read)));
        }
        Ok(())
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.intake.close();
    }
}

/// Shares `items` out in turn.
pub fn deal<T>(items: impl IntoIterator<Item = T>, hands: usize) -> Vec<Vec<T>> {
    let mut dealt: Vec<Vec<T>> = (0..hands).map(|_| Vec::new()).collect();
    items.into_iter().enumerate().for_each(|(index, item)| dealt[index % hands].push(item));
    dealt
}
