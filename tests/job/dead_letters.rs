//! Dead letters: how they open and close, and the operator's commands.

use serde_json::json;

use crate::harness::*;

const STATES: &str = "SELECT state FROM sync.dead_letters ORDER BY id";

#[test]
fn no_record_stops_the_job_and_each_bad_one_is_kept_whole() {
    let world = World::without_topics();
    world.kafka().create_topics(&INPUT_TOPICS, 1, &[("max.message.bytes", "5000000")]);
    let good = object(1, 1).value.to_string();
    let too_large = object(2, 1).with("number", "x".repeat(1 << 20)).value.to_string();
    let bad: [(&[u8], &str); 5] = [
        (b"{\"name\": \"a\0b", "not valid JSON"),
        (&[b"\0\0\0\0\x07", good.as_bytes()].concat(), "schema registry"),
        (b"", "empty"),
        (b"\xff\xfe{\0}\0", "not UTF-8"),
        (too_large.as_bytes(), "over the limit of 1 MiB"),
    ];
    for (value, _) in bad.iter().chain(&bad) {
        world.kafka().queue(OBJECTS, None, b"a\0key", Some(value));
    }
    world.kafka().queue(OBJECTS, None, id(OBJECT, 3).as_bytes(), None);
    let log = world.sync(&parents_and([developer(1, 2).with("name", "a\0b"), object(3, 1)])).stderr;

    assert_eq!(world.sql("SELECT name FROM chessboard.developers"), "ab");
    assert_contains(&log, "dropped U+0000");
    assert_contains(&log, "dead=10 tombstones=1");
    assert_eq!(world.object(3, "replica_version"), "1");
    let letters = world.connect().query("SELECT raw, detail, code FROM sync.dead_letters ORDER BY id", &[]).unwrap();
    assert_eq!(letters.len(), bad.len(), "a redelivery opens no second one");
    for (letter, (value, cause)) in letters.iter().zip(bad) {
        assert_eq!((letter.get(0), letter.get(2)), (value, "CHESSBOARD_SYNC_SCHEMA_MISMATCH"));
        assert_contains(letter.get(1), cause);
    }
    let announced = world.kafka().read_raw(DLQ);
    assert!(announced.len() == bad.len() && announced.iter().all(|(_, message)| message.len() < 1_000));
}

#[test]
fn a_snapshot_that_shows_closes_the_bad_events_before_it() {
    let world = World::without_kafka();
    let bad = |number, version| object(number, version).with("status", "mortgaged");
    world.import(&parents_and([bad(1, 3), bad(1, 9), object(1, 2), bad(2, 1), object(2, 1), object(3, 1), bad(3, 1)]));
    let by_entity = "SELECT right(entity_id, 1), entity_version, state FROM sync.dead_letters ORDER BY 1, 2";
    assert_eq!(world.sql(by_entity), "1 3 Open; 1 9 Open; 2 1 Resolved; 3 1 Open");

    world.import(&[object(1, 4).with("buildingId", id(BUILDING, 2)), object(3, 2)]);
    assert_eq!(
        world.sql(by_entity),
        "1 3 Open; 1 9 Open; 2 1 Resolved; 3 1 Resolved",
        "a waiting snapshot is not applied"
    );
    world.import(&[building(2, 1)]);
    assert_eq!(world.sql(by_entity), "1 3 Resolved; 1 9 Open; 2 1 Resolved; 3 1 Resolved");
}

#[test]
fn a_bad_event_that_is_already_outdated_closes_at_once_and_closes_no_other() {
    let world = World::without_kafka();
    let unreadable = object(1, 8).with("version", "eighth");
    world.import(&parents_and([object(1, 7), unreadable, object(1, 5).with("floor", "top")]));
    assert_eq!(world.sql("SELECT entity_version, state FROM sync.dead_letters ORDER BY 1"), "5 Resolved; - Open");
    world.import(&[object(1, 9)]);
    assert_eq!(world.sql(STATES), "Resolved; Resolved");
}

#[test]
fn a_sale_is_final_until_an_operator_replays_its_dead_letter() {
    let world = World::without_kafka();
    let status = |version, status| object(1, version).with("status", status).with("floor", version);
    world.import(&parents_and([status(1, "sold"), status(2, "free")]));
    assert_eq!(world.object(1, "status, replica_version, floor"), "Sold 2 2");
    world.import(&[status(3, "sold")]);
    assert_eq!(world.sql(STATES), "Resolved", "Talent took its word back");
    world.import(&[status(4, "free"), status(5, "hidden")]);
    assert_eq!(
        world.sql("SELECT code FROM sync.dead_letters WHERE state = 'Open'"),
        "CHESSBOARD_PROPERTY_OBJECT_INVALID_STATUS_TRANSITION"
    );
    assert!(world.outbox(STATUSES).is_empty());

    let replay = ["dead-letters", "replay", "--code", "invalid-status-transition"];
    assert_contains(&world.ok(&[&replay[..], &["--dry-run"]].concat()).stdout, "would replay 1 of 1");
    assert_contains(&world.ok(&["dead-letters", "replay", "--all"]).stdout, "this would undo a sale");
    assert_eq!(world.object(1, "status"), "Sold");
    assert_contains(&world.ok(&replay).stdout, "Replayed 1 of 1");

    assert_eq!((world.object(1, "status"), world.sql(STATES)), ("Hidden".into(), "Resolved; Resolved".into()));
    assert_eq!(fields(&world.outbox(STATUSES), &["oldStatus", "newStatus"]), ["Sold Hidden"]);
    world.assert_aggregates_match_rows();
}

#[test]
fn replay_applies_a_record_that_decodes_now_and_leaves_one_that_does_not() {
    let world = World::without_kafka();
    world.import(&parents_and([object(1, 1).with("status", "vacant"), object(2, 1).with("status", "mortgaged")]));
    // What a release that knows "vacant" would see.
    world.sql(
        "UPDATE sync.dead_letters SET raw = convert_to(replace(convert_from(raw, 'UTF8'), 'vacant', 'free'), 'UTF8')",
    );
    let _job = world.start(&[]);

    let outcomes = world.json(&["dead-letters", "replay", "--all"]);

    assert_eq!((&outcomes[0]["closes"], &outcomes[1]["closes"]), (&json!(true), &json!(false)));
    assert_contains(outcomes[1]["note"].as_str().unwrap(), "still does not fit: payload.status");
    assert_eq!((world.object(1, "status"), world.sql(STATES)), ("Free".into(), "Resolved; Open".into()));
}

#[test]
fn list_show_and_dismiss_say_what_they_found() {
    let world = World::without_kafka();
    assert_contains(&world.ok(&["dead-letters", "list"]).stdout, "No dead letters match");
    let mut sly = object(1, 1).with("status", "\u{1b}[2J");
    sly.value["correlationId"] = json!("\u{1b}[31m");
    world.import(&[sly, building(1, 1).with("floors", "many"), building(2, 1).with("name", 5)]);

    let ids = |filter: &[&str]| {
        let listed = world.json(&[&["dead-letters", "list"], filter].concat());
        listed.as_array().unwrap().iter().map(|letter| letter["id"].as_i64().unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(
        (ids(&[]), ids(&["--limit", "1"]), ids(&["--code", "UNKNOWN_STATUS"])),
        (vec![3, 2, 1], vec![3], vec![1])
    );
    assert_eq!((ids(&["--topic", "buildings"]), ids(&["--entity", &id(BUILDING, 1)])), (vec![3, 2], vec![2]));
    let shown = world.ok(&["dead-letters", "show", "1"]).stdout;
    for part in [
        "What happened\n  payload.status: expected",
        "Why\n  Guessing a status",
        "What to do next",
        "dead-letters replay 1",
    ] {
        assert_contains(&shown, part);
    }
    assert!(!shown.contains('\u{1b}'), "Talent's text stays text");

    let refusals: [(&[&str], &str); 5] = [
        (&["show", "99"], "there is no dead letter 99"),
        (&["dismiss", "1", "99"], "there is no dead letter 99; nothing was changed"),
        (&["dismiss", "--code", "HOLD_CONFLICT"], "no open dead letters match"),
        (&["replay", "--code", "NO_SUCH_CODE"], "expected one of"),
        (&["dismiss"], "required arguments were not provided"),
    ];
    for (arguments, error) in refusals {
        assert_contains(&world.fails(&[&["dead-letters"], arguments].concat()), error);
    }
    world.ok(&["dead-letters", "dismiss", "--all", "--dry-run"]);
    assert_eq!(world.sql(STATES), "Open; Open; Open");

    assert_contains(&world.ok(&["dead-letters", "dismiss", "--topic", "buildings"]).stdout, "Dismissed 2 of 2");
    assert_eq!((ids(&[]), ids(&["--state", "Dismissed"])), (vec![1], vec![3, 2]));
    assert_contains(&world.fails(&["dead-letters", "replay", "2"]), "already Dismissed");
    assert_eq!(fields(&world.outbox(DLQ), &["state"]), ["Open", "Open", "Open", "Dismissed", "Dismissed"]);
    assert_contains(&world.ok(&["log", "--all"]).stdout, r#""decision":{"dismiss":{"letterId":2}}"#);
}
