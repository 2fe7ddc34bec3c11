//! A state for each of millions of ids.

use differential_dataflow::Hashable;
use indexmap::IndexMap;
use talent_sync_model::id::Id;

/// One map would stall an epoch each time it doubled, and hold its old copy beside the new.
const SHARDS: usize = 251;

pub struct ById<V>(Vec<IndexMap<Id, V, foldhash::fast::RandomState>>);

impl<V> Default for ById<V> {
    fn default() -> Self {
        Self((0..SHARDS).map(|_| IndexMap::default()).collect())
    }
}

impl<V> ById<V> {
    pub fn get_or_insert_with(&mut self, id: Id, new: impl FnOnce() -> V) -> &mut V {
        let shard = &mut self.0[id.hashed() as usize % SHARDS];
        // Doubling would leave up to half of the memory unused.
        if shard.len() == shard.capacity() {
            shard.reserve_exact(shard.len() / 8 + 1);
        }
        shard.entry(id).or_insert_with(new)
    }
}
