//! Publishing: fencing, outages of the broker, and parked messages.

use std::collections::{HashMap, HashSet};
use std::process::Command;

use nix::sys::signal::Signal;
use rdkafka::admin::{AdminOptions, AlterConfig, ResourceSpecifier};
use serde_json::{Value, json};
use talent_sync_clients::kafka::Kafka;
use talent_sync_clients::postgres::Database;
use talent_sync_sinks::relay::Relay;
use tokio::sync::watch;

use crate::harness::*;

const OUTBOX: &str = "SELECT count(*) FROM sync.outbox";
const END_SESSIONS: &str = "SELECT bool_and(pg_terminate_backend(pid, 30000)) FROM pg_stat_activity
                            WHERE datname = current_database() AND application_name LIKE 'talent-sync%'";

/// A topic as a consumer sees it that also reads aborted transactions.
fn read_uncommitted(world: &World, topic: &str) -> Vec<Value> {
    let mut kcat = Command::new("kcat");
    kcat.args(["-Ceq", "-b", &world.kafka().address, "-t", &world.kafka().name(topic)]);
    kcat.args(["-X", "isolation.level=read_uncommitted"]);
    finish(kcat).succeeded().stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Drops repeats, as consumers do, and checks that each id's versions then rise.
#[track_caller]
fn deduplicated(mut messages: Vec<Value>) -> Vec<Value> {
    let (mut seen, mut newest) = (HashSet::new(), HashMap::new());
    messages.retain(|message| {
        let (id, version) = (message["payload"]["id"].to_string(), message["payload"]["version"].as_i64().unwrap());
        let is_new = seen.insert((id.clone(), version));
        assert!(!is_new || newest.insert(id, version) < Some(version), "out of order: {message}");
        is_new
    });
    messages
}

fn limit_messages(world: &World, topic: &str, bytes: &str) {
    let (kafka, name) = (world.kafka(), world.kafka().name(topic));
    let limit = AlterConfig::new(ResourceSpecifier::Topic(&name)).set("max.message.bytes", bytes);
    kafka.wait(kafka.admin.alter_configs(&[limit], &AdminOptions::new())).unwrap().remove(0).unwrap();
}

/// Text that no codec shortens much.
fn noise(bytes: usize) -> String {
    (0..bytes / 32).map(|_| uuid::Uuid::new_v4().simple().to_string()).collect()
}

#[test]
fn a_writer_that_froze_with_messages_in_its_queue_publishes_none_when_it_wakes() {
    let world = World::new();
    world.sync(&parents_and([object(1, 1)]));
    // Its messages linger in its queue, in a transaction that the broker knows of.
    let old = world.start(&["-X", "linger.ms=8000", "-X", "debug=eos", "--log", "info,librdkafka=debug"]);
    world.kafka().send(&[object(1, 2).with("price", 2)]);
    old.wait_for_log("registered with transaction");
    old.signal(Signal::SIGSTOP);
    assert_eq!(fields(&read_uncommitted(&world, UPSERTED), &["replicaVersion"]), ["1"], "it froze too late");
    assert_eq!(world.sql(END_SESSIONS), "t");

    let new = world.start(&[]);
    let publish = |version: i64| {
        world.kafka().send(&[object(1, version).with("price", version)]);
        world.wait_for("SELECT replica_version FROM chessboard.property_objects", &version.to_string());
        world.wait_for(OUTBOX, "0");
    };
    publish(3);
    // Asleep for longer than its messages linger, it sends them the moment that it wakes.
    std::thread::sleep(std::time::Duration::from_secs(8));
    old.signal(Signal::SIGCONT);
    old.signal(Signal::SIGTERM);
    old.wait();
    publish(4);
    new.stop();

    assert_eq!(fields(&read_uncommitted(&world, UPSERTED), &["replicaVersion"]), ["1", "2", "3", "4"]);
    assert_eq!(fields(&world.kafka().read(PRICES), &["newPrice"]), ["2.0", "3.0", "4.0"]);
}

/// A relay in this process, and what it returns.
fn start_relay(world: &World, options: &[&str]) -> std::thread::JoinHandle<anyhow::Result<()>> {
    let options: Vec<_> = options.iter().map(ToString::to_string).collect();
    let kafka = Kafka::new(&world.kafka().address, &world.kafka().prefix, &options, 1, None).unwrap();
    let database: Database = world.url.parse().unwrap();
    std::thread::spawn(move || {
        tokio::runtime::Runtime::new()?.block_on(async {
            let (_open, commits) = watch::channel(());
            Relay::new(database.connect().await?, kafka, Default::default(), Default::default())
                .await?
                .run(commits)
                .await
        })
    })
}

#[test]
fn the_broker_refuses_a_relay_once_another_has_started_and_it_does_not_send_its_old_window_again() {
    let world = World::new();
    world.sync(&parents_and([object(1, 1)]));
    // This one keeps its session, so only the broker can stop its messages.
    let old = world.start(&["-X", "linger.ms=8000", "-X", "debug=eos", "--log", "info,librdkafka=debug"]);
    world.kafka().send(&[object(1, 2)]);
    old.wait_for_log("registered with transaction");
    let relay = start_relay(&world, &[]);
    world.wait_for(OUTBOX, "0");

    old.wait_for_log("Kafka did not commit some messages");
    old.stop();
    assert_eq!(world.sql(END_SESSIONS), "t");
    assert_contains(&format!("{:#}", relay.join().unwrap().unwrap_err()), "connection");
    assert_eq!(fields(&read_uncommitted(&world, UPSERTED), &["replicaVersion"]), ["1", "2"]);
}

#[test]
fn a_stopped_broker_holds_up_neither_sigterm_nor_a_lost_session_and_nothing_is_lost() {
    let services = Services::new(&[Service::Kafka]);
    let world = World::on(&services);
    world.sync(&parents_and([object(1, 1)]));
    let job = world.start(&[]);
    let reprice = |price: u32| {
        world.pin(1, &format!("local_price = {price}"));
        world.wait_for("SELECT count(*) FROM sync.pin_changes", "0");
    };
    reprice(1);
    world.wait_for(OUTBOX, "0");

    services.halt(Service::Kafka);
    reprice(2);
    services.start(Service::Kafka);
    world.wait_for(OUTBOX, "0");

    services.halt(Service::Kafka);
    reprice(3);
    job.stop();
    assert_eq!(fields(&world.outbox(PRICES), &["newPrice"]), ["3.0"]);

    let relay = start_relay(&world, &[]);
    let is_connected = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND query LIKE '%AS prefixed,%' AND pid <> pg_backend_pid()";
    world.wait_for(is_connected, "1");
    assert_eq!(world.sql(END_SESSIONS), "t");
    eventually(|| relay.is_finished().then_some(()).ok_or("the relay still runs"));

    services.start(Service::Kafka);
    eventually(|| world.kafka().admin.inner().fetch_watermarks(&world.kafka().name(OBJECTS), 0, PATIENCE));
    world.catch_up();
    for messages in [world.kafka().read(PRICES), read_uncommitted(&world, PRICES)] {
        assert_eq!(fields(&deduplicated(messages), &["newPrice"]), ["1.0", "2.0", "3.0"]);
    }
}

#[test]
fn a_topic_limited_to_1_kb_parks_2_kb_and_a_retry_sends_the_row_as_it_is_now() {
    let world = World::new();
    world.kafka().create_topics(&[UPSERTED], 2, &[("max.message.bytes", "1024")]);
    let objects = |version| (1..=120).map(move |number| object(number, version).with("price", version));
    world.import(&parents_and(objects(1)));
    world.import(&objects(2).map(|event| event.with("number", "7")).take(2).collect::<Vec<_>>());
    world.import(&[object(3, 2).with("number", noise(2_048)), object(4, 2).with("number", noise(2_048))]);
    world.import(&objects(3).filter(|event| event.key() != id(OBJECT, 4)).collect::<Vec<_>>());
    // Small batches, of which some fit, tempt the broker to take a later one before an earlier.
    world.ok(&["run", "--until-caught-up", "-X", "batch.num.messages=3"]);

    let parked = world.json(&["outbox", "list"]);
    let mut keys: Vec<_> = parked.as_array().unwrap().iter().map(|parked| parked["key"].as_str().unwrap()).collect();
    keys.sort();
    assert_eq!(keys, [id(OBJECT, 3), id(OBJECT, 4)]);
    assert_contains(&world.ok(&["outbox", "list"]).stdout, "Message size too large");
    assert_eq!(world.kafka().read(UPSERTED).len(), 120 + 2 + 119);
    assert_eq!(deduplicated(read_uncommitted(&world, UPSERTED)).len(), 120 + 2 + 119);

    assert_contains(&world.fails(&["outbox", "retry", &parked[0]["id"].to_string(), "999"]), "no parked message 999");
    assert_contains(&world.fails(&["outbox", "retry"]), "required");
    assert_eq!(world.json(&["outbox", "retry", "--all"]), json!({"resent": 0, "republished": 2, "outdated": 0}));
    world.catch_up();
    let parked = world.json(&["outbox", "list"]);
    assert_eq!((parked.as_array().unwrap().len(), &parked[0]["key"]), (1, &json!(id(OBJECT, 4))), "still too large");

    limit_messages(&world, UPSERTED, "100000");
    let job = world.start(&[]);
    world.ok(&["outbox", "retry", &parked[0]["id"].to_string()]);
    job.stop();
    assert_contains(&world.ok(&["outbox", "list"]).stdout, "No messages are parked");
    let published = fields(&deduplicated(world.kafka().read(UPSERTED)), &["id", "replicaVersion"]);
    let of = |number| published.iter().filter_map(|line| line.strip_prefix(&id(OBJECT, number))).collect::<String>();
    assert_eq!((of(3), of(4)), (" 1 3 3".into(), " 1 2".into()));
}

#[test]
fn a_retry_sends_changes_as_they_were_and_drops_states_that_have_moved_on() {
    let world = World::new();
    let limited = [PRICES, AGGREGATES, DLQ];
    world.kafka().create_topics(&limited, 1, &[("max.message.bytes", "100")]);
    world.import(&parents_and([object(1, 1)]));
    world.import(&[object(1, 2).with("status", "unheard of")]);
    world.import(&[object(1, 3).with("price", 3)]);
    let price_changes = world.outbox(PRICES);
    world.catch_up();
    assert_eq!(world.json(&["status"])["parkedMessages"], 5);

    limited.iter().for_each(|topic| limit_messages(&world, topic, "100000"));
    assert_eq!(world.json(&["outbox", "retry", "--all"]), json!({"resent": 3, "republished": 0, "outdated": 2}));
    world.catch_up();

    assert_eq!(world.kafka().read(PRICES), price_changes);
    assert_eq!(fields(&world.kafka().read(AGGREGATES), &["minPrice"]), ["3.0"]);
    assert_eq!(fields(&world.kafka().read(DLQ), &["state"]), ["Resolved"]);
    assert_eq!(world.json(&["outbox", "list"]), json!([]));
}
