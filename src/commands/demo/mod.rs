//! `demo`

mod past;
mod postgres;
mod sign_in;
mod story;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use chrono::Utc;
use clap::Args;
use rdkafka::mocking::MockCluster;
use talent_sync_clients::postgres::Session;
use talent_sync_model::kind::Kind;
use talent_sync_sinks::messages::Topic;
use tokio::net::TcpListener;
use tokio::signal::unix::SignalKind;

use self::postgres::PrivatePostgres;
use self::story::Story;
use super::run::{DEFAULT_LISTEN, Run, listen};
use crate::settings::Settings;
use crate::terminal::say;
use crate::threads;

/// In the name of every topic of a demo, so that invented flats never reach real topics.
const TOPIC_MARK: &str = "talent-sync-demo-";
/// The story cannot end while it is sending to a broker that has died.
const STORY_DEADLINE: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct Demo {
    /// Stop this long after the tour, such as 0s or 5m [default: at Ctrl-C]
    #[arg(long, value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
}

impl Demo {
    pub async fn run(self, mut settings: Settings) -> Result<()> {
        let interrupt = threads::interruption()?;
        threads::cancel_on(SignalKind::hangup(), &interrupt)?;
        let seed = Utc::now().timestamp_millis() as u64;
        settings.topic_prefix += &format!("{TOPIC_MARK}{seed}.");

        say!("Starting the job...")?;
        let postgres = (!settings.has_database()).then(PrivatePostgres::start).transpose()?;
        if let Some(postgres) = &postgres {
            settings.database_url = Some(postgres.url());
        }
        let database = settings.migrated_database().await?;
        let session = database.connect().await?;
        ensure!(
            is_empty_or_demo(&session).await?,
            "the database {database} holds a real catalogue, and the demo's flats could never be deleted from it; \
             give an empty database, or unset --database-url (TALENT_SYNC_DATABASE_URL)"
        );
        let broker = settings.kafka()?.is_none().then(|| MockCluster::new(1)).transpose()?;
        if let Some(broker) = &broker {
            for topic in Kind::with_topics().map(Kind::topic).chain(Topic::all().map(Topic::name)) {
                broker.create_topic(&format!("{}{topic}", settings.topic_prefix), 4, 1)?;
            }
            settings.brokers = Some(broker.bootstrap_servers());
            // The in-process broker sleeps through the whole of a fetch's wait.
            settings.kafka_options = vec!["fetch.wait.max.ms=10".into()];
        }
        let kind_of = |is_private: bool, private| if is_private { private } else { "yours" };
        say!(
            "Postgres: {}. Kafka: {}.",
            kind_of(postgres.is_some(), "a private one"),
            kind_of(broker.is_some(), "in this process")
        )?;

        let listener = match settings.listen {
            Some(_) => listen(&settings).await?.context("a chosen address is bound")?,
            // The demo prints its links, so any port will do.
            None => TcpListener::bind(&[DEFAULT_LISTEN, SocketAddr::new(DEFAULT_LISTEN.ip(), 0)][..]).await?,
        };
        let address = listener.local_addr()?;
        let console = sign_in::link(address, &mut settings.access).await?;
        let story = Story { settings: settings.clone(), session, seed, address, console, duration: self.duration };
        let stop = interrupt.clone();
        let story = threads::spawn("story", async move || {
            let _stop_the_job = stop.clone().drop_guard();
            stop.run_until_cancelled(story.tell()).await.transpose()
        });
        let job = Run::default().run_until(settings, Some(listener), interrupt.clone()).await;
        interrupt.cancel();
        // A Kafka client that is still closing can crash the exit.
        let story = tokio::time::timeout(STORY_DEADLINE, story).await.unwrap_or(Ok(None));
        job.and(story).map(drop)
    }
}

async fn is_empty_or_demo(session: &Session) -> Result<bool> {
    let check =
        "SELECT coalesce((SELECT bool_and(strpos(topic, $1) > 0) FROM sync.checkpoints), epoch = 0) FROM sync.writer";
    Ok(session.query_one(check, &[&TOPIC_MARK]).await?.get(0))
}
