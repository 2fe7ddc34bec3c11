//! A database and a topic prefix for one run. Their names are random, so nothing else is in them.

use std::fmt;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rdkafka::admin::{AdminClient, AdminOptions};
use serde::Serialize;
use talent_sync_clients::kafka::{Kafka, Logger, REQUEST_TIMEOUT};
use talent_sync_clients::postgres::Database;
use talent_sync_clients::secret::Secret;
use talent_sync_model::kind::Domain;
use talent_sync_model::labels::Label;
use talent_sync_sinks::messages::Topic;
use talent_sync_sinks::migrate::migrate;
use talent_sync_sources::survey::Surveyor;
use uuid::Uuid;

use crate::settings::Settings;

const NO_BROKERS: &str = "no Kafka: set --brokers (TALENT_SYNC_BROKERS)";
/// What the user has set for a real job, and would point a contender elsewhere.
const NOT_INHERITED: [&str; 6] =
    ["DATABASE_URL_FILE", "PEERS", "PROCESS", "PEER_LISTEN", "CLUSTER_SECRET_FILE", "UNTIL_CAUGHT_UP"];

pub struct Scratch {
    pub name: String,
    pub database: Database,
    pub kafka: Kafka,
    /// The user's, but for the database and the prefix.
    pub settings: Settings,
    server: Database,
}

#[derive(Serialize)]
pub struct Kept {
    database: String,
    topic_prefix: String,
    psql: String,
}

impl fmt::Display for Kept {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { database, topic_prefix, psql } = self;
        write!(f, "kept the database {database} (`{psql}`) and the topics of --topic-prefix {topic_prefix}")
    }
}

/// Fails unless both services answer.
pub async fn describe_services(settings: &Settings) -> Result<String> {
    let (database, kafka) = (settings.database()?, settings.kafka()?.context(NO_BROKERS)?);
    let shown = "SELECT string_agg(name || '=' || current_setting(name), ', ') FROM unnest(ARRAY['server_version_num',
                 'fsync', 'synchronous_commit', 'full_page_writes', 'shared_buffers', 'max_wal_size']) name";
    let shown: String = database.connect().await?.query_one(shown, &[]).await?.get(0);
    Surveyor::new(&kafka)?.survey()?;
    let build = if cfg!(debug_assertions) { "a debug build, which is slow" } else { "a release build" };
    Ok(format!("{} cores; {build}; Postgres has {shown}", std::thread::available_parallelism()?))
}

impl Scratch {
    pub async fn create(user: &Settings) -> Result<Self> {
        let (name, server) = (format!("bench_{}", Uuid::new_v4().simple()), user.database()?);
        let url = Secret::read("--database-url", user.database_url.as_deref(), user.database_url_file.as_deref())?;
        let settings = Settings {
            database_url: url.map(|url| with_database(url.expose().trim(), &name)),
            database_url_file: None,
            topic_prefix: format!("{}{name}.", user.topic_prefix),
            ..user.clone()
        };
        let (database, kafka) = (settings.database()?, settings.kafka()?.context(NO_BROKERS)?);
        ensure!(database.to_string().ends_with(&name), "cannot put another database's name in --database-url");
        let create = format!("CREATE DATABASE {name} ENCODING 'UTF8' TEMPLATE template0");
        server.connect().await?.run(&create).await.context("cannot create a scratch database; bench needs CREATEDB")?;
        Ok(Self { name, database, kafka, settings, server })
    }

    /// Makes the tables and the output topics.
    pub async fn furnish(&self) -> Result<()> {
        migrate(&self.database).await?;
        let refused = self.kafka.ensure_topics(&Vec::from_iter(Topic::all().map(Topic::spec))).await?;
        ensure!(refused.is_empty(), "cannot create {}: {}", self.kafka.prefixed(&refused[0].0), refused[0].1);
        Ok(())
    }

    pub fn kafka_with(&self, option: &str) -> Result<Kafka> {
        let mut settings = self.settings.clone();
        settings.kafka_options.push(option.into());
        settings.kafka()?.context(NO_BROKERS)
    }

    /// Gives a child the user's settings, pointed here. They go in variables, which other users cannot see.
    pub fn point(&self, command: &mut Command) {
        let settings = &self.settings;
        let path = |path: &Option<std::path::PathBuf>| path.as_ref().map(|path| path.display().to_string());
        let duration = |duration| Some(humantime::format_duration(duration).to_string());
        let variables = [
            ("DATABASE_URL", settings.database_url.clone()),
            ("DATABASE_PASSWORD_FILE", path(&settings.database_password_file)),
            ("BROKERS", settings.brokers.clone()),
            ("TOPIC_PREFIX", Some(settings.topic_prefix.clone())),
            ("KAFKA_OPTIONS", Some(settings.kafka_options.join("\n")).filter(|options| !options.is_empty())),
            ("KAFKA_OPTIONS_FILE", path(&settings.kafka_options_file)),
            ("TOPIC_PARTITIONS", Some(settings.topic_partitions.to_string())),
            ("EPOCH_MAX_EVENTS", Some(settings.epoch_max_events.to_string())),
            ("LIVE_LAG", duration(settings.live_lag)),
            ("WAIT_DEADLINE", duration(settings.wait_deadline)),
            ("FAILURE_TIMEOUT", duration(settings.failure_timeout)),
            ("LISTEN", Some("127.0.0.1:0".into())),
        ];
        for (name, value) in variables.into_iter().chain(NOT_INHERITED.map(|name| (name, None))) {
            let name = format!("TALENT_SYNC_{name}");
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
    }

    /// Writes out what earlier work left dirty, so that the next phase does not pay for it.
    pub async fn settle(&self) -> Result<()> {
        let session = self.database.connect().await?;
        // Statistics of empty tables would mislead the planner during the load.
        if session.execute("SELECT FROM chessboard.property_objects LIMIT 1", &[]).await? > 0 {
            session.run("VACUUM ANALYZE").await?;
        }
        if let Err(error) = session.run("CHECKPOINT").await {
            tracing::debug!("going on without a checkpoint: {error:#}");
        }
        crate::threads::spawn("sync", async || Ok(Command::new("sync").status().map(drop)?)).await
    }

    pub fn keep(&self) -> Kept {
        Kept { database: self.name.clone(), topic_prefix: self.kafka.prefixed(""), psql: self.database.psql_command() }
    }

    pub async fn remove(&self) -> Result<()> {
        let drop = format!("DROP DATABASE {} WITH (FORCE)", self.name);
        let (database, topics) =
            (async { self.server.connect().await?.run(&drop).await }.await, self.remove_topics().await);
        database.and(topics).with_context(|| format!("cannot remove all of {}", self.name))
    }

    async fn remove_topics(&self) -> Result<()> {
        let (admin, prefix): (AdminClient<Logger>, _) =
            (self.kafka.client(Logger::default())?, self.kafka.prefixed(""));
        let metadata = admin.inner().fetch_metadata(None, REQUEST_TIMEOUT)?;
        let topics = metadata.topics().iter().map(|topic| topic.name()).filter(|name| name.starts_with(&prefix));
        let topics: Vec<_> = topics.collect();
        if topics.is_empty() {
            return Ok(());
        }
        let options = AdminOptions::new().request_timeout(Some(6 * REQUEST_TIMEOUT));
        // A group exists only if the job has mirrored a checkpoint, so its answer does not matter.
        let groups: Vec<_> = Domain::ALL.iter().map(|domain| self.kafka.prefixed(&domain.consumer_group())).collect();
        _ = admin.delete_groups(&Vec::from_iter(groups.iter().map(String::as_str)), &options).await;
        for deleted in admin.delete_topics(&topics, &options).await? {
            deleted.map_err(|(topic, cause)| anyhow::anyhow!("{topic}: {cause}"))?;
        }
        Ok(())
    }
}

/// The same connection string for another database. In a URL the name goes in the path, where every driver reads it.
fn with_database(url: &str, name: &str) -> String {
    let Some(rest) = url.strip_prefix("postgres://").or(url.strip_prefix("postgresql://")) else {
        return format!("{url} dbname={name}");
    };
    let rest = rest.split_once('@').map_or(rest, |(_, rest)| rest);
    let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
    let server = &url[..url.len() - rest.len() + address.find('/').unwrap_or(address.len())];
    let query: Vec<_> = query.split('&').filter(|pair| !pair.is_empty() && !pair.starts_with("dbname=")).collect();
    format!("{server}/{name}{}{}", if query.is_empty() { "" } else { "?" }, query.join("&"))
}
