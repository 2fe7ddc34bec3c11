//! The tables that the log determines, and how each differs from what a replay derived.

use std::collections::HashMap;
use std::pin::pin;

use anyhow::Result;
use futures_util::TryStreamExt;
use talent_sync_clients::postgres::Session;
use talent_sync_model::aggregate::{Figures, Group};
use talent_sync_model::change::{Backlog, WaitChange};
use talent_sync_model::column::{ColumnVisitor, Use};
use talent_sync_model::handbook::SyncState;
use talent_sync_model::history::Fact;
use talent_sync_model::id::Id;
use talent_sync_model::kind::{EntityRef, Kind};
use talent_sync_model::labels::{Label, WaitState};
use talent_sync_model::row::Row;
use talent_sync_model::text::Text;
use talent_sync_model::time::Timestamp;
use talent_sync_sinks::compare::{Columns, Compared, Difference};

use super::Replay;
use crate::terminal::Progress;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Table {
    Replica(Kind),
    /// Each holds a blank row of its relation.
    Aggregates(Group, Figures),
    Facts(Fact),
    Backlogs,
    Waits,
    SyncStates,
    Claims,
}

impl Table {
    fn all() -> Vec<Self> {
        let others = [Self::Backlogs, Self::Waits, Self::SyncStates, Self::Claims];
        let aggregates = Group::blanks().map(|(group, figures)| Self::Aggregates(group, figures));
        Kind::ALL
            .iter()
            .copied()
            .map(Self::Replica)
            .chain(aggregates)
            .chain(Fact::blanks().map(Self::Facts))
            .chain(others)
            .collect()
    }

    pub fn compared(self) -> Compared {
        let (table, key_columns, rows) = match self {
            Self::Replica(kind) => (kind.table(), 1, kind.talent_rows()),
            Self::Aggregates(group, _) => (group.table().into(), group.names().len(), "true"),
            Self::Facts(fact) => (fact.table().into(), 0, "true"),
            Self::Backlogs => ("sync.backlogs".into(), 2, "true"),
            Self::Waits => ("sync.waits".into(), 2, "state IN ('Waiting', 'Expired')"),
            Self::SyncStates => ("handbook.talent_sync_states".into(), 2, "true"),
            Self::Claims => ("sync.developer_claims".into(), 1, "true"),
        };
        let found = match self {
            Self::Replica(Kind::PropertyObject) => objects_as_logged(),
            _ => format!("SELECT * FROM {table} WHERE {rows}"),
        };
        Compared { table, found, key_columns: Some(key_columns).filter(|columns| *columns > 0) }
    }
}

/// The objects as they were before those of PIN's changes that the job has yet to log.
fn objects_as_logged() -> String {
    let column = |name: &str| match name.trim_matches('"') {
        name @ ("pin_status" | "local_price" | "uses_local_price" | "dropped_price") => {
            format!("CASE WHEN c.object_id IS NULL THEN o.{name} ELSE c.old_{name} END AS {name}")
        }
        _ => format!("o.{name}"),
    };
    let columns: Vec<_> = Row::blank(Kind::PropertyObject).names().iter().map(|name| column(name)).collect();
    format!(
        "SELECT {} FROM chessboard.property_objects o
         LEFT JOIN (SELECT DISTINCT ON (object_id) * FROM sync.pin_changes ORDER BY object_id, id) c ON c.object_id = o.id",
        columns.join(", ")
    )
}

pub type Findings = Vec<(Table, Difference)>;

impl Replay {
    /// `session` must be in the snapshot that the replay has caught up with.
    pub async fn audit(&self, session: &Session) -> Result<Findings> {
        let (derived, tables, mut findings) = (&self.derived, Table::all(), Findings::new());
        let mut progress = Progress::new("comparing the tables");
        let anyone = EntityRef { kind: Kind::Country, id: Id::default() };
        for (done, &table) in tables.iter().enumerate() {
            progress.update(done as u64, tables.len() as u64);
            let compared = table.compared();
            let differences = match table {
                Table::Replica(kind) => {
                    let rows = derived.rows.iter().filter(|(entity, _)| entity.kind == kind).map(|(_, row)| row);
                    compared.differences(session, &Row::blank(kind), rows).await?
                }
                Table::Aggregates(group, figures) => {
                    compared.differences(session, (group, figures), derived.aggregates_like(group)).await?
                }
                Table::Facts(blank) => {
                    let all = derived.facts.iter().flat_map(|(id, facts)| facts.iter().map(|fact| (*id, *fact)));
                    let rows = all.filter(|(_, fact)| fact.table() == blank.table());
                    compared.differences(session, (Id::default(), blank), rows).await?
                }
                Table::Backlogs => {
                    let mut stored = self.equivalent_backlogs(session).await?;
                    let rows = derived.backlogs.iter().map(|(entity, backlog)| {
                        let own = || serde_json::to_string(backlog).expect("a backlog has a JSON form");
                        Kept::Backlog(*entity, stored.remove(entity).unwrap_or_else(own))
                    });
                    compared.differences(session, Kept::Backlog(anyone, String::new()), rows).await?
                }
                Table::Waits => {
                    let blank = WaitChange { parent: anyone, old_state: None, state: WaitState::Waiting, children: 0 };
                    compared
                        .differences(session, Kept::Wait(blank), derived.open_waits.values().copied().map(Kept::Wait))
                        .await?
                }
                Table::SyncStates => {
                    let blank = Kept::SyncState(anyone, SyncState { version: None, event_at: Timestamp::default() });
                    let rows = derived.sync_states.iter().map(|(record, state)| Kept::SyncState(*record, *state));
                    compared.differences(session, blank, rows).await?
                }
                Table::Claims => {
                    compared
                        .differences(session, Kept::Claim(anyone.id), derived.claims.iter().copied().map(Kept::Claim))
                        .await?
                }
            };
            findings.extend(differences.into_iter().map(|difference| (table, difference)));
        }
        Ok(findings)
    }

    /// The stored backlogs that differ from the derived ones only in what the log does not hold.
    async fn equivalent_backlogs(&self, session: &Session) -> Result<HashMap<EntityRef, String>> {
        let essence = |mut backlog: Backlog| {
            let mut behind = backlog.overtaking.as_mut().map(|overtaking| &mut overtaking.behind);
            // After a restart this is the row as it was loaded, without its event's envelope.
            let shown_behind = behind.as_mut().and_then(|behind| behind.shown.take()).map(|shown| shown.version);
            let waiting = behind.into_iter().flat_map(|behind| &mut behind.waiting).chain(&mut backlog.waiting);
            waiting.for_each(|waiting| (waiting.command, waiting.events) = (None, 0));
            (backlog, shown_behind)
        };
        let mut rows = pin!(session.client.query_raw("SELECT kind, id, backlog FROM sync.backlogs", [0_i32; 0]).await?);
        let mut equivalent = HashMap::new();
        while let Some(row) = rows.try_next().await? {
            let Some(kind) = Kind::named(row.get(0)) else { continue };
            let (entity, text) = (EntityRef { kind, id: row.get(1) }, row.get::<_, String>(2));
            if let (Some(derived), Ok(stored)) = (self.derived.backlogs.get(&entity), serde_json::from_str(&text))
                && essence(stored) == essence(Backlog::clone(derived))
            {
                equivalent.insert(entity, text);
            }
        }
        Ok(equivalent)
    }
}

/// A row of the sync's own bookkeeping.
enum Kept {
    Backlog(EntityRef, String),
    Wait(WaitChange),
    SyncState(EntityRef, SyncState),
    Claim(Id),
}

impl Columns for Kept {
    fn visit(&self, visitor: &mut impl ColumnVisitor) {
        match self {
            Self::Backlog(entity, json) => {
                visitor.visit("kind", Use::Stored, &entity.kind);
                visitor.visit("id", Use::Stored, &entity.id);
                visitor.visit("format", Use::Stored, &Backlog::FORMAT);
                visitor.visit("backlog", Use::Stored, &json.as_str());
            }
            Self::Wait(wait) => {
                visitor.visit("parent_type", Use::Stored, &wait.parent.kind);
                visitor.visit("parent_id", Use::Stored, &Text::from(&*wait.parent.key()));
                visitor.visit("state", Use::Stored, &wait.state);
                visitor.visit("children", Use::Stored, &wait.children);
            }
            Self::SyncState(record, state) => {
                visitor.visit("aggregate_type", Use::Stored, &record.kind);
                visitor.visit("external_id", Use::Stored, &record.id.number());
                visitor.visit("replica_version", Use::Stored, &state.version);
                visitor.visit("last_event_at", Use::Stored, &state.event_at);
            }
            Self::Claim(id) => visitor.visit("id", Use::Stored, id),
        }
    }
}
