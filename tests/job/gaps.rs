//! Gaps and recreated topics are never silent, and `checkpoints set` moves past them.

use std::ops::RangeInclusive;
use std::sync::Arc;

use rdkafka::admin::{AdminOptions, NewPartitions};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};
use serde_json::{Value, json};
use talent_sync_clients::kafka::Kafka;
use talent_sync_model::kind::Kind;
use talent_sync_sources::intake::{Intake, Wanted};
use talent_sync_sources::reader::{Reader, Share};
use talent_sync_sources::survey::Surveyor;
use tokio::sync::watch;

use crate::harness::*;

const TOPIC: &str = INPUT_TOPICS[DEVELOPER];
const ROWS: &str = "SELECT count(*) FROM chessboard.developers";
const CHECKPOINTS: &str =
    "SELECT next_offset FROM sync.checkpoints WHERE topic LIKE '%developers.v1' ORDER BY partition";
const HALTS: &str = "SELECT count(*) FROM sync.topic_problems WHERE kind = 'halted'";
const RECREATED: &str = "partition 0 is halted: the topic was recreated, and checkpoint 3 is the old one's";

fn produce(producer: &BaseProducer, world: &World, partition: i32, events: impl IntoIterator<Item = Event>) {
    let topic = world.kafka().name(TOPIC);
    for event in events {
        producer
            .send(BaseRecord::to(&topic).partition(partition).key(&event.key()).payload(&event.value.to_string()))
            .unwrap();
    }
    producer.flush(PATIENCE).unwrap();
}

/// Through a new producer, which remembers no earlier topic of this name.
fn send(world: &World, partition: i32, numbers: RangeInclusive<u32>) {
    produce(&world.kafka().config().create().unwrap(), world, partition, numbers.map(|number| developer(number, 1)));
}

/// Three developers have been read from partition 0 of 2.
fn synced() -> World {
    let world = World::new();
    send(&world, 0, 1..=3);
    world.catch_up();
    world
}

fn delete_topic(world: &World) {
    let kafka = world.kafka();
    kafka.wait(kafka.admin.delete_topics(&[&kafka.name(TOPIC)], &AdminOptions::new())).unwrap()[0].as_ref().unwrap();
    eventually(|| (kafka.partitions(TOPIC) == 0).then_some(()).ok_or("still there"));
}

fn recreate(world: &World, partitions: i32, records: u32) {
    delete_topic(world);
    world.kafka().create_topics(&[TOPIC], partitions, &[]);
    send(world, 0, 101..=100 + records);
}

pub fn delete_records_before(world: &World, topic: &str, offset: i64) {
    let (kafka, mut before) = (world.kafka(), TopicPartitionList::new());
    before.add_partition_offset(&kafka.name(topic), 0, Offset::Offset(offset)).unwrap();
    kafka.wait(kafka.admin.delete_records(&before, &AdminOptions::new())).unwrap().elements()[0].error().unwrap();
}

fn set<'a>(arguments: &[&'a str]) -> Vec<&'a str> {
    [&["checkpoints", "set", "developers"], arguments].concat()
}

/// The named fields of each partition in `status --json`.
fn partitions(world: &World, names: &[&str]) -> Value {
    let status = world.json(&["status"]);
    let own = status["partitions"].as_array().unwrap().iter().filter(|one| one["topic"] == world.kafka().name(TOPIC));
    own.map(|one| names.iter().map(|name| one[name].clone()).collect::<Value>()).collect()
}

/// New partitions, new records and the checkpoints that they lead to.
const RECREATIONS: [(i32, u32, &str); 3] = [(2, 1, "1; 0"), (2, 8, "8; 0"), (1, 8, "8")];

#[test]
fn a_topic_recreated_while_the_job_is_down_halts_with_fewer_records_more_records_or_fewer_partitions() {
    for (partitions, records, checkpoints) in RECREATIONS {
        let world = synced();
        recreate(&world, partitions, records);

        assert_contains(&world.ok(&["status"]).stdout, RECREATED);
        assert_contains(&world.fails(&["run", "--until-caught-up"]), RECREATED);
        assert_eq!([ROWS, CHECKPOINTS, HALTS].map(|sql| world.sql(sql)), ["3", "3; 0", "2"]);

        assert_contains(&world.ok(&set(&["--to", "earliest"])).stdout, &format!("reads offsets 0 to {}", records - 1));
        assert_eq!(world.sql(HALTS), "0");
        world.catch_up();
        assert_eq!((world.sql(ROWS), world.sql(CHECKPOINTS)), ((3 + records).to_string(), checkpoints.into()));
    }
}

#[test]
fn a_topic_recreated_under_a_running_job_halts_with_fewer_records_more_records_or_fewer_partitions() {
    for (partitions, records, checkpoints) in RECREATIONS {
        let world = World::new();
        let job = world.start(&[]);
        send(&world, 0, 1..=3);
        world.wait_for(CHECKPOINTS, "3; 0");

        recreate(&world, partitions, records);

        job.wait_for_log(RECREATED);
        job.wait_for_metric(r#"talent_sync_topic_problems{kind="halted"}"#, |halted| halted == 2.);
        world.kafka().send(&[project(1, 1)]);
        world.wait_for("SELECT count(*) FROM chessboard.projects", "1");
        assert_eq!([ROWS, CHECKPOINTS].map(|sql| world.sql(sql)), ["3", "3; 0"]);

        world.ok(&set(&["--to", "earliest"]));
        world.wait_for(CHECKPOINTS, checkpoints);
        assert_eq!(world.sql(ROWS), (3 + records).to_string());
        world.wait_for(HALTS, "0");
    }
}

/// The reader gets no second survey, so only its own client can tell. Full queues keep that from
/// fetching until the new topic has grown past its offset.
#[test]
fn no_record_of_a_topic_recreated_between_two_surveys_is_taken() {
    let (world, options) = (World::without_topics(), ["queued.min.messages=1".to_owned()]);
    world.kafka().create_topics(&[TOPIC], 1, &[]);
    send(&world, 0, 1..=3);
    let kafka = Kafka::new(&world.kafka().address, &world.kafka().prefix, &options, 2, None).unwrap();
    let (_surveyor, surveys) = watch::channel(Arc::new(Surveyor::new(&kafka).unwrap().survey().unwrap()));
    let (intake, halts) = (Arc::new(Intake::new(1)), watch::Sender::default());
    let reader = Reader::new(
        &kafka,
        Kind::Developer,
        Share { process: 0, processes: 1 },
        &Default::default(),
        intake.clone(),
        halts.clone(),
    )
    .unwrap();
    let reading = std::thread::spawn(move || reader.run(surveys, ()));
    let mut taken = 0;
    let mut take = || {
        taken += intake
            .take(Wanted { is_paused: false, bulk_records: 1, has_room_for_bulk: true })
            .chunks
            .iter()
            .map(|chunk| chunk.records())
            .sum::<usize>();
        taken
    };
    eventually(|| futures_util::FutureExt::now_or_never(intake.filled()).ok_or("unread"));

    recreate(&world, 1, 8);

    eventually(|| {
        assert!(take() <= 3, "a record of the new topic was taken");
        let halts = halts.borrow().clone();
        halts.iter().any(|halt| halt.detail.contains(RECREATED)).then_some(()).ok_or(halts)
    });
    assert_eq!(take(), 3);
    intake.close();
    reading.join().unwrap().unwrap();
}

#[test]
fn a_deleted_topic_halts_until_its_checkpoints_are_forgotten() {
    let (world, deleted) =
        (synced(), "partition 0 is halted: the topic was deleted, with any records from offset 3 on");
    let job = world.start(&[]);
    send(&world, 1, 4..=4);
    world.wait_for(CHECKPOINTS, "3; 1");

    delete_topic(&world);

    job.wait_for_log(deleted);
    job.stop();
    assert_contains(&world.fails(&["run", "--until-caught-up"]), deleted);
    assert_contains(&world.ok(&set(&["--to", "earliest"])).stdout, "forgets the checkpoint");
    assert_contains(&world.catch_up().stderr, "does not exist yet");
    assert_eq!([ROWS, CHECKPOINTS].map(|sql| world.sql(sql)), ["4", ""]);
}

#[test]
fn records_deleted_past_the_checkpoint_halt_their_partition_until_a_logged_decision() {
    let world = synced();
    send(&world, 0, 4..=7);
    send(&world, 1, 8..=8);
    delete_records_before(&world, TOPIC, 5);

    let gap = "offsets 3 to 4 were deleted before they were read";
    assert_contains(&world.fails(&["run", "--until-caught-up"]), &format!("partition 0 is halted: {gap}"));
    assert_contains(&world.ok(&["status", "--brokers", ""]).stdout, gap);
    assert_eq!(partitions(&world, &["nextOffset", "state"]), json!([[3, "halted"], [1, "caughtUp"]]));

    let shown = world.ok(&set(&["--partition", "0", "--to", "earliest"])).stdout;
    assert_contains(&shown, &format!("{gap}; reads offsets 5 to 6"));
    world.catch_up();
    assert_eq!([ROWS, CHECKPOINTS].map(|sql| world.sql(sql)), ["6", "7; 1"]);
    let log = world.ok(&["log", "--all"]).stdout;
    let decision: Value =
        serde_json::from_str(log.lines().find(|line| line.contains("setCheckpoint")).unwrap()).unwrap();
    let logged =
        ["partition", "fromOffset", "toOffset"].map(|name| decision["decision"]["setCheckpoint"][name].clone());
    assert_eq!(logged, [0, 3, 5]);
}

#[test]
fn setting_a_checkpoint_checks_the_offset_skips_only_when_told_and_keeps_pin_changes() {
    let world = World::new();
    send(&world, 0, 11..=13);
    world.import(&parents_and([object(1, 1)]));
    world.catch_up();
    send(&world, 0, 14..=15);
    world.pin(1, "pin_status = 'Reserved'");

    assert_contains(&world.fails(&set(&["--partition", "0", "--to", "6"])), "offsets 0 to 5, not from 6");
    assert_contains(&world.fails(&set(&["--partition", "2", "--to", "0"])), "has no partition 2");
    assert_contains(&world.fails(&set(&["--to", "2"])), "add --partition");
    assert_contains(&world.fails(&set(&["--to", "soon"])), "expected an offset, earliest or latest");
    assert_contains(&world.fails(&set(&["--to", "latest"])), "add --yes");
    assert_contains(&world.ok(&set(&["--to", "earliest", "--dry-run"])).stdout, "reads again offsets 0 to 2");
    assert_eq!(world.sql(CHECKPOINTS), "3; 0");

    assert_contains(&world.ok(&set(&["--to", "latest", "--yes"])).stdout, "skips offsets 3 to 4");
    world.catch_up();
    assert_eq!([ROWS, CHECKPOINTS].map(|sql| world.sql(sql)), ["4", "5; 0"]);
    assert_eq!(fields(&world.kafka().read(STATUSES), &["newStatus"]), ["Reserved"]);

    world.ok(&set(&["--partition", "0", "--to", "4"]));
    world.catch_up();
    assert_eq!(world.sql(ROWS), "5");
}

#[test]
fn a_partition_added_while_running_is_read_from_its_start_and_the_higher_version_wins() {
    let (world, versions) = (synced(), "SELECT replica_version FROM chessboard.developers ORDER BY 1");
    let (_job, kafka) = (world.start(&[]), world.kafka());
    produce(&kafka.config().create().unwrap(), &world, 0, [developer(2, 9)]);
    world.wait_for(versions, "1; 1; 9");

    let name = kafka.name(TOPIC);
    kafka.wait(kafka.admin.create_partitions(&[NewPartitions::new(&name, 3)], &AdminOptions::new())).unwrap()[0]
        .as_ref()
        .unwrap();
    eventually(|| (kafka.partitions(TOPIC) == 3).then_some(()).ok_or("two partitions"));
    produce(&kafka.config().create().unwrap(), &world, 2, [developer(1, 5), developer(2, 4)]);

    world.wait_for(CHECKPOINTS, "4; 0; 2");
    assert_eq!([versions, HALTS].map(|sql| world.sql(sql)), ["1; 5; 9", "0"]);
}

#[test]
fn an_open_transaction_blocks_its_partition_alone_and_status_tells_that_from_behind() {
    let (world, shown) = (synced(), ["state", "unread", "blocked"]);
    let producer: BaseProducer = world
        .kafka()
        .config()
        .set("transactional.id", &world.name)
        .set("transaction.timeout.ms", "600000")
        .create()
        .unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    producer.begin_transaction().unwrap();
    produce(&producer, &world, 0, [developer(4, 1)]);
    send(&world, 0, 5..=5);
    send(&world, 1, 6..=6);

    assert_eq!(partitions(&world, &shown), json!([["blocked", 0, 2], ["behind", 1, 0]]));
    let text = world.ok(&["status"]).stdout;
    assert_contains(&text, "1 behind, 1 blocked");
    assert_contains(&text, "partition 0 is blocked: 2 offsets wait for a producer's open transaction");
    assert_contains(&world.ok(&["checkpoints", "list"]).stdout, "blocked");

    let _job = world.start(&[]);
    world.wait_for(CHECKPOINTS, "3; 1");
    assert_eq!(partitions(&world, &shown), json!([["blocked", 0, 2], ["caughtUp", 0, 0]]));

    producer.commit_transaction(PATIENCE).unwrap();
    world.wait_for(CHECKPOINTS, "6; 1");
    assert_eq!((world.sql(ROWS), partitions(&world, &["state"])), ("6".into(), json!([["caughtUp"], ["caughtUp"]])));
}
