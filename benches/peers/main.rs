//! The job beside its peers, which `docs/peers.md` describes.
//!
//! ```text
//! eval "$(scripts/services start)"
//! cargo bench --bench peers -- --objects 1000000
//! cargo bench --bench peers -- --only flink,floor --objects 100000
//! ```
//!
//! This starts `talent-sync bench`, which starts this again, as `peers be NAME`, for each Rust peer.

mod aggregates;
mod floor;
mod reader;
mod relay;
mod sql;
mod statements;

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use talent_sync_clients::kafka::Kafka;
use talent_sync_clients::postgres::Database;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const FLINK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers/flink/peer");
const USUAL_PEERS: &str = "flink,per-event,batched-sql,floor";
const PEERS: [&str; 6] = ["flink", "flink-bulk", "flink-parallel", "per-event", "batched-sql", "floor"];

fn main() -> Result<()> {
    // Cargo adds --bench.
    let arguments: Vec<_> = env::args().skip(1).filter(|argument| argument != "--bench").collect();
    match arguments.as_slice() {
        [be, name] if be == "be" => be_peer(name),
        _ => compare(arguments),
    }
}

/// Takes `--only NAME,...` for itself, and hands the other options to `bench`.
fn compare(arguments: Vec<String>) -> Result<()> {
    let mut bench = Command::new(env!("CARGO_BIN_EXE_talent-sync"));
    bench.arg("bench");
    let (mut arguments, mut only) = (arguments.into_iter(), USUAL_PEERS.to_owned());
    while let Some(argument) = arguments.next() {
        match argument.strip_prefix("--only=") {
            Some(names) => only = names.to_owned(),
            None if argument == "--only" => only = arguments.next().context("--only takes NAME,...")?,
            None => _ = bench.arg(argument),
        }
    }
    // The shell finds both paths in variables, so they need no quoting.
    bench.env("PEERS_FLINK", FLINK).env("PEERS_PROGRAM", env::current_exe()?);
    for name in only.split(',') {
        ensure!(PEERS.contains(&name), "no peer is called '{name}'; there are {}", PEERS.join(", "));
        let command = match name.strip_prefix("flink") {
            Some(variant) => format!("\"$PEERS_FLINK\" run {}", variant.strip_prefix('-').unwrap_or("prompt")),
            None => format!("\"$PEERS_PROGRAM\" be {name}"),
        };
        bench.args(["--peer", &format!("{name}=exec {command}")]);
        if name == "floor" {
            bench.args(["--rate-only", name]);
        }
    }
    if only.contains("flink") {
        ensure!(Command::new(FLINK).arg("build").status()?.success(), "cannot build the Flink peer");
    }
    Err(bench.exec().into())
}

#[tokio::main]
async fn be_peer(name: &str) -> Result<()> {
    let setting = |name: &str| env::var(name).with_context(|| format!("{name} is not set"));
    let database: Database = setting("TALENT_SYNC_DATABASE_URL")?.parse()?;
    let kafka = Kafka::new(&setting("TALENT_SYNC_BROKERS")?, &setting("TALENT_SYNC_TOPIC_PREFIX")?, &[], 1, None)?;
    match name {
        "per-event" => sql::run(sql::PER_EVENT, database, kafka).await,
        "batched-sql" => sql::run(sql::BATCHED, database, kafka).await,
        "floor" => floor::run(database, kafka).await,
        _ => bail!("no Rust peer is called '{name}'"),
    }
}
