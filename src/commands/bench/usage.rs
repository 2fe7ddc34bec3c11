//! CPU time and memory, from Linux's `/proc`. What it does not show is left out.

use std::collections::BTreeMap;

use anyhow::Result;
use procfs_core::FromRead;
use procfs_core::process::{Stat, Status};
use talent_sync_clients::postgres::Session;

use super::scratch::Scratch;

/// The unit of `/proc`, whatever the kernel's own tick.
const TICKS_A_SECOND: f64 = 100.;

/// Seconds, by who spent them.
pub type Cpu = BTreeMap<String, f64>;

pub struct Meter {
    postgres: Option<i32>,
    /// The Postgres processes that answer the benchmark's own questions.
    observers: Vec<i32>,
    kafka: Option<i32>,
    at_start: Cpu,
}

impl Meter {
    /// Counts from now.
    pub async fn new(scratch: &Scratch, sessions: [&Session; 2]) -> Result<Self> {
        let mut observers = Vec::new();
        for session in sessions {
            observers.push(session.query_one("SELECT pg_backend_pid()", &[]).await?.get(0));
        }
        let all = processes();
        // On another machine, or in a container, the same number is another process.
        let backend = all.iter().find(|stat| stat.pid == observers[0] && command_has(stat.pid, &scratch.name));
        let brokers = scratch.settings.brokers.as_deref().unwrap_or_default();
        let is_local = ["127.", "localhost:", "[::1]"].iter().any(|host| brokers.starts_with(host));
        let kafkas = all.iter().filter(|stat| is_local && stat.comm == "java" && command_has(stat.pid, "kafka.Kafka"));
        let kafka = if let [only] = kafkas.collect::<Vec<_>>()[..] { Some(only.pid) } else { None };
        let mut meter = Self { postgres: backend.map(|stat| stat.ppid), observers, kafka, at_start: Cpu::new() };
        meter.at_start = meter.cpu(&[]);
        Ok(meter)
    }

    pub fn cpu(&self, contender: &[i32]) -> Cpu {
        let (all, mut cpu) = (processes(), Cpu::new());
        let own = |stat: &Stat| (stat.utime + stat.stime) as f64 / TICKS_A_SECOND;
        let with_reaped = |stat: &Stat| own(stat) + (stat.cutime + stat.cstime) as f64 / TICKS_A_SECOND;
        let of = |roots: &[i32]| tree(&all, roots).into_iter().map(with_reaped).reduce(|a, b| a + b);
        let mut add = |name: &str, seconds: Option<f64>| {
            let before = self.at_start.get(name).unwrap_or(&0.);
            cpu.extend(seconds.map(|seconds| (name.to_owned(), (seconds - before).max(0.))));
        };
        add("contender", of(contender));
        for (index, id) in contender.iter().enumerate().filter(|_| contender.len() > 1) {
            add(&format!("contender's process {index}"), of(&[*id]));
        }
        if let (Some(postgres), Some(observers)) = (self.postgres.and_then(|id| of(&[id])), of(&self.observers)) {
            add("Postgres", Some(postgres - observers));
            add("harness in Postgres", Some(observers));
        }
        add("Kafka", self.kafka.and_then(|id| of(&[id])));
        add("harness", all.iter().find(|stat| stat.pid == std::process::id() as i32).map(own));
        cpu
    }
}

/// The sum of each process's own peak, so no peak falls between two samples.
pub fn peak_memory_kib(roots: &[i32]) -> Option<u64> {
    let peak = |stat: &Stat| Status::from_file(format!("/proc/{}/status", stat.pid)).ok()?.vmhwm;
    tree(&processes(), roots).into_iter().filter_map(peak).reduce(|a, b| a + b)
}

fn processes() -> Vec<Stat> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok());
    ids.filter_map(|id| Stat::from_file(format!("/proc/{id}/stat")).ok()).collect()
}

fn tree<'a>(all: &'a [Stat], roots: &[i32]) -> Vec<&'a Stat> {
    let (mut tree, mut next) = (Vec::from_iter(all.iter().filter(|stat| roots.contains(&stat.pid))), 0);
    while let Some(parent) = tree.get(next).map(|stat| stat.pid) {
        tree.extend(all.iter().filter(|stat| stat.ppid == parent));
        next += 1;
    }
    tree
}

fn command_has(id: i32, text: &str) -> bool {
    std::fs::read(format!("/proc/{id}/cmdline")).is_ok_and(|line| String::from_utf8_lossy(&line).contains(text))
}
