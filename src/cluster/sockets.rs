//! Connections to peers that have passed the handshake.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use governor::{Quota, RateLimiter};
use socket2::{SockRef, TcpKeepalive};
use talent_sync_clients::outage::Outage;
use tokio::net::{TcpListener, TcpStream, lookup_host};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::handshake::{Credentials, Hello, Terms};
use crate::settings::cluster::Peers;

const MAX_HANDSHAKES: usize = 256;

pub struct Sockets {
    pub peers: Peers,
    pub patience: Duration,
    credentials: Arc<Credentials>,
    callers: mpsc::Receiver<(Hello, TcpStream)>,
}

impl Sockets {
    pub async fn listen(peers: Peers, listen: Option<SocketAddr>, terms: Terms, patience: Duration) -> Result<Self> {
        if peers.secret.is_none() {
            for address in peers.addresses.iter().cloned().chain(listen.map(|address| address.to_string())) {
                let is_loopback =
                    lookup_host(&address).await.is_ok_and(|mut all| all.all(|one| one.ip().is_loopback()));
                ensure!(
                    is_loopback,
                    "{address} is not a loopback address, so peers need a shared secret: set TALENT_SYNC_CLUSTER_SECRET or --cluster-secret-file"
                );
            }
        }
        let own = listen.map_or(peers.addresses[peers.process].clone(), |address| address.to_string());
        let unusable =
            || format!("cannot listen for peers on {own}; check --peers and --process, or set --peer-listen");
        let listener = TcpListener::bind(&own).await.with_context(unusable)?;
        let credentials = Arc::new(Credentials::new(terms, peers.process, peers.secret.as_ref()));
        let (arrivals, callers) = mpsc::channel(4 * peers.addresses.len());
        tokio::spawn(answer(listener, credentials.clone(), arrivals, patience));
        Ok(Self { peers, patience, credentials, callers })
    }

    pub fn name(&self, process: usize) -> String {
        format!("process {process} ({})", self.peers.addresses[process])
    }

    pub async fn call(&self, process: usize, formation: Option<u64>) -> Result<TcpStream> {
        let call = async {
            let mut stream = tuned(TcpStream::connect(&self.peers.addresses[process]).await?, self.patience)?;
            self.credentials.call(&mut stream, process, formation).await.map(|()| stream)
        };
        let stream = timeout(self.patience, call).await.with_context(|| format!("no answer in {:?}", self.patience));
        stream.flatten().with_context(|| Outage(format!("cannot reach {}", self.name(process))))
    }

    pub async fn next_caller(&mut self) -> (Hello, TcpStream) {
        self.callers.recv().await.expect("the listener lasts as long as this")
    }

    /// A socket to each other process, for timely. Each calls those before it.
    pub async fn mesh(&mut self, formation: u64) -> Result<Vec<Option<std::net::TcpStream>>> {
        let mut mesh: Vec<_> = self.peers.addresses.iter().map(|_| None).collect();
        for (process, socket) in mesh.iter_mut().enumerate().take(self.peers.process) {
            *socket = Some(self.call(process, Some(formation)).await?.into_std()?);
        }
        while let Some(absent) = (self.peers.process + 1..mesh.len()).find(|process| mesh[*process].is_none()) {
            let caller = timeout(self.patience, self.next_caller()).await;
            let (hello, stream) = caller.with_context(|| Outage(format!("{} did not connect", self.name(absent))))?;
            if hello.formation == Some(formation) {
                mesh[hello.process] = Some(stream.into_std()?);
            }
        }
        Ok(mesh)
    }
}

/// timely sends nothing while it is idle, so only the kernel can find that a path has been cut.
fn tuned(stream: TcpStream, patience: Duration) -> Result<TcpStream> {
    let (socket, second) = (SockRef::from(&stream), Duration::from_secs(1));
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(second).with_interval(second))?;
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(2 * patience))?;
    Ok(stream)
}

async fn answer(
    listener: TcpListener,
    credentials: Arc<Credentials>,
    arrivals: mpsc::Sender<(Hello, TcpStream)>,
    patience: Duration,
) {
    let (mut handshakes, warnings) =
        (JoinSet::new(), RateLimiter::direct(Quota::per_minute(6.try_into().expect("6 is not 0"))));
    loop {
        tokio::select! {
            accepted = listener.accept(), if handshakes.len() < MAX_HANDSHAKES => {
                let Ok((stream, address)) = accepted else {
                    tokio::time::sleep(patience / 10).await;
                    continue;
                };
                let credentials = credentials.clone();
                let shake = async move {
                    let mut stream = tuned(stream, patience)?;
                    anyhow::Ok((timeout(patience, credentials.answer(&mut stream)).await??, stream))
                };
                handshakes.spawn(async move { shake.await.with_context(|| format!("refused a peer at {}", address.ip())) });
            }
            Some(Ok(shaken)) = handshakes.join_next() => match shaken {
                // A caller that finds no room calls again.
                Ok(caller) => drop(arrivals.try_send(caller)),
                Err(error) if warnings.check().is_ok() => tracing::warn!("{error:#}"),
                Err(_) => {}
            },
            () = arrivals.closed() => return,
        }
    }
}
