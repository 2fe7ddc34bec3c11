//! What `--until-caught-up` waits for: the records that Talent's topics held at the start.

use std::sync::Arc;

use anyhow::{Result, ensure};
use talent_sync_clients::kafka::{ProblemKind, TopicProblem};
use talent_sync_model::kind::{Domain, Kind};
use talent_sync_sources::survey::Survey;
use tokio::sync::watch;

use crate::job::Committed;

const PATIENCE_WITH_UNAVAILABLE_TOPICS: chrono::TimeDelta = chrono::TimeDelta::seconds(30);

/// Empty for a job without Kafka.
pub struct Goal(Option<Topics>);

struct Topics {
    at_start: Arc<Survey>,
    latest: watch::Receiver<Arc<Survey>>,
}

impl Goal {
    pub fn new(surveys: Option<watch::Receiver<Arc<Survey>>>) -> Self {
        Self(surveys.map(|latest| Topics { at_start: Arc::clone(&latest.clone().borrow()), latest }))
    }

    pub fn has_kafka(&self) -> bool {
        self.0.is_some()
    }

    /// Whether all is committed that can be. A pause or a halt holds the rest back for good.
    pub fn is_as_near_as_can_be(&mut self, committed: &Committed, problems: &[TopicProblem]) -> bool {
        let Some(Topics { at_start, latest }) = &mut self.0 else { return true };
        // A topic that told no offsets at the start gets some time to do so.
        let latest = latest.borrow();
        let is_vague = |survey: &Survey| survey.problems().any(|problem| problem.kind == ProblemKind::Unavailable);
        if is_vague(at_start) && !is_vague(&latest) {
            *at_start = latest.clone();
        }
        if is_vague(at_start)
            && latest.taken_at.to_utc() - at_start.taken_at.to_utc() < PATIENCE_WITH_UNAVAILABLE_TOPICS
        {
            return false;
        }
        let is_paused = |kind: Kind| committed.is_paused && kind.domain() == Domain::Chessboard;
        let is_done = at_start.topics.iter().filter(|(kind, _)| !is_paused(**kind)).all(|(_, topic)| {
            let halts =
                problems.iter().filter(|problem| problem.kind == ProblemKind::Halted && problem.topic == topic.name);
            let halts: Vec<_> = halts.map(|halt| halt.partition).collect();
            topic
                .unread(&committed.checkpoints)
                .all(|(partition, unread)| unread == 0 || halts.contains(&Some(partition)))
        });
        committed.is_loaded && is_done
    }

    /// Fails with what has kept the job from the goal.
    pub fn ensure_reached(&self, committed: &Committed, problems: &[TopicProblem]) -> Result<()> {
        let Some(Topics { at_start, .. }) = &self.0 else { return Ok(()) };
        let obstacles = problems.iter().filter(|problem| problem.kind != ProblemKind::Missing);
        let obstacles: Vec<_> = obstacles.map(|problem| format!("\n  {} {}", problem.topic, problem.detail)).collect();
        ensure!(obstacles.is_empty(), "could not catch up:{}", obstacles.concat());
        let unread = at_start.unread(&committed.checkpoints);
        ensure!(
            unread == 0,
            "could not catch up: {unread} records are unread, and the job is paused; see `talent-sync resume`"
        );
        Ok(())
    }
}
