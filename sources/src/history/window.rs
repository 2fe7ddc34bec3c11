//! A stretch of one partition's history, regrouped so that all records of a key reach one epoch.
//!
//! A flat with many versions is then inserted once and never updated, and an epoch keeps to the few
//! buildings that its new flats are in. Keys keep the order of their first records, and each key's
//! records keep theirs, so the result is that of offset order.
//!
//! ```text
//! offsets   0 1 2 3 4 5      buckets      a a a | b b | c
//! keys      a b a c b a      checkpoints        1     3   6
//! ```
//!
//! A checkpoint within a window stands for the offsets below it, and for the rest of their keys'
//! records in that window. A restart reads the window again, to learn which those are.

use std::collections::hash_map::Entry::{Occupied, Vacant};

use foldhash::HashMap;
use talent_sync_model::checkpoint::{Checkpoint, Span};
use talent_sync_model::chunk::Chunk;
use talent_sync_model::id::Id;
use talent_sync_model::log::Entry;

/// A bucket takes new keys up to this many records, which leaves room for their later ones.
const OPEN_BUCKET_RECORDS: usize = 48;
/// A window may hold about what its keys will take in the dataflow, so memory follows entities, not events.
const BYTES_A_KEY: usize = 1_536;
const BYTES_FOR_ANY_KEYS: usize = 64 << 20;

struct Bucket {
    first_offset: i64,
    chunk: Chunk,
}

pub struct Window {
    from: i64,
    /// Set if an earlier run has committed a part. The window must then end where that run ended it.
    resumed: Option<Resumed>,
    read: Checkpoint,
    buckets: Vec<Bucket>,
    /// `None` if the key's records are committed.
    bucket_of: HashMap<Id, Option<u32>>,
    bucket_max_records: usize,
    records: usize,
    bytes: usize,
    is_full: bool,
}

#[derive(Clone, Copy)]
struct Resumed {
    next_offset: i64,
    to: i64,
}

impl Window {
    pub fn open(at: Checkpoint, epoch_max_records: usize) -> Self {
        Self {
            from: at.window.map_or(at.next_offset, |window| window.from),
            resumed: at.window.map(|window| Resumed { next_offset: at.next_offset, to: window.to }),
            read: at,
            buckets: Vec::new(),
            bucket_of: HashMap::default(),
            bucket_max_records: epoch_max_records,
            records: 0,
            bytes: 0,
            is_full: false,
        }
    }

    /// Where reading must start or go on, though Kafka may have deleted what is committed.
    pub fn next_to_read(&self, first_in_kafka: i64) -> i64 {
        let is_rereading = self.resumed.is_some_and(|resumed| resumed.next_offset == self.read.next_offset);
        if is_rereading { self.from.max(first_in_kafka).min(self.read.next_offset) } else { self.read.next_offset }
    }

    /// Whether a record at `offset` belongs to a later window.
    pub fn ends_before(&self, offset: i64) -> bool {
        self.resumed.map_or(self.is_full, |resumed| offset >= resumed.to)
    }

    /// The stored checkpoint, if that is within this window. It can then not close early.
    pub fn resumed_at(&self) -> Option<i64> {
        self.resumed.map(|resumed| resumed.next_offset)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn records(&self) -> usize {
        self.records
    }

    pub fn read(&self) -> Checkpoint {
        self.read
    }

    pub fn read_up_to(&mut self, at: Checkpoint) {
        self.read = Checkpoint { next_offset: at.next_offset.max(self.read.next_offset), ..at };
    }

    /// `key` is `None` if the record's is not an id.
    pub fn push(&mut self, offset: i64, key: Option<Id>, record: &Entry) {
        if self.resumed.is_some_and(|resumed| offset < resumed.next_offset) {
            return self.bucket_of.extend(key.map(|key| (key, None)));
        }
        let open_records = OPEN_BUCKET_RECORDS.min(self.bucket_max_records.div_ceil(8));
        let mut open_bucket = || {
            if self.buckets.last().is_none_or(|last| last.chunk.records() >= open_records) {
                self.buckets.push(Bucket { first_offset: offset, chunk: Chunk::default() });
            }
            Some(self.buckets.len() as u32 - 1)
        };
        let bucket = match key.map(|key| self.bucket_of.entry(key)) {
            Some(Occupied(known)) => *known.get(),
            Some(Vacant(new)) => *new.insert(open_bucket()),
            None => open_bucket(),
        };
        let Some(Bucket { chunk, .. }) = bucket.map(|bucket| &mut self.buckets[bucket as usize]) else { return };
        let bytes_before = chunk.size_bytes();
        chunk.make_room();
        chunk.push(record);
        (self.records, self.bytes) = (self.records + 1, self.bytes + chunk.size_bytes() - bytes_before);
        // A record with no key could be any entity's, so nothing may pass it.
        self.is_full = key.is_none()
            || chunk.is_full()
            || chunk.records() >= self.bucket_max_records
            || self.bytes >= BYTES_FOR_ANY_KEYS.max(BYTES_A_KEY * self.bucket_of.len());
    }

    /// Gives each bucket and the checkpoint that follows it, and becomes the next window.
    pub fn close(&mut self) -> impl Iterator<Item = (Chunk, Checkpoint)> + use<> {
        let end = Checkpoint::at(self.read.next_offset, self.read.topic_id);
        let next = Self::open(end, self.bucket_max_records);
        let Self { from, resumed, read, buckets, .. } = std::mem::replace(self, next);
        let to = resumed.map_or(read.next_offset, |resumed| resumed.to);
        let within =
            |next: &Bucket| Checkpoint { next_offset: next.first_offset, window: Some(Span { from, to }), ..read };
        let mut checkpoints: Vec<_> = buckets.iter().skip(1).map(within).collect();
        checkpoints.push(end);
        buckets.into_iter().map(|bucket| bucket.chunk).chain([Chunk::default()]).zip(checkpoints)
    }
}
