//! What the leader and each process's [member](super::member) say to each other.

use serde::{Deserialize, Serialize};
use talent_sync_clients::kafka::TopicProblem;
use talent_sync_model::checkpoint::Checkpoints;
use talent_sync_model::chunk::{Chunk, SealedChunk};
use talent_sync_model::id::CommandId;
use talent_sync_model::input::Input;
use talent_sync_model::time::Timestamp;
use talent_sync_sources::intake::{Stock, Wanted};

use super::worker::Report;

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// These processes are missing.
    Wait(Vec<String>),
    Form {
        formation: u64,
        workers: usize,
    },
    /// Start reading from here.
    Read(Checkpoints),
    /// One step of loading the stored state. Each of the next three orders is answered by [`Reply::Done`].
    Restore(Vec<Input>),
    /// Answer once every partition is being read, or is halted.
    Settle,
    Step(Step),
    /// The leader was only to catch up, and has, or has failed to for this reason.
    Finish(Result<(), String>),
}

#[derive(Serialize, Deserialize)]
pub struct Step {
    pub part: Part,
    /// What to add from the process's own partitions. `None` in the step for PIN's changes.
    pub wanted: Option<Wanted>,
}

#[derive(Serialize, Deserialize)]
pub struct Part {
    /// Each with its number in the epoch's log.
    pub chunks: Vec<(u32, LogChunk)>,
    pub now: Timestamp,
    pub base_version: i64,
}

#[derive(Serialize, Deserialize)]
pub enum LogChunk {
    Fresh(Chunk),
    Queued(SealedChunk, CommandId),
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Stock(Stock),
    Halts(Vec<TopicProblem>),
    Done(Done),
    Failed(String),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Done {
    pub checkpoints: Checkpoints,
    pub bulk_records: usize,
    /// In the order of the workers.
    pub reports: Vec<Report>,
}

/// An epoch's log holds the inbox's chunks, then each process's, then PIN's. Each of those numbers
/// its chunks in a range of its own, so that none need know how many the others have.
pub fn first_chunk_of(process: usize) -> u32 {
    (process as u32 + 1) << 20
}
