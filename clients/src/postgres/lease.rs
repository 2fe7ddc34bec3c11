//! The right to write, which one process has at a time and loses by falling silent.
//!
//! The lease is an advisory lock on a connection of its own, which Postgres closes once it has been
//! idle for the failure timeout. So Postgres's clock alone decides, and a frozen process needs to do
//! nothing to lose it. Every session that commits or publishes is opened through the lease, and the
//! next holder ends those before it begins. A holder that wakes has no connection left to act on.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{Database, Lock, Session};
use crate::outage::Outage;

const BEAT: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    /// Hold it only while no job wants it.
    StandIn,
    /// Wait until no other job holds it.
    Job,
    /// Make the holder step aside.
    Urgent,
}

#[derive(Clone)]
pub enum Loss {
    SteppedAside,
    Outage(Outage),
}

/// What a session has asked and been answered, by which a stalled connection shows.
#[derive(Default)]
pub(super) struct Pulse {
    asked: AtomicU64,
    answered: AtomicU64,
}

impl Pulse {
    pub(super) async fn during<T>(&self, request: impl Future<Output = T>) -> T {
        struct Answered<'a>(&'a Pulse);
        impl Drop for Answered<'_> {
            fn drop(&mut self) {
                self.0.answered.fetch_add(1, Relaxed);
            }
        }
        self.asked.fetch_add(1, Relaxed);
        let _answered = Answered(self);
        request.await
    }
}

struct Watched {
    pid: i32,
    pulse: Weak<Pulse>,
    answered: u64,
    last_sign_of_life: Instant,
}

pub struct Lease {
    database: Database,
    /// The key of a lock that only this lease's connection ever holds.
    token: i64,
    watched: Arc<Mutex<Vec<Watched>>>,
    loss: watch::Receiver<Option<Loss>>,
    /// Closes the lease's connection and those of all its sessions.
    ended: CancellationToken,
}

impl Lease {
    /// Calls `on_standby` once, if another process holds it.
    pub async fn acquire(
        database: &Database,
        claim: Claim,
        patience: Duration,
        on_standby: impl FnOnce(),
    ) -> Result<Self> {
        let ended = CancellationToken::new();
        let (close_on_failure, session) =
            (ended.clone().drop_guard(), database.connect_until(ended.child_token()).await?);
        session
            .run(&format!(
                "SET idle_session_timeout = {}; SET statement_timeout = 0; SET lock_timeout = 0",
                patience.as_millis()
            ))
            .await?;
        match claim {
            Claim::StandIn => {}
            Claim::Job => session.run(&format!("SELECT pg_advisory_lock_shared({})", Lock::Job)).await?,
            Claim::Urgent => session.run(&format!("SELECT pg_advisory_lock({})", Lock::StepAside)).await?,
        }
        let try_lock =
            format!("SELECT CASE WHEN {} THEN pg_try_advisory_lock({}) ELSE false END", claim.may_hold(), Lock::Lease);
        let mut on_standby = Some(on_standby);
        while !answered(database, patience, session.query_one(&try_lock, &[])).await?.get::<_, bool>(0) {
            on_standby.take().into_iter().for_each(|on_standby| on_standby());
            sleep(BEAT / 4).await;
        }
        // Sessions of another role cannot be ended, so the lock waits for those.
        let (fenced, holders) = (Lock::Fenced, Lock::Fenced.holders());
        let fence = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid IN ({holders}) AND pg_has_role(usesysid, 'USAGE');
             SELECT pg_advisory_xact_lock({fenced})"
        );
        session.run(&fence).await?;
        let token = "SELECT token, pg_advisory_lock(token) FROM hashtextextended(gen_random_uuid()::text, 0) token";
        let token = session.query_one(token, &[]).await?.get(0);

        let (watched, (lose, loss)) = (Arc::default(), watch::channel(None));
        let keeper = Keeper { database: database.clone(), session, claim, patience, watched: Arc::clone(&watched) };
        tokio::spawn(ended.clone().run_until_cancelled_owned(async move {
            let loss = keeper.keep().await.unwrap_or_else(|error| Loss::Outage(Outage(format!("{error:#}"))));
            lose.send_replace(Some(loss));
            // The lock is held until the holder has let go of the lease.
            std::future::pending::<()>().await
        }));
        close_on_failure.disarm();
        Ok(Self { database: database.clone(), token, watched, loss, ended })
    }

    /// A session that lasts no longer than the lease.
    pub async fn session(&self) -> Result<Session> {
        let session = self.database.connect_until(self.ended.child_token()).await?;
        let join = format!(
            "SET idle_session_timeout = 0; SET lock_timeout = 0; SELECT pg_advisory_lock_shared({})",
            Lock::Fenced
        );
        let joined = async {
            session.run(&join).await?;
            // From here on a successor finds this session. Before, it had taken the lease already.
            session.query_one("SELECT pg_backend_pid(), NOT pg_try_advisory_xact_lock_shared($1)", &[&self.token]).await
        };
        let row = joined.await?;
        ensure!(row.get::<_, bool>(1), Outage("this process is no longer the writer".into()));
        let pulse = Arc::downgrade(&session.pulse);
        self.watched.lock().expect(NO_PANIC).push(Watched {
            pid: row.get(0),
            pulse,
            answered: 0,
            last_sign_of_life: Instant::now(),
        });
        Ok(session)
    }

    /// Completes when the holder must stop, and drop the lease.
    pub fn lost(&self) -> impl Future<Output = Loss> + use<> {
        let mut loss = self.loss.clone();
        async move { loss.wait_for(Option::is_some).await.ok().and_then(|loss| loss.clone()).unwrap_or(Loss::SteppedAside) }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.ended.cancel();
    }
}

const NO_PANIC: &str = "no panic while watching sessions";

impl Claim {
    /// A condition that is true unless another session has a better claim.
    fn may_hold(self) -> String {
        let is_calm = format!("pg_try_advisory_xact_lock_shared({})", Lock::StepAside);
        match self {
            Self::StandIn => format!("{is_calm} AND NOT EXISTS ({})", Lock::Job.holders()),
            Self::Job => is_calm,
            Self::Urgent => "true".into(),
        }
    }
}

async fn answered<T>(database: &Database, patience: Duration, request: impl Future<Output = Result<T>>) -> Result<T> {
    let answer = timeout(patience, request).await.with_context(|| format!("no answer in {patience:?}")).flatten();
    answer.with_context(|| Outage(format!("lost the connection to Postgres at {database}")))
}

struct Keeper {
    database: Database,
    session: Session,
    claim: Claim,
    patience: Duration,
    watched: Arc<Mutex<Vec<Watched>>>,
}

impl Keeper {
    async fn keep(&self) -> Result<Loss> {
        let beat = format!(
            "SELECT {}, ARRAY(SELECT pid FROM unnest($1::integer[]) pid
                              WHERE EXISTS (SELECT FROM pg_stat_get_activity(pid) WHERE wait_event_type IS DISTINCT FROM 'Client'))",
            self.claim.may_hold()
        );
        loop {
            sleep(BEAT.min(self.patience / 5)).await;
            let unanswered = self.unanswered();
            let row = answered(&self.database, self.patience, self.session.query_one(&beat, &[&unanswered])).await?;
            if !row.get::<_, bool>(0) {
                return Ok(Loss::SteppedAside);
            }
            // Postgres may take as long as it needs. But if each side waits for the other, bytes were lost.
            let working: Vec<i32> = row.get(1);
            for session in self.watched.lock().expect(NO_PANIC).iter_mut() {
                if !unanswered.contains(&session.pid) || working.contains(&session.pid) {
                    session.last_sign_of_life = Instant::now();
                }
                let is_alive = session.last_sign_of_life.elapsed() < self.patience;
                ensure!(is_alive, "a connection to Postgres at {} has stalled for {:?}", self.database, self.patience);
            }
        }
    }

    /// The sessions that are waiting, and have had no answer since the last call.
    fn unanswered(&self) -> Vec<i32> {
        let mut watched = self.watched.lock().expect(NO_PANIC);
        let waits = watched.iter_mut().filter_map(|session| {
            let pulse = session.pulse.upgrade()?;
            let answered = pulse.answered.load(Relaxed);
            let is_waiting =
                std::mem::replace(&mut session.answered, answered) == answered && pulse.asked.load(Relaxed) > answered;
            is_waiting.then_some(session.pid)
        });
        waits.collect()
    }
}
