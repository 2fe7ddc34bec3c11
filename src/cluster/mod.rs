//! How the processes of a cluster find each other.
//!
//! Process 0 leads. Each other process calls it, and once all have, it tells them to form: they
//! connect each to each, and hand those sockets to timely. When any of them is lost, all drop the
//! dataflow and begin here again. A job of one process is a cluster that has nobody to wait for.

mod handshake;
pub mod link;
mod sockets;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use talent_sync_clients::outage::Outage;
use tokio::time::{Instant, interval_at};

use self::handshake::Terms;
use self::link::Link;
use self::sockets::Sockets;
use crate::job::orders::{Order, Reply};
use crate::settings::Settings;
use crate::settings::cluster::ClusterSettings;

const CALL_AGAIN: Duration = Duration::from_millis(100);

/// One process's place in a dataflow.
pub struct Seat {
    pub process: usize,
    /// The same in every process.
    pub workers: usize,
    /// By process, with none for this one.
    pub mesh: Vec<Option<std::net::TcpStream>>,
}

impl Seat {
    pub fn alone(workers: usize) -> Self {
        Self { process: 0, workers, mesh: vec![None] }
    }
}

/// The leader's links to the other processes, in their order.
pub type Followers = Vec<Link<Order, Reply>>;

pub struct Cluster {
    sockets: Option<Sockets>,
    workers: usize,
}

impl Cluster {
    pub async fn listen(settings: &Settings, cluster: &ClusterSettings) -> Result<Self> {
        let workers = settings.workers();
        let Some(peers) = cluster.peers()? else { return Ok(Self { sockets: None, workers }) };
        let terms = Terms {
            build: handshake::build()?,
            processes: peers.addresses.len(),
            topic_prefix: settings.topic_prefix.clone(),
            has_brokers: settings.kafka()?.is_some(),
            failure_timeout: settings.failure_timeout,
        };
        Ok(Self {
            sockets: Some(Sockets::listen(peers, cluster.peer_listen, terms, settings.failure_timeout).await?),
            workers,
        })
    }

    pub fn is_leader(&self) -> bool {
        self.sockets.as_ref().is_none_or(|sockets| sockets.peers.process == 0)
    }

    /// As the leader. Tells `on_absence` who is missing, once in each failure timeout.
    pub async fn gather(
        &mut self,
        mut on_absence: impl AsyncFnMut(&[String]) -> Result<()>,
    ) -> Result<(Seat, Followers)> {
        let Some(sockets) = &mut self.sockets else { return Ok((Seat::alone(self.workers), Vec::new())) };
        let (processes, patience) = (sockets.peers.addresses.len(), sockets.patience);
        let mut links: BTreeMap<usize, Link<Order, Reply>> = BTreeMap::new();
        let mut deadlines = interval_at(Instant::now() + patience, patience);
        while links.len() < processes - 1 {
            let broken = links.iter().map(|(&process, link)| {
                let broken = link.broken();
                async move { (process, broken.await) }
            });
            let mut broken: FuturesUnordered<_> = broken.collect();
            tokio::select! {
                (hello, stream) = sockets.next_caller() => if hello.formation.is_none() {
                    links.insert(hello.process, Link::over(stream, sockets.name(hello.process), patience));
                },
                Some((process, _)) = broken.next() => drop(links.remove(&process)),
                _ = deadlines.tick() => {
                    let absent = (1..processes).filter(|process| !links.contains_key(process));
                    let absent: Vec<_> = absent.map(|process| sockets.name(process)).collect();
                    links.values().for_each(|link| link.send(Order::Wait(absent.clone())));
                    on_absence(&absent).await?;
                }
            }
        }
        let (formation, workers) = (chrono::Utc::now().timestamp_micros() as u64, self.workers);
        let followers: Followers = links.into_values().collect();
        followers.iter().for_each(|link| link.send(Order::Form { formation, workers }));
        let mesh = tokio::select! {
            mesh = sockets.mesh(formation) => mesh?,
            outage = first_lost(&followers) => return Err(outage.into()),
        };
        tracing::info!(processes, workers_each = workers, "the cluster has formed");
        Ok((Seat { process: 0, workers, mesh }, followers))
    }

    /// As any other process.
    pub async fn join(
        &mut self,
        mut on_absence: impl AsyncFnMut(&[String]) -> Result<()>,
    ) -> Result<(Seat, Link<Reply, Order>)> {
        let sockets = self.sockets.as_mut().expect("a follower has peers");
        let mut deadline = Instant::now() + sockets.patience;
        let mut link = loop {
            match sockets.call(0, None).await {
                Ok(stream) => break Link::over(stream, sockets.name(0), sockets.patience),
                Err(error) if Instant::now() >= deadline => {
                    deadline = Instant::now() + sockets.patience;
                    tracing::warn!("{error:#}");
                    on_absence(&[sockets.name(0)]).await?;
                }
                Err(_) => tokio::time::sleep(CALL_AGAIN).await,
            }
        };
        loop {
            match link.receive().await? {
                Order::Wait(absent) => on_absence(&absent).await?,
                Order::Form { formation, workers } => {
                    let mesh = tokio::select! {
                        mesh = sockets.mesh(formation) => mesh?,
                        outage = link.broken() => return Err(outage.into()),
                    };
                    tracing::info!(processes = mesh.len(), workers_each = workers, "the cluster has formed");
                    return Ok((Seat { process: sockets.peers.process, workers, mesh }, link));
                }
                _ => unreachable!("the leader gives no work before the cluster has formed"),
            }
        }
    }
}

/// Never completes if there are no followers.
pub fn first_lost(followers: &Followers) -> impl Future<Output = Outage> + use<> {
    let mut broken: FuturesUnordered<_> = followers.iter().map(Link::broken).collect();
    async move { if let Some(outage) = broken.next().await { outage } else { std::future::pending().await } }
}
