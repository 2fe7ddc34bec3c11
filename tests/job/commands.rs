//! The smaller commands, and what they say when something is wrong.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::harness::*;

/// A loopback port that was free a moment ago.
fn closed_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

#[test]
fn demo_runs_with_nothing_configured_in_any_folder() {
    let mut demo = binary();
    demo.args(["demo", "--duration", "0s", "--listen", "127.0.0.1:0"]).current_dir(std::env::temp_dir());
    let told = finish(demo).succeeded().stdout;
    for part in ["Waiting  120", "the aggregates have moved", "The aggregates follow", "psql -h"] {
        assert_contains(&told, part);
    }
    let folder = told.split("psql -h ").nth(1).unwrap().split(' ').next().unwrap();
    assert!(!std::path::Path::new(folder).exists(), "the private Postgres is removed");
}

#[test]
fn demo_keeps_off_real_topics_and_out_of_a_real_catalogue() {
    let world = World::new();
    world.ok(&["demo", "--duration", "0s"]);
    assert_eq!(world.sql("SELECT count(*) FROM chessboard.property_objects"), "5120");
    assert!(world.kafka().read(OBJECTS).is_empty());

    let real = World::without_kafka();
    real.import(&parents_and([]));
    assert_contains(&real.fails(&["demo", "--duration", "0s"]), "holds a real catalogue");
}

#[test]
fn generate_is_seeded_and_believable() {
    let world = World::without_kafka();
    let generate = |seed| world.ok(&["generate", "--objects", "4000", "--seed", seed]).stdout;
    let events = generate("3");
    assert!(events == generate("3") && events != generate("4"));

    let counts = world.import_bytes(events.as_bytes());
    assert!(counts["stale"].as_i64().unwrap() > 100 && counts["waiting"] == 0 && counts["dead"] == 0, "{counts}");
    let sizes =
        "SELECT sum(objects_total), max(objects_total) > 4 * min(objects_total) FROM analytics.project_aggregates";
    assert_eq!(world.sql(sizes), "4000 t");
    assert_eq!(world.sql("SELECT bool_and(name LIKE 'ЖК «%') FROM chessboard.projects"), "t");
    assert!(world.outbox(PRICES).len() > 1_000 && world.outbox(STATUSES).len() > 300);
    let first_mention = |id: &str| events.lines().find(|line| line.contains(id)).unwrap();
    assert!(world.rows("SELECT id FROM chessboard.buildings").iter().any(|id| first_mention(id).contains(OBJECTS)));
}

#[test]
fn migrate_is_repeatable_and_refuses_a_newer_database() {
    let world = World::without_kafka();
    assert_contains(&world.ok(&["migrate"]).stdout, "Applied V1");
    assert_contains(&world.ok(&["migrate"]).stdout, "up to date");
    world.sql("INSERT INTO sync.migrations VALUES (999, 'future', '2030-01-01T00:00:00Z', '1')");
    assert_contains(&world.fails(&["run"]), "needs a newer talent-sync");
}

#[test]
fn unreachable_services_are_named_with_their_setting_and_without_secrets() {
    let (world, port) = (World::without_kafka(), closed_port());
    let url = format!("postgres://pin:hunter2@127.0.0.1:{port}/pin");
    let broker = format!("127.0.0.1:{port}");
    let mut help = world.command(&["run", "--help"]);
    help.env("TALENT_SYNC_DATABASE_URL", &url).env("TALENT_SYNC_KAFKA_OPTIONS", "sasl.password=hunter2");
    let messages = [
        (
            world.fails(&["status", "--database-url", &url]),
            format!("Postgres at 127.0.0.1:{port}/pin; check --database-url"),
        ),
        (world.fails(&["status", "--database-url", "pin:hunter2@host"]), "--database-url".into()),
        (world.fails(&["status", "--database-url", ""]), "set --database-url".into()),
        (
            world.fails(&["run", "--brokers", &broker, "-X", "sasl.password=hunter2"]),
            format!("Kafka at {broker}; check --brokers"),
        ),
        (world.fails(&["run", "--brokers", &broker, "-X", "sasl.pasword=hunter2"]), "-X sasl.pasword".into()),
        (world.fails(&["run", "--brokers", &broker, "-X", "hunter2"]), "-X takes key=value".into()),
        (world.fails(&["run", "--brokers", &broker, "-X", "auto.offset.reset=latest"]), "-X cannot change".into()),
        (finish(help).succeeded().stdout, "TALENT_SYNC_DATABASE_URL".into()),
    ];
    for (message, expected) in messages {
        assert_contains(&message, &expected);
        assert!(!message.contains("hunter2"), "{message}");
    }
}

#[test]
fn ac7_a_pause_keeps_its_offsets_and_a_resume_loses_nothing() {
    let world = World::new();
    let job = world.start(&[]);
    world.kafka().send(&parents_and([object(1, 1)]));
    world.wait_for("SELECT count(*) FROM chessboard.property_objects", "1");
    world.ok(&["pause"]);
    world.kafka().send(&[object(1, 2).with("price", 2), object(1, 3).with("price", 3)]);

    // PIN's change is committed after those records were there to be read.
    world.pin(1, "pin_status = 'Booked'");
    world.wait_for("SELECT objects_booked FROM analytics.project_aggregates", "1");
    job.stop();
    assert_contains(&world.fails(&["run", "--until-caught-up"]), "2 records are unread, and the job is paused");
    let status = world.json(&["status"]);
    assert_eq!(
        (&status["paused"], &status["running"], &status["unreadRecords"]),
        (&json!(true), &json!(false), &json!(2))
    );
    assert_eq!(world.object(1, "replica_version"), "1");
    assert_contains(&world.ok(&["pause"]).stdout, "already paused");

    let job = world.start(&[]);
    world.ok(&["resume"]);
    world.wait_for("SELECT replica_version FROM chessboard.property_objects", "3");
    job.stop();
    assert_eq!(fields(&world.kafka().read(PRICES), &["newPrice"]), ["2.0", "3.0"]);
    world.ok(&["pause"]);
    assert_eq!(world.sql("TABLE sync.flags"), "chessboard.talent-sync.enabled f");
}

#[test]
fn log_prints_what_import_reads_whatever_the_records_held() {
    let world = World::new();
    let pretty = format!("\u{feff}{:#}", object(2, 1).value);
    for value in [Some(pretty.as_bytes()), Some(b"\xff\0 binary"), Some(b""), None] {
        world.kafka().send_raw(OBJECTS, Some(0), id(OBJECT, 2).as_bytes(), value);
    }
    world.sync(&parents_and([object(1, 1)]));
    world.pin(1, "local_price = 95.5");
    world.settle();

    let copy = World::without_kafka();
    let counts = copy.import_bytes(world.ok(&["log"]).stdout.as_bytes());
    assert_eq!(counts, json!({"applied": 5, "stale": 0, "waiting": 0, "dead": 2, "tombstones": 1}));
    let raws = "SELECT raw FROM sync.dead_letters ORDER BY id";
    assert_eq!(copy.sql(raws), world.sql(raws));

    let count = |filter: &[&str]| world.ok(&[&["log"], filter].concat()).stdout.lines().count();
    assert_eq!((count(&["--entity", &id(OBJECT, 2)]), count(&["--topic", INPUT_TOPICS[PROJECT]])), (4, 1));
    assert_eq!((count(&["--since", "1h"]), count(&["--until", "1h"]), count(&["--since", "2999-01-01"])), (8, 0, 0));
    assert_contains(&world.ok(&["log", "--entity", &id(OBJECT, 9)]).stderr, "no logged events match");
    let history = world.ok(&["log", "--all", "--entity", &id(OBJECT, 1)]).stdout;
    assert_contains(history.lines().next().unwrap(), r#""origin":"partition "#);
    let change: Value = serde_json::from_str(history.lines().last().unwrap()).unwrap();
    assert_eq!(
        (&change["pinChange"]["localPrice"], &change["pinChange"]["seenReplicaVersion"]),
        (&json!("95.50"), &json!(1))
    );
    assert_contains(&world.sql_error("DELETE FROM sync.log"), "append-only");
}

#[test]
fn republish_sends_each_current_row_under_a_new_version_and_changes_nothing() {
    let world = World::without_kafka();
    assert_contains(&world.ok(&["republish", "layouts"]).stdout, "nothing to republish");
    world.import(&parents_and([
        object(1, 1),
        object(1, 2).with("price", 5),
        object(2, 1).with("buildingId", id(BUILDING, 9)),
    ]));
    let written = world.object(1, "xmin");

    assert_contains(&world.ok(&["republish", "property-objects"]).stdout, "Queued 1 messages");

    let mut upserted = world.outbox(UPSERTED);
    assert!(upserted[0]["payload"]["version"].take().as_i64() < upserted[1]["payload"]["version"].take().as_i64());
    assert_eq!((upserted.len(), &upserted[0]["payload"]), (2, &upserted[1]["payload"]));
    assert_eq!((world.outbox(PRICES).len(), world.object(1, "xmin")), (1, written));
    assert_contains(&world.fails(&["republish", "flats"]), "expected one of developers");
}
