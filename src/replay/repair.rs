//! Mends what differs from the log, in one ordinary commit.
//!
//! So readers see the old rows or the new, PIN's locks and changes are honoured as ever, and an
//! interruption leaves nothing behind. Only rows that change are published, as `-upserted` events.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use chrono::Utc;
use talent_sync_clients::postgres::{Session, array};
use talent_sync_model::aggregate::Group;
use talent_sync_model::change::{Change, WaitChange, Write};
use talent_sync_model::chunk::Chunk;
use talent_sync_model::event::Cause;
use talent_sync_model::handbook::RecordNews;
use talent_sync_model::id::Id;
use talent_sync_model::kind::{EntityRef, Kind};
use talent_sync_model::labels::{Label, WaitState};
use talent_sync_model::letter::{Code, LetterAction, LetterChange, NewLetter};
use talent_sync_model::log::{Entry, PROJECTOR_VERSION};
use talent_sync_model::row::Row;
use talent_sync_model::trade::PinChange;
use talent_sync_sinks::analytics::Facts;
use talent_sync_sinks::compare::{Difference, Fault};
use talent_sync_sinks::epoch::Epoch;
use talent_sync_sinks::share::Share;
use talent_sync_sinks::writer::{Begun, Writer};
use talent_sync_sources::decode::{Findings as Decoded, Placed};

use super::audit::{Findings, Table};
use super::workers::Running;
use super::{Derived, Replay, begin_snapshot, letters, stored_projector};

/// Columns that an ordinary update leaves alone, with their types.
const CONSTANT_COLUMNS: [(&str, &str); 3] =
    [("external_talent_id", "uuid"), ("sync_source", "text"), ("created_by_user_id", "text")];

/// What a new writer does first: it rebuilds tables that an older projector derived, and refuses a newer one's.
pub async fn upgrade(writer: &mut Writer, workers: usize) -> Result<()> {
    let adopt_empty = "UPDATE sync.writer SET projector_version = $1 WHERE epoch = 0 AND projector_version < $1";
    writer.session().execute(adopt_empty, &[&PROJECTOR_VERSION]).await?;
    let stored = stored_projector(writer.session()).await?;
    if stored < PROJECTOR_VERSION {
        tracing::info!(
            "the tables come from projector version {stored}; rebuilding them for version {PROJECTOR_VERSION}"
        );
        let findings = Box::pin(Replay::start(workers)?.repair(writer)).await?;
        tracing::info!(rows = findings.len(), "rebuilt");
    }
    Ok(())
}

#[derive(Default)]
struct Plan {
    epoch: Epoch,
    changes: BTreeMap<EntityRef, Change>,
    facts: Facts,
    groups: BTreeSet<Group>,
    /// Relations of aggregates that are written anew as a whole.
    rewritten: BTreeSet<&'static str>,
    /// Objects whose status or price PIN has set behind the triggers' back.
    changed_by_pin: Vec<Id>,
}

impl Replay {
    /// Replays what is left of the log, and commits the repair. Returns what differed.
    pub async fn repair(mut self, writer: &mut Writer) -> Result<Findings> {
        let session = writer.lease().session().await?;
        begin_snapshot(&session).await?;
        let is_upgrade = stored_projector(&session).await? < PROJECTOR_VERSION;
        self.catch_up(&session).await?;
        let findings = self.audit(&session).await?;
        let (mut plan, now) = (Plan::default(), Cause { occurred_at: Utc::now().into(), correlation_id: None });
        findings.iter().for_each(|(table, difference)| _ = plan.add(&self.derived, *table, difference, &now));
        let mut pin_changes = self.unrecorded(&session, &plan.changed_by_pin, &now).await?;
        letters::reconcile(&session, &self.derived, &mut plan.epoch).await?;
        session.run("ROLLBACK").await?;

        let base_version = writer.next_version().max(Utc::now().timestamp_micros());
        plan.epoch.base_version = base_version;
        plan.epoch.shares = vec![Share::encode(plan.changes.values(), base_version)];
        match writer.begin(&plan.epoch).await? {
            Begun::Locked { pin_changes: taken, .. } => pin_changes.extend(taken),
            Begun::DeveloperClaimed => bail!(
                "cannot put back a developer, as one of PIN's own has its id or external_talent_id; nothing was changed"
            ),
        }
        let is_amended = !pin_changes.is_empty();
        self.amend(&mut plan, pin_changes, &now).await?;
        let Plan { mut epoch, changes, facts, groups, .. } = plan;
        if is_amended {
            epoch.shares = vec![Share::encode(changes.values(), base_version)];
        }
        epoch.shares.push(Share::of_facts(facts));
        epoch.aggregates = groups.iter().map(|group| (*group, self.derived.aggregates.get(group).copied())).collect();
        // Otherwise the letters are right already, and one that was dismissed must stay so.
        if is_upgrade {
            let changed = changes.values().filter(|change| change.upserted.is_some());
            epoch.letters.extend(changed.filter_map(|change| change.new.as_ref()).flat_map(conflicts));
        }
        mend_directly(writer.session(), &findings).await.context("cannot mend a row; nothing was changed")?;
        writer.session().execute("UPDATE sync.writer SET projector_version = $1", &[&PROJECTOR_VERSION]).await?;
        writer.commit(epoch).await?;
        Ok(findings)
    }

    /// PIN's columns are PIN's, so where they differ from the log, it is the log that learns.
    async fn unrecorded(&self, session: &Session, objects: &[Id], now: &Cause) -> Result<Vec<PinChange>> {
        let found = Table::Replica(Kind::PropertyObject).compared().found;
        let select = format!("SELECT id, replica_version, pin_status, local_price FROM ({found}) o WHERE id = ANY($1)");
        let change = |row: tokio_postgres::Row| PinChange {
            object_id: row.get(0),
            seen_version: row.get(1),
            pin_status: row.get(2),
            local_price: row.get(3),
            cause: now.clone(),
        };
        Ok(session.query(&select, &[&objects]).await?.into_iter().map(change).collect())
    }

    /// Logs PIN's changes, and folds what they do into the plan.
    async fn amend(&mut self, plan: &mut Plan, pin_changes: Vec<PinChange>, now: &Cause) -> Result<()> {
        let mut inputs = Vec::new();
        for chunk in Chunk::split(pin_changes.into_iter().map(Entry::Pin)) {
            let index = plan.epoch.log.len() as u32;
            let placed = Placed { chunk: &chunk, index, command: None, now: now.occurred_at };
            Decoded::default().decode(placed, |input| inputs.push(input))?;
            plan.epoch.log.insert(index, chunk.seal());
        }
        self.step(&mut inputs).await?;
        for outcome in self.follow(Running::default()).await? {
            plan.groups.extend(outcome.aggregates.iter().map(|(group, _)| *group));
            for mut change in outcome.changes {
                if let Some(repair) = plan.changes.remove(&change.entity) {
                    let (write, upserted) = (repair.write, change.upserted.take().or(repair.upserted));
                    change = Change {
                        old: None,
                        write,
                        upserted,
                        backlog: change.backlog.take().or(repair.backlog),
                        ..change
                    };
                }
                plan.changes.insert(change.entity, change);
            }
        }
        Ok(())
    }
}

impl Plan {
    /// Gives `None` for a row that the commit has nothing to write for, as it must only go.
    fn add(
        &mut self,
        derived: &Derived,
        table: Table,
        Difference { key, fault }: &Difference,
        now: &Cause,
    ) -> Option<()> {
        let named = || EntityRef::parse(Kind::named(&key[0])?, &key[1]);
        match table {
            Table::Replica(kind) => {
                let entity = EntityRef::parse(kind, &key[0])?;
                let row = derived.rows.get(&entity)?.clone();
                if let Fault::Changed(cells) = fault
                    && cells.iter().any(|cell| matches!(&*cell.column, "pin_status" | "local_price"))
                {
                    self.changed_by_pin.push(entity.id);
                }
                let write = if matches!(fault, Fault::Missing) { Write::Insert } else { Write::Update };
                let is_unseen =
                    matches!(fault, Fault::Changed(cells) if cells.iter().all(|cell| cell.column == "dropped_price"));
                let change = self.change(entity);
                (change.new, change.write, change.upserted) =
                    (Some(row), Some(write), (!is_unseen).then(|| now.clone()));
            }
            // Consumers hear of a project's aggregates, so only those that differ are written.
            Table::Aggregates(Group::Project(_), _) => _ = self.groups.insert(Group::Project(key[0].parse().ok()?)),
            Table::Aggregates(sample, _) => {
                if self.rewritten.insert(sample.table()) {
                    self.groups.extend(derived.aggregates_like(sample).map(|(group, _)| group));
                }
            }
            Table::Facts(sample) => {
                let id = key[0].parse().ok()?;
                let facts = derived.facts.get(&id)?.iter().filter(|fact| fact.table() == sample.table());
                facts.for_each(|fact| self.facts.push(id, *fact, 1));
            }
            Table::Backlogs => {
                let entity = EntityRef { kind: Kind::named(&key[0])?, id: key[1].parse().ok()? };
                let backlog = derived.backlogs.get(&entity)?.clone();
                self.change(entity).backlog = Some([None, Some(backlog)]);
            }
            Table::Waits => {
                let parent = named()?;
                let state = if derived.rows.contains_key(&parent) { WaitState::Resolved } else { WaitState::Cancelled };
                let ended = WaitChange { parent, old_state: None, state, children: 0 };
                let wait = derived.open_waits.get(&parent).copied().unwrap_or(ended);
                // As though it came from the other side, so that its letter opens or closes.
                let old_state = (wait.state != WaitState::Expired).then_some(WaitState::Expired);
                self.epoch.waits.push(WaitChange { old_state, ..wait });
            }
            Table::SyncStates => {
                let seen = Some(*derived.sync_states.get(&named()?)?);
                self.change(named()?).record = Some(Box::new(RecordNews { seen, ..RecordNews::default() }));
            }
            Table::Claims => self.epoch.claims.push((key[0].parse().ok()?, matches!(fault, Fault::Missing))),
        }
        Some(())
    }

    fn change(&mut self, entity: EntityRef) -> &mut Change {
        self.changes.entry(entity).or_insert_with(|| Change::between(entity, None, None))
    }
}

/// Opens the letter that an object's status calls for, and closes the others.
fn conflicts(row: &Row) -> Vec<LetterChange> {
    let Some(trade) = row.trade() else { return Vec::new() };
    let letter = NewLetter::trade_conflict(&row.snapshot, trade);
    let action = |code| match letter.clone().filter(|letter| letter.code == code) {
        Some(letter) => LetterAction::Open(Box::new(NewLetter { lineage: Some(row.lineage()), ..letter })),
        None => LetterAction::Resolve { entity: row.snapshot.entity(), code },
    };
    [Code::HoldConflict, Code::InvalidStatusTransition]
        .map(|code| LetterChange { position: None, action: action(code) })
        .into()
}

/// Does what no ordinary commit needs: it deletes rows, and sets constant columns.
async fn mend_directly(session: &Session, findings: &Findings) -> Result<()> {
    // The commit holds other rows by now, so it gives up before PIN could be a deadlock's victim.
    session.run("SET LOCAL lock_timeout = '200ms'").await?;
    for findings in findings.chunk_by(|(one, _), (next, _)| one == next) {
        let (table, name) = (findings[0].0, findings[0].0.compared().table);
        // The commit writes all of an object's facts again.
        let must_go = |fault: &Fault| matches!(fault, Fault::Unexpected) || matches!(table, Table::Facts(_));
        let unexpected: Vec<_> = findings.iter().filter(|(_, found)| must_go(&found.fault)).collect();
        let is_named = match table {
            Table::Replica(kind) => format!("t.id = k.first::{}", kind.id_type()),
            Table::Aggregates(Group::Project(_), _) => continue,
            Table::Aggregates(..) => {
                session.run(&format!("DELETE FROM {name}")).await?;
                continue;
            }
            Table::Facts(_) => "t.property_object_id = k.first::uuid".into(),
            Table::Backlogs => "(t.kind, t.id) = (k.first, k.second::uuid)".into(),
            Table::SyncStates => "(t.aggregate_type, t.external_id) = (k.first, k.second::bigint)".into(),
            Table::Waits | Table::Claims => continue,
        };
        let keys = "unnest($1::text[], $2::text[]) k (first, second)";
        let [first, second] = [0, 1].map(|part| array(&unexpected, |(_, found)| found.key.get(part)));
        session.execute(&format!("DELETE FROM {name} t USING {keys} WHERE {is_named}"), &[&first, &second]).await?;

        for (column, sql_type) in CONSTANT_COLUMNS {
            let wrong = findings.iter().filter_map(|(_, found)| match &found.fault {
                Fault::Changed(cells) => {
                    Some((&found.key[0], &cells.iter().find(|cell| cell.column == column)?.expected))
                }
                _ => None,
            });
            let (ids, values): (Vec<_>, Vec<_>) = wrong.unzip();
            if !ids.is_empty() {
                let update =
                    format!("UPDATE {name} t SET {column} = k.second::{sql_type} FROM {keys} WHERE {is_named}");
                session.execute(&update, &[&ids, &values]).await?;
            }
        }
    }
    session.run("SET LOCAL lock_timeout = 0").await
}
