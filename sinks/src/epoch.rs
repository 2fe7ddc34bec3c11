//! Everything that one transaction stores.

use std::collections::BTreeMap;

use talent_sync_model::aggregate::AggregateChange;
use talent_sync_model::change::{Tally, WaitChange};
use talent_sync_model::checkpoint::Checkpoints;
use talent_sync_model::chunk::SealedChunk;
use talent_sync_model::id::{CommandId, Id};
use talent_sync_model::letter::LetterChange;
use talent_sync_model::time::Timestamp;

use crate::share::Share;

#[derive(Default)]
pub struct Epoch {
    /// The epoch's outgoing versions start here.
    pub base_version: i64,
    /// The time that the dataflow gave to the operators' decisions, and a replay must give them too.
    pub logged_at: Option<Timestamp>,
    /// By their numbers, which have gaps.
    pub log: BTreeMap<u32, SealedChunk>,
    pub checkpoints: Checkpoints,
    /// The inbox rows that `log` now holds.
    pub inbox_ids: Vec<i64>,
    pub shares: Vec<Share>,
    pub aggregates: Vec<AggregateChange>,
    pub waits: Vec<WaitChange>,
    /// Changes to dead letters beside those of the shares and the waits.
    pub letters: Vec<LetterChange>,
    /// Ids that PIN's own developers took or let go.
    pub claims: Vec<(Id, bool)>,
    pub is_paused: Option<bool>,
    pub tallies: BTreeMap<CommandId, Tally>,
}

impl Epoch {
    pub fn is_empty(&self) -> bool {
        self.log.is_empty() && self.checkpoints.is_empty()
    }

    /// A version above all that this epoch publishes.
    pub fn next_version(&self) -> i64 {
        // Aggregates and dead letters are encoded in the commit, with at most two versions an id.
        self.shares.iter().map(|share| share.outbox.next_version).fold(self.base_version + 2, i64::max)
    }

    pub fn letter_changes(&self) -> Vec<LetterChange> {
        let of_shares = self.shares.iter().flat_map(|share| &share.letters);
        let of_waits = self.waits.iter().filter_map(|wait| wait.letter());
        self.letters.iter().chain(of_shares).cloned().chain(of_waits).collect()
    }
}
