//! `run`

mod monitor;
mod standby;
mod survey;

use std::net::{Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use futures_util::future::OptionFuture;
use talent_sync_api::http::Api;
use talent_sync_clients::kafka::Kafka;
use talent_sync_clients::postgres::Database;
use talent_sync_sinks::relay::Relay;
use talent_sync_sinks::writer::Writer;
use talent_sync_sources::survey::{Survey, Surveyor};
use tokio::net::TcpListener;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use self::monitor::Monitor;
use self::survey::Surveying;
use crate::job::{Committed, Job, become_writer};
use crate::settings::Settings;
use crate::threads;

const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 8480);
const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(8);
const KAFKA_RETRY: Duration = Duration::from_secs(1);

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
        let (database, kafka, access) = (settings.database()?, settings.kafka()?, settings.access.access().await?);
        let has_key = access.is_some();
        let api = Api::new(database, kafka.is_some(), access, settings.access.http_timeout);
        if let Some(listener) = listener {
            tracing::info!(address = %listener.local_addr()?, "serving /metrics, /health and the API");
            if !has_key {
                tracing::info!("no --jwks-url or other key: resolve and the admin routes refuse everyone");
            }
            tokio::spawn(api.clone().serve(listener));
        }
        let committed = watch::Sender::default();
        let start = async {
            let database = settings.migrated_database().await?;
            api.is_migrated.send_replace(true);
            let surveying = OptionFuture::from(kafka.map(|kafka| self.reach_kafka(kafka, &database, &committed)));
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

    /// Waits for Kafka, so that a restart during an outage keeps lookup and resolve up. Meanwhile
    /// the writer's place stays free for a process that can reach it.
    async fn reach_kafka(
        &self,
        kafka: Kafka,
        database: &Database,
        committed: &watch::Sender<Committed>,
    ) -> Result<Surveying> {
        // No waiting mends a setting that librdkafka refuses.
        drop(Surveyor::new(&kafka)?);
        // On a new database there is nothing to serve, and the likely cause is a wrong address.
        let is_new = database.connect().await?.query_one("SELECT epoch = 0 FROM sync.writer", &[]).await?.get(0);
        let mut has_warned = false;
        loop {
            match Surveying::start(kafka.clone(), committed.subscribe()).await {
                Ok(surveying) => return Ok(surveying),
                Err(error) if is_new || self.until_caught_up => return Err(error),
                Err(error) if !std::mem::replace(&mut has_warned, true) => {
                    tracing::warn!("{error:#}; serving HTTP only, and trying again")
                }
                Err(_) => {}
            }
            tokio::time::sleep(KAFKA_RETRY).await;
        }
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
            tracing::warn!("running without /metrics, /health and the API: {error:#}");
            Ok(None)
        }
        bound => bound.map(Some),
    }
}
