//! Settings of `run` as one process of a cluster.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use talent_sync_clients::secret::Secret;

/// It has no flag, as other users of a machine can see flags.
const SECRET_VARIABLE: &str = "TALENT_SYNC_CLUSTER_SECRET";
const MIN_SECRET_BYTES: usize = 16;
const MAX_PROCESSES: usize = 64;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterSettings {
    /// Every process's address, in the same order for all of them
    #[arg(long, env = "TALENT_SYNC_PEERS", value_name = "HOST:PORT,...", value_delimiter = ',', requires = "process")]
    peers: Vec<String>,

    /// This process's place among the peers, from 0; process 0 commits
    #[arg(long, env = "TALENT_SYNC_PROCESS", value_name = "N", requires = "peers")]
    process: Option<usize>,

    /// Where to listen for peers [default: this process's address among them]
    #[arg(long, env = "TALENT_SYNC_PEER_LISTEN", value_name = "IP:PORT", requires = "peers")]
    pub peer_listen: Option<SocketAddr>,

    /// A file with the secret that peers share [default: the secret in TALENT_SYNC_CLUSTER_SECRET]
    #[arg(long, env = "TALENT_SYNC_CLUSTER_SECRET_FILE", hide_env_values = true, value_name = "FILE")]
    cluster_secret_file: Option<PathBuf>,
}

pub struct Peers {
    pub addresses: Vec<String>,
    pub process: usize,
    pub secret: Option<Secret>,
}

impl ClusterSettings {
    /// `None` for a job of one process.
    pub fn peers(&self) -> Result<Option<Peers>> {
        let Some(process) = self.process else { return Ok(None) };
        let addresses: Vec<String> = self.peers.iter().map(|address| address.trim().to_owned()).collect();
        for (index, address) in addresses.iter().enumerate() {
            let port =
                address.rsplit_once(':').filter(|(host, _)| !host.is_empty()).and_then(|(_, port)| port.parse().ok());
            port.filter(|port: &u16| *port > 0).with_context(|| format!("--peers takes HOST:PORT, not {address:?}"))?;
            ensure!(!addresses[..index].contains(address), "--peers names {address} twice");
        }
        ensure!(addresses.len() <= MAX_PROCESSES, "--peers takes at most {MAX_PROCESSES} processes");
        ensure!(
            process < addresses.len(),
            "--process counts from 0, so with {} peers it cannot be {process}",
            addresses.len()
        );

        let variable = std::env::var(SECRET_VARIABLE).ok();
        let secret = Secret::read("--cluster-secret", variable.as_deref(), self.cluster_secret_file.as_deref())?;
        ensure!(
            secret.as_ref().is_none_or(|secret| secret.expose().len() >= MIN_SECRET_BYTES),
            "the cluster's secret is shorter than {MIN_SECRET_BYTES} bytes; make one with `openssl rand -hex 32`"
        );
        Ok((addresses.len() > 1).then_some(Peers { addresses, process, secret }))
    }
}
