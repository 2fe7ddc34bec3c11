//! A database and a topic prefix for one run, and the binary pointed at them.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rdkafka::admin::{AdminClient, AdminOptions};
use talent_sync_clients::kafka::{Kafka, Logger, REQUEST_TIMEOUT};
use talent_sync_clients::postgres::{Database, Session};
use talent_sync_sources::file::Line;
use talent_sync_sources::generate::Event;

pub struct Scratch {
    name: String,
    url: String,
    brokers: String,
    server: Session,
    pub database: Database,
    pub kafka: Kafka,
}

impl Scratch {
    pub async fn create(server_url: &str, brokers: &str) -> Result<Self> {
        let name = format!("bench_{}", uuid::Uuid::new_v4().simple());
        let server = server_url.parse::<Database>()?.connect().await?;
        server.run(&format!("CREATE DATABASE {name}")).await?;
        let url = format!("{server_url}{}dbname={name}", if server_url.contains('?') { '&' } else { '?' });
        let kafka = Kafka::new(brokers, &format!("{name}."), &[], 6, None)?;
        Ok(Self { database: url.parse()?, name, url, brokers: brokers.to_owned(), server, kafka })
    }

    pub fn kafka_with(&self, options: &[String]) -> Result<Kafka> {
        Kafka::new(&self.brokers, &self.kafka.prefixed(""), options, 6, None)
    }

    pub async fn remove(self) -> Result<()> {
        self.server.run(&format!("DROP DATABASE {} WITH (FORCE)", self.name)).await?;
        let admin: AdminClient<Logger> = self.kafka.client(Logger::default())?;
        let metadata = admin.inner().fetch_metadata(None, REQUEST_TIMEOUT)?;
        let topics: Vec<_> =
            metadata.topics().iter().map(|topic| topic.name()).filter(|name| name.starts_with(&self.name)).collect();
        admin.delete_topics(&topics, &AdminOptions::new()).await?;
        Ok(())
    }

    pub async fn describe(&self) -> Result<String> {
        let settings =
            "SELECT string_agg(name || '=' || current_setting(name), ', ') FROM unnest(ARRAY['server_version_num',
                        'fsync', 'synchronous_commit', 'full_page_writes', 'shared_buffers', 'max_wal_size']) name";
        let settings: String = self.server.query_one(settings, &[]).await?.get(0);
        Ok(format!("{} cores; Postgres has {settings}", std::thread::available_parallelism()?))
    }

    /// Writes out what earlier work left dirty, so that the next phase does not pay for it.
    pub async fn settle(&self) -> Result<()> {
        self.database.connect().await?.run("VACUUM ANALYZE").await?;
        self.server.run("CHECKPOINT").await?;
        ensure!(Command::new("sync").status()?.success(), "sync failed");
        Ok(())
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_talent-sync"));
        command.args(arguments).args(["--brokers", &self.brokers, "--topic-prefix", &self.kafka.prefixed("")]);
        command.args(["--log-format", "json", "--listen", "127.0.0.1:0"]).env("TALENT_SYNC_DATABASE_URL", &self.url);
        command.stdout(Stdio::null()).stderr(Stdio::piped());
        command
    }

    /// Returns how long the command took.
    pub fn run(&self, arguments: &[&str]) -> Result<Duration> {
        let started = Instant::now();
        let output = self.command(arguments).output()?;
        ensure!(output.status.success(), "{arguments:?} failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(started.elapsed())
    }

    pub fn import(&self, events: impl IntoIterator<Item = Event>) -> Result<Duration> {
        let mut file = std::io::BufWriter::new(tempfile::NamedTempFile::new()?);
        for event in events {
            Line { kind: event.kind, value: Some(event.json.as_bytes().into()) }.write(&mut file)?;
        }
        file.flush()?;
        self.run(&["import", &file.get_ref().path().to_string_lossy()])
    }
}
