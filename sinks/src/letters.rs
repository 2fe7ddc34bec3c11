//! Opens and closes dead letters, and announces each of those on the DLQ topic.
//!
//! The dataflow says what should happen. The table's unique indexes decide whether a letter is
//! new, so a redelivery or a conflict that is already open changes and announces nothing.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Result};
use talent_sync_clients::postgres::{Session, array};
use talent_sync_model::chunk::SealedChunk;
use talent_sync_model::event::Cause;
use talent_sync_model::id::{Id, Version};
use talent_sync_model::input::Position;
use talent_sync_model::kind::{EntityRef, Kind};
use talent_sync_model::labels::LetterState;
use talent_sync_model::letter::{Code, LetterAction, LetterChange, NewLetter};
use talent_sync_model::log::Entry;
use talent_sync_model::text::Text;
use talent_sync_model::time::Timestamp;
use tokio_postgres::Row;

use crate::messages::{Messages, Topic};

const RETURNING: &str = "RETURNING l.id, l.code, l.state, left(l.detail, 1000) AS detail, l.topic, l.entity_id, \
                         l.event_id, l.tenant_id, l.project_id, l.correlation_id";

/// A dead letter that has just opened or closed.
pub struct Announcement {
    pub id: i64,
    pub code: Code,
    pub state: LetterState,
    pub detail: String,
    pub entity_id: Option<String>,
    pub correlation_id: Option<Text>,
}

pub struct Letters<'a> {
    pub session: &'a Session,
    pub log: &'a BTreeMap<u32, SealedChunk>,
    pub now: Timestamp,
    pub messages: &'a mut Messages,
}

impl Letters<'_> {
    pub async fn write(mut self, mut changes: Vec<LetterChange>) -> Result<Vec<Announcement>> {
        changes.sort_by_key(|change| change.position);
        let raws = raw_records(self.log, &changes)?;
        let plan = Plan::of(&changes);
        let mut rows = self.open(&plan.passing, &raws).await?;
        rows.extend(self.close(&plan).await?);
        rows.extend(self.open(&plan.lasting, &raws).await?);
        Ok(rows.iter().map(|row| self.announce(row)).collect())
    }

    async fn close(&self, plan: &Plan<'_>) -> Result<Vec<Row>> {
        let resolved = plan.resolved.iter().map(|&(entity, code)| (entity, Some(code), None, false));
        let superseded =
            plan.superseded.iter().map(|(&(entity, is_new), &version)| (entity, None, Some(version), is_new));
        let (by_id, by_entity) = (&plan.by_id, resolved.chain(superseded).collect::<Vec<_>>());
        let mut closed = Vec::new();
        if !by_id.is_empty() {
            let update = format!(
                "UPDATE sync.dead_letters l SET state = c.state, closed_at = $1
                 FROM unnest($2::bigint[], $3::text[]) c (id, state)
                 WHERE l.id = c.id AND l.state = 'Open' {RETURNING}"
            );
            let (ids, states): (Vec<_>, Vec<_>) = by_id.iter().copied().unzip();
            closed.extend(self.session.query(&update, &[&self.now, &ids, &states]).await?);
        }
        if !by_entity.is_empty() {
            let update = format!(
                "UPDATE sync.dead_letters l SET state = 'Resolved', closed_at = $1
                 FROM unnest($2::text[], $3::text[], $4::text[], $5::bigint[], $6::boolean[])
                      c (entity_id, topic, code, version, is_new)
                 WHERE l.entity_id = c.entity_id AND l.topic = c.topic AND l.state = 'Open'
                   AND CASE WHEN l.fingerprint IS NULL THEN l.code = c.code
                            ELSE coalesce(l.entity_version <= c.version, c.is_new) END
                 {RETURNING}"
            );
            let (ids, topics) = (array(&by_entity, |c| c.0.key()), array(&by_entity, |c| c.0.kind.topic()));
            let (codes, versions) = (array(&by_entity, |c| c.1), array(&by_entity, |c| c.2));
            let are_new = array(&by_entity, |c| c.3);
            closed.extend(self.session.query(&update, &[&self.now, &ids, &topics, &codes, &versions, &are_new]).await?);
        }
        Ok(closed)
    }

    async fn open(&self, changes: &[&LetterChange], raws: &BTreeMap<Position, Raw>) -> Result<Vec<Row>> {
        let letters: Vec<(&NewLetter, Option<&Raw>)> = changes
            .iter()
            .filter_map(|change| Some((change.opens()?, change.position.and_then(|position| raws.get(&position)))))
            .collect();
        if letters.is_empty() {
            return Ok(Vec::new());
        }
        let insert = format!(
            "INSERT INTO sync.dead_letters AS l (opened_at, code, topic, entity_id, entity_version, event_id,
                                                 correlation_id, tenant_id, project_id, detail, origin, raw, fingerprint)
             SELECT $1, code, topic, entity, version, event, correlation, tenant, project, detail, origin, raw, sha256(print)
             FROM unnest($2::text[], $3::text[], $4::text[], $5::bigint[], $6::uuid[], $7::text[], $8::uuid[],
                         $9::uuid[], $10::text[], $11::text[], $12::bytea[], $13::bytea[])
                  new (code, topic, entity, version, event, correlation, tenant, project, detail, origin, raw, print)
             ON CONFLICT DO NOTHING {RETURNING}"
        );
        self.session
            .query(
                &insert,
                &[
                    &self.now,
                    &array(&letters, |(letter, _)| letter.code),
                    &array(&letters, |(letter, _)| letter.kind.map(Kind::topic)),
                    &array(&letters, |(letter, _)| letter.entity().map(EntityRef::key)),
                    &array(&letters, |(letter, _)| letter.identity.version),
                    &array(&letters, |(letter, _)| letter.identity.event_id),
                    &array(&letters, |(letter, _)| &letter.identity.correlation_id),
                    &array(&letters, |(letter, _)| letter.lineage.map(|lineage| lineage.tenant_id)),
                    &array(&letters, |(letter, _)| letter.lineage.and_then(|lineage| lineage.project_id)),
                    &array(&letters, |(letter, _)| &letter.detail),
                    &array(&letters, |(_, raw)| raw.map(|raw| &raw.origin)),
                    &array(&letters, |(_, raw)| raw.map(|raw| &raw.bytes)),
                    &array(&letters, |(letter, _)| &letter.fingerprint),
                ],
            )
            .await
    }

    fn announce(&mut self, row: &Row) -> Announcement {
        let letter = Announcement {
            id: row.get("id"),
            code: row.get("code"),
            state: row.get("state"),
            detail: row.get("detail"),
            entity_id: row.get("entity_id"),
            correlation_id: row.get("correlation_id"),
        };
        let key = letter.entity_id.clone().unwrap_or_else(|| letter.id.to_string());
        let cause = Cause { occurred_at: self.now, correlation_id: letter.correlation_id.clone() };
        let sequence = usize::from(letter.state != LetterState::Open);
        self.messages.push(Topic::DeadLetters(letter.code.domain()), &key, sequence, &cause, |payload| {
            payload.field("id", &letter.id).field("code", &letter.code).field("state", &letter.state);
            for name in ["detail", "topic", "entity_id"] {
                payload.field(name, &row.get::<_, Option<&str>>(name));
            }
            for name in ["event_id", "tenant_id", "project_id"] {
                payload.field(name, &row.get::<_, Option<Id>>(name));
            }
        });
        letter
    }
}

/// An epoch's changes as three set-based steps, however often an entity's letters open and close.
#[derive(Default)]
struct Plan<'a> {
    /// Letters that something later in the epoch closes. They open first.
    passing: Vec<&'a LetterChange>,
    by_id: Vec<(i64, LetterState)>,
    resolved: HashSet<(EntityRef, Code)>,
    superseded: HashMap<(EntityRef, bool), Version>,
    /// The other letters, which open after the closing.
    lasting: Vec<&'a LetterChange>,
}

impl<'a> Plan<'a> {
    fn of(in_log_order: &'a [LetterChange]) -> Self {
        let mut plan = Self::default();
        // Backwards, so that the plan holds exactly the closings that follow each letter.
        for change in in_log_order.iter().rev() {
            match change.action {
                LetterAction::Open(ref letter) if plan.closes(letter) => plan.passing.push(change),
                LetterAction::Open(_) => plan.lasting.push(change),
                LetterAction::Replayed { letter_id } => plan.by_id.push((letter_id, LetterState::Resolved)),
                LetterAction::Dismiss { letter_id } => plan.by_id.push((letter_id, LetterState::Dismissed)),
                LetterAction::Resolve { entity, code } => _ = plan.resolved.insert((entity, code)),
                LetterAction::Supersede { entity, version, is_new } => {
                    let highest = plan.superseded.entry((entity, is_new)).or_default();
                    *highest = version.max(*highest);
                }
            }
        }
        plan.passing.reverse();
        plan.lasting.reverse();
        plan
    }

    fn closes(&self, letter: &NewLetter) -> bool {
        let (Some(entity), version) = (letter.entity(), letter.identity.version) else { return false };
        let supersedes = |is_new| {
            self.superseded
                .get(&(entity, is_new))
                .is_some_and(|shown| version.map_or(is_new, |version| version <= *shown))
        };
        match letter.fingerprint {
            Some(_) => supersedes(true) || supersedes(false),
            None => self.resolved.contains(&(entity, letter.code)),
        }
    }
}

struct Raw {
    origin: String,
    bytes: Vec<u8>,
}

/// Finds each new letter's record in the epoch's log, so that the dataflow need not carry bytes.
fn raw_records(log: &BTreeMap<u32, SealedChunk>, changes: &[LetterChange]) -> Result<BTreeMap<Position, Raw>> {
    let mut positions: Vec<_> = changes.iter().filter_map(|change| change.opens().and(change.position)).collect();
    positions.sort_unstable();
    let mut raws = BTreeMap::new();
    for positions in positions.chunk_by(|one, other| one.chunk == other.chunk) {
        let chunk = log[&positions[0].chunk].open()?;
        let entries: Vec<Entry> = chunk.iter().collect::<Result<_>>()?;
        for position in positions {
            let (origin, bytes) =
                entries[position.entry as usize].raw().context("only a record opens a dead letter")?;
            raws.insert(*position, Raw { origin, bytes: bytes.to_vec() });
        }
    }
    Ok(raws)
}
