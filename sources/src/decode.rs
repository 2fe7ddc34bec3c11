//! Log entries in, the dataflow's inputs out. Workers do this in parallel, and without I/O.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;
use talent_sync_model::change::{Account, Tally};
use talent_sync_model::chunk::Chunk;
use talent_sync_model::event::{Cause, Snapshot, Warning, decode};
use talent_sync_model::handbook::Archiving;
use talent_sync_model::id::{CommandId, Id};
use talent_sync_model::input::{Action, Input, Position};
use talent_sync_model::kind::{Domain, EntityRef, Kind};
use talent_sync_model::letter::{LetterAction, LetterChange, NewLetter};
use talent_sync_model::log::{Decision, Entry, Marks, Origin, Precedence};
use talent_sync_model::revocation::Revocation;
use talent_sync_model::text::Text;
use talent_sync_model::time::Timestamp;

const MAX_DISTINCT_WARNINGS: usize = 1_000;

/// What the entries gave beside inputs.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Findings {
    /// Every event that decoded counts as applied, until the dataflow says otherwise.
    pub tallies: BTreeMap<Account, Tally>,
    pub letters: Vec<LetterChange>,
    pub warnings: HashMap<(Domain, Warning), Occurrences>,
    pub claims: Vec<(Id, bool)>,
    /// The last decision to pause (true) or resume.
    pub pause: Option<(Position, bool)>,
    /// Of the live records.
    pub kafka_timestamps_ms: Vec<i64>,
    pub history_records: u64,
}

#[derive(serde::Serialize, serde::Deserialize)]
pub struct Occurrences {
    pub count: u64,
    pub first_entity: EntityRef,
    pub first_correlation_id: Option<Text>,
}

/// A chunk, and its place in an epoch.
pub struct Placed<'a> {
    pub chunk: &'a Chunk,
    pub index: u32,
    pub command: Option<CommandId>,
    pub now: Timestamp,
}

impl Findings {
    pub fn decode(&mut self, placed: Placed, mut push: impl FnMut(Input)) -> Result<()> {
        let Placed { chunk, index, command, now } = placed;
        let mut marks = Marks::default();
        let mut tallies = [Tally::default(); 2];
        for (entry_index, entry) in chunk.iter().enumerate() {
            let position = Position { chunk: index, entry: entry_index as u32 };
            if let Some((entity, action)) = self.entry(entry?, &mut marks, position, now, &mut tallies) {
                push(Input { entity, position, command, action });
            }
        }
        for (domain, tally) in [Domain::Chessboard, Domain::Handbook].into_iter().zip(tallies) {
            *self.tallies.entry((command, domain)).or_default() += tally;
        }
        Ok(())
    }

    fn entry(
        &mut self,
        entry: Entry,
        marks: &mut Marks,
        at: Position,
        now: Timestamp,
        tallies: &mut [Tally; 2],
    ) -> Option<(EntityRef, Action)> {
        let precedence = marks.precedence(&entry);
        let object = |id| EntityRef { kind: Kind::PropertyObject, id };
        let decided_now = || Cause { occurred_at: now, correlation_id: None };
        match entry {
            Entry::Record { kind, origin, value } => {
                return self.record(
                    kind,
                    &origin,
                    precedence,
                    value.map(|v| &**v),
                    at,
                    &mut tallies[kind.domain() as usize],
                );
            }
            Entry::Pin(change) => return Some((object(change.object_id), Action::Pin(Arc::new(change)))),
            Entry::History | Entry::Overtaking(_) => {}
            Entry::RevokeName(revocation) => {
                let region = EntityRef::numbered(Kind::Region, revocation.revoked.region.id);
                return Some((region, Action::RevokeName(revocation.into(), decided_now().into())));
            }
            Entry::HistoryLoaded(entity) => return Some((entity, Action::HistoryLoaded)),
            Entry::Expire(parent) => return Some((parent, Action::Expire)),
            Entry::Claim { developer_id: id, is_held } => {
                self.claims.push((id, is_held));
                return Some((EntityRef { kind: Kind::Developer, id }, Action::Claim(is_held)));
            }
            Entry::Decision(Decision::AcceptStatus { object_id }) => {
                return Some((object(object_id), Action::AcceptStatus(decided_now().into())));
            }
            Entry::Decision(Decision::Republish(entity)) => {
                return Some((entity, Action::Republish(decided_now().into())));
            }
            Entry::Archive { entity, is_archived, actor } => {
                let wish = Archiving { is_archived, actor: actor.into(), cause: decided_now() };
                return Some((entity, Action::Archive(wish.into())));
            }
            Entry::Revoke { entity, event_id, version, replacement, is_sold, .. } => {
                let replacement =
                    replacement.and_then(|raw| decode(entity.kind, raw, &mut Vec::new()).ok()).map(Arc::new);
                let revocation =
                    Revocation { event_id, version, replacement, is_sold, is_overtaken: false, cause: decided_now() };
                return Some((entity, Action::Revoke(revocation.into())));
            }
            Entry::Decision(Decision::Dismiss { letter_id }) => self.note(at, LetterAction::Dismiss { letter_id }),
            Entry::Decision(Decision::SetCheckpoint { .. }) => {}
            Entry::Decision(Decision::Pause) => self.pause = Some((at, true)),
            Entry::Decision(Decision::Resume) => self.pause = Some((at, false)),
            Entry::BadLine { cause, raw, .. } => {
                tallies[Domain::Chessboard as usize].dead += 1;
                self.note(at, LetterAction::Open(Box::new(NewLetter::bad_line(raw, cause))));
            }
        }
        None
    }

    fn record(
        &mut self,
        kind: Kind,
        origin: &Origin,
        precedence: Precedence,
        value: Option<&[u8]>,
        at: Position,
        tally: &mut Tally,
    ) -> Option<(EntityRef, Action)> {
        let mut key: &[u8] = &[];
        if let Origin::Kafka { timestamp_ms, key: kafka_key, .. } = origin {
            self.kafka_timestamps_ms.extend(timestamp_ms.filter(|_| precedence != Precedence::History));
            self.history_records += u64::from(precedence == Precedence::History);
            key = kafka_key.map_or(key, |key| key);
        }
        let Some(value) = value else {
            tally.tombstones += 1;
            return None;
        };
        let mut warnings = Vec::new();
        match decode(kind, value, &mut warnings) {
            Ok(snapshot) => {
                tally.applied += 1;
                warnings.into_iter().for_each(|warning| self.warn(warning, &snapshot));
                if let Origin::Replay { letter_id } = *origin {
                    self.note(at, LetterAction::Replayed { letter_id });
                }
                let action = match precedence {
                    Precedence::InOrder => Action::Snapshot,
                    Precedence::History => Action::History,
                    Precedence::Overtaking => Action::Overtaking,
                };
                Some((snapshot.entity(), action(Arc::new(snapshot))))
            }
            Err(misfit) => {
                tally.dead += 1;
                let letter = NewLetter::misfit(kind, value, key, &misfit);
                let (id, version) = (letter.identity.entity_id, letter.identity.version);
                self.note(at, LetterAction::Open(Box::new(letter)));
                Some((EntityRef { kind, id: id? }, Action::Rejected(version)))
            }
        }
    }

    fn note(&mut self, at: Position, action: LetterAction) {
        self.letters.push(LetterChange { position: Some(at), action });
    }

    fn warn(&mut self, warning: Warning, snapshot: &Snapshot) {
        let mut warning = (snapshot.body.kind().domain(), warning);
        if self.warnings.len() >= MAX_DISTINCT_WARNINGS && !self.warnings.contains_key(&warning) {
            let (Warning::UnknownEnum { value: text, .. } | Warning::DroppedNul { text }) = &mut warning.1;
            Warning::OTHER.clone_into(text);
        }
        let first = || Occurrences {
            count: 0,
            first_entity: snapshot.entity(),
            first_correlation_id: snapshot.cause.correlation_id.clone(),
        };
        self.warnings.entry(warning).or_insert_with(first).count += 1;
    }
}
