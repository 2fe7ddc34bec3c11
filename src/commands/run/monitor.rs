//! What the writer does beside the job: it shows progress, records problems with topics, and tells
//! when the job has caught up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use talent_sync_clients::kafka::{ProblemKind, TopicProblem};
use talent_sync_clients::postgres::{Session, array};
use talent_sync_model::time::Timestamp;
use talent_sync_sources::survey::Survey;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::goal::Goal;
use crate::job::Committed;
use crate::terminal::Progress;

const LOOK_EVERY: Duration = Duration::from_millis(100);
const RECORD_FRESHNESS_EVERY: Duration = Duration::from_secs(5);
/// Under steady traffic a job is always a moment behind the newest survey. It still counts as caught up.
const FRESHNESS_GRACE: chrono::TimeDelta = chrono::TimeDelta::seconds(3);
/// A smaller backlog is gone before anyone could read about it.
const BACKLOG_WORTH_SHOWING: i64 = 10_000;

pub struct Monitor {
    session: Session,
    surveys: Option<watch::Receiver<Arc<Survey>>>,
    committed: watch::Receiver<Committed>,
    /// The readers' and the relay's.
    problems: [watch::Receiver<Vec<TopicProblem>>; 2],
    recorded: Option<Vec<TopicProblem>>,
    /// The time of the newest survey whose records are all committed.
    read_as_of: Option<Timestamp>,
    recorded_freshness: Option<(bool, Instant)>,
    last_inbox_id: i64,
    /// With the most that has been unread since it began.
    progress: Option<(Progress, i64)>,
}

impl Monitor {
    pub async fn start(
        session: Session,
        surveys: Option<watch::Receiver<Arc<Survey>>>,
        committed: watch::Receiver<Committed>,
        problems: [watch::Receiver<Vec<TopicProblem>>; 2],
    ) -> Result<Self> {
        let last_inbox_id = session.query_one("SELECT coalesce(max(id), 0) FROM sync.inbox", &[]).await?.get(0);
        Ok(Self {
            session,
            surveys,
            committed,
            problems,
            recorded: None,
            read_as_of: None,
            recorded_freshness: None,
            last_inbox_id,
            progress: None,
        })
    }

    /// Runs until it fails. Cancels `finish` when the job has done what it can for `goal`.
    pub async fn run(&mut self, mut goal: Option<&mut Goal>, finish: &CancellationToken) -> Result<()> {
        let queued = "SELECT FROM sync.inbox WHERE id <= $1 LIMIT 1";
        loop {
            self.record_problems().await?;
            self.record_freshness().await?;
            self.show_progress();
            if let Some(goal) = &mut goal
                && self.session.execute(queued, &[&self.last_inbox_id]).await? == 0
                && goal.is_as_near_as_can_be(&self.committed.borrow(), &self.problems())
            {
                finish.cancel();
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    pub async fn finish(mut self, goal: Option<&Goal>) -> Result<()> {
        self.progress = None;
        self.record_problems().await?;
        self.record_freshness().await?;
        if let Some(goal) = goal {
            goal.ensure_reached(&self.committed.borrow(), &self.problems())?;
            tracing::info!("caught up");
        }
        Ok(())
    }

    fn problems(&self) -> Vec<TopicProblem> {
        let Some(surveys) = &self.surveys else { return Vec::new() };
        surveys.borrow().problems().chain(self.problems.iter().flat_map(|problems| problems.borrow().clone())).collect()
    }

    async fn record_problems(&mut self) -> Result<()> {
        let problems = self.problems();
        if self.surveys.is_none() || self.recorded.as_ref() == Some(&problems) {
            return Ok(());
        }
        for TopicProblem { topic, kind, detail, .. } in
            problems.iter().filter(|new| !self.recorded.iter().flatten().any(|old| old == *new))
        {
            match kind {
                ProblemKind::Halted | ProblemKind::Unwritable => tracing::error!("{topic} {detail}"),
                _ => tracing::warn!("{topic} {detail}"),
            }
        }
        let replace = "WITH cleared AS (DELETE FROM sync.topic_problems)
                       INSERT INTO sync.topic_problems (topic, partition, kind, detail)
                       SELECT * FROM unnest($1::text[], $2::integer[], $3::text[], $4::text[])";
        let (topics, partitions) =
            (array(&problems, |problem| &problem.topic), array(&problems, |problem| problem.partition));
        let (kinds, details) =
            (array(&problems, |problem| problem.kind.as_str()), array(&problems, |problem| &problem.detail));
        self.session.execute(replace, &[&topics, &partitions, &kinds, &details]).await?;
        self.recorded = Some(problems);
        Ok(())
    }

    /// For `analytics.freshness`.
    async fn record_freshness(&mut self) -> Result<()> {
        let Some(survey) = self.surveys.as_ref().map(|surveys| surveys.borrow().clone()) else { return Ok(()) };
        if self.committed.borrow().is_loaded && survey.is_read(&self.committed.borrow().checkpoints) {
            self.read_as_of = Some(survey.taken_at);
        }
        let is_read = self.read_as_of.is_some_and(|at| survey.taken_at.to_utc() - at.to_utc() < FRESHNESS_GRACE)
            && survey.is_recent();
        if self
            .recorded_freshness
            .is_none_or(|(was_read, at)| was_read != is_read || at.elapsed() > RECORD_FRESHNESS_EVERY)
        {
            let upsert = "INSERT INTO sync.kafka_checks (is_read, checked_at) VALUES ($1, $2)
                          ON CONFLICT (is_only_row) DO UPDATE SET is_read = $1, checked_at = $2";
            self.session.execute(upsert, &[&is_read, &survey.taken_at]).await?;
            self.recorded_freshness = Some((is_read, Instant::now()));
        }
        Ok(())
    }

    fn show_progress(&mut self) {
        let (Some(surveys), committed) = (&self.surveys, self.committed.borrow()) else { return };
        let unread = surveys.borrow().unread(&committed.checkpoints);
        if !committed.is_loaded || committed.is_paused || unread < BACKLOG_WORTH_SHOWING {
            self.progress = None;
            return;
        }
        let (progress, most) = self.progress.get_or_insert_with(|| (Progress::new("catching up"), unread));
        *most = unread.max(*most);
        progress.update((*most - unread) as u64, *most as u64);
    }
}
