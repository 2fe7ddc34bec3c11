//! An operator's decision to disregard one event.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::event::{Cause, Snapshot};
use crate::id::{Id, Version};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Revocation {
    pub event_id: Id,
    pub version: Version,
    /// The entity's highest other snapshot.
    pub replacement: Option<Arc<Snapshot>>,
    /// Whether the other events alone leave the object sold by Talent.
    pub is_sold: bool,
    /// Set by the version guard: a higher version has been accepted, and stays.
    pub is_overtaken: bool,
    pub cause: Cause,
}

/// What revocations leave behind for good.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revoked {
    pub event_ids: Vec<Id>,
    /// Nothing has taken the revoked snapshot's place, so any version is accepted next.
    pub is_vacant: bool,
}
