//! A running, idle job gets a new name for the region that has the most projects.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use talent_sync_clients::kafka::REQUEST_TIMEOUT;
use talent_sync_clients::postgres::Session;
use talent_sync_model::kind::Kind;
use talent_sync_sinks::messages::Topic;
use talent_sync_sources::generate::Generator;

use crate::figure;
use crate::scratch::Scratch;
use crate::tail::Tail;

const NEW_NAME: &str = "Переименованная область";

pub async fn measure(scratch: &Scratch, catalogue: &mut Generator) -> Result<()> {
    let session = scratch.database.connect().await?;
    let busiest = "SELECT region_id, min(city_id), count(*), sum(objects_total)::bigint
                   FROM chessboard.projects JOIN analytics.project_aggregates ON project_id = id
                   WHERE region_id IS NOT NULL GROUP BY 1 ORDER BY 3 DESC, 1 LIMIT 1";
    let busiest = session.query_one(busiest, &[]).await?;
    let [region_id, city_id, projects, objects]: [i64; 4] = [0, 1, 2, 3].map(|at| busiest.get(at));
    // A row that is written or even locked gets another transaction's id.
    let stamp = "SELECT sum(xmin::text::bigint + xmax::text::bigint)::text FROM chessboard.property_objects";
    let stamp = async || anyhow::Ok(session.query_one(stamp, &[]).await?.get::<_, String>(0));
    let tails = Topic::all().map(|topic| Tail::new(scratch, topic)?.skip_to_end());
    let (stamp_before, tails) = (stamp().await?, tails.collect::<Result<Vec<_>>>()?);

    let producer: ThreadedProducer<_> = scratch.kafka_with(&["linger.ms=0".into()])?.client(DefaultProducerContext)?;
    let (event, topic) =
        (catalogue.rename_region(city_id as u64, 2, NEW_NAME), scratch.kafka.prefixed(&Kind::City.topic()));
    producer.client().fetch_metadata(Some(&topic), REQUEST_TIMEOUT)?;
    // The producer gets its id from the broker meanwhile.
    tokio::time::sleep(Duration::from_secs(1)).await;
    let (key, started) = (event.key(), Instant::now());
    producer.send(BaseRecord::to(&topic).key(&key).payload(&event.json)).map_err(|(error, _)| error)?;
    until(&session, &format!("SELECT EXISTS (SELECT FROM handbook.regions WHERE name = '{NEW_NAME}')")).await?;
    let committed = started.elapsed();
    published(&session).await?;
    let published = started.elapsed();

    let wrong = "SELECT FROM chessboard.projects WHERE (region_id = $1) IS DISTINCT FROM (region_name = $2)";
    ensure!(session.execute(wrong, &[&region_id, &NEW_NAME]).await? == 0, "not just its projects have the new name");
    ensure!(stamp().await? == stamp_before, "the rename touched objects");
    for (topic, tail) in Topic::all().zip(tails) {
        let expected = match topic {
            Topic::Upserted(Kind::Project) => projects,
            Topic::Upserted(Kind::Region | Kind::City) => 1,
            _ => 0,
        };
        let messages = tail.count()?;
        ensure!(messages == expected, "{} got {messages} messages, not {expected}", topic.name());
    }
    let [committed, published] = [committed, published].map(|time| time.as_secs_f64() * 1e3);
    figure("A region's rename, to its commit / to Kafka", format!("{committed:.1} / {published:.1} ms"));
    figure("  republished", format!("its {projects} projects, and none of their {objects} objects"));
    Ok(())
}

pub async fn published(session: &Session) -> Result<()> {
    until(session, "SELECT NOT EXISTS (SELECT FROM sync.outbox)").await
}

async fn until(session: &Session, condition: &str) -> Result<()> {
    let started = Instant::now();
    while !session.query_one(condition, &[]).await?.get::<_, bool>(0) {
        ensure!(started.elapsed() < Duration::from_secs(600), "never true: {condition}");
        std::thread::sleep(Duration::from_micros(500).max(started.elapsed() / 100));
    }
    Ok(())
}
