//! Follows Talent's re-emit on the handbook's topics.
//!
//! Talent marks no end to it. It counts as over once the topics have stopped growing, and the job
//! has committed all that they hold.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use humantime::format_duration;
use talent_sync_api::status::Status;
use talent_sync_clients::kafka::ProblemKind;
use talent_sync_clients::postgres::Session;
use talent_sync_model::kind::Domain;
use talent_sync_sources::checkpoints;
use talent_sync_sources::survey::Surveyor;

const LOOK_EVERY: Duration = Duration::from_millis(250);
const PROGRESS_LINE_EVERY: Duration = Duration::from_secs(5);

/// The handbook's topics, and how far the job has committed them.
pub struct Topics<'a> {
    surveyor: Surveyor,
    session: &'a Session,
    /// These only rise, so a topic that cannot tell its offsets for a moment does not seem to shrink.
    ends: BTreeMap<(String, i32), i64>,
    grown_at: Instant,
    reported_at: Instant,
    started: Instant,
    timeout: Duration,
}

impl<'a> Topics<'a> {
    pub fn watch(surveyor: Surveyor, session: &'a Session, timeout: Duration) -> Self {
        let now = Instant::now();
        Self { surveyor, session, ends: BTreeMap::new(), grown_at: now, reported_at: now, started: now, timeout }
    }

    pub fn records(&self) -> i64 {
        self.ends.values().sum()
    }

    /// Waits until the topics have stood still for `quiet`, and are committed to their ends.
    pub async fn settle(&mut self, quiet: Duration) -> Result<()> {
        self.grown_at = Instant::now();
        loop {
            let looked_at = Instant::now();
            let obstacle = match self.look().await? {
                Some(obstacle) => obstacle,
                None if looked_at.saturating_duration_since(self.grown_at) >= quiet => return Ok(()),
                None => format!("the handbook's topics have not stood still for {}", format_duration(quiet)),
            };
            ensure!(self.pause(&obstacle).await, "{obstacle}, and --timeout has passed");
        }
    }

    /// Waits for another record. False if none comes in time.
    pub async fn grow(&mut self) -> Result<bool> {
        let records = self.records();
        while self.records() == records {
            if !self.pause("Talent has not re-emitted every type").await {
                return Ok(false);
            }
            self.look().await?;
        }
        Ok(true)
    }

    /// False once the time is up.
    async fn pause(&mut self, reason: &str) -> bool {
        if self.reported_at.elapsed() >= PROGRESS_LINE_EVERY {
            self.reported_at = Instant::now();
            tracing::info!("waiting, as {reason}");
        }
        tokio::time::sleep(LOOK_EVERY).await;
        self.started.elapsed() < self.timeout
    }

    /// Tells why not all is committed, if so.
    async fn look(&mut self) -> Result<Option<String>> {
        let (mut survey, records) = (self.surveyor.survey()?, self.records());
        survey.topics.retain(|kind, _| kind.domain() == Domain::Handbook);
        for topic in survey.topics.values() {
            for (&partition, extent) in &topic.partitions {
                let end = self.ends.entry((topic.name.clone(), partition)).or_default();
                *end = extent.end.max(*end);
            }
        }
        if self.records() > records {
            self.grown_at = Instant::now();
        }
        // A halted partition can end before its checkpoint, and so look read.
        let status = Status::read(self.session, Some(&survey)).await?;
        let mut problems = status.problems.iter().filter(|problem| problem.kind != ProblemKind::Missing.as_str());
        if let Some(problem) = problems.find(|problem| survey.topics.values().any(|topic| topic.name == problem.topic))
        {
            return Ok(Some(format!("{} {}", problem.topic, problem.detail)));
        }
        let unread = survey.unread(&checkpoints::load(self.session).await?);
        let job = if status.running { "the job is behind" } else { "no job is running" };
        Ok((unread > 0).then(|| format!("{job}, with {unread} handbook record(s) unread")))
    }
}
