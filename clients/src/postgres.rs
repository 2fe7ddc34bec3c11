//! A connection to the job's database.

mod database;
mod lease;
mod parameters;
mod pooler;
mod tls;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use futures_util::future::{LocalBoxFuture, join_all};
use talent_sync_model::chunk::SealedChunk;
use tokio::sync::Notify;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Row, Statement};
use tokio_util::sync::CancellationToken;

pub use self::database::Database;
use self::lease::Pulse;
pub use self::lease::{Claim, Lease, Loss};

/// The job's advisory locks. `migrations/` takes `DeveloperClaims` too.
#[derive(Clone, Copy)]
pub enum Lock {
    Migration = 1,
    Lease = 2,
    Import = 3,
    DeveloperClaims = 4,
    /// Held by whoever wants the lease's holder to step aside.
    StepAside = 5,
    /// Shared by the sessions of the lease's holder.
    Fenced = 6,
    /// Shared by the jobs that hold the lease or wait for it.
    Job = 7,
}

impl Lock {
    const CLASS: i32 = i32::from_be_bytes(*b"TSYC");

    /// A query for the process ids that hold this lock.
    pub fn holders(self) -> String {
        format!(
            "SELECT pid FROM pg_locks
             WHERE locktype = 'advisory' AND granted AND (classid, objid, objsubid) = ({self}, 2)
               AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
        )
    }
}

/// The arguments of `pg_advisory_lock` and its kin.
impl fmt::Display for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", Self::CLASS, *self as i32)
    }
}

pub type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

/// One connection, which prepares each statement once.
pub struct Session {
    pub client: Client,
    statements: Mutex<HashMap<String, Statement>>,
    notified: Arc<Notify>,
    closed: CancellationToken,
    pulse: Arc<Pulse>,
}

impl Session {
    /// Waits for a request made on [`Self::client`] itself, so that a lease can tell if it stalls.
    pub async fn awaiting<T>(&self, request: impl Future<Output = T>) -> T {
        self.pulse.during(request).await
    }

    pub async fn prepare(&self, sql: &str) -> Result<Statement> {
        let statements = || self.statements.lock().expect("no panic while caching a statement");
        if let Some(statement) = statements().get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.awaiting(self.client.prepare(sql)).await?;
        statements().insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    pub async fn run(&self, sql: &str) -> Result<()> {
        Ok(self.awaiting(self.client.batch_execute(sql)).await?)
    }

    pub async fn execute(&self, sql: &str, params: Params<'_>) -> Result<u64> {
        Ok(self.awaiting(self.client.execute(&self.prepare(sql).await?, params)).await?)
    }

    pub async fn query(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        Ok(self.awaiting(self.client.query(&self.prepare(sql).await?, params)).await?)
    }

    pub async fn query_one(&self, sql: &str, params: Params<'_>) -> Result<Row> {
        Ok(self.awaiting(self.client.query_one(&self.prepare(sql).await?, params)).await?)
    }

    /// Completes at the next `NOTIFY` on a channel that this session listens to, or at once if one
    /// has come since the last call.
    pub async fn notified(&self) {
        self.notified.notified().await;
    }

    /// Completes when the connection ends, taking its locks with it.
    pub fn closed(&self) -> impl Future<Output = ()> + use<> {
        self.closed.clone().cancelled_owned()
    }
}

/// Sends independent requests of one transaction without waiting for each other's answers.
pub async fn pipeline(requests: Vec<LocalBoxFuture<'_, Result<()>>>) -> Result<()> {
    // After a failure Postgres refuses the rest, in words that hide the cause.
    let is_echo = |error: &anyhow::Error| {
        let code = error.downcast_ref().map(tokio_postgres::Error::code);
        matches!(code, Some(None | Some(&SqlState::IN_FAILED_SQL_TRANSACTION)))
    };
    join_all(requests).await.into_iter().filter_map(Result::err).min_by_key(is_echo).map_or(Ok(()), Err)
}

/// The chunk in a row of the log, the inbox or the outbox.
pub fn sealed_chunk(row: &Row) -> SealedChunk {
    SealedChunk { format: row.get("format"), records: row.get("records"), bytes: row.get("bytes") }
}

/// One field of each item, as the array that `unnest` turns back into a column.
pub fn array<'a, T, F>(items: &'a [T], field: impl Fn(&'a T) -> F) -> Vec<F> {
    items.iter().map(field).collect()
}
