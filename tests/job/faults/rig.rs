//! The cluster under test, and the faults. Each asserts that it fired.

use nix::sys::signal::Signal;
use rand::RngExt;
use rand::rngs::StdRng;

use crate::harness::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    /// Until its peers have given it up.
    FreezePeer,
    /// Until a standby has taken over.
    FreezeWriter,
    CrashPostgres,
    CrashKafka,
    CutConnections,
    BlackHole,
    LoseCommitReply,
    Rescale,
}

impl Fault {
    /// The slow ones are rarer.
    pub const WEIGHTS: [(Self, u32); 9] = [
        (Self::Kill, 8),
        (Self::FreezePeer, 2),
        (Self::FreezeWriter, 2),
        (Self::CrashPostgres, 3),
        (Self::CrashKafka, 1),
        (Self::CutConnections, 5),
        (Self::BlackHole, 1),
        (Self::LoseCommitReply, 5),
        (Self::Rescale, 4),
    ];

    /// Such a fault can strike while the cluster is still recovering from another.
    pub fn needs_no_running_job(self) -> bool {
        matches!(self, Self::Kill | Self::Rescale)
    }
}

pub struct Rig<'a> {
    world: &'a World,
    services: &'a Services,
    arguments: &'a [&'a str],
    proxy: Proxy,
    peers: Peers,
    workers: usize,
    jobs: Vec<Job>,
}

impl<'a> Rig<'a> {
    pub fn start(world: &'a World, services: &'a Services, arguments: &'a [&'a str]) -> Self {
        let mut rig = Self {
            world,
            services,
            arguments,
            proxy: Proxy::to(world),
            peers: Peers::new(2),
            workers: 1,
            jobs: Vec::new(),
        };
        rig.jobs = (0..2).map(|process| rig.spawn(process)).collect();
        rig
    }

    fn spawn(&self, process: usize) -> Job {
        self.peers.spawn(
            self.world,
            process,
            &[&["--database-url", &self.proxy.url, "--workers", &self.workers.to_string()], self.arguments].concat(),
        )
    }

    /// Waits for a working cluster, and lays the trap of a fault that a commit springs.
    pub fn arm(&self, fault: Fault) {
        eventually(|| {
            let log = self.jobs[0].log();
            if log.rfind("this process is the writer") > log.rfind("starting again") { Ok(()) } else { Err(log) }
        });
        if fault == Fault::LoseCommitReply {
            self.proxy.lose_commit_reply(LostReply::Closed);
        }
    }

    /// Calls `meanwhile` while the fault lasts, if Postgres is up.
    pub fn fire(&mut self, fault: Fault, rng: &mut StdRng, meanwhile: &mut dyn FnMut()) {
        let (victim, earlier) = (rng.random_range(0..self.jobs.len()), self.jobs[0].log().len());
        // The job does not repeat a warning that it has just given, so a new start is proof too.
        let leader_starts_again = |rig: &Self| {
            eventually(|| {
                let log = rig.jobs[0].log().split_off(earlier);
                if log.contains("starting again") || log.contains("this process is the writer") {
                    Ok(())
                } else {
                    Err(log)
                }
            })
        };
        match fault {
            Fault::Kill => {
                kill(self.jobs.remove(victim));
                meanwhile();
                self.jobs.insert(victim, self.spawn(victim));
            }
            Fault::FreezePeer if victim > 0 => {
                self.jobs[victim].signal(Signal::SIGSTOP);
                meanwhile();
                self.jobs[0].wait_for_log_from(earlier, &format!("lost {}", self.peers.name(victim)));
                self.jobs[victim].signal(Signal::SIGCONT);
            }
            Fault::FreezePeer | Fault::FreezeWriter => {
                self.jobs[0].signal(Signal::SIGSTOP);
                let standby = self.world.start(&["--failure-timeout", FAILURE_TIMEOUT]);
                meanwhile();
                self.world.wait_for("SELECT count(*) FROM sync.pin_changes", "0");
                self.jobs[0].signal(Signal::SIGCONT);
                self.jobs[0].wait_for_log_from(earlier, "waiting as a standby");
                kill(standby);
            }
            Fault::CrashPostgres => {
                let started_at = self.world.sql("SELECT pg_postmaster_start_time()");
                self.services.halt(Service::Postgres);
                leader_starts_again(self);
                self.services.start(Service::Postgres);
                self.world.reconnect();
                assert_ne!(self.world.sql("SELECT pg_postmaster_start_time()"), started_at);
            }
            Fault::CrashKafka => {
                self.services.halt(Service::Kafka);
                assert!(std::net::TcpStream::connect(&self.world.kafka().address).is_err());
                meanwhile();
                self.services.start(Service::Kafka);
            }
            Fault::CutConnections | Fault::BlackHole => {
                assert!(if fault == Fault::BlackHole { self.proxy.black_hole() } else { self.proxy.cut() } > 0);
                meanwhile();
                leader_starts_again(self);
            }
            Fault::LoseCommitReply => eventually(|| self.proxy.has_lost_reply().then_some(()).ok_or("no commit")),
            Fault::Rescale => {
                let shape = (self.jobs.len(), self.workers);
                let other_shape = std::iter::repeat_with(|| (rng.random_range(1..=3), rng.random_range(1..=2)))
                    .find(|new| *new != shape);
                self.jobs.drain(..).for_each(kill);
                let processes;
                (processes, self.workers) = other_shape.unwrap();
                self.peers = Peers::new(processes as u16);
                meanwhile();
                self.jobs = (0..processes).map(|process| self.spawn(process)).collect();
                self.jobs[0].wait_for_log(&format!("workers={}", processes * self.workers));
            }
        }
    }

    pub fn stop(self) {
        self.jobs.into_iter().for_each(|job| drop(job.stop()));
    }
}

/// Also proves that the process had not ended by itself, or panicked.
fn kill(job: Job) {
    use std::os::unix::process::ExitStatusExt;

    job.signal(Signal::SIGKILL);
    let Finished { status, stderr, .. } = job.wait();
    assert!(status.signal() == Some(Signal::SIGKILL as i32) && !stderr.contains("panicked"), "{status}\n{stderr}");
}
