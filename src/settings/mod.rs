//! Settings that every command takes, each as a flag and as a `TALENT_SYNC_*` variable.

pub mod access;
pub mod cluster;
pub mod talent;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum, value_parser};
use talent_sync_clients::kafka::Kafka;
use talent_sync_clients::postgres::Database;
use talent_sync_clients::secret::Secret;
use talent_sync_sinks::migrate::migrate;

#[derive(Args, Clone)]
#[command(next_help_heading = "Settings")]
pub struct Settings {
    /// Postgres, as postgres://user:password@host:5432/name?sslmode=verify-full&sslrootcert=FILE
    #[arg(long, global = true, env = "TALENT_SYNC_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    pub database_url: Option<String>,

    /// A file that holds the database's URL
    #[arg(long, global = true, env = "TALENT_SYNC_DATABASE_URL_FILE", hide_env_values = true, value_name = "FILE")]
    pub database_url_file: Option<PathBuf>,

    /// A file that holds the database's password, which then need not be in the URL
    #[arg(
        long,
        global = true,
        env = "TALENT_SYNC_DATABASE_PASSWORD_FILE",
        hide_env_values = true,
        value_name = "FILE"
    )]
    pub database_password_file: Option<PathBuf>,

    /// Kafka's bootstrap servers
    #[arg(long, global = true, env = "TALENT_SYNC_BROKERS", value_name = "HOST:PORT,...")]
    pub brokers: Option<String>,

    /// Put before every topic and group name
    #[arg(
        long,
        global = true,
        env = "TALENT_SYNC_TOPIC_PREFIX",
        default_value = "",
        hide_default_value = true,
        value_name = "PREFIX"
    )]
    pub topic_prefix: String,

    /// A librdkafka setting; repeat it, or put one on each line of the variable
    #[arg(short = 'X', global = true, env = "TALENT_SYNC_KAFKA_OPTIONS", hide_env_values = true)]
    #[arg(value_name = "KEY=VALUE", value_delimiter = '\n')]
    pub kafka_options: Vec<String>,

    /// A file of librdkafka settings, one on each line; -X overrides them
    #[arg(long, global = true, env = "TALENT_SYNC_KAFKA_OPTIONS_FILE", hide_env_values = true, value_name = "FILE")]
    pub kafka_options_file: Option<PathBuf>,

    /// Partitions of each topic that talent-sync creates
    #[arg(long, global = true, env = "TALENT_SYNC_TOPIC_PARTITIONS", default_value_t = 6, value_name = "N")]
    #[arg(value_parser = value_parser!(i32).range(1..=10_000))]
    pub topic_partitions: i32,

    /// Replicas of each topic that talent-sync creates [default: the broker's]
    #[arg(long, global = true, env = "TALENT_SYNC_TOPIC_REPLICATION", value_name = "N")]
    #[arg(value_parser = value_parser!(i32).range(1..=100))]
    pub topic_replication: Option<i32>,

    /// Where to serve the API, /metrics and /health [default: 127.0.0.1:8480]
    #[arg(long, global = true, env = "TALENT_SYNC_LISTEN", value_name = "IP:PORT")]
    pub listen: Option<SocketAddr>,

    /// Dataflow threads [default: one for each core but one, from 1 to 8]
    #[arg(long, global = true, env = "TALENT_SYNC_WORKERS", value_name = "N", value_parser = value_parser!(u16).range(1..=256))]
    pub workers: Option<u16>,

    /// About how many records one commit takes when the job is behind
    #[arg(long, global = true, env = "TALENT_SYNC_EPOCH_MAX_EVENTS", default_value_t = 100_000, value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub epoch_max_events: u32,

    /// The lag of live events to aim for during a first load or an import; more makes those faster
    #[arg(long, global = true, env = "TALENT_SYNC_LIVE_LAG", default_value = "250ms", value_name = "DURATION")]
    #[arg(value_parser = parse_deadline)]
    pub live_lag: Duration,

    /// How long children wait for a parent before it gets a dead letter
    #[arg(long, global = true, env = "TALENT_SYNC_WAIT_DEADLINE", default_value = "15m", value_name = "DURATION")]
    #[arg(value_parser = parse_deadline)]
    pub wait_deadline: Duration,

    /// How long a silent writer, peer or connection is waited for before it counts as lost
    #[arg(long, global = true, env = "TALENT_SYNC_FAILURE_TIMEOUT", default_value = "10s", value_name = "DURATION")]
    #[arg(value_parser = parse_failure_timeout)]
    pub failure_timeout: Duration,

    /// What to log: error, warn, info, debug, or a filter such as info,librdkafka=debug
    #[arg(long, global = true, env = "TALENT_SYNC_LOG", value_name = "FILTER")]
    pub log: Option<String>,

    /// The form of log lines, which go to standard error
    #[arg(long, global = true, env = "TALENT_SYNC_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    pub log_format: LogFormat,

    #[command(flatten)]
    pub access: access::AccessSettings,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

fn parse_deadline(text: &str) -> Result<Duration> {
    let deadline = humantime::parse_duration(text)?;
    ensure!(deadline <= Duration::from_secs(3_650 * 86_400), "at most 3650 days");
    Ok(deadline)
}

fn parse_failure_timeout(text: &str) -> Result<Duration> {
    let timeout = humantime::parse_duration(text)?;
    ensure!((Duration::from_secs(1)..=Duration::from_secs(3_600)).contains(&timeout), "from 1s to 1h");
    Ok(timeout)
}

impl Settings {
    pub fn has_database(&self) -> bool {
        self.database_url.as_ref().is_some_and(|url| !url.is_empty()) || self.database_url_file.is_some()
    }

    pub fn database(&self) -> Result<Database> {
        let url = Secret::read("--database-url", self.database_url.as_deref(), self.database_url_file.as_deref())?;
        let url =
            url.context("no database: set --database-url (TALENT_SYNC_DATABASE_URL), or try `talent-sync demo`")?;
        let database: Database = url.expose().parse()?;
        Ok(match Secret::read("--database-password", None, self.database_password_file.as_deref())? {
            Some(password) => database.with_password(&password),
            None => database,
        })
    }

    pub async fn migrated_database(&self) -> Result<Database> {
        let database = self.database()?;
        for name in migrate(&database).await? {
            tracing::debug!(name, "applied a migration");
        }
        Ok(database)
    }

    /// `None` when no brokers are set.
    pub fn kafka(&self) -> Result<Option<Kafka>> {
        let Some(brokers) = self.brokers.as_ref().filter(|brokers| !brokers.is_empty()) else { return Ok(None) };
        let file = Secret::read("--kafka-options", None, self.kafka_options_file.as_deref())?;
        let lines = file.iter().flat_map(|file| file.expose().lines()).map(str::trim);
        let options = lines.filter(|line| !line.starts_with('#')).map(str::to_owned).chain(self.kafka_options.clone());
        let options: Vec<_> = options.collect();
        Kafka::new(brokers, &self.topic_prefix, &options, self.topic_partitions, self.topic_replication).map(Some)
    }

    pub fn workers(&self) -> usize {
        // Each step waits for its slowest worker, so one core stays free for the readers and the relay.
        let spare_cores = || std::thread::available_parallelism().map_or(1, |cores| (cores.get() - 1).clamp(1, 8));
        self.workers.map_or_else(spare_cores, usize::from)
    }
}
