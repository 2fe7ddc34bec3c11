//! Dead letters: what the job could not apply, or applied only in part.

use serde::{Deserialize, Serialize};

use crate::change::WaitChange;
use crate::event::{Identity, Snapshot, identify};
use crate::id::Version;
use crate::input::Position;
use crate::json::{Fault, Misfit};
use crate::kind::{Domain, EntityRef, Kind};
use crate::labels::{Label, WaitState};
use crate::row::Lineage;
use crate::trade::Trade;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Code {
    SchemaMismatch,
    UnknownStatus,
    ParentNotFound,
    HoldConflict,
    InvalidStatusTransition,
    TalentDuplicate,
    HandbookSchemaMismatch,
    CountryNotFound,
    GeoMismatch,
    IsoConflict,
}

impl Label for Code {
    const ALL: &'static [Self] = &[
        Self::SchemaMismatch,
        Self::UnknownStatus,
        Self::ParentNotFound,
        Self::HoldConflict,
        Self::InvalidStatusTransition,
        Self::TalentDuplicate,
        Self::HandbookSchemaMismatch,
        Self::CountryNotFound,
        Self::GeoMismatch,
        Self::IsoConflict,
    ];

    fn as_str(self) -> &'static str {
        match self {
            Self::SchemaMismatch => "CHESSBOARD_SYNC_SCHEMA_MISMATCH",
            Self::UnknownStatus => "CHESSBOARD_SYNC_UNKNOWN_STATUS",
            Self::ParentNotFound => "CHESSBOARD_SYNC_PARENT_NOT_FOUND",
            Self::HoldConflict => "CHESSBOARD_SYNC_HOLD_CONFLICT",
            Self::InvalidStatusTransition => "CHESSBOARD_PROPERTY_OBJECT_INVALID_STATUS_TRANSITION",
            Self::TalentDuplicate => "CHESSBOARD_DEVELOPER_TALENT_DUPLICATE",
            Self::HandbookSchemaMismatch => "HANDBOOK_SYNC_SCHEMA_MISMATCH",
            Self::CountryNotFound => "HANDBOOK_SYNC_COUNTRY_NOT_FOUND",
            Self::GeoMismatch => "HANDBOOK_SYNC_GEO_MISMATCH",
            Self::IsoConflict => "HANDBOOK_SYNC_ISO_CONFLICT",
        }
    }
}

crate::column::label_column!(Code);

impl Code {
    pub fn domain(self) -> Domain {
        if self < Self::HandbookSchemaMismatch { Domain::Chessboard } else { Domain::Handbook }
    }
}

/// A dead letter to open, unless its record or its conflict already has one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewLetter {
    pub code: Code,
    pub kind: Option<Kind>,
    pub identity: Identity,
    pub lineage: Option<Lineage>,
    pub detail: String,
    /// For a record that did not decode: the bytes that a redelivery of it would share.
    pub fingerprint: Option<Vec<u8>>,
}

impl NewLetter {
    pub fn entity(&self) -> Option<EntityRef> {
        Some(EntityRef { kind: self.kind?, id: self.identity.entity_id? })
    }

    /// The letter for a record that does not decode.
    pub fn misfit(kind: Kind, value: &[u8], key: &[u8], misfit: &Misfit) -> Self {
        let mut identity = identify(kind, value);
        identity.entity_id = identity.entity_id.or_else(|| Some(EntityRef::parse(kind, str::from_utf8(key).ok()?)?.id));
        let detail = misfit.to_string();
        // A redelivery has the same `eventId`. Without one to read, only its bytes can tell.
        let fingerprint = match identity.event_id {
            Some(event_id) => {
                let (entity_id, version) =
                    (identity.entity_id.unwrap_or_default(), identity.version.unwrap_or_default());
                format!("{event_id} {entity_id} {} {}", version.0, misfit.field).into()
            }
            None => [kind.as_str().as_bytes(), b" ", key, b" ", value].concat(),
        };
        let code = match (misfit.fault, kind.domain()) {
            (Fault::Schema, Domain::Chessboard) => Code::SchemaMismatch,
            (Fault::Schema, Domain::Handbook) => Code::HandbookSchemaMismatch,
            (Fault::UnknownStatus, _) => Code::UnknownStatus,
            (Fault::Geography, _) => Code::GeoMismatch,
        };
        Self { code, kind: Some(kind), identity, lineage: None, detail, fingerprint: Some(fingerprint) }
    }

    /// The letter for a line of a file that belongs to no topic.
    pub fn bad_line(raw: &[u8], cause: &str) -> Self {
        let (code, identity, detail) = (Code::SchemaMismatch, Identity::default(), cause.to_owned());
        Self { code, kind: None, identity, lineage: None, detail, fingerprint: Some(raw.to_vec()) }
    }

    /// The letter, if any, for an object's snapshot that left its status and price as `trade`.
    pub fn trade_conflict(snapshot: &Snapshot, trade: Trade) -> Option<Self> {
        let (code, detail) = if let Some(refused) = trade.refused_status {
            let detail = format!("Talent reports {}, but the object is Sold and a sale is final", refused.as_str());
            (Code::InvalidStatusTransition, detail)
        } else if trade.has_hold_conflict() {
            (
                Code::HoldConflict,
                format!("Talent reports Sold, but PIN holds the object as {}", trade.status().as_str()),
            )
        } else {
            return None;
        };
        Some(Self::conflict(code, snapshot, format!("payload.status: {detail}")))
    }

    pub fn talent_duplicate(snapshot: &Snapshot) -> Self {
        let detail = "payload.id: one of PIN's own developers has it as its id or external_talent_id";
        Self::conflict(Code::TalentDuplicate, snapshot, detail.to_owned())
    }

    pub fn conflict(code: Code, snapshot: &Snapshot, detail: String) -> Self {
        let identity = Identity {
            event_id: Some(snapshot.event_id),
            correlation_id: snapshot.cause.correlation_id.clone(),
            entity_id: Some(snapshot.id),
            version: Some(snapshot.version),
        };
        Self { code, kind: Some(snapshot.body.kind()), identity, lineage: None, detail, fingerprint: None }
    }
}

impl WaitChange {
    /// A wait has a dead letter for as long as it is expired.
    pub fn letter(self) -> Option<LetterChange> {
        let entity = self.parent;
        let code = if entity.kind == Kind::Country { Code::CountryNotFound } else { Code::ParentNotFound };
        let action = match (self.old_state == Some(WaitState::Expired), self.state == WaitState::Expired) {
            (false, true) => LetterAction::Open(Box::new(NewLetter {
                code,
                kind: Some(entity.kind),
                identity: Identity { entity_id: Some(entity.id), ..Identity::default() },
                lineage: None,
                detail: format!("{entity} did not arrive by its deadline; children waiting for it: {}", self.children),
                fingerprint: None,
            })),
            (true, false) => LetterAction::Resolve { entity, code },
            _ => return None,
        };
        Some(LetterChange { position: None, action })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LetterChange {
    /// The log entry behind the change, which gives a new letter its raw bytes. A change that no
    /// entry of the entity's own caused has none, and counts first.
    pub position: Option<Position>,
    pub action: LetterAction,
}

impl LetterChange {
    pub fn opens(&self) -> Option<&NewLetter> {
        if let LetterAction::Open(letter) = &self.action { Some(letter) } else { None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LetterAction {
    Open(Box<NewLetter>),
    /// The entity's conflict with this code is over.
    Resolve {
        entity: EntityRef,
        code: Code,
    },
    /// This version shows, so the entity's undecodable events up to it no longer matter.
    Supersede {
        entity: EntityRef,
        version: Version,
        /// Whether it has just come, and so is also later than events whose version is unreadable.
        is_new: bool,
    },
    /// An operator's replay went through.
    Replayed {
        letter_id: i64,
    },
    Dismiss {
        letter_id: i64,
    },
}
