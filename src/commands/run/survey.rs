//! The thread that surveys Talent's topics for `run`, and mirrors the checkpoints to the consumer group.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use talent_sync_clients::kafka::{Kafka, REQUEST_TIMEOUT};
use talent_sync_model::checkpoint::Checkpoints;
use talent_sync_sources::survey::{Survey, Surveyor};
use tokio::sync::watch;

use crate::job::Committed;
use crate::job::member::Topics;
use crate::threads;

const SURVEY_EVERY: Duration = Duration::from_secs(1);

pub struct Surveying {
    pub topics: Topics,
    stop: mpsc::Sender<()>,
    stopped: BoxFuture<'static, Result<()>>,
}

impl Surveying {
    /// Fails if Kafka cannot be reached now. Later outages are only logged.
    pub async fn start(kafka: Kafka, committed: watch::Receiver<Committed>) -> Result<Self> {
        let surveyor = Surveyor::new(&kafka)?;
        let (first, surveyor) = threads::spawn("survey", async move || Ok((surveyor.survey()?, surveyor))).await?;
        let ((latest, surveys), (stop, stopping)) = (watch::channel(Arc::new(first)), mpsc::channel());
        let stopped = threads::spawn("survey", async move || {
            keep_surveying(&surveyor, &latest, &committed, &stopping);
            Ok(())
        });
        Ok(Self { topics: Topics { kafka, surveys }, stop, stopped: stopped.boxed() })
    }

    /// Gives the last checkpoints a moment to reach the consumer group.
    pub async fn finish(self) {
        drop(self.stop);
        _ = tokio::time::timeout(REQUEST_TIMEOUT, self.stopped).await;
    }
}

fn keep_surveying(
    surveyor: &Surveyor,
    latest: &watch::Sender<Arc<Survey>>,
    committed: &watch::Receiver<Committed>,
    stopping: &mpsc::Receiver<()>,
) {
    let (mut is_up, mut mirrored) = (true, Checkpoints::new());
    loop {
        let is_last = stopping.recv_timeout(SURVEY_EVERY) == Err(mpsc::RecvTimeoutError::Disconnected);
        match surveyor.survey() {
            Ok(survey) => {
                if !std::mem::replace(&mut is_up, true) {
                    tracing::info!("Kafka answers again");
                }
                let (survey, checkpoints) = (Arc::new(survey), committed.borrow().checkpoints.clone());
                latest.send_replace(survey.clone());
                if checkpoints != mirrored {
                    match surveyor.mirror(&survey, &checkpoints) {
                        Ok(()) => mirrored = checkpoints,
                        Err(error) => tracing::debug!(%error, "cannot mirror the checkpoints to the consumer group"),
                    }
                }
            }
            Err(error) if std::mem::replace(&mut is_up, false) => tracing::warn!("{error:#}; trying again"),
            Err(_) => {}
        }
        if is_last {
            return;
        }
    }
}
