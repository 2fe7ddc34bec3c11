//! A contender's processes. Each leads a process group, which ends when this is dropped.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tempfile::NamedTempFile;
use uuid::Uuid;

use super::contender::Job;
use super::scratch::Scratch;

const TIME_TO_STOP: Duration = Duration::from_secs(10);
const LOG_LINES_SHOWN: usize = 15;

pub struct Processes {
    children: Vec<Child>,
    log: NamedTempFile,
    said: Arc<Mutex<Said>>,
    pub started: Instant,
}

/// What a peer has printed.
#[derive(Clone, Copy, Default)]
pub struct Said {
    pub ready: Option<Instant>,
    /// The highest count, and when it came.
    pub done: Option<(u64, Instant)>,
}

impl Processes {
    pub fn of_job(job: &Job, scratch: &Scratch, arguments: &[&str]) -> Result<Self> {
        let free: Vec<_> = (0..job.processes).map(|_| TcpListener::bind("127.0.0.1:0")).collect::<Result<_, _>>()?;
        let peers = free.into_iter().map(|listener| Ok(listener.local_addr()?.to_string()));
        let (peers, secret) = (peers.collect::<Result<Vec<_>>>()?.join(","), Uuid::new_v4().to_string());
        let mut processes = Self::new()?;
        for process in 0..job.processes {
            let mut command = Command::new(std::env::current_exe()?);
            scratch.point(command.arg("run").args(arguments));
            if job.processes > 1 {
                command.args(["--peers", &peers, "--process", &process.to_string()]);
            }
            processes.start(command.env("TALENT_SYNC_CLUSTER_SECRET", &secret).envs(&job.variables))?;
        }
        Ok(processes)
    }

    pub fn of_peer(line: &str, scratch: &Scratch, events: u64) -> Result<Self> {
        let (mut command, mut processes) = (Command::new("sh"), Self::new()?);
        scratch.point(command.args(["-c", line]).env("TALENT_SYNC_BENCH_EVENTS", events.to_string()));
        processes.start(&mut command)?;
        Ok(processes)
    }

    fn new() -> Result<Self> {
        let log = tempfile::Builder::new().append(true).tempfile()?;
        Ok(Self { children: Vec::new(), log, said: Arc::default(), started: Instant::now() })
    }

    fn start(&mut self, command: &mut Command) -> Result<()> {
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(self.log.as_file().try_clone()?);
        let mut child = command.process_group(0).spawn().context("cannot start it")?;
        let (output, said) = (BufReader::new(child.stdout.take().expect("a pipe")), self.said.clone());
        self.children.push(child);
        std::thread::spawn(move || {
            for line in output.split(b'\n').map_while(Result::ok) {
                said.lock().expect("no panic while noting a line").hear(String::from_utf8_lossy(&line).trim());
            }
        });
        Ok(())
    }

    pub fn said(&self) -> Said {
        *self.said.lock().expect("no panic while noting a line")
    }

    pub fn ids(&self) -> Vec<i32> {
        self.children.iter().map(|child| child.id() as i32).collect()
    }

    /// The status of each process that has exited.
    pub fn exits(&mut self) -> Vec<ExitStatus> {
        self.children.iter_mut().filter_map(|child| child.try_wait().ok().flatten()).collect()
    }

    /// Adds the end of what the processes wrote on standard error.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let log = String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned();
        let lines: Vec<_> = log.lines().map(crate::terminal::printable).collect();
        match &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..] {
            [] => error,
            last => anyhow::anyhow!("{error:#}; its log ends:\n  {}", last.join("\n  ")),
        }
    }
}

impl Said {
    fn hear(&mut self, line: &str) {
        if line == "ready" {
            self.ready.get_or_insert_with(Instant::now);
        } else if let Some(Ok(count)) = line.strip_prefix("done ").map(str::parse)
            && self.done.is_none_or(|(highest, _)| count > highest)
        {
            self.done = Some((count, Instant::now()));
        }
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        let mut groups: Vec<_> = self.ids().into_iter().map(Pid::from_raw).collect();
        groups.retain(|group| killpg(*group, Signal::SIGTERM).is_ok());
        let asked = Instant::now();
        while !groups.is_empty() && asked.elapsed() < TIME_TO_STOP {
            std::thread::sleep(Duration::from_millis(10));
            // A group lasts until its leader is reaped.
            self.exits();
            groups.retain(|group| killpg(*group, None).is_ok());
        }
        groups.into_iter().for_each(|group| _ = killpg(group, Signal::SIGKILL));
        self.children.iter_mut().for_each(|child| _ = child.wait());
    }
}
