//! PIN's own writes: holds, local prices, its own developers, and what it may not do.

use crate::harness::*;

const LETTERS: &str = "SELECT code, state FROM sync.dead_letters ORDER BY id";
const CHAIN: [&str; 3] = ["oldStatus", "newStatus", "statusSource"];

fn listed(objects: u32) -> World {
    let world = World::without_kafka();
    world.import(&parents_and((1..=objects).map(|number| object(number, 1))));
    world
}

fn status(number: u32, version: i64, status: &str) -> Event {
    object(number, version).with("status", status)
}

#[test]
fn ac5_a_sale_applies_to_a_free_flat_and_conflicts_with_a_hold() {
    let world = World::new();
    world.sync(&parents_and([object(1, 1), object(2, 1)]));
    world.pin(2, "pin_status = 'Reserved'");
    let sale = status(2, 2, "sold").with("floor", 9);
    world.sync(&[status(1, 2, "sold"), sale.clone(), sale.clone(), status(2, 3, "sold").with("floor", 9)]);

    assert_eq!(world.object(1, "status, status_source"), "Sold TalentSync");
    assert_eq!(world.object(2, "status, status_source, talent_status, floor"), "Reserved Crm Sold 9");
    assert_contains(&world.ok(&["dead-letters", "dismiss", "--all"]).stdout, "Dismissed 0 of 1");
    assert_eq!(world.sql(LETTERS), "CHESSBOARD_SYNC_HOLD_CONFLICT Open");
    assert_eq!(world.sql("SELECT convert_from(raw, 'UTF8') FROM sync.dead_letters"), sale.value.to_string());

    world.pin(2, "pin_status = NULL");
    assert_eq!(world.object(2, "status"), "Sold", "at once, and never Free");
    world.catch_up();
    let mut held = world.kafka().read(STATUSES);
    held.retain(|message| message["payload"]["id"] == id(OBJECT, 2));
    assert_eq!(fields(&held, &CHAIN), ["Free Reserved Crm", "Reserved Sold TalentSync"]);
    let about = format!("CHESSBOARD_SYNC_HOLD_CONFLICT {} {} {}", id(OBJECT, 2), id(DEVELOPER, 1), id(PROJECT, 1));
    let announced = fields(&world.kafka().read(DLQ), &["state", "code", "entityId", "tenantId", "projectId"]);
    assert_eq!(announced, [format!("Open {about}"), format!("Resolved {about}")]);
}

#[test]
fn a_cancelled_sale_ends_a_hold_conflict_and_a_confirmed_one_starts_none() {
    let world = listed(2);
    world.pin(1, "pin_status = 'Booked'");
    world.pin(2, "pin_status = 'Sold'");
    world.import(&[
        status(1, 2, "sold"),
        status(2, 2, "sold"),
        status(1, 3, "free"),
        status(1, 4, "sold"),
        status(1, 5, "free"),
    ]);

    assert_eq!(world.object(1, "status, talent_status"), "Booked Free");
    assert_eq!(world.object(2, "status, status_source, talent_status"), "Sold Crm Sold");
    assert_eq!(world.sql(LETTERS), "CHESSBOARD_SYNC_HOLD_CONFLICT Resolved");
    assert_eq!(fields(&world.outbox(STATUSES), &CHAIN), ["Free Booked Crm", "Free Sold Crm"]);
    world.assert_aggregates_match_rows();
}

#[test]
fn the_later_change_of_price_wins_and_a_repeat_is_no_change() {
    let world = listed(1);
    let step = |expected: &str| {
        world.settle();
        assert_eq!(world.object(1, "price"), expected);
        assert_eq!(world.sql("SELECT min_price FROM analytics.project_aggregates"), expected);
    };
    world.pin(1, "local_price = 90");
    step("90.00");
    world.import(&[object(1, 2)]);
    step("90.00");
    world.import(&[object(1, 3).with("price", 120)]);
    step("120.00");
    world
        .pin(1, "local_price = 90, pin_status = pin_status, floor = floor, description = 'an ORM writes every column'");
    step("120.00");
    world.pin(1, "local_price = 80");
    world.pin(1, "local_price = NULL");
    step("120.00");

    let expected = ["100.0 90.0 Crm", "90.0 120.0 TalentSync", "120.0 80.0 Crm", "80.0 120.0 Crm"];
    assert_eq!(fields(&world.outbox(PRICES), &["oldPrice", "newPrice", "source"]), expected);
}

#[test]
fn pin_cannot_change_what_the_sync_owns_or_break_the_status_rules() {
    let world = listed(3);
    world.pin(3, "pin_status = 'Reserved'");
    world.import(&[status(1, 2, "sold"), status(2, 2, "hidden"), status(3, 2, "hidden")]);
    let refusals = [
        (update_object(1, "floor = 5, description = 'x'"), "TS001 cannot change floor of chessboard.property_objects"),
        (update_object(1, "talent_status = 'Free'"), "TS001 cannot change talent_status"),
        (update_object(1, "uses_local_price = true"), "TS001"),
        ("UPDATE chessboard.developers SET sync_source = 'Manual'".into(), "TS001"),
        ("UPDATE chessboard.projects SET name = 'x'".into(), "TS001"),
        ("DELETE FROM chessboard.buildings".into(), "TS002 DELETE of a Talent row"),
        ("TRUNCATE chessboard.property_objects".into(), "TS002"),
        ("INSERT INTO chessboard.buildings SELECT * FROM chessboard.buildings".into(), "TS002"),
        ("INSERT INTO chessboard.developers (name, sync_source) VALUES ('x', 'TalentChessboard')".into(), "TS002"),
        (update_object(1, "pin_status = 'Reserved'"), "TS003 cannot set pin_status"),
        (update_object(1, "pin_status = 'Sold'"), "TS003"),
        (update_object(2, "pin_status = 'Booked'"), "TS004 cannot hold object"),
        (update_object(3, "pin_status = 'Free'"), "23514"),
        (update_object(3, "local_price = -1"), "23514"),
        (update_object(3, "local_price = 'NaN'"), "23514"),
    ];
    for (statement, error) in refusals {
        assert_contains(&world.sql_error(&statement), error);
    }
    world.pin(3, "pin_status = 'Booked'");
    world.pin(1, "description = 'sold, but ours to describe'");
    assert_eq!(world.sql("SELECT status FROM chessboard.property_objects ORDER BY id"), "Sold; Hidden; Booked");
}

#[test]
fn a_pin_transaction_that_starts_first_and_commits_last_is_still_seen() {
    let world = listed(2);
    let _job = world.start(&[]);
    let mut slow = world.connect();
    let set_cause = "SET LOCAL talent_sync.correlation_id = 'deal-7'";
    slow.batch_execute(&format!("BEGIN; {set_cause}; {}", update_object(1, "pin_status = 'Reserved'"))).unwrap();
    world.pin(2, "pin_status = 'Booked'");
    world.wait_for("SELECT objects_reserved, objects_booked FROM analytics.project_aggregates", "0 1");
    slow.batch_execute("COMMIT").unwrap();
    world.wait_for("SELECT objects_reserved, objects_booked FROM analytics.project_aggregates", "1 1");
    assert_eq!(world.outbox(STATUSES)[1]["correlationId"], "deal-7");
}

#[test]
fn the_sync_backs_off_from_crossed_locks_and_names_who_holds_it_up() {
    let world = listed(2);
    let job = world.start(&[]);
    let mut crm = world.connect();
    // With this, PIN would be the victim of any deadlock.
    crm.batch_execute("SET application_name = 'crm'; SET deadlock_timeout = '1ms'; BEGIN").unwrap();
    crm.batch_execute(&update_object(2, "pin_status = 'Reserved'")).unwrap();
    let file = file(lines(&[status(1, 2, "sold"), status(2, 2, "sold")]).as_bytes());
    let import = Job::spawn(world.command(&["import", file.path().to_str().unwrap()]));

    job.wait_for_metric("talent_sync_commit_blocked_seconds", |seconds| seconds > 0.);
    assert_eq!(world.json(&["status"])["blockers"][0]["application"], "crm");
    assert_contains(&world.ok(&["status"]).stdout, "application crm");
    crm.batch_execute(&format!("{}; COMMIT", update_object(1, "pin_status = 'Booked'"))).unwrap();
    import.wait().succeeded();

    assert_eq!(
        world.sql("SELECT status, talent_status FROM chessboard.property_objects ORDER BY id"),
        "Booked Sold; Reserved Sold"
    );
    assert_eq!(fields(&world.outbox(STATUSES), &CHAIN), ["Free Booked Crm", "Free Reserved Crm"], "no Sold event");
    assert_eq!(world.outbox(AGGREGATES).len(), 2, "one for each commit, and none for the overtaken sale");
    job.wait_for_metric("talent_sync_lock_back_offs_total", |count| count >= 1.);
    job.wait_for_metric("talent_sync_redone_objects_total", |count| count == 2.);
    world.assert_aggregates_match_rows();
}

#[test]
fn a_foreign_key_or_a_table_lock_of_pins_cannot_deadlock_with_the_sync() {
    let world = listed(1);
    let job = world.start(&[]);
    let mut crm = world.connect();
    crm.batch_execute("SET deadlock_timeout = '1ms'; BEGIN; SELECT FROM chessboard.developers FOR KEY SHARE").unwrap();
    assert_eq!(world.import(&[developer(1, 2).with("name", "Другой"), object(1, 2)])["applied"], 2);

    crm.batch_execute("CREATE INDEX ON chessboard.property_objects (floor)").unwrap();
    let file = file(lines(&[status(1, 3, "sold")]).as_bytes());
    let import = Job::spawn(world.command(&["import", file.path().to_str().unwrap()]));
    job.wait_for_metric("talent_sync_commit_blocked_seconds", |seconds| seconds > 0.);
    crm.batch_execute(&format!("{}; COMMIT", update_object(1, "pin_status = 'Booked'"))).unwrap();
    import.wait().succeeded();
    assert_eq!(world.object(1, "status, talent_status"), "Booked Sold");
}

#[test]
fn the_job_learns_what_pins_own_trigger_made_of_a_write() {
    let world = listed(1);
    world.sql(
        "CREATE FUNCTION round_price() RETURNS trigger LANGUAGE plpgsql AS
         $$ BEGIN NEW.local_price := round(NEW.local_price, -1); RETURN NEW; END $$;
         CREATE TRIGGER trg_round BEFORE UPDATE ON chessboard.property_objects FOR EACH ROW EXECUTE FUNCTION round_price()",
    );
    world.pin(1, "local_price = 77");
    world.settle();
    assert_eq!(fields(&world.outbox(PRICES), &["newPrice"]), ["80.0"]);
}

fn claim(number: u32) -> String {
    format!("INSERT INTO chessboard.developers (name, external_talent_id) VALUES ('Ours', '{}')", id(DEVELOPER, number))
}

#[test]
fn a_developer_that_pin_already_has_applies_once_pin_clears_the_clash() {
    let world = World::without_kafka();
    world.ok(&["migrate"]);
    world.sql(&claim(1));
    world.sql(&format!("INSERT INTO chessboard.developers (id, name) VALUES ('{}', 'Same id')", id(DEVELOPER, 2)));
    assert_eq!(world.import(&parents_and([object(1, 1), developer(1, 2), developer(2, 1)]))["waiting"], 6);
    assert_eq!(
        world.sql("SELECT DISTINCT code, state, count(*) OVER () FROM sync.dead_letters"),
        "CHESSBOARD_DEVELOPER_TALENT_DUPLICATE Open 2"
    );

    let _job = world.start(&[]);
    world.sql("UPDATE chessboard.developers SET external_talent_id = NULL, name = 'Renamed' WHERE name = 'Ours'");
    world.wait_for("SELECT count(*) FROM chessboard.property_objects", "1");
    world.sql("DELETE FROM chessboard.developers WHERE name = 'Same id'");
    world.wait_for("SELECT DISTINCT state FROM sync.dead_letters", "Resolved");
    let developers = "SELECT sync_source, replica_version FROM chessboard.developers ORDER BY 1, 2";
    assert_eq!(world.sql(developers), "Manual -; TalentChessboard 1; TalentChessboard 2");
    assert_contains(&world.sql_error(&claim(1)), "23505");
}

#[test]
fn a_claim_that_commits_while_its_developer_is_being_applied_wins() {
    let world = World::without_kafka();
    let job = world.start(&[]);
    let mut crm = world.connect();
    crm.batch_execute(&format!("BEGIN; {}", claim(1))).unwrap();
    let file = file(lines(&parents_and([])).as_bytes());
    let import = Job::spawn(world.command(&["import", file.path().to_str().unwrap()]));
    job.wait_for_metric("talent_sync_commit_blocked_seconds", |seconds| seconds > 0.);
    crm.batch_execute("COMMIT").unwrap();

    assert_contains(&import.wait().succeeded().stdout, "0 applied, 0 stale, 3 waiting");
    assert_eq!(world.sql(LETTERS), "CHESSBOARD_DEVELOPER_TALENT_DUPLICATE Open");
    job.wait_for_log("reloading the stored state");
}
