//! A connection to the job's database.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::{StreamExt, stream};
use talent_sync_model::chunk::SealedChunk;
use tokio::sync::Notify;
use tokio_postgres::config::Host;
use tokio_postgres::types::ToSql;
use tokio_postgres::{AsyncMessage, Client, Config, NoTls, Row, Statement};
use tokio_util::sync::CancellationToken;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Where the database is. It displays without its password.
#[derive(Clone)]
pub struct Database(Config);

impl FromStr for Database {
    type Err = anyhow::Error;

    fn from_str(url: &str) -> Result<Self> {
        // The parser's own message can quote a part of the password.
        let mut config: Config = url.parse().map_err(|_| {
            anyhow!(
                "--database-url (TALENT_SYNC_DATABASE_URL) is not of the form postgres://user:password@host:5432/name"
            )
        })?;
        if config.get_application_name().is_none() {
            config.application_name("talent-sync");
        }
        Ok(Self(config))
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}/{}", self.host(), self.port(), self.name())
    }
}

impl Database {
    fn host(&self) -> String {
        match self.0.get_hosts().first() {
            Some(Host::Tcp(name)) => name.clone(),
            Some(Host::Unix(folder)) => folder.display().to_string(),
            None => "(no host)".to_owned(),
        }
    }

    fn port(&self) -> u16 {
        self.0.get_ports().first().copied().unwrap_or(5432)
    }

    fn name(&self) -> &str {
        self.0.get_dbname().or(self.0.get_user()).unwrap_or_default()
    }

    /// The command that opens this database, without the password.
    pub fn psql_command(&self) -> String {
        let user = self.0.get_user().map(|user| format!(" -U {user}")).unwrap_or_default();
        format!("psql -h {} -p {}{user} {}", self.host(), self.port(), self.name())
    }

    pub async fn connect(&self) -> Result<Session> {
        let connected = async { anyhow::Ok(tokio::time::timeout(CONNECT_TIMEOUT, self.0.connect(NoTls)).await??) };
        let (client, mut connection) = connected.await.with_context(|| {
            format!("cannot connect to Postgres at {self}; check --database-url (TALENT_SYNC_DATABASE_URL)")
        })?;
        let (notified, closed) = (Arc::new(Notify::new()), CancellationToken::new());
        let (notify, close_on_exit) = (notified.clone(), closed.clone().drop_guard());
        tokio::spawn(async move {
            let _close_on_exit = close_on_exit;
            let mut messages = stream::poll_fn(|context| connection.poll_message(context));
            while let Some(Ok(message)) = messages.next().await {
                if let AsyncMessage::Notification(_) = message {
                    notify.notify_one();
                }
            }
        });
        // The job's locks and reads count on this isolation level, whatever the server's default.
        client.batch_execute("SET default_transaction_isolation = 'read committed'; SET jit = off").await?;
        Ok(Session { client, statements: Mutex::default(), notified, closed })
    }
}

/// The job's advisory locks. `migrations/` takes `DeveloperClaims` too.
#[derive(Clone, Copy)]
pub enum Lock {
    Migration = 1,
    Writer = 2,
    Import = 3,
    DeveloperClaims = 4,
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
}

impl Session {
    pub async fn prepare(&self, sql: &str) -> Result<Statement> {
        let statements = || self.statements.lock().expect("no panic while caching a statement");
        if let Some(statement) = statements().get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.client.prepare(sql).await?;
        statements().insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    pub async fn run(&self, sql: &str) -> Result<()> {
        Ok(self.client.batch_execute(sql).await?)
    }

    pub async fn execute(&self, sql: &str, params: Params<'_>) -> Result<u64> {
        Ok(self.client.execute(&self.prepare(sql).await?, params).await?)
    }

    pub async fn query(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        Ok(self.client.query(&self.prepare(sql).await?, params).await?)
    }

    pub async fn query_one(&self, sql: &str, params: Params<'_>) -> Result<Row> {
        Ok(self.client.query_one(&self.prepare(sql).await?, params).await?)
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

/// The chunk in a row of the log, the inbox or the outbox.
pub fn sealed_chunk(row: &Row) -> SealedChunk {
    SealedChunk { format: row.get("format"), records: row.get("records"), bytes: row.get("bytes") }
}

/// One field of each item, as the array that `unnest` turns back into a column.
pub fn array<'a, T, F>(items: &'a [T], field: impl Fn(&'a T) -> F) -> Vec<F> {
    items.iter().map(field).collect()
}
