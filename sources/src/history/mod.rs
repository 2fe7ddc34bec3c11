//! One topic's history, on its way from the reader to the intake.
//!
//! Partitions take turns, so that all the memory for [`Window`]s serves one of them, and live events
//! stop overtaking in those that are done. The next window fills while the last is given out.

#[cfg(test)]
mod tests;
mod window;

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use talent_sync_model::checkpoint::Checkpoint;
use talent_sync_model::chunk::Chunk;
use talent_sync_model::id::Id;
use talent_sync_model::log::Entry;

use self::window::Window;

/// How many records are read, and then given, at a time.
pub const PIECE_RECORDS: usize = 250;
/// How far reading may run ahead of giving, while a closed window waits.
const MAX_SURPLUS_BYTES: isize = 1 << 20;
/// Windows hold at most this part of the history, or else [`RECORDS_OF_ANY_HISTORY`].
const PARTS_OF_A_HISTORY: i64 = 3;
const RECORDS_OF_ANY_HISTORY: i64 = 50_000;
/// The next partition's turn begins this many records early, as its first fetch takes a while.
const RECORDS_OF_OVERLAP: i64 = 20_000;
/// A partition that gives nothing for this long holds up neither the others nor its own window.
const PATIENCE: Duration = Duration::from_secs(1);

struct Partition {
    /// Where its live lane began.
    end: i64,
    window: Window,
    is_stalled: bool,
}

pub struct History {
    /// Those that are not read to their end.
    partitions: BTreeMap<i32, Partition>,
    closed: VecDeque<(i32, Chunk, Checkpoint)>,
    /// Read less given, since `closed` was last empty.
    surplus_bytes: isize,
    windows_max_records: usize,
    epoch_max_records: usize,
    heard_at: Instant,
}

impl History {
    /// `None` if no checkpoint has any.
    pub fn of(checkpoints: &BTreeMap<i32, Checkpoint>, epoch_max_records: usize) -> Option<Self> {
        let partition = |at: &Checkpoint| {
            let window = Window::open(Checkpoint { ahead: None, ..*at }, epoch_max_records);
            Some(Partition { end: at.ahead?.from, window, is_stalled: false })
        };
        let partitions: BTreeMap<_, _> =
            checkpoints.iter().filter_map(|(id, at)| Some((*id, partition(at)?))).collect();
        let records: i64 = checkpoints.values().map(|at| at.unread_history()).sum();
        (!partitions.is_empty()).then(|| Self {
            partitions,
            closed: VecDeque::new(),
            surplus_bytes: 0,
            windows_max_records: (records / PARTS_OF_A_HISTORY).max(RECORDS_OF_ANY_HISTORY) as usize,
            epoch_max_records,
            heard_at: Instant::now(),
        })
    }

    pub fn unread(&self) -> impl Iterator<Item = i32> {
        self.partitions.keys().copied()
    }

    pub fn is_read(&self, partition: i32) -> bool {
        !self.partitions.contains_key(&partition)
    }

    pub fn in_turn(&self) -> impl Iterator<Item = i32> {
        self.partitions.iter().scan(0, |records_before, (id, Partition { end, window, is_stalled })| {
            let is_in_turn = *records_before < RECORDS_OF_OVERLAP;
            *records_before += if *is_stalled { 0 } else { end - window.read().next_offset };
            is_in_turn.then_some(*id)
        })
    }

    /// The offset to read `partition` from, if it is its turn.
    pub fn start_of(&self, partition: i32, first_in_kafka: i64) -> Option<i64> {
        self.in_turn().find(|id| *id == partition).map(|id| self.partitions[&id].window.next_to_read(first_in_kafka))
    }

    pub fn resumed_at(&self, partition: i32) -> Option<i64> {
        self.partitions.get(&partition)?.window.resumed_at()
    }

    /// Whether to read on. That keeps two windows within the memory of the larger.
    pub fn has_room(&self) -> bool {
        self.surplus_bytes < MAX_SURPLUS_BYTES
    }

    /// Takes the record just before `at`, or with none, only moves on to `at`.
    pub fn take(&mut self, id: i32, at: Checkpoint, record: Option<(Option<Id>, Entry)>) {
        let Some(partition) = self.partitions.get_mut(&id) else { return };
        let offset = at.next_offset - 1;
        if partition.window.ends_before(offset) {
            close(id, &mut partition.window, &mut self.closed);
        }
        if let Some((key, record)) = record.filter(|_| offset < partition.end) {
            let bytes_before = partition.window.bytes();
            partition.window.push(offset, key, &record);
            if !self.closed.is_empty() {
                self.surplus_bytes += (partition.window.bytes() - bytes_before) as isize;
            }
        }
        partition.window.read_up_to(at);
        partition.is_stalled = false;
        if at.next_offset >= partition.end {
            close(id, &mut partition.window, &mut self.closed);
            self.partitions.remove(&id);
        }
    }

    /// Ends a round of reading, in which Kafka may have given nothing.
    pub fn review(&mut self, has_heard: bool, now: Instant) {
        let is_silent = !has_heard && self.has_room();
        let is_stalled = is_silent && now - self.heard_at >= PATIENCE;
        if !is_silent || is_stalled {
            self.heard_at = now;
        }
        if is_stalled {
            let in_turn = self.in_turn().count();
            self.partitions.values_mut().take(in_turn).for_each(|partition| partition.is_stalled = true);
        }
        let records: usize = self.partitions.values().map(|partition| partition.window.records()).sum();
        if is_stalled || records >= self.windows_max_records {
            self.close_windows();
        }
    }

    pub fn close_windows(&mut self) {
        for (id, Partition { window, .. }) in &mut self.partitions {
            if window.resumed_at().is_none() && window.records() > 0 {
                close(*id, window, &mut self.closed);
            }
        }
    }

    pub fn has_records_to_give(&self) -> bool {
        !self.closed.is_empty()
    }

    /// About a piece of the closed windows, and where their partitions stand after it.
    pub fn give(&mut self) -> (Chunk, BTreeMap<i32, Checkpoint>) {
        let (mut piece, mut moved) = (Chunk::default(), BTreeMap::new());
        while piece.records() < PIECE_RECORDS.min(self.epoch_max_records)
            && !piece.is_full()
            && let Some((id, chunk, at)) = self.closed.pop_front()
        {
            piece.append(&chunk);
            moved.insert(id, at);
        }
        self.surplus_bytes = if self.closed.is_empty() { 0 } else { self.surplus_bytes - piece.size_bytes() as isize };
        (piece, moved)
    }
}

fn close(id: i32, window: &mut Window, closed: &mut VecDeque<(i32, Chunk, Checkpoint)>) {
    closed.extend(window.close().map(|(chunk, at)| (id, chunk, at)));
}
