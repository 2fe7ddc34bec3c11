//! What `run` does beside the job: it shows progress, records problems with topics, and tells when
//! the job has caught up.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use talent_sync_clients::kafka::{ProblemKind, TopicProblem};
use talent_sync_clients::postgres::{Database, Session, array};
use talent_sync_model::kind::{Domain, Kind};
use talent_sync_sources::survey::Survey;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::job::{Committed, Topics};
use crate::terminal::Progress;

const LOOK_EVERY: Duration = Duration::from_millis(100);
const PATIENCE_WITH_UNAVAILABLE_TOPICS: chrono::TimeDelta = chrono::TimeDelta::seconds(30);
/// A smaller backlog is gone before anyone could read about it.
const BACKLOG_WORTH_SHOWING: i64 = 10_000;

pub struct Monitor {
    session: Session,
    topics: Option<Topics>,
    committed: watch::Receiver<Committed>,
    unwritable: watch::Receiver<Vec<TopicProblem>>,
    recorded: Option<Vec<TopicProblem>>,
    /// What was there at the start.
    goal: Option<Arc<Survey>>,
    last_inbox_id: i64,
    /// With the most that has been unread since it began.
    progress: Option<(Progress, i64)>,
}

impl Monitor {
    pub async fn start(
        database: &Database,
        topics: Option<Topics>,
        committed: watch::Receiver<Committed>,
        unwritable: watch::Receiver<Vec<TopicProblem>>,
    ) -> Result<Self> {
        let session = database.connect().await?;
        let last_inbox_id = session.query_one("SELECT coalesce(max(id), 0) FROM sync.inbox", &[]).await?.get(0);
        let goal = topics.as_ref().map(|topics| topics.surveys.borrow().clone());
        Ok(Self { session, topics, committed, unwritable, recorded: None, goal, last_inbox_id, progress: None })
    }

    /// Runs until it fails. Cancels `when_caught_up` at that moment.
    pub async fn run(&mut self, when_caught_up: Option<&CancellationToken>) -> Result<()> {
        loop {
            self.record_problems().await?;
            self.show_progress();
            if let Some(finish) = when_caught_up
                && self.has_caught_up().await?
            {
                finish.cancel();
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    pub async fn finish(mut self, must_have_caught_up: bool) -> Result<()> {
        self.progress = None;
        self.record_problems().await?;
        if !must_have_caught_up {
            return Ok(());
        }
        let obstacles = self.problems().into_iter().filter(|problem| problem.kind != ProblemKind::Missing);
        let obstacles: Vec<_> = obstacles.map(|problem| format!("\n  {} {}", problem.topic, problem.detail)).collect();
        if !obstacles.is_empty() {
            bail!("could not catch up:{}", obstacles.concat());
        }
        let committed = self.committed.borrow();
        let unread = self.goal.as_ref().map_or(0, |goal| goal.unread(&committed.checkpoints));
        ensure!(
            unread == 0,
            "could not catch up: {unread} records are unread, and the job is paused; see `talent-sync resume`"
        );
        tracing::info!("caught up");
        Ok(())
    }

    fn problems(&self) -> Vec<TopicProblem> {
        let Some(Topics { surveys, halts, .. }) = &self.topics else { return Vec::new() };
        surveys.borrow().problems().chain(halts.borrow().clone()).chain(self.unwritable.borrow().clone()).collect()
    }

    async fn record_problems(&mut self) -> Result<()> {
        let problems = self.problems();
        if self.topics.is_none() || self.recorded.as_ref() == Some(&problems) {
            return Ok(());
        }
        for TopicProblem { topic, kind, detail, .. } in
            problems.iter().filter(|new| !self.recorded.iter().flatten().any(|old| old == *new))
        {
            match kind {
                ProblemKind::Missing | ProblemKind::Unavailable => tracing::warn!("{topic} {detail}"),
                ProblemKind::Halted | ProblemKind::Unwritable => tracing::error!("{topic} {detail}"),
            }
        }
        let replace = "WITH cleared AS (DELETE FROM sync.topic_problems)
                       INSERT INTO sync.topic_problems SELECT * FROM unnest($1::text[], $2::text[], $3::text[])";
        let (topics, kinds) =
            (array(&problems, |problem| &problem.topic), array(&problems, |problem| problem.kind.as_str()));
        self.session.execute(replace, &[&topics, &kinds, &array(&problems, |problem| &problem.detail)]).await?;
        self.recorded = Some(problems);
        Ok(())
    }

    fn show_progress(&mut self) {
        let (Some(topics), committed) = (&self.topics, self.committed.borrow()) else { return };
        let unread = topics.surveys.borrow().unread(&committed.checkpoints);
        if !committed.is_loaded || committed.is_paused || unread < BACKLOG_WORTH_SHOWING {
            self.progress = None;
            return;
        }
        let (progress, most) = self.progress.get_or_insert_with(|| (Progress::new("catching up"), unread));
        *most = unread.max(*most);
        progress.update((*most - unread) as u64, *most as u64);
    }

    /// Whether the job has committed all that it can of what was there at the start.
    async fn has_caught_up(&mut self) -> Result<bool> {
        let queued = "SELECT EXISTS (SELECT FROM sync.inbox WHERE id <= $1)";
        if self.session.query_one(queued, &[&self.last_inbox_id]).await?.get(0) {
            return Ok(false);
        }
        let committed = self.committed.borrow();
        let (Some(topics), Some(goal)) = (&self.topics, &mut self.goal) else { return Ok(true) };
        // A topic that told no offsets at the start gets some time to do so.
        let latest = topics.surveys.borrow();
        let is_vague = |survey: &Survey| survey.problems().any(|problem| problem.kind == ProblemKind::Unavailable);
        if is_vague(goal) && !is_vague(&latest) {
            *goal = latest.clone();
        }
        if is_vague(goal) && latest.taken_at.to_utc() - goal.taken_at.to_utc() < PATIENCE_WITH_UNAVAILABLE_TOPICS {
            return Ok(false);
        }
        let halts = topics.halts.borrow();
        let is_stopped = |kind: &Kind| committed.is_paused && kind.domain() == Domain::Chessboard;
        let is_done = goal.topics.iter().filter(|(kind, _)| !is_stopped(kind)).all(|(_, topic)| {
            let is_halted =
                |partition| halts.iter().any(|halt| halt.topic == topic.name && halt.partition == Some(partition));
            topic.unread(&committed.checkpoints).all(|(partition, unread)| unread == 0 || is_halted(partition))
        });
        Ok(committed.is_loaded && is_done)
    }
}
