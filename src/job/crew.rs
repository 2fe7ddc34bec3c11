//! One process's worker threads, as timely runs them.

use std::collections::BTreeMap;
use std::net::{Shutdown, TcpStream};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, mpsc};

use anyhow::{Result, anyhow};
use futures_util::future::try_join_all;
use talent_sync_clients::outage::Outage;
use timely::WorkerConfig;
use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::{AllocatorBuilder, Hooks};
use tokio::sync::oneshot;

use super::wire::Wire;
use super::worker::{self, Report, Task, Work};
use crate::cluster::Seat;

pub struct Crew {
    workers: Vec<mpsc::Sender<Task>>,
    sockets: Arc<[TcpStream]>,
}

impl Crew {
    pub fn start(Seat { process, workers, mesh }: Seat) -> Result<Self> {
        let sockets = mesh.iter().flatten().map(TcpStream::try_clone).collect::<Result<Arc<[_]>, _>>()?;
        let hooks = Hooks::default();
        let local = ProcessBuilder::new_typed_vector(workers, hooks.refill.clone(), hooks.spill.clone());
        let (builders, network) = if sockets.is_empty() {
            (local.into_iter().map(AllocatorBuilder::Process).collect(), None)
        } else {
            let wires = mesh.into_iter().map(|socket| socket.map(Wire)).collect();
            let (builders, network) = initialize_networking_from_sockets(local, wires, process, workers, hooks)?;
            (builders.into_iter().map(AllocatorBuilder::Tcp).collect(), Some(network))
        };
        let (senders, receivers): (Vec<_>, Vec<_>) = (0..workers).map(|_| mpsc::channel()).unzip();
        let receivers = Mutex::new(receivers.into_iter().enumerate().collect::<BTreeMap<_, _>>());
        let workers_sockets = Arc::clone(&sockets);
        let threads = timely::execute::execute_from(builders, Box::new(()), WorkerConfig::default(), move |timely| {
            let tasks = receivers.lock().expect("no panic at the start").remove(&(timely.index() % workers));
            // A panic that left this thread would poison the queues that other workers flush into as they unwind.
            if catch_unwind(AssertUnwindSafe(|| worker::serve(timely, tasks.expect("a queue for each worker"))))
                .is_err()
            {
                // After a polite end, the peers' workers would wait for this one for ever.
                cut(&workers_sockets);
            }
            timely.installed_dataflows().into_iter().for_each(|dataflow| timely.drop_dataflow(dataflow));
        });
        let threads = threads.map_err(|error| anyhow!("cannot start the workers: {error}"))?;
        // Joining can take as long as a step, and panics if a socket was cut.
        std::thread::Builder::new().name("timely:join".into()).spawn(move || drop((threads.join(), network)))?;
        Ok(Self { workers: senders, sockets })
    }

    pub fn workers(&self) -> usize {
        self.workers.len()
    }

    /// Gives each worker its work, by its number in this process.
    pub async fn work(&self, mut work_for: impl FnMut(usize) -> Work) -> Result<Vec<Report>> {
        let stopped = || match self.sockets.is_empty() {
            true => anyhow!("a worker stopped on a bug"),
            false => anyhow!(Outage("the dataflow lost its connection to another process".into())),
        };
        let reports = self.workers.iter().enumerate().map(|(index, worker)| {
            let (reply, report) = oneshot::channel();
            // A worker that has gone drops `reply`.
            _ = worker.send(Task { work: work_for(index), reply });
            async move { report.await.map_err(|_| stopped())? }
        });
        try_join_all(reports).await
    }
}

impl Drop for Crew {
    /// A worker may be waiting for a peer that will never answer. timely unwinds it when the socket ends.
    fn drop(&mut self) {
        cut(&self.sockets);
    }
}

fn cut(sockets: &[TcpStream]) {
    sockets.iter().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
}

/// timely's threads panic when a socket ends. Here that is routine, and is reported by the peer's name.
pub fn hush_network_panics() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let thread = std::thread::current();
        let is_network =
            thread.name().is_some_and(|name| name.starts_with("timely:") && !name.starts_with("timely:work"));
        if !is_network && panic.payload_as_str() != Some("MergeQueue poisoned.") {
            report(panic);
        }
    }));
}
