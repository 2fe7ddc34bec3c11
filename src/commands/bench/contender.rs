//! Who is measured: the job, the job with other settings, and peers.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, CommandFactory, value_parser};

use super::parse_duration;
use crate::settings::Settings;

const MAX_PROCESSES: u16 = 64;
/// These keep a run within its scratch space, and under the benchmark's control.
const RESERVED: [&str; 7] = ["brokers", "topic-prefix", "listen", "peers", "process", "peer-listen", "until-caught-up"];

#[derive(Args)]
#[command(next_help_heading = "Contenders")]
pub struct Lineup {
    /// Run the job as a cluster of this many local processes, each with --workers
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = value_parser!(u16).range(1..=MAX_PROCESSES as i64))]
    processes: u16,
    /// Give the job a setting of `run`, such as epoch-max-events=20000
    #[arg(long, value_name = "SETTING=VALUE")]
    set: Vec<String>,
    /// Also measure the job with other settings, such as cluster:processes=2,workers=1
    #[arg(long, value_name = "NAME:SETTING=VALUE,...")]
    variant: Vec<String>,
    /// Also measure another program; docs/bench.md says what it must do
    #[arg(long, value_name = "NAME=COMMAND")]
    peer: Vec<String>,
    /// Stop a slow peer after this long, and extrapolate
    #[arg(long, value_name = "NAME=DURATION")]
    slice: Vec<String>,
    /// Send this peer no live events, and take its word for its progress
    #[arg(long, value_name = "NAME")]
    rate_only: Vec<String>,
}

pub struct Contender {
    pub name: String,
    pub program: Program,
    pub slice: Option<Duration>,
    pub is_rate_only: bool,
}

pub enum Program {
    Job(Job),
    Peer { command: String },
}

#[derive(Clone)]
pub struct Job {
    pub processes: u16,
    pub variables: BTreeMap<String, String>,
}

impl Lineup {
    /// The job is the first.
    pub fn contenders(&self, settings: &Settings) -> Result<Vec<Contender>> {
        let mut job = Job { processes: self.processes, variables: BTreeMap::new() };
        job.set(&format!("workers={}", settings.workers()))?;
        self.set.iter().try_for_each(|setting| job.set(setting))?;
        let mut programs = vec![("talent-sync", Program::Job(job.clone()))];
        for variant in &self.variant {
            let (name, settings) = variant.split_once(':').context("--variant takes NAME:SETTING=VALUE,...")?;
            let mut job = job.clone();
            settings.split(',').try_for_each(|setting| job.set(setting))?;
            programs.push((name, Program::Job(job)));
        }
        for peer in &self.peer {
            let (name, command) = peer.split_once('=').context("--peer takes NAME=COMMAND")?;
            programs.push((name, Program::Peer { command: command.into() }));
        }

        let mut contenders: Vec<Contender> = Vec::new();
        for (name, program) in programs {
            let is_plain = name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
            ensure!(is_plain && (1..=40).contains(&name.len()), "a contender's name is 1 to 40 letters, digits or -_.");
            ensure!(contenders.iter().all(|other| other.name != name), "two contenders are named {name}");
            contenders.push(Contender { name: name.into(), program, slice: None, is_rate_only: false });
        }
        for slice in &self.slice {
            let (name, duration) = slice.split_once('=').context("--slice takes NAME=DURATION")?;
            peer(&mut contenders, name)?.slice = Some(parse_duration(duration).context("cannot read --slice")?);
        }
        for name in &self.rate_only {
            peer(&mut contenders, name)?.is_rate_only = true;
        }
        Ok(contenders)
    }
}

fn peer<'a>(contenders: &'a mut [Contender], name: &str) -> Result<&'a mut Contender> {
    let found = contenders.iter_mut().find(|contender| contender.name == name && !contender.is_job());
    found.with_context(|| format!("no --peer is named {name}"))
}

impl Contender {
    pub fn is_job(&self) -> bool {
        matches!(self.program, Program::Job(_))
    }

    /// What sets it apart. A peer's command is left out, as it may hold a secret.
    pub fn description(&self) -> String {
        match &self.program {
            Program::Job(Job { processes, variables }) => {
                let settings = variables.iter().map(|(name, value)| format!(" {name}={value}"));
                format!("processes={processes}{}; timed from its start", settings.collect::<String>())
            }
            Program::Peer { .. } if self.is_rate_only => "timed from `ready`; no live events, and not checked".into(),
            Program::Peer { .. } => "timed from `ready`, so its start-up is not counted".into(),
        }
    }
}

impl Job {
    fn set(&mut self, setting: &str) -> Result<()> {
        let (name, value) = setting.split_once('=').context("a setting is SETTING=VALUE")?;
        let name = name.trim_start_matches('-');
        if name == "processes" {
            let processes = value.parse().ok().filter(|processes| (1..=MAX_PROCESSES).contains(processes));
            self.processes = processes.with_context(|| format!("processes is from 1 to {MAX_PROCESSES}"))?;
            return Ok(());
        }
        let cli = crate::Cli::command();
        let of_run = cli.find_subcommand("run").into_iter().flat_map(|run| run.get_arguments());
        let flag = cli.get_arguments().chain(of_run).find(|flag| flag.get_long() == Some(name));
        let Some((flag, variable)) = flag.and_then(|flag| Some((flag, flag.get_env()?))) else {
            bail!("`run` has no setting named {name}")
        };
        ensure!(!RESERVED.contains(&name), "the benchmark chooses the job's {name} itself");
        ensure!(!flag.is_hide_env_values_set(), "{name} may be secret; give it to `bench` in {}", variable.display());
        self.variables.insert(variable.to_string_lossy().into(), value.into());
        Ok(())
    }
}
