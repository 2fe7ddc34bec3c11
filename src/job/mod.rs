//! The writer's loop.
//!
//! ```text
//! feed ─ engine: decode, dataflow, encode ─ lock rows ─ engine: PIN's changes ─ commit
//!                                                          feed ─ engine ... (the next epoch)
//! ```
//!
//! Under load, the workers compute the next epoch while Postgres writes one, and the readers fill a third.
//! The engine gives its orders to a member in each process, and each member has a crew of workers.

mod computed;
pub mod crew;
mod engine;
mod feed;
pub mod member;
pub mod orders;
mod pace;
mod report;
mod wire;
mod worker;

use std::sync::Arc;

use anyhow::Result;
use talent_sync_api::metrics::Metrics;
use talent_sync_clients::kafka::TopicProblem;
use talent_sync_clients::postgres::{Claim, Database, Lease, Loss};
use talent_sync_model::checkpoint::Checkpoints;
use talent_sync_sinks::writer::{Begun, Writer};
use talent_sync_sources::inbox::Inbox;
use talent_sync_sources::{checkpoints, stored};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::computed::Computed;
use self::engine::Engine;
use self::feed::Feed;
use self::member::{Member, Topics};
use self::pace::Pace;
use self::report::Reporter;
use crate::cluster::link::Link;
use crate::cluster::{Followers, Seat};
use crate::replay::repair::upgrade;
use crate::settings::Settings;
use crate::terminal::Progress;

/// An epoch that is computed during a commit makes what comes meanwhile wait for one more. That only
/// pays while the job is behind.
const OVERLAP_MIN_RECORDS: i32 = 200;

/// How far the job has come. It changes after each commit.
#[derive(Clone, Default)]
pub struct Committed {
    /// False until the stored state is loaded and the readers have started.
    pub is_loaded: bool,
    pub is_paused: bool,
    pub checkpoints: Checkpoints,
}

pub struct Job<'a> {
    pub settings: &'a Settings,
    pub topics: Option<Topics>,
    pub metrics: Arc<Metrics>,
    pub committed: watch::Sender<Committed>,
    pub halts: watch::Sender<Vec<TopicProblem>>,
    /// Whether the relay has more to publish than one more epoch should queue behind.
    pub is_relay_behind: watch::Receiver<bool>,
    /// Ends the job after one last commit.
    pub finish: CancellationToken,
}

/// Waits for the writer's place. Calls `on_standby` once if another process has it.
pub async fn become_writer(
    settings: &Settings,
    database: &Database,
    claim: Claim,
    on_standby: impl FnOnce(),
) -> Result<Writer> {
    let lease = Lease::acquire(database, claim, settings.failure_timeout, on_standby).await?;
    Writer::new(lease, settings.wait_deadline).await
}

/// Takes the writer's place from any job that has it. That job comes back when the writer is dropped.
pub async fn seize(settings: &Settings, database: &Database) -> Result<Writer> {
    let on_standby = || tracing::info!("asking the running job to step aside");
    become_writer(settings, database, Claim::Urgent, on_standby).await
}

pub enum End {
    Finished,
    /// The dataflow no longer matches the database. Drop the writer, and start anew.
    StartAgain,
}

impl End {
    /// Completes if the writer loses its place.
    pub fn of_lease(writer: &Writer) -> impl Future<Output = Result<Self>> + use<> {
        let lost = writer.lease().lost();
        async move {
            match lost.await {
                Loss::Outage(outage) => Err(outage.into()),
                Loss::SteppedAside => {
                    tracing::info!("stepping aside for another writer");
                    Ok(Self::StartAgain)
                }
            }
        }
    }
}

impl Job<'_> {
    /// Loads the stored state, and commits epochs from there.
    pub async fn run(self, writer: &mut Writer, seat: Seat, followers: &mut Followers) -> Result<End> {
        Box::pin(upgrade(writer, self.settings.workers())).await?;
        let (mut to_own, mut from_leader) = Link::pair();
        let own = Member::start(seat, self.topics.clone(), self.settings.epoch_max_events)?;
        let lead = async {
            let (mut feed, mut engine) = self.load(writer, [&mut to_own].into_iter().chain(followers)).await?;
            Box::pin(self.commit_epochs(writer, &mut feed, &mut engine)).await
        };
        tokio::select! {
            end = lead => end,
            Err(error) = own.serve(&mut from_leader) => Err(error),
        }
    }

    async fn load<'l>(
        &self,
        writer: &Writer,
        links: impl Iterator<Item = &'l mut Link<orders::Order, orders::Reply>>,
    ) -> Result<(Feed, Engine<'l>)> {
        let session = writer.session();
        let (checkpoints, is_paused) = (checkpoints::load(session).await?, stored::is_paused(session).await?);
        let inbox = Inbox::listen(writer.lease().session().await?).await?;
        let mut engine = Engine::start(links, &checkpoints, self.halts.clone(), writer.next_version());

        let (mut progress, mut loaded) = (Progress::new("loading the stored state"), 0);
        let entities = stored::estimated_entities(session).await?;
        let restore = async |inputs: Vec<_>| {
            loaded += inputs.len() as u64;
            progress.update(loaded, entities);
            engine.restore(inputs).await
        };
        stored::load(session, restore).await?;
        engine.settle().await?;
        self.committed.send_replace(Committed { is_loaded: true, is_paused, checkpoints: checkpoints.clone() });

        let surveys = self.topics.as_ref().map(|topics| topics.surveys.clone());
        let pace = Pace::new(surveys.as_ref().map(|_| self.settings.live_lag), self.settings.epoch_max_events as usize);
        let (is_relay_behind, finish) = (self.is_relay_behind.clone(), self.finish.clone());
        Ok((Feed::new(inbox, surveys, pace, is_relay_behind, checkpoints, is_paused, finish), engine))
    }

    async fn commit_epochs(&self, writer: &mut Writer, feed: &mut Feed, engine: &mut Engine<'_>) -> Result<End> {
        let mut reporter = Reporter::new(self.metrics.clone());
        let mut next = feed.next(engine).await?;
        while let Some(mut computed) = next {
            let Begun::Locked { pin_changes, back_offs } = writer.begin(&computed.epoch).await? else {
                tracing::info!("PIN took the id of a developer that was being applied; reloading the stored state");
                return Ok(End::StartAgain);
            };
            self.metrics.lock_back_offs.inc_by(back_offs);
            engine.amend(&mut computed, pin_changes).await?;
            let is_busy = computed.epoch.log.values().map(|chunk| chunk.records).sum::<i32>() >= OVERLAP_MIN_RECORDS;
            let commit = self.commit(writer, computed, &mut reporter);
            next = if is_busy {
                tokio::try_join!(commit, feed.next(engine))?.1
            } else {
                commit.await?;
                feed.next(engine).await?
            };
        }
        Ok(End::Finished)
    }

    async fn commit(
        &self,
        writer: &mut Writer,
        Computed { epoch, facts }: Computed,
        reporter: &mut Reporter,
    ) -> Result<()> {
        if epoch.is_empty() {
            return writer.roll_back().await;
        }
        let (checkpoints, is_paused) = (epoch.checkpoints.clone(), epoch.is_paused);
        let announcements = writer.commit(epoch).await?;
        reporter.committed(facts, &announcements);
        self.committed.send_modify(|committed| {
            committed.checkpoints.extend(checkpoints);
            committed.is_paused = is_paused.unwrap_or(committed.is_paused);
        });
        Ok(())
    }
}
