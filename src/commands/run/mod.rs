//! `run`

mod monitor;
mod standby;
mod survey;

use std::net::{Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use futures_util::future::OptionFuture;
use talent_sync_api::http::Api;
use talent_sync_clients::postgres::Database;
use talent_sync_sinks::relay::Relay;
use talent_sync_sinks::writer::Writer;
use talent_sync_sources::survey::Survey;
use tokio::net::TcpListener;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use self::monitor::Monitor;
use self::survey::Surveying;
use crate::job::{Job, become_writer};
use crate::settings::Settings;
use crate::threads;

const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 8480);
const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(8);

#[derive(Args)]
pub struct Run {
    /// Exit once everything that was there at the start is committed and published
    #[arg(long, env = "TALENT_SYNC_UNTIL_CAUGHT_UP")]
    pub until_caught_up: bool,
}

impl Run {
    pub async fn run(self, settings: Settings) -> Result<()> {
        let interrupt = threads::interruption()?;
        let listener = listen(&settings).await?;
        self.run_until(settings, listener, interrupt).await
    }

    pub async fn run_until(
        self,
        settings: Settings,
        listener: Option<TcpListener>,
        interrupt: CancellationToken,
    ) -> Result<()> {
        let out_of_time = async {
            interrupt.cancelled().await;
            tokio::time::sleep(SHUTDOWN_DEADLINE).await;
        };
        tokio::select! {
            result = self.serve(settings, listener, &interrupt) => result,
            () = out_of_time => {
                tracing::warn!("stopping without waiting longer; the next start does what is not committed or published");
                Ok(())
            }
        }
    }

    async fn serve(
        self,
        settings: Settings,
        listener: Option<TcpListener>,
        interrupt: &CancellationToken,
    ) -> Result<()> {
        let api = Api::new(settings.database()?);
        if let Some(listener) = listener {
            tracing::info!(address = %listener.local_addr()?, "serving /metrics and /health");
            tokio::spawn(api.clone().serve(listener));
        }
        let committed = watch::Sender::default();
        let start = async {
            let database = settings.migrated_database().await?;
            api.is_migrated.store(true, Ordering::Relaxed);
            let surveying =
                OptionFuture::from(settings.kafka()?.map(|kafka| Surveying::start(kafka, committed.subscribe())));
            let surveying = surveying.await.transpose()?;
            match &surveying {
                Some(surveying) => _ = api.surveys.set(surveying.topics.surveys.clone()),
                None => {
                    tracing::warn!("no --brokers: serving PIN's changes and commands only; events wait in the outbox")
                }
            }
            let goal = surveying.as_ref().map(|surveying| surveying.topics.surveys.borrow().clone());
            anyhow::Ok((self.wait_to_write(&settings, &database, goal).await?, database, surveying))
        };
        let Some((Some(writer), database, surveying)) = interrupt.run_until_cancelled(start).await.transpose()? else {
            return Ok(());
        };
        tracing::info!(%database, workers = settings.workers(), "this process is the writer");

        let (unwritable, topics) =
            (watch::Sender::default(), surveying.as_ref().map(|surveying| surveying.topics.clone()));
        let mut monitor =
            Monitor::start(&database, topics.clone(), committed.subscribe(), unwritable.subscribe()).await?;
        let relay = OptionFuture::from(topics.as_ref().map(|topics| {
            let (database, kafka, commits) = (database.clone(), topics.kafka.clone(), committed.subscribe());
            threads::spawn("relay", async move || Relay::new(&database, kafka, unwritable).await?.run(commits).await)
        }));
        let relay = async { relay.await.transpose().context("cannot publish the outbox") };

        // The relay ends once the job has, and has published what it left.
        let finish = interrupt.child_token();
        let job =
            Job { settings, database, topics, metrics: Arc::clone(&api.metrics), committed, finish: finish.clone() };
        let work = pin!(async { tokio::try_join!(job.run(writer), relay) });
        let _writer = tokio::select! {
            done = work => done?.0,
            Err(error) = monitor.run(self.until_caught_up.then_some(&finish)) => return Err(error),
        };
        OptionFuture::from(surveying.map(Surveying::finish)).await;
        monitor.finish(self.until_caught_up && !interrupt.is_cancelled()).await
    }

    /// `None` if this process was only to catch up, and the writer has done that for it.
    async fn wait_to_write(
        &self,
        settings: &Settings,
        database: &Database,
        goal: Option<Arc<Survey>>,
    ) -> Result<Option<Writer>> {
        let is_standby = Notify::new();
        let on_standby = || {
            tracing::warn!("another process is the writer of this database; waiting as a standby");
            is_standby.notify_one();
        };
        let caught_up_elsewhere = async {
            is_standby.notified().await;
            standby::caught_up_elsewhere(database, goal.as_deref()).await?;
            tracing::info!("the other process has caught up");
            Ok(None)
        };
        tokio::select! {
            writer = become_writer(settings, database, on_standby) => writer.map(Some),
            no_writer = caught_up_elsewhere, if self.until_caught_up => no_writer,
        }
    }
}

/// Two jobs on one host, or a job and the demo, should both start, so only an address that the
/// user chose must be free.
pub async fn listen(settings: &Settings) -> Result<Option<TcpListener>> {
    let address = settings.listen.unwrap_or(DEFAULT_LISTEN);
    let bound = TcpListener::bind(address).await;
    match bound.with_context(|| format!("cannot listen on {address}; change --listen (TALENT_SYNC_LISTEN)")) {
        Err(error) if settings.listen.is_none() => {
            tracing::warn!("running without /metrics and /health: {error:#}");
            Ok(None)
        }
        bound => bound.map(Some),
    }
}
