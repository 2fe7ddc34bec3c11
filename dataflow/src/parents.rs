//! The join of children with their parents.
//!
//! A link meets its parent's row whenever both exist, whichever came first, so a late parent
//! releases its children in the step that brings it. The same join tells them when it moves.
//!
//! Only ids go through the join. A snapshot that keeps its parents, as a price change does, does
//! not touch it. Links are never retracted: a child ignores news of a parent that it has left, and
//! a restart drops such links.

use std::rc::Rc;
use std::sync::Arc;

use talent_sync_model::change::Change;
use talent_sync_model::id::Id;
use talent_sync_model::kind::EntityRef;
use talent_sync_model::row::{Placement, Row};

use crate::steps::{Collection, Stream, replace, to_collection};

/// A parent that has a row, and what its children inherit.
pub type Present = (EntityRef, Arc<Placement>);
pub type Placements<'s> = Collection<'s, Present>;

pub fn placements(changes: Stream<'_, Rc<Change>>) -> Placements<'_> {
    to_collection(changes, |change| {
        let present = |row: &Row| (change.entity, row.placement.clone());
        replace(change.old.as_ref().map(present), change.new.as_ref().map(present))
    })
}

/// Gives `(child, parent)` for each link whose parent has a row.
pub fn join<'s>(links: Collection<'s, (EntityRef, Id)>, parents: Placements<'s>) -> Collection<'s, (Id, Present)> {
    links.join_map(parents, |parent, child, placement| (*child, (*parent, placement.clone())))
}
