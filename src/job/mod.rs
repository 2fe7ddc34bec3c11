//! The writer's loop.
//!
//! ```text
//! feed ─ engine: decode, dataflow, encode ─ lock rows ─ engine: PIN's changes ─ commit
//!                                                          feed ─ engine ... (the next epoch)
//! ```
//!
//! While Postgres writes one epoch, the workers compute the next, and the readers fill a third.

mod engine;
mod feed;
mod report;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::future::{pending, try_join_all};
use talent_sync_api::metrics::Metrics;
use talent_sync_clients::kafka::{Kafka, TopicProblem};
use talent_sync_clients::postgres::Database;
use talent_sync_model::checkpoint::Checkpoints;
use talent_sync_model::kind::Kind;
use talent_sync_sinks::writer::{Begun, Writer};
use talent_sync_sources::inbox::Inbox;
use talent_sync_sources::intake::Intake;
use talent_sync_sources::reader::Reader;
use talent_sync_sources::survey::Survey;
use talent_sync_sources::{checkpoints, stored};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::engine::{Computed, Engine};
use self::feed::Feed;
use self::report::Reporter;
use crate::settings::Settings;
use crate::terminal::Progress;
use crate::threads;

/// Talent's topics, for a job that reads them.
#[derive(Clone)]
pub struct Topics {
    pub kafka: Kafka,
    pub surveys: watch::Receiver<Arc<Survey>>,
    pub halts: watch::Sender<Vec<TopicProblem>>,
}

/// How far the job has come. It changes after each commit.
#[derive(Default)]
pub struct Committed {
    /// False until the stored state is loaded and the readers have started.
    pub is_loaded: bool,
    pub is_paused: bool,
    pub checkpoints: Checkpoints,
}

pub struct Job {
    pub settings: Settings,
    pub database: Database,
    pub topics: Option<Topics>,
    pub metrics: Arc<Metrics>,
    pub committed: watch::Sender<Committed>,
    /// Ends the job after one last commit.
    pub finish: CancellationToken,
}

/// Waits for the writer's place. Calls `on_standby` once if another process has it.
pub async fn become_writer(settings: &Settings, database: &Database, on_standby: impl FnOnce()) -> Result<Writer> {
    let (mut session, mut on_standby) = (database.connect().await?, Some(on_standby));
    loop {
        match Writer::try_acquire(session, settings.wait_deadline).await? {
            Ok(writer) => return Ok(writer),
            Err(refused) => session = refused,
        }
        on_standby.take().into_iter().for_each(|on_standby| on_standby());
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

enum End {
    Finished,
    StartAgain,
}

impl Job {
    /// Gives the writer back, so that its place stays taken while the relay finishes.
    pub async fn run(self, mut writer: Writer) -> Result<Writer> {
        let lost = writer.session().closed();
        let mut reporter = Reporter::new(self.metrics.clone());
        let work = async {
            while let End::StartAgain = self.start(&mut writer, &mut reporter).await? {
                tracing::info!("PIN took the id of a developer that was being applied; reloading the stored state");
            }
            Ok(())
        };
        let result = tokio::select! {
            biased;
            result = work => result,
            () = lost => Err(anyhow!("lost the connection to Postgres at {}", self.database)),
        };
        reporter.summarize();
        result.map(|()| writer)
    }

    /// Loads the stored state, and commits epochs from there.
    async fn start(&self, writer: &mut Writer, reporter: &mut Reporter) -> Result<End> {
        let session = writer.session();
        let (checkpoints, is_paused) = (checkpoints::load(session).await?, stored::is_paused(session).await?);
        let intake = Arc::new(Intake::new(self.settings.epoch_max_events as usize));
        let surveys = self.topics.as_ref().map(|topics| topics.surveys.clone());
        let inbox = Inbox::listen(&self.database).await?;
        let mut feed = Feed::new(intake.clone(), inbox, surveys, checkpoints.clone(), is_paused, self.finish.clone());
        let starting = watch::Sender::new(());
        let readers = self.start_readers(&checkpoints, &intake, &starting)?;

        let mut engine = Engine::start(self.settings.workers(), writer.next_version())?;
        let (mut progress, mut loaded) = (Progress::new("loading the stored state"), 0);
        let entities = stored::estimated_entities(session).await?;
        let restore = async |inputs: Vec<_>| {
            loaded += inputs.len() as u64;
            progress.update(loaded, entities);
            engine.restore(inputs).await
        };
        stored::load(session, restore).await?;
        drop(progress);
        // Until then a halted partition could pass for one that is caught up.
        starting.closed().await;
        self.committed.send_replace(Committed { is_loaded: true, is_paused, checkpoints });

        tokio::select! {
            end = self.commit_epochs(writer, &mut feed, &mut engine, reporter) => end,
            error = readers => Err(error),
        }
    }

    async fn commit_epochs(
        &self,
        writer: &mut Writer,
        feed: &mut Feed,
        engine: &mut Engine,
        reporter: &mut Reporter,
    ) -> Result<End> {
        let mut next = compute_next(feed, engine).await?;
        while let Some(mut computed) = next {
            let Begun::Locked { pin_changes, back_offs } = writer.begin(&computed.epoch).await? else {
                return Ok(End::StartAgain);
            };
            self.metrics.lock_back_offs.inc_by(back_offs);
            engine.amend(&mut computed, pin_changes).await?;
            ((), next) = tokio::try_join!(self.commit(writer, computed, reporter), compute_next(feed, engine))?;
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

    /// The future completes only if a reader fails. They stop when the feed is dropped.
    fn start_readers(
        &self,
        checkpoints: &Checkpoints,
        intake: &Arc<Intake>,
        starting: &watch::Sender<()>,
    ) -> Result<impl Future<Output = anyhow::Error> + use<>> {
        let mut readers = Vec::new();
        if let Some(Topics { kafka, surveys, halts }) = &self.topics {
            halts.send_replace(Vec::new());
            for kind in Kind::with_topics() {
                let (reader, surveys) =
                    (Reader::new(kafka, kind, checkpoints, intake.clone(), halts.clone())?, surveys.clone());
                let starting = starting.subscribe();
                readers.push(threads::spawn("reader", async move || reader.run(surveys, starting)));
            }
        }
        Ok(async {
            match try_join_all(readers).await {
                Ok(_) => pending().await,
                Err(error) => error,
            }
        })
    }
}

async fn compute_next(feed: &mut Feed, engine: &mut Engine) -> Result<Option<Computed>> {
    let Some(batch) = feed.next().await? else { return Ok(None) };
    let computed = engine.compute(batch).await?;
    if let Some(is_paused) = computed.epoch.is_paused {
        tracing::info!("an operator {} the chessboard topics", if is_paused { "paused" } else { "resumed" });
        feed.set_paused(is_paused);
    }
    Ok(Some(computed))
}
