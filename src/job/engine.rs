//! Every process's workers as one: a batch in, an epoch out.

use anyhow::Result;
use chrono::Utc;
use futures_util::future::select_all;
use talent_sync_clients::kafka::TopicProblem;
use talent_sync_clients::outage::Outage;
use talent_sync_model::checkpoint::Checkpoints;
use talent_sync_model::chunk::Chunk;
use talent_sync_model::input::Input;
use talent_sync_model::log::Entry;
use talent_sync_model::trade::PinChange;
use talent_sync_sinks::epoch::Epoch;
use talent_sync_sources::intake::{Stock, Wanted};
use tokio::sync::watch;

use super::computed::Computed;
use super::feed::Batch;
use super::member::deal;
use super::orders::{Done, LogChunk, Order, Part, Reply, Step, first_chunk_of};
use crate::cluster::link::Link;

/// The leader's view of one process.
struct Process<'a> {
    link: &'a mut Link<Order, Reply>,
    stock: Stock,
    halts: Vec<TopicProblem>,
    done: std::collections::VecDeque<Done>,
}

pub struct Engine<'a> {
    processes: Vec<Process<'a>>,
    halts: watch::Sender<Vec<TopicProblem>>,
    next_version: i64,
    is_restoring: bool,
}

impl<'a> Engine<'a> {
    /// Starts the readers, which fill their intakes while the stored state loads.
    pub fn start(
        links: impl Iterator<Item = &'a mut Link<Order, Reply>>,
        checkpoints: &Checkpoints,
        halts: watch::Sender<Vec<TopicProblem>>,
        next_version: i64,
    ) -> Self {
        let process = |link| Process { link, stock: Stock::default(), halts: Vec::new(), done: Default::default() };
        let engine = Self { processes: links.map(process).collect(), halts, next_version, is_restoring: false };
        engine.order(|_| Order::Read(checkpoints.clone()));
        engine
    }

    /// Returns when the *previous* batch is done, so that the next is read meanwhile.
    pub async fn restore(&mut self, mut inputs: Vec<Input>) -> Result<()> {
        self.order(|_| Order::Restore(std::mem::take(&mut inputs)));
        if std::mem::replace(&mut self.is_restoring, true) {
            self.gather().await?;
        }
        Ok(())
    }

    /// Ends the restoring. Until this returns, a halted partition could pass for one that is caught up.
    pub async fn settle(&mut self) -> Result<()> {
        self.order(|_| Order::Settle);
        for _ in 0..=u8::from(std::mem::take(&mut self.is_restoring)) {
            self.gather().await?;
        }
        self.publish_halts();
        Ok(())
    }

    pub fn has_records(&self, wanted: Wanted) -> bool {
        self.processes.iter().any(|process| process.stock.has(wanted))
    }

    /// Completes when [`Self::has_records`] holds.
    pub async fn filled(&mut self, wanted: Wanted) -> Result<()> {
        while !self.has_records(wanted) {
            self.listen().await?;
        }
        Ok(())
    }

    pub async fn compute(&mut self, Batch { chunks, inbox_ids, wanted }: Batch) -> Result<Computed> {
        // The clock keeps versions rising even after a restore from a backup.
        let base_version = self.next_version.max(Utc::now().timestamp_micros());
        let mut computed =
            Computed { epoch: Epoch { base_version, inbox_ids, ..Epoch::default() }, ..Computed::default() };
        self.step(&mut computed, (0..).zip(chunks), Some(wanted)).await?;
        Ok(computed)
    }

    /// Folds PIN's changes into the epoch that was computed last.
    pub async fn amend(&mut self, computed: &mut Computed, changes: Vec<PinChange>) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        computed.facts.pin_changes = changes.len();
        let chunks = Chunk::split(changes.into_iter().map(Entry::Pin)).map(LogChunk::Fresh);
        self.step(computed, (first_chunk_of(self.processes.len())..).zip(chunks), None).await
    }

    async fn step(
        &mut self,
        computed: &mut Computed,
        chunks: impl Iterator<Item = (u32, LogChunk)>,
        wanted: Option<Wanted>,
    ) -> Result<()> {
        let (mut parts, now, base_version) = (
            deal(chunks, self.processes.len()),
            *computed.epoch.logged_at.get_or_insert(Utc::now().into()),
            computed.epoch.base_version,
        );
        let wanted = wanted.map(|all| Wanted { bulk_records: all.bulk_records.div_ceil(self.processes.len()), ..all });
        self.order(|process| {
            Order::Step(Step { part: Part { chunks: std::mem::take(&mut parts[process]), now, base_version }, wanted })
        });
        computed.absorb(self.gather().await?);
        self.next_version = computed.epoch.next_version();
        Ok(())
    }

    fn order(&self, mut order_for: impl FnMut(usize) -> Order) {
        self.processes.iter().enumerate().for_each(|(index, process)| process.link.send(order_for(index)));
    }

    /// Each process's answer to the oldest order that is not yet gathered.
    async fn gather(&mut self) -> Result<Vec<Done>> {
        while self.processes.iter().any(|process| process.done.is_empty()) {
            self.listen().await?;
        }
        Ok(self.processes.iter_mut().filter_map(|process| process.done.pop_front()).collect())
    }

    /// Takes in one reply, from whichever process has one.
    async fn listen(&mut self) -> Result<()> {
        let replies = self.processes.iter_mut().map(|process| Box::pin(process.link.receive()));
        let (reply, index, _) = select_all(replies).await;
        let process = &mut self.processes[index];
        match reply? {
            Reply::Stock(stock) => process.stock = stock,
            Reply::Done(done) => process.done.push_back(done),
            Reply::Failed(cause) => return Err(Outage(format!("process {index} failed: {cause}")).into()),
            Reply::Halts(halts) => {
                process.halts = halts;
                self.publish_halts();
            }
        }
        Ok(())
    }

    fn publish_halts(&self) {
        self.halts.send_replace(self.processes.iter().flat_map(|process| process.halts.clone()).collect());
    }
}
