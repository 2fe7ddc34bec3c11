//! The records that the next epochs will take.
//!
//! Readers add to it while the job is busy, and block when their queue is full. Each topic has a
//! queue for each lane. An epoch takes all that is live, and as much history as it has room for.
//! Both lanes of a partition share one checkpoint, which is kept here as of what has been taken.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use talent_sync_model::checkpoint::{Checkpoint, Checkpoints, Lane};
use talent_sync_model::chunk::Chunk;
use talent_sync_model::kind::{Domain, Kind};
use talent_sync_model::log::Entry;
use tokio::sync::Notify;

pub(crate) const EPOCH_MAX_BYTES: usize = 64 << 20;
/// Children's history lets their parents' go first, but not if that has stalled for this long.
const PATIENCE_WITH_PARENTS: Duration = Duration::from_secs(1);

/// Records in log order, and where their partitions stand after them.
#[derive(Default)]
pub struct Records {
    pub chunks: Vec<Chunk>,
    pub checkpoints: Checkpoints,
    /// How many of them counted against [`Wanted::bulk_records`].
    pub bulk_records: usize,
}

/// Which domains have records to take.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stock {
    live: bool,
    history: bool,
    handbook: bool,
}

/// Which records an epoch takes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Wanted {
    pub is_paused: bool,
    /// About how many to take of the history, and of a backlog of the handbook.
    pub bulk_records: usize,
    pub has_room_for_bulk: bool,
}

impl Stock {
    pub fn has(self, wanted: Wanted) -> bool {
        self.handbook || !wanted.is_paused && (self.live || self.history && wanted.has_room_for_bulk)
    }
}

/// What one read gave, with the offsets that follow it.
struct Piece {
    chunk: Chunk,
    moved: BTreeMap<i32, Checkpoint>,
}

#[derive(Default)]
struct Queue {
    pieces: VecDeque<Piece>,
    records: usize,
    bytes: usize,
}

/// One topic's.
struct Shelf {
    topic: String,
    /// By [`Lane`].
    queues: [Queue; 2],
    checkpoints: BTreeMap<i32, Checkpoint>,
    /// Partitions whose history no reader has taken on.
    unclaimed: BTreeSet<i32>,
    history_moved_at: Instant,
}

impl Shelf {
    /// The partitions whose history is not all taken.
    fn loading(&self) -> impl Iterator<Item = i32> {
        self.checkpoints.iter().filter(|(_, at)| at.ahead.is_some()).map(|(partition, _)| *partition)
    }

    fn has_history(&self) -> bool {
        self.loading().next().is_some()
    }

    /// Moves pieces to `taken` while `room` lasts. Returns how many records that was.
    fn take(&mut self, lane: Lane, room: usize, taken: &mut Records) -> usize {
        // Labelled now and not when read, so that the log tells exactly what history came after.
        let mark = match lane {
            Lane::History => Some(Entry::History),
            Lane::Live => self.has_history().then(|| Entry::Overtaking(self.loading().collect())),
        };
        let (queue, first, mut records) = (&mut self.queues[lane as usize], taken.chunks.len(), 0);
        let mut bytes: usize = taken.chunks.iter().map(Chunk::size_bytes).sum();
        while records < room
            && bytes < EPOCH_MAX_BYTES
            && let Some(Piece { chunk, moved }) = queue.pieces.pop_front()
        {
            (records, bytes) = (records + chunk.records(), bytes + chunk.size_bytes());
            (queue.records, queue.bytes) = (queue.records - chunk.records(), queue.bytes - chunk.size_bytes());
            for (partition, to) in moved {
                let at = self.checkpoints.entry(partition).or_insert(to);
                at.advance(lane, to);
                taken.checkpoints.insert((self.topic.clone(), partition), *at);
            }
            match taken.chunks[first..].last_mut() {
                _ if chunk.is_empty() => {}
                // Small chunks compress badly.
                Some(last) if !last.is_full() && !chunk.is_full() => last.append(&chunk),
                _ => taken.chunks.push(chunk.behind(mark.as_ref())),
            }
        }
        records
    }
}

struct State {
    shelves: BTreeMap<Kind, Shelf>,
    /// What the last epoch asked for.
    bulk_records: usize,
    is_closed: bool,
}

impl State {
    /// Those that may give history now: a child that came first would only wait, at a cost.
    fn kinds_in_turn(&self) -> Vec<Kind> {
        let is_loading = |shelf: &Shelf| {
            shelf.has_history()
                && (shelf.queues[Lane::History as usize].records > 0
                    || shelf.history_moved_at.elapsed() < PATIENCE_WITH_PARENTS)
        };
        let first = self.shelves.iter().find(|(_, shelf)| is_loading(shelf)).map(|(kind, _)| *kind);
        self.shelves.keys().copied().filter(|kind| first.is_none_or(|first| *kind <= first)).collect()
    }
}

pub struct Intake {
    epoch_max_records: usize,
    state: Mutex<State>,
    changed: Condvar,
    has_records: Notify,
}

impl Intake {
    pub fn new(epoch_max_records: usize) -> Self {
        let state = Mutex::new(State { shelves: BTreeMap::new(), bulk_records: 0, is_closed: false });
        Self { epoch_max_records, state, changed: Condvar::new(), has_records: Notify::new() }
    }

    pub fn epoch_max_records(&self) -> usize {
        self.epoch_max_records
    }

    /// Makes room for a topic, with the checkpoints of the partitions that this process reads.
    pub fn shelve(&self, kind: Kind, topic: &str, checkpoints: BTreeMap<i32, Checkpoint>) {
        let unclaimed =
            checkpoints.iter().filter(|(_, at)| at.ahead.is_some()).map(|(partition, _)| *partition).collect();
        let shelf = Shelf {
            topic: topic.into(),
            queues: Default::default(),
            checkpoints,
            unclaimed,
            history_moved_at: Instant::now(),
        };
        self.lock().shelves.insert(kind, shelf);
    }

    /// Gives new partitions the checkpoints that divide them into two lanes.
    pub fn open_history(&self, kind: Kind, checkpoints: BTreeMap<i32, Checkpoint>) {
        let mut state = self.lock();
        let shelf = state.shelves.get_mut(&kind).expect(SHELVED);
        shelf.unclaimed.extend(checkpoints.keys());
        // The next epoch stores them, so that a restart divides each partition at the same offset.
        let moved = checkpoints.iter().map(|(partition, at)| (*partition, at.of(Lane::Live))).collect();
        shelf.queues[Lane::Live as usize].pieces.push_back(Piece { chunk: Chunk::default(), moved });
        shelf.checkpoints.extend(checkpoints);
        shelf.history_moved_at = Instant::now();
        self.has_records.notify_one();
        self.changed.notify_all();
    }

    /// The partitions with history that nobody reads yet. With `may_wait`, it blocks until there are
    /// some, or the intake closes.
    pub fn claim_history(&self, kind: Kind, may_wait: bool) -> BTreeMap<i32, Checkpoint> {
        let has_none = |state: &mut State| may_wait && !state.is_closed && state.shelves[&kind].unclaimed.is_empty();
        let mut state = self.changed.wait_while(self.lock(), has_none).expect(NO_PANIC);
        let shelf = state.shelves.get_mut(&kind).expect(SHELVED);
        std::mem::take(&mut shelf.unclaimed)
            .into_iter()
            .map(|partition| (partition, shelf.checkpoints[&partition]))
            .collect()
    }

    /// Blocks while the history of `kind`'s ancestors goes first.
    pub fn wait_for_turn(&self, kind: Kind) {
        let mut state = self.lock();
        while !state.is_closed && !state.kinds_in_turn().contains(&kind) {
            state = self.changed.wait_timeout(state, PATIENCE_WITH_PARENTS / 10).expect(NO_PANIC).0;
        }
    }

    /// Blocks while that lane's queue is full.
    pub fn put(&self, kind: Kind, lane: Lane, chunk: Chunk, moved: BTreeMap<i32, Checkpoint>) {
        let is_full = |state: &mut State| {
            let is_bulk = lane == Lane::History || kind.domain() == Domain::Handbook;
            let room = if is_bulk { (3 * state.bulk_records).max(10_000) } else { usize::MAX };
            let queue = &state.shelves[&kind].queues[lane as usize];
            !state.is_closed && (queue.records >= room.min(self.epoch_max_records) || queue.bytes >= EPOCH_MAX_BYTES)
        };
        let mut state = self.changed.wait_while(self.lock(), is_full).expect(NO_PANIC);
        let shelf = state.shelves.get_mut(&kind).expect(SHELVED);
        if lane == Lane::History {
            shelf.history_moved_at = Instant::now();
        }
        let queue = &mut shelf.queues[lane as usize];
        (queue.records, queue.bytes) = (queue.records + chunk.records(), queue.bytes + chunk.size_bytes());
        queue.pieces.push_back(Piece { chunk, moved });
        self.has_records.notify_one();
    }

    pub fn take(&self, wanted: Wanted) -> Records {
        let (mut state, mut taken) = (self.lock(), Records::default());
        state.bulk_records = wanted.bulk_records;
        // Each has the whole budget, so that neither starves the other.
        let mut handbook_records = 0;
        for (_, shelf) in state.shelves.iter_mut().filter(|(kind, _)| kind.domain() == Domain::Handbook) {
            handbook_records += shelf.take(Lane::Live, wanted.bulk_records, &mut taken);
        }
        if !wanted.is_paused {
            for kind in Domain::Chessboard.kinds().filter(|_| wanted.has_room_for_bulk) {
                if state.kinds_in_turn().contains(&kind) {
                    let room = wanted.bulk_records.saturating_sub(taken.bulk_records);
                    taken.bulk_records +=
                        state.shelves.get_mut(&kind).expect(SHELVED).take(Lane::History, room, &mut taken);
                }
            }
            let mut room = self.epoch_max_records;
            for (_, shelf) in state.shelves.iter_mut().filter(|(kind, _)| kind.domain() == Domain::Chessboard) {
                room = room.saturating_sub(shelf.take(Lane::Live, room, &mut taken));
            }
        }
        self.changed.notify_all();
        Records { bulk_records: taken.bulk_records.max(handbook_records), ..taken }
    }

    /// It can also grow as time passes, when parents' history has stalled.
    pub fn stock(&self) -> Stock {
        let state = self.lock();
        let has = |kind: &Kind, lane: Lane| !state.shelves[kind].queues[lane as usize].pieces.is_empty();
        let has_live = |domain| state.shelves.keys().any(|kind| kind.domain() == domain && has(kind, Lane::Live));
        let history = state.kinds_in_turn().iter().any(|kind| has(kind, Lane::History));
        Stock { live: has_live(Domain::Chessboard), history, handbook: has_live(Domain::Handbook) }
    }

    /// Completes when there may be something to take.
    pub async fn filled(&self) {
        self.has_records.notified().await;
    }

    /// Tells the readers to stop. What they have read and the job has not taken stays in Kafka.
    pub fn close(&self) {
        self.lock().is_closed = true;
        self.changed.notify_all();
    }

    pub fn is_closed(&self) -> bool {
        self.lock().is_closed
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect(NO_PANIC)
    }
}

const NO_PANIC: &str = "no panic while holding the intake";
const SHELVED: &str = "a topic is shelved before it is read";
