//! The job's state as Postgres has it, so it reads the same whether the job is up or down.

use std::collections::BTreeMap;

use anyhow::Result;
use chrono::{DateTime, Utc};
use serde::Serialize;
use talent_sync_clients::kafka::{ProblemKind, TopicProblem};
use talent_sync_clients::postgres::{Lock, Session};
use talent_sync_model::checkpoint::Checkpoints;
use talent_sync_model::kind::Domain;
use talent_sync_model::labels::{Label, WaitState};
use talent_sync_model::letter::Code;
use talent_sync_sources::survey::Survey;
use talent_sync_sources::{checkpoints, stored};

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub running: bool,
    pub paused: bool,
    pub epoch: i64,
    pub committed_at: Option<DateTime<Utc>>,
    pub newest_event_at: Option<DateTime<Utc>>,
    /// Now, less the newest `last_synced_at`.
    pub lag_seconds: Option<f64>,
    pub newest_handbook_event_at: Option<DateTime<Utc>>,
    /// Now, less the newest `last_event_at`. It is large while Talent changes no reference data.
    pub handbook_lag_seconds: Option<f64>,
    pub partitions: Vec<Partition>,
    /// `None` without a word from Kafka.
    pub unread_records: Option<i64>,
    /// How many of those are the history of a first load. The rest are live.
    pub unread_history_records: i64,
    pub unread_handbook_records: Option<i64>,
    pub problems: Vec<Problem>,
    pub waiting_entities: i64,
    pub waits: BTreeMap<&'static str, i64>,
    pub open_dead_letters: BTreeMap<&'static str, i64>,
    pub outbox_messages: i64,
    pub outbox_age_seconds: f64,
    pub parked_messages: i64,
    pub inbox_entries: i64,
    pub unlogged_pin_changes: i64,
    pub blockers: Vec<Blocker>,
    /// The processes that a cluster is waiting for.
    pub absent_peers: Vec<String>,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Partition {
    pub topic: String,
    pub partition: i32,
    pub next_offset: Option<i64>,
    pub unread: Option<i64>,
    pub unread_history: i64,
    /// Offsets that cannot be read until an upstream transaction ends.
    pub blocked: Option<i64>,
    /// `None` without a word from Kafka.
    pub state: Option<PartitionState>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum PartitionState {
    CaughtUp,
    /// Kafka has records that the job could read and has not committed.
    Behind,
    /// The job has all that it may read, and the rest is behind an open transaction.
    Blocked,
    Halted,
}

impl PartitionState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::CaughtUp => "caught up",
            Self::Behind => "behind",
            Self::Blocked => "blocked",
            Self::Halted => "halted",
        }
    }
}

#[derive(Clone, Serialize)]
pub struct Problem {
    pub topic: String,
    pub partition: Option<i32>,
    pub kind: String,
    pub detail: String,
}

/// A transaction that holds a lock that the commit is waiting for.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Blocker {
    pub pid: i32,
    pub user: Option<String>,
    pub application: Option<String>,
    pub blocking_seconds: f64,
}

impl Status {
    pub async fn read(session: &Session, survey: Option<&Survey>) -> Result<Self> {
        let totals = format!(
            "SELECT EXISTS ({}) AS running, epoch, committed_at, newest_event_at,
                    extract(epoch FROM now() - newest_event_at)::float8 AS lag, newest_handbook_event_at,
                    extract(epoch FROM now() - newest_handbook_event_at)::float8 AS handbook_lag,
                    (SELECT count(*) FROM sync.backlogs WHERE is_waiting) AS waiting,
                    (SELECT coalesce(sum(records), 0) FROM sync.outbox) AS outbox,
                    (SELECT coalesce(extract(epoch FROM now() - min(queued_at)), 0)::float8 FROM sync.outbox) AS outbox_age,
                    (SELECT count(*) FROM sync.parked_messages) AS parked,
                    (SELECT coalesce(sum(records), 0) FROM sync.inbox) AS inbox,
                    (SELECT count(*) FROM sync.pin_changes) AS pin_changes,
                    ARRAY(SELECT peer FROM sync.absent_peers WHERE believed_until > now() ORDER BY 1) AS absent_peers
             FROM sync.writer",
            Lock::Lease.holders()
        );
        let totals = session.query_one(&totals, &[]).await?;
        let checkpoints = checkpoints::load(session).await?;
        let problems = problems(session, survey, &checkpoints, totals.get("running")).await?;
        let partitions = partitions(&checkpoints, survey, &problems);
        let letters = "SELECT code, count(*) FROM sync.dead_letters WHERE state = 'Open' GROUP BY 1";
        Ok(Self {
            running: totals.get("running"),
            paused: stored::is_paused(session).await?,
            epoch: totals.get("epoch"),
            committed_at: totals.get("committed_at"),
            newest_event_at: totals.get("newest_event_at"),
            lag_seconds: totals.get("lag"),
            newest_handbook_event_at: totals.get("newest_handbook_event_at"),
            handbook_lag_seconds: totals.get("handbook_lag"),
            unread_history_records: checkpoints.values().map(|at| at.unread_history()).sum(),
            unread_handbook_records: survey.map(|survey| survey.unread_of(Domain::Handbook, &checkpoints)),
            unread_records: survey.map(|_| partitions.iter().filter_map(|partition| partition.unread).sum()),
            partitions,
            problems,
            waiting_entities: totals.get("waiting"),
            waits: counts::<WaitState>(session, "SELECT state, count(*) FROM sync.waits GROUP BY 1").await?,
            open_dead_letters: counts::<Code>(session, letters).await?,
            outbox_messages: totals.get("outbox"),
            outbox_age_seconds: totals.get("outbox_age"),
            parked_messages: totals.get("parked"),
            inbox_entries: totals.get("inbox"),
            unlogged_pin_changes: totals.get("pin_changes"),
            blockers: blockers(session).await?,
            absent_peers: totals.get("absent_peers"),
        })
    }
}

/// A count for every label, zeros included.
async fn counts<L: Label>(session: &Session, select: &str) -> Result<BTreeMap<&'static str, i64>> {
    let rows = session.query(select, &[]).await?;
    let count = |name: &str| rows.iter().find(|row| row.get::<_, &str>(0) == name).map_or(0, |row| row.get(1));
    Ok(L::ALL.iter().map(|label| (label.as_str(), count(label.as_str()))).collect())
}

fn partitions(checkpoints: &Checkpoints, survey: Option<&Survey>, problems: &[Problem]) -> Vec<Partition> {
    let mut counts: BTreeMap<_, _> = checkpoints.keys().map(|key| (key.clone(), None)).collect();
    for topic in survey.iter().flat_map(|survey| survey.topics.values()) {
        for (partition, unread) in topic.unread(checkpoints) {
            counts.insert((topic.name.clone(), partition), Some((unread, topic.partitions[&partition].held)));
        }
    }
    let partition = |(key, counts): (_, Option<(i64, i64)>)| {
        let next_offset = checkpoints.get(&key).map(|at| at.next_offset);
        let unread_history = checkpoints.get(&key).map_or(0, |at| at.unread_history());
        let (topic, partition) = key;
        let halts = |problem: &Problem| {
            problem.kind == ProblemKind::Halted.as_str()
                && problem.topic == topic
                && problem.partition == Some(partition)
        };
        let state = match counts {
            _ if problems.iter().any(halts) => Some(PartitionState::Halted),
            None => None,
            Some((0, 0)) => Some(PartitionState::CaughtUp),
            Some((0, _)) => Some(PartitionState::Blocked),
            Some(_) => Some(PartitionState::Behind),
        };
        let (unread, blocked) = counts.unzip();
        Partition { topic, partition, next_offset, unread, unread_history, blocked, state }
    };
    counts.into_iter().map(partition).collect()
}

/// What the job last noted, except that a survey knows better which topics are there, and where
/// the gaps are while no job moves the checkpoints.
async fn problems(
    session: &Session,
    survey: Option<&Survey>,
    checkpoints: &Checkpoints,
    is_running: bool,
) -> Result<Vec<Problem>> {
    let select = "SELECT topic, partition, kind, detail FROM sync.topic_problems ORDER BY 1, 2";
    let noted = |row: &tokio_postgres::Row| Problem {
        topic: row.get(0),
        partition: row.get(1),
        kind: row.get(2),
        detail: row.get(3),
    };
    let mut problems: Vec<_> = session.query(select, &[]).await?.iter().map(noted).collect();
    let Some(survey) = survey else { return Ok(problems) };
    let (mut surveyed, mut found) = (vec![ProblemKind::Missing, ProblemKind::Unavailable], Vec::new());
    surveyed.extend((!is_running).then_some(ProblemKind::Halted));
    problems.retain(|problem| surveyed.iter().all(|kind| kind.as_str() != problem.kind));
    for topic in survey.topics.values() {
        // One that was deleted does not count as empty.
        found.extend(topic.problem.clone().filter(|_| !topic.is_missing() || topic.own(checkpoints).next().is_none()));
        let gaps = topic.gaps(checkpoints).filter(|_| !is_running);
        found.extend(gaps.map(|(partition, gap)| gap.halt(&topic.name, partition)));
    }
    let problem = |TopicProblem { topic, partition, kind, detail }| Problem {
        topic,
        partition,
        kind: kind.as_str().into(),
        detail,
    };
    Ok(problems.into_iter().chain(found.into_iter().map(problem)).collect())
}

async fn blockers(session: &Session) -> Result<Vec<Blocker>> {
    let select = format!(
        "SELECT blocker.pid, blocker.usename::text, nullif(blocker.application_name, ''),
                coalesce(extract(epoch FROM clock_timestamp() - waiting.waitstart), 0)::float8
         FROM pg_locks waiting, pg_stat_activity blocker
         WHERE waiting.pid IN ({}) AND NOT waiting.granted AND blocker.pid = ANY(pg_blocking_pids(waiting.pid))",
        Lock::Fenced.holders()
    );
    let blocker = |row: tokio_postgres::Row| Blocker {
        pid: row.get(0),
        user: row.get(1),
        application: row.get(2),
        blocking_seconds: row.get(3),
    };
    Ok(session.query(&select, &[]).await?.into_iter().map(blocker).collect())
}
