//! The records that the next epoch will take.
//!
//! Readers add to it while the job is busy, and block when it is full. So an epoch is one record
//! when the job keeps up, and as large as allowed when it is behind. Each domain has its own
//! room, as a pause stops the chessboard alone.

use std::sync::{Condvar, Mutex, MutexGuard};

use talent_sync_model::checkpoint::Checkpoints;
use talent_sync_model::chunk::Chunk;
use talent_sync_model::kind::Domain;
use tokio::sync::Notify;

pub(crate) const EPOCH_MAX_BYTES: usize = 64 << 20;

/// Records, and where their partitions stand after them.
#[derive(Default)]
pub struct Records {
    pub chunks: Vec<Chunk>,
    pub checkpoints: Checkpoints,
}

/// Which domains have records in an intake.
#[derive(Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Stock([bool; 2]);

/// Which records an epoch takes.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Wanted {
    pub is_paused: bool,
}

impl Wanted {
    fn domains(self) -> impl Iterator<Item = usize> {
        [Domain::Handbook]
            .into_iter()
            .chain((!self.is_paused).then_some(Domain::Chessboard))
            .map(|domain| domain as usize)
    }
}

impl Stock {
    pub fn has(self, wanted: Wanted) -> bool {
        wanted.domains().any(|domain| self.0[domain])
    }
}

pub struct Intake {
    epoch_max_records: usize,
    /// By domain, and `None` once closed.
    records: Mutex<Option<[Records; 2]>>,
    has_room: Condvar,
    has_records: Notify,
}

impl Intake {
    pub fn new(epoch_max_records: usize) -> Self {
        let records = Mutex::new(Some(Default::default()));
        Self { epoch_max_records, records, has_room: Condvar::new(), has_records: Notify::new() }
    }

    pub fn epoch_max_records(&self) -> usize {
        self.epoch_max_records
    }

    /// Blocks while the intake is full.
    pub fn put(&self, domain: Domain, chunk: Chunk, checkpoints: Checkpoints) {
        let is_full = |records: &mut Option<[Records; 2]>| {
            records.as_ref().map(|records| &records[domain as usize]).is_some_and(|Records { chunks, .. }| {
                chunks.iter().map(Chunk::records).sum::<usize>() >= self.epoch_max_records
                    || chunks.iter().map(Chunk::size_bytes).sum::<usize>() >= EPOCH_MAX_BYTES
            })
        };
        let mut records = self.has_room.wait_while(self.lock(), is_full).expect(NO_PANIC);
        let Some(records) = records.as_mut().map(|records| &mut records[domain as usize]) else { return };
        match records.chunks.last_mut() {
            _ if chunk.is_empty() => {}
            // Small chunks compress badly.
            Some(last) if !last.is_full() && !chunk.is_full() => last.append(&chunk),
            _ => records.chunks.push(chunk),
        }
        records.checkpoints.extend(checkpoints);
        self.has_records.notify_one();
    }

    pub fn take(&self, wanted: Wanted) -> Records {
        let mut taken = Records::default();
        if let Some(records) = &mut *self.lock() {
            for domain in wanted.domains() {
                let records = &mut records[domain];
                taken.chunks.append(&mut records.chunks);
                taken.checkpoints.append(&mut records.checkpoints);
            }
        }
        self.has_room.notify_all();
        taken
    }

    pub fn stock(&self) -> Stock {
        self.lock().as_ref().map_or_else(Stock::default, |records| {
            Stock(records.each_ref().map(|records| !records.checkpoints.is_empty()))
        })
    }

    /// Completes when there may be something to take.
    pub async fn filled(&self) {
        self.has_records.notified().await;
    }

    /// Tells the readers to stop. What they have read and the job has not taken stays in Kafka.
    pub fn close(&self) {
        *self.lock() = None;
        self.has_room.notify_all();
    }

    pub fn is_closed(&self) -> bool {
        self.lock().is_none()
    }

    fn lock(&self) -> MutexGuard<'_, Option<[Records; 2]>> {
        self.records.lock().expect(NO_PANIC)
    }
}

const NO_PANIC: &str = "no panic while holding the intake";
