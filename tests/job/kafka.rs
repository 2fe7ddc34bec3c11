//! Kafka as it really behaves: transactions, missing topics, refusals and other clients.

use std::io::Write;
use std::process::{Command, Stdio};

use rdkafka::admin::{AdminOptions, NewPartitions};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::json;

use crate::gaps::delete_records_before;
use crate::harness::*;

fn send_to(world: &World, partition: i32, event: &Event) {
    world.kafka().send_raw(OBJECTS, Some(partition), event.key().as_bytes(), Some(event.value.to_string().as_bytes()));
}

const OBJECT_CHECKPOINTS: &str =
    "SELECT next_offset FROM sync.checkpoints WHERE topic LIKE '%objects.v1' ORDER BY partition";

#[test]
fn kcat_events_in_any_codec_land_children_first_with_every_price_change() {
    let world = World::new();
    let job = world.start(&[]);
    let kcat = |codec: &str, event: Event| {
        let (kafka, topic) = (world.kafka(), INPUT_TOPICS[event.kind]);
        let arguments = [
            "-P",
            "-b",
            &kafka.address,
            "-t",
            &kafka.name(topic),
            "-k",
            &event.key(),
            "-z",
            codec,
            "-H",
            "source=kcat",
        ];
        let mut kcat = Command::new("kcat").args(arguments).stdin(Stdio::piped()).spawn().expect("kcat is installed");
        // Padding, as a producer sends a batch plain unless compression makes it smaller.
        writeln!(kcat.stdin.take().unwrap(), "{}", event.with("padding", "x".repeat(2_000)).value).unwrap();
        assert!(kcat.wait().unwrap().success());
    };
    for (version, codec) in (1..).zip(["none", "gzip", "snappy", "lz4", "zstd"]) {
        kcat(codec, object(1, version).with("price", version * 10));
    }
    parents_and([]).into_iter().rev().for_each(|parent| kcat("none", parent));

    world.wait_for("SELECT replica_version, price FROM chessboard.property_objects", "5 50.00");
    job.stop();
    let prices = fields(&world.kafka().read(PRICES), &["oldPrice", "newPrice", "source", "projectId"]);
    let expected = [10, 20, 30, 40].map(|old| format!("{old}.0 {}.0 TalentSync {}", old + 10, id(PROJECT, 1)));
    assert_eq!(prices, expected);
}

#[test]
fn a_partition_that_ends_in_an_aborted_transaction_is_caught_up_without_it() {
    let world = World::new();
    let producer: BaseProducer = world.kafka().config().set("transactional.id", &world.name).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    let send = |event: Event| {
        producer.begin_transaction().unwrap();
        let (topic, value) = (world.kafka().name(OBJECTS), event.value.to_string());
        producer.send(BaseRecord::to(&topic).partition(0).key(&event.key()).payload(&value)).unwrap();
        producer.flush(PATIENCE).unwrap();
    };
    send(object(1, 1));
    producer.commit_transaction(PATIENCE).unwrap();
    send(object(1, 2).with("status", "sold"));
    producer.abort_transaction(PATIENCE).unwrap();
    eventually(|| {
        Some(world.json(&["status"])["unreadRecords"].clone()).filter(|unread| unread == 4).ok_or("no markers yet")
    });

    world.sync(&parents_and([]));

    assert_eq!(world.object(1, "replica_version, status"), "1 Free");
    assert_eq!(world.sql(OBJECT_CHECKPOINTS), "4; 0");
    assert_eq!(world.json(&["status"])["unreadRecords"], 0);
}

#[test]
fn a_topic_is_read_from_its_first_offset_and_an_empty_partition_holds_nothing_back() {
    let world = World::new();
    (0..1_000).for_each(|_| world.kafka().queue(OBJECTS, Some(0), b"old", Some(b"gone")));
    send_to(&world, 0, &object(1, 1));
    delete_records_before(&world, OBJECTS, 1_000);

    world.sync(&parents_and([]));

    assert_eq!(world.object(1, "replica_version"), "1");
    assert_eq!(world.sql(OBJECT_CHECKPOINTS), "1001; 0");
    assert_eq!(world.sql("SELECT count(*) FROM sync.dead_letters"), "0");
}

#[test]
fn a_backfill_through_a_producer_queue_of_100_sends_each_message_once() {
    let world = World::new();
    let objects =
        (1..=3).flat_map(|version| (1..=700).map(move |number| object(number, version).with("price", version)));
    world.kafka().send(&parents_and(objects));

    let log = world.ok(&["run", "--until-caught-up", "-X", "queue.buffering.max.messages=100"]).stderr;

    assert!(!log.contains("WARN"), "{log}");
    assert_eq!(world.kafka().read(PRICES).len(), 1_400);
}

#[test]
fn missing_input_topics_count_as_empty_until_they_appear_as_do_partitions() {
    let world = World::without_topics();
    let missing = format!("{} does not exist yet", world.kafka().name(OBJECTS));
    assert_contains(&world.catch_up().stderr, &missing);
    assert_contains(&world.ok(&["status"]).stdout, &missing);
    assert_contains(&world.ok(&["status", "--brokers", ""]).stdout, &missing);
    assert_eq!(world.kafka().partitions(OBJECTS), 0, "asking about a topic must not create it");

    let _job = world.start(&[]);
    world.kafka().create_topics(&INPUT_TOPICS, 1, &[]);
    world.kafka().create_topics(&HANDBOOK_TOPICS, 1, &[]);
    world.kafka().send(&parents_and([object(1, 1)]));
    world.wait_for("SELECT replica_version FROM chessboard.property_objects", "1");
    world.wait_for("SELECT count(*) FROM sync.topic_problems", "0");

    let (kafka, name) = (world.kafka(), world.kafka().name(OBJECTS));
    kafka.wait(kafka.admin.create_partitions(&[NewPartitions::new(&name, 2)], &AdminOptions::new())).unwrap()[0]
        .as_ref()
        .unwrap();
    eventually(|| (kafka.partitions(OBJECTS) == 2).then_some(()).ok_or("one partition"));
    let producer: BaseProducer = kafka.config().create().unwrap();
    producer.send(BaseRecord::to(&name).partition(1).key("key").payload(&object(1, 2).value.to_string())).unwrap();
    producer.flush(PATIENCE).unwrap();
    world.wait_for("SELECT replica_version FROM chessboard.property_objects", "2");
}

#[test]
fn output_topics_are_created_as_configured_and_their_messages_wait_where_that_is_refused() {
    let world = World::new();
    world.kafka().create_topics(&[UPSERTED], 1, &[]);
    world.kafka().send(&parents_and([object(1, 1), object(1, 2).with("price", 1)]));

    // One broker cannot hold three replicas.
    let error = world.fails(&["run", "--until-caught-up", "--topic-replication", "3"]);
    let refusal = format!("{} cannot be created", world.kafka().name(PRICES));
    assert_contains(&error, &refusal);
    assert_contains(&world.ok(&["status"]).stdout, &refusal);
    assert_eq!((world.kafka().partitions(PRICES), world.outbox(PRICES).len()), (0, 1));
    assert_eq!(fields(&world.kafka().read(UPSERTED), &["price"]).last().unwrap(), "1.0", "other topics flow");

    world.ok(&["run", "--until-caught-up", "--topic-partitions", "3"]);
    assert_eq!((world.kafka().partitions(PRICES), world.kafka().read(PRICES).len()), (3, 1));
}

#[test]
fn a_message_that_the_broker_refuses_is_parked_and_the_rest_flow_in_order() {
    let world = World::new();
    world.kafka().create_topics(&[UPSERTED], 1, &[("max.message.bytes", "2000")]);
    let incompressible: String = (0..200).map(|_| uuid::Uuid::new_v4().to_string()).collect();
    let objects = |version| (1..=5).map(move |number| object(number, version));
    world.import(&parents_and(objects(1)));
    world.import(&[object(3, 2).with("number", incompressible)]);
    world.import(&objects(3).collect::<Vec<_>>());

    world.catch_up();

    assert_eq!(world.sql("SELECT key FROM sync.parked_messages"), id(OBJECT, 3));
    assert_eq!(fields(&world.kafka().read(UPSERTED), &["replicaVersion"]), [["1"; 5], ["3"; 5]].concat());
    assert_eq!(world.json(&["status"])["parkedMessages"], json!(1));
}
