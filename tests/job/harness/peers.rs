//! Addresses for a cluster's processes, and the commands that start them.

use std::net::TcpListener;
use std::process::Command;

use super::{Job, World, free_ports};

/// Short, so that tests need not wait long, yet above the pauses of a busy machine.
pub const FAILURE_TIMEOUT: &str = "3s";

pub struct Peers {
    pub addresses: Vec<String>,
    _claim: TcpListener,
}

impl Peers {
    pub fn new(processes: u16) -> Self {
        let (first, _claim) = free_ports();
        Self { addresses: (first..first + processes).map(|port| format!("127.0.0.1:{port}")).collect(), _claim }
    }

    pub fn command(&self, world: &World, process: usize, arguments: &[&str]) -> Command {
        let mut command =
            world.command(&["run", "--peers", &self.addresses.join(","), "--process", &process.to_string()]);
        command.args(arguments).env("TALENT_SYNC_FAILURE_TIMEOUT", FAILURE_TIMEOUT).env("TALENT_SYNC_WORKERS", "1");
        command
    }

    pub fn spawn(&self, world: &World, process: usize, arguments: &[&str]) -> Job {
        Job::spawn(self.command(world, process, arguments))
    }

    pub fn spawn_all(&self, world: &World, arguments: &[&str]) -> Vec<Job> {
        (0..self.addresses.len()).map(|process| self.spawn(world, process, arguments)).collect()
    }

    /// As the processes name each other.
    pub fn name(&self, process: usize) -> String {
        format!("process {process} ({})", self.addresses[process])
    }
}
