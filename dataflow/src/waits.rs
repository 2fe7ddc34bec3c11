//! Waits: one for each parent that children name and that has never been received.
//!
//! ```text
//! Waiting ── received ─▶ Resolved
//!    │ deadline
//!    ▼
//! Expired ── received ─▶ ResolvedLate        either ── no child names it ─▶ Cancelled
//! ```
//!
//! A child names the parents of its newest accepted snapshot. A parent that has been received but
//! itself waits has no wait of its own: the missing ancestor has. The deadline is an input, and a
//! parent that arrives in the same step wins over it.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use differential_dataflow::operators::CountTotal;
use differential_dataflow::{AsCollection, Hashable};
use serde::{Deserialize, Serialize};
use talent_sync_model::change::{Backlog, Change, WaitChange};
use talent_sync_model::kind::EntityRef;
use talent_sync_model::labels::WaitState;
use timely::dataflow::operators::Exchange;

use crate::steps::{Collection, Stream, each_step, to_collection};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Fact {
    Children(isize),
    Received,
}

pub fn track<'s>(
    changes: Stream<'s, Rc<Change>>,
    received: Collection<'s, EntityRef>,
    deadlines: Stream<'s, EntityRef>,
) -> Stream<'s, WaitChange> {
    let named = to_collection(changes, |change| {
        // Redoing a step for PIN leaves the backlog as the first pass counted it.
        let [old, new] = change.backlog.clone().filter(|_| !change.is_redone).unwrap_or_default();
        named_parents(old).map(|parent| (parent, -1)).chain(named_parents(new).map(|parent| (parent, 1)))
    });
    let missing = named.count_total().antijoin(received.clone());
    let facts = missing
        .map(|(parent, children)| (parent, Fact::Children(children)))
        .concat(received.map(|parent| (parent, Fact::Received)));
    advance(facts, deadlines)
}

fn named_parents(backlog: Option<Arc<Backlog>>) -> impl Iterator<Item = EntityRef> {
    backlog.and_then(|backlog| Some(backlog.waiting.last()?.snapshot.body.parents())).unwrap_or_default().iter()
}

fn advance<'s>(facts: Collection<'s, (EntityRef, Fact)>, deadlines: Stream<'s, EntityRef>) -> Stream<'s, WaitChange> {
    let facts = facts.inner.exchange(|((parent, _), _, _)| parent.hashed()).as_collection();
    let deadlines = deadlines.exchange(|parent| parent.hashed());
    let mut open: HashMap<EntityRef, WaitChange> = HashMap::new();

    each_step("Waits", deadlines, facts, move |_, deadlines, facts| {
        let mut changes: HashMap<EntityRef, WaitChange> = HashMap::new();
        for facts in facts.chunk_by(|((one, _), _), ((other, _), _)| one == other) {
            let ((parent, _), _) = facts[0];
            let news = facts.iter().find(|(_, diff)| *diff > 0).map(|((_, fact), _)| *fact);
            let old = open.remove(&parent);
            let old_state = old.map(|old| old.state);
            let (state, children) = match (news, old) {
                (Some(Fact::Children(children)), _) => (old_state.unwrap_or(WaitState::Waiting), children as i64),
                (_, None) => continue,
                (None, Some(old)) => (WaitState::Cancelled, old.children),
                (Some(Fact::Received), Some(old)) if old.state == WaitState::Expired => {
                    (WaitState::ResolvedLate, old.children)
                }
                (Some(Fact::Received), Some(old)) => (WaitState::Resolved, old.children),
            };
            let change = WaitChange { parent, old_state, state, children };
            if matches!(state, WaitState::Waiting | WaitState::Expired) {
                open.insert(parent, change);
            }
            changes.insert(parent, change);
        }
        for parent in deadlines {
            if let Some(wait) = open.get_mut(&parent).filter(|wait| wait.state == WaitState::Waiting) {
                let unchanged = WaitChange { old_state: Some(wait.state), ..*wait };
                changes.entry(parent).or_insert(unchanged).state = WaitState::Expired;
                wait.state = WaitState::Expired;
            }
        }
        changes.into_values().collect()
    })
}
