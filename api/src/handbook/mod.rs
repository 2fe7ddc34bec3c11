//! This process's copy of the five handbook tables, which lookup and resolve answer from.
//!
//! The copy is always one snapshot of Postgres. A trigger notes the ids that each statement touches
//! in `sync.handbook_changes`, and only those rows are read again. A copy that Postgres has not
//! confirmed for [`MAX_AGE`] is not served.

pub mod records;
pub mod table;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use talent_sync_clients::postgres::{Database, Session};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use self::records::{City, Country, Currency, Language, Record, Region};
use self::table::Table;

const MAX_AGE: Duration = Duration::from_secs(15);
const CONFIRM_EVERY: Duration = Duration::from_secs(1);
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(5);
const READ_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a request waits for a read that is under way.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Tables {
    pub countries: Arc<Table<Country>>,
    pub regions: Arc<Table<Region>>,
    pub cities: Arc<Table<City>>,
    pub currencies: Arc<Table<Currency>>,
    pub languages: Arc<Table<Language>>,
}

/// A row of `sync.handbook_changes`.
#[derive(Clone, Copy, Default, PartialEq)]
struct Change {
    number: i64,
    token: Uuid,
}

#[derive(Clone)]
struct Reading {
    tables: Arc<Tables>,
    last_change: Change,
    /// It has everything that was committed before this.
    as_of: Instant,
}

#[derive(Default)]
pub struct Handbook {
    latest: watch::Sender<Option<Reading>>,
    wanted: Notify,
}

impl Handbook {
    /// `None` when there is no copy that is recent enough to trust.
    pub async fn tables(&self) -> Option<Arc<Tables>> {
        let mut latest = self.latest.subscribe();
        let latest = timeout(PATIENCE, latest.wait_for(Option::is_some)).await.ok()?.ok()?;
        latest.as_ref().filter(|reading| reading.as_of.elapsed() < MAX_AGE).map(|reading| reading.tables.clone())
    }

    /// Whether the copy came to have everything that is committed by now.
    pub async fn catch_up(&self) -> bool {
        let (now, mut latest) = (Instant::now(), self.latest.subscribe());
        self.wanted.notify_one();
        let caught_up = latest.wait_for(|latest| latest.as_ref().is_some_and(|reading| reading.as_of >= now));
        timeout(PATIENCE, caught_up).await.is_ok()
    }

    /// Keeps the copy current for as long as it is polled.
    pub async fn follow(&self, database: &Database) -> Infallible {
        let mut is_failing = false;
        loop {
            let Err(error) = self.follow_one_connection(database, &mut is_failing).await;
            if !std::mem::replace(&mut is_failing, true) {
                tracing::warn!("cannot read the handbook for lookup and resolve: {error:#}; trying again");
            }
            sleep(CONFIRM_EVERY).await;
        }
    }

    /// Starts from nothing, as anything may have happened to the database since the last connection.
    async fn follow_one_connection(&self, database: &Database, is_failing: &mut bool) -> Result<Infallible> {
        let session = database.connect().await?;
        timeout(CONFIRM_TIMEOUT, session.run("LISTEN talent_sync_handbook")).await??;
        let mut previous = None;
        loop {
            let reading = timeout(READ_TIMEOUT, read(&session, previous)).await??;
            let took = reading.as_of.elapsed();
            previous = Some(reading.clone());
            drop(self.latest.send_replace(Some(reading)));
            if std::mem::take(is_failing) {
                tracing::info!("the handbook can be read again");
            }
            // Under a stream of changes, the rest leaves most of a core to the job and to requests.
            let changed = async {
                sleep((took * 4).min(CONFIRM_EVERY)).await;
                session.notified().await;
            };
            tokio::select! {
                _ = timeout(CONFIRM_EVERY, changed) => {}
                () = self.wanted.notified() => {}
            }
        }
    }
}

async fn read(session: &Session, previous: Option<Reading>) -> Result<Reading> {
    let (as_of, seen) = (Instant::now(), previous.as_ref().map(|previous| previous.last_change).unwrap_or_default());
    let last = async {
        session.run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
        let select = "SELECT number, token, EXISTS (SELECT FROM sync.handbook_changes WHERE number = $1 AND token = $2)
                      FROM sync.handbook_changes ORDER BY number DESC LIMIT 1";
        session.query_one(select, &[&seen.number, &seen.token]).await
    };
    let last = timeout(CONFIRM_TIMEOUT, last).await.context("Postgres does not answer")??;
    let (last_change, follows_seen) = (Change { number: last.get(0), token: last.get(1) }, last.get(2));
    let tables = match previous.filter(|_| follows_seen) {
        Some(previous) if last_change == seen => previous.tables,
        Some(previous) => previous.tables.read_again(session, Some(seen)).await?,
        None => Tables::default().read_again(session, None).await?,
    };
    session.run("COMMIT").await?;
    Ok(Reading { tables, last_change, as_of })
}

impl Tables {
    async fn read_again(&self, session: &Session, since: Option<Change>) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            countries: read_rows(session, &self.countries, since).await?,
            regions: read_rows(session, &self.regions, since).await?,
            cities: read_rows(session, &self.cities, since).await?,
            currencies: read_rows(session, &self.currencies, since).await?,
            languages: read_rows(session, &self.languages, since).await?,
        }))
    }
}

/// `table` with the rows that were touched after `since`, or with all rows.
async fn read_rows<R: Record>(
    session: &Session,
    table: &Arc<Table<R>>,
    since: Option<Change>,
) -> Result<Arc<Table<R>>> {
    let name = R::TABLE;
    let rows = match since {
        None => session.query(&format!("SELECT id::bigint AS key, true, * FROM handbook.{name}"), &[]).await?,
        Some(since) => {
            let select = format!(
                "SELECT key, id IS NOT NULL, {name}.*
                 FROM (SELECT DISTINCT unnest(ids) AS key FROM sync.handbook_changes
                       WHERE number > $1 AND table_name = '{name}') touched
                 LEFT JOIN handbook.{name} ON id = key"
            );
            // Not prepared: the best plan for one id is the worst for a hundred thousand.
            session.client.query(&select, &[&since.number]).await?
        }
    };
    let table = table.clone();
    if rows.is_empty() {
        return Ok(table);
    }
    let changes = rows.into_iter().map(|row| (row.get(0), row.get::<_, bool>(1).then(|| R::read(&row))));
    Ok(tokio::task::spawn_blocking(move || Arc::new(table.with(changes))).await?)
}
