//! One term of the job: from forming the cluster until a service or a peer is lost, or the job is done.
//!
//! Nothing outlives a term. The next loads the stored state afresh, which also settles a commit whose
//! outcome was never learnt.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::FutureExt;
use futures_util::future::{OptionFuture, join_all};
use talent_sync_api::metrics::Metrics;
use talent_sync_clients::outage::is_outage;
use talent_sync_clients::postgres::{Claim, Database};
use talent_sync_sinks::relay::Relay;
use talent_sync_sinks::writer::Writer;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::goal::Goal;
use super::monitor::Monitor;
use super::standby;
use crate::cluster::link::Link;
use crate::cluster::{Cluster, Followers, Seat, first_lost};
use crate::job::member::{Member, Topics};
use crate::job::orders::{Order, Reply};
use crate::job::{Committed, End, Job, become_writer};
use crate::settings::Settings;
use crate::threads;

/// A process that is only to catch up gives up on a peer after this many failure timeouts.
const ABSENCES_TO_GIVE_UP: usize = 6;
/// One failure shows in several places at once. This is time for the one that names it best.
const DIAGNOSIS: Duration = Duration::from_millis(250);

/// What lasts from term to term.
pub struct Process {
    pub settings: Settings,
    pub database: Database,
    pub topics: Option<Topics>,
    pub metrics: Arc<Metrics>,
    pub committed: watch::Sender<Committed>,
    /// Set for `--until-caught-up`.
    pub goal: Option<Goal>,
    pub interrupt: CancellationToken,
}

impl Process {
    pub async fn serve_term(&mut self, cluster: &mut Cluster) -> Result<End> {
        let interrupt = self.interrupt.clone();
        if !cluster.is_leader() {
            return interrupt.run_until_cancelled(self.follow(cluster)).await.unwrap_or(Ok(End::Finished));
        }
        let Some(formed) = interrupt.run_until_cancelled(cluster.gather(self.on_absence())).await else {
            return Ok(End::Finished);
        };
        let (seat, mut followers) = formed?;
        let lost_peer = first_lost(&followers).map(|outage| Err(outage.into()));
        let end = unless(lost_peer, Box::pin(self.lead(seat, &mut followers))).await;
        let outcome = match &end {
            Ok(End::Finished) => Some(Ok(())),
            Err(error) if !is_outage(error) => Some(Err(format!("{error:#}"))),
            _ => None,
        };
        if let Some(outcome) = outcome.filter(|_| self.goal.is_some() && !interrupt.is_cancelled()) {
            followers.iter().for_each(|link| link.send(Order::Finish(outcome.clone())));
            join_all(followers.into_iter().map(Link::close)).await;
        }
        end
    }

    async fn follow(&self, cluster: &mut Cluster) -> Result<End> {
        let (seat, mut leader) = cluster.join(self.on_absence()).await?;
        let member = Member::start(seat, self.topics.clone(), self.settings.epoch_max_events)?;
        match member.serve(&mut leader).await {
            Ok(_) if self.goal.is_none() => Ok(End::StartAgain),
            Ok(outcome) => outcome.map(|()| End::Finished).map_err(|cause| anyhow!("process 0 failed: {cause}")),
            Err(error) => {
                // Process 0 hears of a lost peer by itself, and by its name.
                if let Ok(outage) = timeout(DIAGNOSIS, leader.broken()).await {
                    return Err(if is_outage(&error) { outage.into() } else { error });
                }
                leader.send(Reply::Failed(format!("{error:#}")));
                _ = timeout(DIAGNOSIS, leader.close()).await;
                Err(error)
            }
        }
    }

    /// Names missing peers in the log and, for `status` and the metrics, in Postgres.
    fn on_absence(&self) -> impl AsyncFnMut(&[String]) -> Result<()> + use<> {
        let (database, lasts, may_give_up) =
            (self.database.clone(), 2 * self.settings.failure_timeout, self.goal.is_some());
        let mut absences = 0;
        async move |absent| {
            absences += 1;
            let names = absent.join(", ");
            ensure!(!may_give_up || absences < ABSENCES_TO_GIVE_UP, "could not catch up: the cluster lacks {names}");
            tracing::warn!("the cluster is waiting for {names}");
            let (database, absent) = (database.clone(), absent.to_vec());
            tokio::spawn(async move {
                let note = "INSERT INTO sync.absent_peers SELECT unnest($1::text[]), now() + make_interval(secs => $2)
                            ON CONFLICT (peer) DO UPDATE SET believed_until = excluded.believed_until";
                database.connect().await?.execute(note, &[&absent, &lasts.as_secs_f64()]).await
            });
            Ok(())
        }
    }

    async fn lead(&mut self, seat: Seat, followers: &mut Followers) -> Result<End> {
        let interrupt = self.interrupt.clone();
        let Some(Some(mut writer)) = interrupt.run_until_cancelled(self.wait_to_write()).await.transpose()? else {
            return Ok(End::Finished);
        };
        let (database, workers) = (&self.database, seat.workers * seat.mesh.len());
        tracing::info!(%database, workers, "this process is the writer");
        if !followers.is_empty() {
            writer.session().run("DELETE FROM sync.absent_peers").await?;
        }
        unless(End::of_lease(&writer), Box::pin(self.write(&mut writer, seat, followers))).await
    }

    /// `None` if this process was only to catch up, and the writer has done that for it.
    async fn wait_to_write(&mut self) -> Result<Option<Writer>> {
        let is_standby = Notify::new();
        let on_standby = || {
            tracing::warn!("another process is the writer of this database; waiting as a standby");
            is_standby.notify_one();
        };
        let caught_up_elsewhere = async {
            is_standby.notified().await;
            let Some(goal) = &mut self.goal else { return std::future::pending().await };
            standby::caught_up_elsewhere(&self.database, goal).await?;
            tracing::info!("the other process has caught up");
            Ok(None)
        };
        tokio::select! {
            writer = become_writer(&self.settings, &self.database, Claim::Job, on_standby) => writer.map(Some),
            no_writer = caught_up_elsewhere => no_writer,
        }
    }

    async fn write(&mut self, writer: &mut Writer, seat: Seat, followers: &mut Followers) -> Result<End> {
        self.committed.send_modify(|committed| committed.is_loaded = false);
        let (halts, unwritable, job_is_done) =
            (watch::Sender::default(), watch::Sender::default(), CancellationToken::new());
        let (surveys, problems) =
            (self.topics.as_ref().map(|topics| topics.surveys.clone()), [halts.subscribe(), unwritable.subscribe()]);
        let mut monitor =
            Monitor::start(writer.lease().session().await?, surveys, self.committed.subscribe(), problems).await?;

        let (wake_relay, commits) = watch::channel(());
        let (relay_is_behind, is_relay_behind) = watch::channel(false);
        let mut relay = None;
        if let Some(Topics { kafka, .. }) = self.topics.clone() {
            let session = writer.lease().session().await?;
            relay = Some(threads::spawn("relay", async move || {
                Relay::new(session, kafka, unwritable, relay_is_behind).await?.run(commits).await
            }));
        }
        let relay = async { OptionFuture::from(relay).await.transpose().context("cannot publish the outbox") };
        // The relay ends when its sender does, once it has published what the job left.
        let mut committed = self.committed.subscribe();
        let wake_relay = job_is_done.clone().run_until_cancelled_owned(async move {
            while committed.changed().await.is_ok() {
                wake_relay.send_replace(());
            }
        });

        let finish = self.interrupt.child_token();
        let (settings, topics, metrics) = (&self.settings, self.topics.clone(), self.metrics.clone());
        let job = Job {
            settings,
            topics,
            metrics,
            committed: self.committed.clone(),
            halts,
            is_relay_behind,
            finish: finish.clone(),
        };
        // Only a job that has finished waits for the relay.
        let job = async {
            let _done = job_is_done.drop_guard();
            match Box::pin(job.run(writer, seat, followers)).await {
                Ok(End::Finished) => Ok(()),
                unfinished => Err(unfinished),
            }
        };
        let work = async { tokio::try_join!(job, relay.map(|relayed| relayed.map_err(Err)), wake_relay.map(Ok)) };
        tokio::select! {
            done = work => if let Err(unfinished) = done { return unfinished },
            Err(error) = monitor.run(self.goal.as_mut(), &finish) => return Err(error),
        }
        monitor.finish(self.goal.as_ref().filter(|_| !self.interrupt.is_cancelled())).await.map(|()| End::Finished)
    }
}

/// Does `work`, unless `loss` comes first. A loss also explains a failure of the work at that moment.
async fn unless(loss: impl Future<Output = Result<End>>, work: impl Future<Output = Result<End>>) -> Result<End> {
    let mut loss = std::pin::pin!(loss);
    tokio::select! {
        end = &mut loss => end,
        end = work => match end {
            Err(error) if is_outage(&error) => timeout(DIAGNOSIS, loss).await.unwrap_or(Err(error)),
            end => end,
        },
    }
}
