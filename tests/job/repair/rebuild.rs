use std::process::Command;

use serde_json::Value;

use super::tamper;
use crate::harness::*;

fn catalogue() -> World {
    let world = World::without_kafka();
    let orphan = object(9, 1).with("buildingId", id(BUILDING, 9));
    world.import(&parents_and([object(1, 1), object(2, 1), object(3, 1), orphan, country(1, 1), city(1, 1)]));
    world.import(&[object(1, 2).with("price", 200), layout_group(1, 1), layout(1, 1)]);
    world.pin(2, "pin_status = 'Reserved', local_price = 70");
    world.settle();
    world
}

#[test]
fn verify_names_rows_and_columns_and_rebuild_publishes_only_those() {
    let world = catalogue();
    world.pin(1, "description = 'ours'");
    world.pin(3, "local_price = 5");
    assert_contains(&world.ok(&["verify"]).stdout, "match the log");

    tamper(&world, &update_object(1, "talent_price = 1, floor = 7, created_by_user_id = 'x'"));
    tamper(
        &world,
        "INSERT INTO handbook.languages VALUES (5, 1, now(), false, 'x', 'x'); UPDATE sync.waits SET children = 8",
    );
    let verified = finish(world.command(&["verify", "--json"]));
    assert_eq!(verified.status.code(), Some(1));
    let report: Value = serde_json::from_str(&verified.stdout).unwrap();
    let row = &report["tables"][0]["rows"][0];
    let columns: Vec<_> = row["columns"].as_array().unwrap().iter().map(|cell| &cell["column"]).collect();
    assert_eq!((&report["differences"], &row["key"]), (&3.into(), &id(OBJECT, 1).into()));
    assert_eq!(columns, ["talent_price", "created_by_user_id", "floor"]);

    let (upserted, prices) = (world.outbox(UPSERTED).len(), world.outbox(PRICES).len());
    assert_contains(&world.ok(&["rebuild"]).stdout, "(unexpected row)");
    assert_eq!(world.object(1, "price, floor, description"), "200.00 - ours");
    // Object 3 is there for PIN's change, which this commit logged.
    assert_eq!(fields(&world.outbox(UPSERTED)[upserted..], &["id"]), [id(OBJECT, 1), id(OBJECT, 3)]);
    assert_eq!(fields(&world.outbox(PRICES)[prices..], &["id"]), [id(OBJECT, 3)]);
    world.ok(&["verify"]);
    world.assert_aggregates_match_rows();
}

#[test]
fn truncated_tables_come_back_with_their_holds_beside_a_running_job() {
    let world = catalogue();
    let (_job, objects) = (world.start(&[]), "SELECT * FROM chessboard.property_objects ORDER BY id");
    let (before, statuses) = (world.rows(objects), world.outbox(STATUSES).len());
    let tables = TABLES.map(|table| format!("chessboard.{table}")).join(", ");
    let others =
        "handbook.regions, handbook.talent_sync_states, analytics.project_aggregates, sync.backlogs, sync.waits";
    tamper(&world, &format!("TRUNCATE {tables}, {others}"));
    world.ok(&["rebuild"]);
    assert_eq!((world.rows(objects), world.outbox(STATUSES).len()), (before, statuses));
    world.pin(2, "pin_status = NULL");
    world.wait_for("SELECT objects_free FROM analytics.project_aggregates", "3");
    world.import(&[building(9, 1)]);
    assert_eq!(world.object(9, "status"), "Free");
    world.ok(&["verify"]);
}

#[test]
fn a_hold_that_the_log_lacks_is_kept_and_logged() {
    let world = catalogue();
    tamper(&world, &update_object(1, "pin_status = 'Booked'"));
    world.fails(&["verify"]);
    world.ok(&["rebuild"]);
    assert_eq!(world.object(1, "status"), "Booked");
    world.ok(&["verify"]);
    world.assert_aggregates_match_rows();
}

#[test]
fn verify_follows_a_local_price_that_publishes_nothing() {
    let world = catalogue();
    world.import(&[country(1, 2)]);
    world.pin(3, "local_price = talent_price");
    world.settle();
    world.ok(&["verify"]);
}

#[test]
fn an_interrupted_rebuild_changes_nothing() {
    let (world, floors) = (catalogue(), "SELECT sum(floor) FROM chessboard.property_objects");
    tamper(&world, "UPDATE chessboard.property_objects SET floor = 1");
    let mut crm = world.connect();
    crm.batch_execute(&format!("BEGIN; {}", update_object(3, "pin_status = 'Booked'"))).unwrap();
    let blocked =
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    let rebuild = Job::spawn(world.command(&["rebuild"]));
    world.wait_for(blocked, "1");
    drop(rebuild);
    crm.batch_execute("COMMIT").unwrap();
    assert_eq!(world.sql(floors), "3");
    world.ok(&["rebuild"]);
    assert_eq!((world.sql(floors), world.object(3, "status")), ("-".into(), "Booked".into()));
    world.ok(&["verify"]);
}

#[test]
fn a_damaged_or_missing_chunk_is_named() {
    let world = catalogue();
    let epoch = world.sql("SELECT max(epoch) FROM sync.log");
    tamper(&world, &format!("UPDATE sync.log SET bytes = substr(bytes, 1, 20) WHERE epoch = {epoch}"));
    assert_contains(&world.fails(&["verify"]), &format!("of epoch {epoch} in sync.log"));
    tamper(&world, &format!("DELETE FROM sync.log WHERE epoch = {epoch}"));
    assert_contains(&world.fails(&["rebuild"]), &format!("of epoch {epoch} is missing"));
}

#[test]
fn an_older_projectors_tables_are_rebuilt_at_the_start_and_a_newer_ones_refused() {
    let world = catalogue();
    let (good, bad) = (object(4, 1), object(5, 1).with("status", "?"));
    world.import(&[good.clone(), bad]);
    // What a projector that judged these two the other way round would have left.
    let swap = format!(
        "UPDATE sync.dead_letters SET raw = convert_to('{}', 'UTF8'), entity_id = '{}', fingerprint = 'old';
         DELETE FROM chessboard.property_objects WHERE id = '{1}'; UPDATE sync.writer SET projector_version = 0",
        good.value,
        good.key()
    );
    tamper(&world, &swap);
    world.catch_up();
    assert_eq!(world.object(4, "status"), "Free");
    let letters = world.rows("SELECT entity_id, state, raw IS NOT NULL FROM sync.dead_letters ORDER BY id");
    assert_eq!(letters, [format!("{} Resolved t", id(OBJECT, 4)), format!("{} Open t", id(OBJECT, 5))]);
    world.ok(&["verify"]);

    world.sql("UPDATE sync.writer SET projector_version = projector_version + 1");
    for command in ["run", "verify", "rebuild"] {
        assert_contains(&world.fails(&[command]), "needs a newer talent-sync");
    }
}

#[test]
fn after_a_restore_from_pg_dump_the_job_catches_up_and_versions_still_rise() {
    let (world, dump) = (World::new(), file(b""));
    let postgres = |program: &str, arguments: &[&str]| {
        let mut command = Command::new(program);
        command.args(["--dbname", &world.url]).args(arguments).arg(dump.path());
        finish(command).succeeded();
    };
    world.sync(&parents_and([object(1, 1)]));
    postgres("pg_dump", &["--format=custom", "--file"]);
    world.sync(&[object(1, 2).with("price", 200)]);
    let lost_version: i64 = world.sql("SELECT next_version FROM sync.writer").parse().unwrap();

    world.sql("DROP SCHEMA sync, chessboard, handbook, analytics CASCADE");
    postgres("pg_restore", &["--exit-on-error"]);
    assert_eq!(world.object(1, "price"), "100.00");
    world.sync(&[object(1, 3).with("price", 300)]);
    assert_eq!(world.object(1, "price"), "300.00");
    let messages = world.kafka().read(PRICES);
    assert_eq!(fields(&messages, &["newPrice"]).len(), 3, "the change after the dump goes out again");
    let versions: Vec<_> = messages.iter().map(|message| message["payload"]["version"].as_i64().unwrap()).collect();
    assert!(versions.is_sorted_by(|one, next| one < next) && versions[1] >= lost_version, "{versions:?}");
    world.ok(&["verify"]);
}
