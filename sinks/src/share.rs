//! One worker's changes, encoded for the commit. Workers do this in parallel, and without I/O.

use std::collections::BTreeMap;

use foldhash::HashMap;
use talent_sync_model::change::{Change, Tally, Write};
use talent_sync_model::event::Cause;
use talent_sync_model::handbook::RecordNews;
use talent_sync_model::id::{CommandId, Id};
use talent_sync_model::kind::{EntityRef, Kind};
use talent_sync_model::letter::LetterChange;
use talent_sync_model::row::Row;
use talent_sync_model::time::Timestamp;

use crate::analytics::Facts;
use crate::messages::{Messages, Outbox};
use crate::tables::{Records, Tuples, Volatile};
use crate::waits::StoredBacklog;

#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Share {
    pub(crate) tables: BTreeMap<Kind, Writes>,
    /// Each changed backlog, or `None` if it is gone.
    pub(crate) backlogs: Vec<(EntityRef, Option<StoredBacklog>)>,
    pub(crate) facts: Facts,
    pub(crate) outbox: Outbox,
    /// The latest change in each project, which its aggregates event names as its cause.
    pub(crate) project_causes: HashMap<Id, Cause>,
    /// The chessboard's, then the handbook's.
    pub(crate) newest_event_at: [Option<Timestamp>; 2],
    pub records: Vec<(EntityRef, RecordNews)>,
    pub letters: Vec<LetterChange>,
    /// How each command's counts move as its events begin or cease to wait.
    pub tallies: HashMap<CommandId, Tally>,
}

#[derive(Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Writes {
    pub inserts: Tuples,
    pub inserted_developers: Vec<Id>,
    pub updated_ids: Vec<Id>,
    pub updates: Records,
    pub volatile_updates: Records,
}

impl Share {
    pub fn encode<'a>(changes: impl IntoIterator<Item = &'a Change>, base_version: i64) -> Self {
        let mut share = Self::default();
        let mut messages = Messages::new(base_version);
        for change in changes {
            share.letters.extend_from_slice(&change.letters);
            share.add_backlog(change);
            change.facts.iter().for_each(|(fact, diff)| share.facts.push(change.entity.id, *fact, *diff));
            share.records.extend(change.record.as_deref().map(|news| (change.entity, news.clone())));
            if let Some(row) = &change.new {
                share.add_row(change, row);
                messages.push_row(row, &change.events, change.upserted.as_ref());
            }
        }
        Self { outbox: messages.finish(), ..share }
    }

    pub fn of_facts(facts: Facts) -> Self {
        Self { facts, ..Self::default() }
    }

    fn add_row(&mut self, change: &Change, row: &Row) {
        let EntityRef { kind, id } = change.entity;
        if let Some(write) = change.write {
            let newest = &mut self.newest_event_at[kind.domain() as usize];
            *newest = (*newest).max(Some(row.snapshot.cause.occurred_at));
            let writes = self.tables.entry(kind).or_default();
            match write {
                Write::Insert => {
                    writes.inserts.push(row);
                    writes.inserted_developers.extend((kind == Kind::Developer).then_some(id));
                }
                Write::Update => {
                    writes.updated_ids.push(id);
                    // A redone change's `old` is not the row that Postgres has.
                    match change.old.as_ref().filter(|old| !change.is_redone && old.differs_only_in_volatile(row)) {
                        Some(_) => writes.volatile_updates.push(&Volatile(row)),
                        None => writes.updates.push(row),
                    }
                }
            }
        }
        if let (Kind::Project | Kind::PropertyObject, Some(cause)) = (kind, &change.upserted) {
            for project_id in change.old.iter().chain([row]).filter_map(|row| row.lineage().project_id) {
                let latest = self.project_causes.entry(project_id).or_insert_with(|| cause.clone());
                if *latest < *cause {
                    latest.clone_from(cause);
                }
            }
        }
    }

    fn add_backlog(&mut self, change: &Change) {
        let Some([old, new]) = &change.backlog else { return };
        for (backlog, sign) in [(old, -1), (new, 1)] {
            for waiting in backlog.iter().flat_map(|backlog| &backlog.waiting) {
                if let Some(command) = waiting.command {
                    let (tally, events) = (self.tallies.entry(command).or_default(), sign * waiting.events);
                    *(if waiting.is_barred { &mut tally.dead } else { &mut tally.waiting }) += events;
                    tally.applied -= events;
                }
            }
        }
        self.backlogs.push((change.entity, new.as_deref().map(StoredBacklog::of)));
    }
}
