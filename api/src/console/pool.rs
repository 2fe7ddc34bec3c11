//! The console's own connections. They are few, and their statements brief, so that no number of
//! viewers can starve the job or the handbook's routes.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use talent_sync_clients::postgres::{Database, Session};
use tokio::sync::Semaphore;
use tokio::time::timeout;

const CONNECTIONS: usize = 2;
const LONGEST_QUEUE: Duration = Duration::from_secs(3);
/// For a server that has gone silent, and so never reports its statement's timeout.
const LONGEST_READ: Duration = Duration::from_secs(8);
/// A plan made for the given values leaves out the filters that are null.
const SETTINGS: &str = "SET statement_timeout = '5s'; SET idle_in_transaction_session_timeout = '10s';
    SET max_parallel_workers_per_gather = 0; SET plan_cache_mode = force_custom_plan; SET timezone = 'UTC'";

pub struct Pool {
    database: Database,
    turns: Arc<Semaphore>,
    idle: Arc<Mutex<Vec<Arc<Session>>>>,
}

impl Pool {
    pub fn new(database: Database) -> Self {
        Self { database, turns: Arc::new(Semaphore::new(CONNECTIONS)), idle: Arc::default() }
    }

    /// All that `read` asks comes from one snapshot. A failure drops the connection.
    pub async fn read<T, F>(&self, read: impl FnOnce(Arc<Session>) -> F + Send + 'static) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send,
    {
        let turn = timeout(LONGEST_QUEUE, self.turns.clone().acquire_owned()).await.context("no free connection")??;
        let (database, idle) = (self.database.clone(), self.idle.clone());
        let work = async move {
            let _turn = turn;
            let idle = || idle.lock().expect("no panic while taking a connection");
            let kept = idle().pop().filter(|session| !session.client.is_closed());
            let session = match kept {
                Some(session) => session,
                None => {
                    let session = database.connect().await?;
                    session.run(SETTINGS).await?;
                    Arc::new(session)
                }
            };
            session.run("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY").await?;
            let answer = read(session.clone()).await?;
            session.run("COMMIT").await?;
            idle().push(session);
            Ok(answer)
        };
        // A statement runs on when its client hangs up, so it must keep its turn too.
        tokio::spawn(timeout(LONGEST_READ, work)).await??
    }
}
