//! `run`: serves HTTP throughout, and starts the job again after each outage.

mod goal;
mod monitor;
mod standby;
mod survey;
mod term;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use backon::{BackoffBuilder, ExponentialBuilder};
use clap::Args;
use futures_util::future::OptionFuture;
use talent_sync_api::http::Api;
use talent_sync_clients::kafka::Kafka;
use talent_sync_clients::outage::is_outage;
use talent_sync_sources::survey::Surveyor;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::goal::Goal;
use self::survey::Surveying;
use self::term::Process;
use crate::cluster::Cluster;
use crate::job::{Committed, End};
use crate::settings::Settings;
use crate::settings::cluster::ClusterSettings;
use crate::threads;

pub const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 8480);
const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(8);
const KAFKA_RETRY: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(3);

#[derive(Args, Default)]
pub struct Run {
    /// Exit once everything that was there at the start is committed and published
    #[arg(long, env = "TALENT_SYNC_UNTIL_CAUGHT_UP")]
    until_caught_up: bool,
    #[command(flatten)]
    cluster: ClusterSettings,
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
            result = Box::pin(self.serve(settings, listener, &interrupt)) => result,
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
        let mut cluster = Cluster::listen(&settings, &self.cluster).await?;
        let has_key = access.is_some();
        let api = Api::new(database.clone(), kafka.is_some(), access, settings.access.http_timeout);
        if let Some(listener) = listener {
            tracing::info!(address = %listener.local_addr()?, "serving /metrics, /health and the API");
            if !has_key {
                tracing::info!("no --jwks-url or other key: the console, resolve and the admin routes refuse everyone");
            }
            tokio::spawn(api.clone().serve(listener));
        }
        let committed = watch::Sender::default();
        let start = async {
            // A database that has never answered most likely has a wrong address, so that is no outage.
            database.connect().await?;
            let is_new = ride_out(async || {
                let session = settings.migrated_database().await?.connect().await?;
                Ok(Some(session.query_one("SELECT epoch = 0 FROM sync.writer", &[]).await?.get(0)))
            });
            let is_new = is_new.await?;
            api.is_migrated.send_replace(true);
            OptionFuture::from(kafka.map(|kafka| self.reach_kafka(kafka, is_new, &committed))).await.transpose()
        };
        let Some(surveying) = interrupt.run_until_cancelled(start).await.transpose()? else { return Ok(()) };
        let topics = surveying.as_ref().map(|surveying| surveying.topics.clone());
        match &topics {
            Some(topics) => _ = api.surveys.set(topics.surveys.clone()),
            None => tracing::warn!("no --brokers: serving PIN's changes and commands only; events wait in the outbox"),
        }

        let goal = self.until_caught_up.then(|| Goal::new(topics.as_ref().map(|topics| topics.surveys.clone())));
        let (metrics, interrupt) = (Arc::clone(&api.metrics), interrupt.clone());
        let mut process = Process { settings, database, topics, metrics, committed, goal, interrupt };
        let result =
            ride_out(async || Ok(matches!(process.serve_term(&mut cluster).await?, End::Finished).then_some(()))).await;
        OptionFuture::from(surveying.map(Surveying::finish)).await;
        result
    }

    /// Waits for Kafka, so that a restart during an outage keeps lookup and resolve up. Meanwhile
    /// the writer's place stays free for a process that can reach it.
    async fn reach_kafka(&self, kafka: Kafka, is_new: bool, committed: &watch::Sender<Committed>) -> Result<Surveying> {
        // No waiting mends a setting that librdkafka refuses.
        drop(Surveyor::new(&kafka)?);
        let mut has_warned = false;
        loop {
            match Surveying::start(kafka.clone(), committed.subscribe()).await {
                Ok(surveying) => return Ok(surveying),
                // On a new database there is nothing to serve, and the likely cause is a wrong address.
                Err(error) if is_new || self.until_caught_up => return Err(error),
                Err(error) if !std::mem::replace(&mut has_warned, true) => {
                    tracing::warn!("{error:#}; serving HTTP only, and trying again")
                }
                Err(_) => {}
            }
            tokio::time::sleep(KAFKA_RETRY).await;
        }
    }
}

/// Repeats `attempt` until it gives a value, or fails for anything but an outage.
async fn ride_out<T>(mut attempt: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    let backoff = ExponentialBuilder::new()
        .with_min_delay(LONGEST_BACKOFF / 64)
        .with_max_delay(LONGEST_BACKOFF)
        .without_max_times();
    let (mut delays, mut last_warning) = (backoff.build(), String::new());
    loop {
        let started = Instant::now();
        match attempt().await {
            Ok(Some(value)) => return Ok(value),
            Ok(None) => {}
            Err(error) if is_outage(&error) => {
                if started.elapsed() > LONGEST_BACKOFF {
                    (delays, last_warning) = (backoff.build(), String::new());
                }
                if std::mem::replace(&mut last_warning, format!("{error:#}")) != last_warning {
                    tracing::warn!("{last_warning}; starting again");
                }
                tokio::time::sleep(delays.next().unwrap_or(LONGEST_BACKOFF)).await;
            }
            Err(error) => return Err(error),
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
