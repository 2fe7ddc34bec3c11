//! Loads the state that a start needs. Its time follows the number of entities, not of events.
//!
//! The dataflow is given what the tables show, then what waits behind that, and derives the rest
//! again. Its outputs meanwhile are already stored, and are dropped.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use talent_sync_clients::postgres::Session;
use talent_sync_model::aggregate::Group;
use talent_sync_model::change::Backlog;
use talent_sync_model::column::ColumnReader;
use talent_sync_model::entities::Body;
use talent_sync_model::event::{Cause, Snapshot};
use talent_sync_model::history::Takings;
use talent_sync_model::id::Id;
use talent_sync_model::input::{Action, Input, Position};
use talent_sync_model::kind::{Domain, EntityRef, Kind};
use talent_sync_model::labels::Label;
use talent_sync_model::trade::Trade;
use tokio_postgres::Row;
use tokio_postgres::types::FromSql;

const BATCH_INPUTS: usize = 50_000;

pub async fn is_paused(session: &Session) -> Result<bool> {
    let flag = "SELECT NOT is_enabled FROM sync.flags WHERE name = 'chessboard.talent-sync.enabled'";
    Ok(session.query_one(flag, &[]).await?.get(0))
}

/// From Postgres's statistics, so it is quick and only good for showing progress.
pub async fn estimated_entities(session: &Session) -> Result<u64> {
    let estimate = "SELECT coalesce(sum(n_live_tup), 0)::bigint FROM pg_stat_user_tables
                    WHERE schemaname IN ('chessboard', 'handbook') AND relname <> 'talent_sync_states'
                       OR relid = 'sync.backlogs'::regclass";
    Ok(session.query_one(estimate, &[]).await?.get::<_, i64>(0) as u64)
}

/// Gives `restore` the stored state in batches, each of which must be a step of its own.
pub async fn load(session: &Session, restore: impl AsyncFnMut(Vec<Input>) -> Result<()>) -> Result<()> {
    // One snapshot, so that the rows and PIN's unlogged changes agree.
    session.run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
    let mut loader = Loader { session, restore, batch: Vec::new() };
    for &kind in Kind::ALL {
        loader.rows(kind).await?;
    }
    let claims = "SELECT id FROM sync.developer_claims";
    loader.each(claims, |row| Ok([(EntityRef { kind: Kind::Developer, id: row.get(0) }, Action::Claim(true))])).await?;
    loader.each("SELECT kind, id, format, backlog FROM sync.backlogs", backlog).await?;
    let months = "SELECT project_id, currency_id, month, objects_sold, area_sold, revenue, cancellations
                  FROM analytics.project_sales_monthly";
    loader.each(months, |row| Ok([month(row)])).await?;
    // A wait can only expire once it exists.
    loader.flush().await?;
    let expired = "SELECT parent_type, parent_id FROM sync.waits WHERE state = 'Expired'";
    loader
        .each(expired, |row| Ok(EntityRef::parse(row.get(0), row.get(1)).map(|parent| (parent, Action::Expire))))
        .await?;
    let rejected = "SELECT topic, entity_id, max(entity_version) FROM sync.dead_letters
                    WHERE state = 'Open' AND fingerprint IS NOT NULL AND entity_id IS NOT NULL GROUP BY 1, 2";
    let reject =
        |row: &Row| Some((EntityRef::parse(Kind::of_topic(row.get(0))?, row.get(1))?, Action::Rejected(row.get(2))));
    loader.each(rejected, |row| Ok(reject(row))).await?;
    loader.flush().await?;
    session.run("COMMIT").await
}

struct Loader<'a, F> {
    session: &'a Session,
    restore: F,
    batch: Vec<Input>,
}

impl<F: AsyncFnMut(Vec<Input>) -> Result<()>> Loader<'_, F> {
    async fn rows(&mut self, kind: Kind) -> Result<()> {
        let mut columns = kind.field_columns();
        let mut before_pin = HashMap::new();
        if kind == Kind::PropertyObject {
            columns.extend(["refused_status", "pin_status", "local_price", "uses_local_price", "dropped_price"]);
            let oldest =
                "SELECT DISTINCT ON (object_id) object_id, old_pin_status, old_local_price, old_uses_local_price, old_dropped_price
                          FROM sync.pin_changes ORDER BY object_id, id";
            let rows = self.session.query(oldest, &[]).await?;
            before_pin
                .extend(rows.iter().map(|row| (row.get::<_, Id>(0), (row.get(1), row.get(2), row.get(3), row.get(4)))));
        }
        let is_record = kind.domain() == Domain::Handbook;
        columns.extend(is_record.then_some("is_archived"));
        let select = format!(
            r#"SELECT id, {}, {}, "{}" FROM {} WHERE {}"#,
            if kind == Kind::Region { "source_city_version" } else { "replica_version" },
            if is_record { "last_event_at" } else { "last_synced_at" },
            columns.join(r#"", ""#),
            kind.table(),
            kind.talent_rows()
        );
        let inputs = |row: &Row| {
            let mut columns = Columns { row, next: 0 };
            let (id, version) = (columns.read()?, columns.read()?);
            let cause = Cause { occurred_at: columns.read()?, correlation_id: None };
            let body = Body::load(kind, &mut columns)?;
            let mut detail = None;
            if is_record {
                detail = Some(Action::StoredRecord { is_archived: columns.read()? });
            }
            if let Body::PropertyObject(object) = &body {
                let (refused_status, pin) =
                    (columns.read()?, (columns.read()?, columns.read()?, columns.read()?, columns.read()?));
                // The dataflow will be told of unlogged changes, so it starts from before them.
                let (pin_status, local_price, uses_local_price, dropped_price) =
                    before_pin.get(&id).copied().unwrap_or(pin);
                let trade = Trade {
                    refused_status,
                    pin_status,
                    local_price,
                    uses_local_price,
                    dropped_price,
                    ..Trade::first(object)
                };
                detail = (trade != Trade::first(object)).then_some(Action::StoredTrade(trade));
            }
            let snapshot =
                Action::StoredSnapshot(Arc::new(Snapshot { id, version, event_id: Id::default(), cause, body }));
            Ok([snapshot].into_iter().chain(detail).map(move |action| (EntityRef { kind, id }, action)))
        };
        self.each(&select, inputs).await.with_context(|| format!("cannot load {}", kind.table()))
    }

    async fn each<I>(&mut self, select: &str, inputs_of: impl Fn(&Row) -> Result<I>) -> Result<()>
    where
        I: IntoIterator<Item = (EntityRef, Action)>,
    {
        let mut rows = pin!(self.session.awaiting(self.session.client.query_raw(select, [0_i32; 0])).await?);
        while let Some(row) = self.session.awaiting(rows.try_next()).await? {
            for (entity, action) in inputs_of(&row)? {
                let position = Position { chunk: 0, entry: self.batch.len() as u32 };
                self.batch.push(Input { entity, position, command: None, action });
            }
            if self.batch.len() >= BATCH_INPUTS {
                self.flush().await?;
            }
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        if self.batch.is_empty() { Ok(()) } else { (self.restore)(std::mem::take(&mut self.batch)).await }
    }
}

fn backlog(row: &Row) -> Result<Vec<(EntityRef, Action)>> {
    let (entity, format) = (EntityRef { kind: row.get(0), id: row.get(1) }, row.get::<_, i16>(2));
    ensure!(format == Backlog::FORMAT, "sync.backlogs has format {format}, which needs a newer talent-sync");
    let backlog: Backlog =
        serde_json::from_str(row.get(3)).with_context(|| format!("row {} of sync.backlogs is damaged", entity.id))?;
    let mut actions: Vec<_> =
        backlog.waiting.iter().map(|waiting| Action::StoredSnapshot(waiting.snapshot.clone())).collect();
    actions.push(Action::StoredBacklog(Arc::new(backlog)));
    Ok(actions.into_iter().map(|action| (entity, action)).collect())
}

fn month(row: &Row) -> (EntityRef, Action) {
    let takings =
        Takings { objects_sold: row.get(3), area_sold: row.get(4), revenue: row.get(5), cancellations: row.get(6) };
    let month = Group::Month(row.get(0), row.get(1), row.get(2));
    (EntityRef { kind: Kind::Project, id: row.get(0) }, Action::StoredSales(Box::new((month, takings))))
}

struct Columns<'a> {
    row: &'a Row,
    next: usize,
}

impl ColumnReader for Columns<'_> {
    fn read<C: for<'a> FromSql<'a>>(&mut self) -> Result<C> {
        self.next += 1;
        Ok(self.row.try_get(self.next - 1)?)
    }
}
