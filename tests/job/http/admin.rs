//! Archive, restore and the state of the sync.

use super::*;

const AUDIT: &str =
    "SELECT aggregate_type, external_id, action, actor, outcome FROM handbook.archive_audit ORDER BY id";

#[track_caller]
fn post(job: &Job, path: &str) -> (u16, Value) {
    call(job, "POST", &format!("{ADMIN}/{path}"), b"")
}

#[test]
fn an_archived_record_leaves_lookup_at_once_and_stays_in_resolve() {
    let world = World::without_kafka();
    let _writer = serving(&world, &[country(1, 1), city(1, 1), currency(1, 1), language(1, 1)]);
    let standby = serve(&world, &[]);
    standby.wait_for_log("standby");
    let all = json!({"countryIds": [1], "regionIds": [1], "cityIds": [1], "currencyIds": [1], "languageIds": [1]});
    for list in ["countries", "regions", "cities", "currencies", "languages"] {
        for (action, outcome, is_archived) in
            [("archive", "Done", true), ("archive", "Unchanged", true), ("restore", "Done", false)]
        {
            let expected = json!({"type": list, "id": 1, "outcome": outcome, "isArchived": is_archived});
            assert_eq!(post(&standby, &format!("{list}/1/{action}")), (200, expected));
            assert_eq!(each(&lookup(&standby, list)["items"], "id"), if is_archived { "" } else { "1" });
            assert_eq!(resolve(&standby, all.clone())[list][0]["isArchived"], is_archived);
        }
    }
    assert_eq!(
        world.rows(AUDIT)[..3],
        ["country 1 Archive admin-7 Done", "country 1 Archive admin-7 Unchanged", "country 1 Restore admin-7 Done"]
    );
    assert_eq!(fields(&world.outbox("pin.handbook.cities.v1"), &["isArchived"]), ["false", "true", "false"]);
}

#[test]
fn restoring_a_record_whose_code_is_taken_is_a_conflict() {
    let world = World::without_kafka();
    let job = serving(&world, &[currency(1, 1).with("isoCode", "RUB")]);
    assert_eq!(post(&job, "currencies/1/archive").0, 200);
    world.import(&[currency(22, 1).with("isoCode", "rub")]);
    let (status, problem) = post(&job, "currencies/1/restore");
    assert_eq!(status, 409);
    assert_contains(problem["detail"].as_str().unwrap(), "22");
    assert_eq!(world.sql("SELECT id FROM handbook.currencies WHERE is_archived"), "1");

    assert_eq!((post(&job, "currencies/22/archive").0, post(&job, "currency/1/restore").0), (200, 200));
    assert_eq!(each(&lookup(&job, "currencies")["items"], "id"), "1");
}

#[test]
fn an_unknown_record_or_an_unnamed_actor_changes_nothing() {
    let world = World::without_kafka();
    let job = serving(&world, &cities(&["Орёл"]));
    let (status, problem) = post(&job, "cities/2/archive");
    assert_eq!((status, &problem["detail"]), (404, &json!("There is no city 2.")));
    for sub in [Value::Null, json!(" "), json!("a\0b"), json!("x".repeat(2_000))] {
        let path = format!("{ADMIN}/cities/1/archive");
        assert_eq!(call_as(&job, Some(&token(json!({"sub": sub}))), "POST", &path, b"").0, 403);
    }
    assert_eq!([world.sql(AUDIT), names(&job, "cities")], ["city 2 Archive admin-7 NotFound", "Орёл"]);
}

#[test]
fn archives_at_the_same_time_each_get_their_own_answer() {
    let world = World::without_kafka();
    let job = &serving(&world, &cities(&["Орёл"; 12]));
    std::thread::scope(|threads| {
        for id in 1..=24 {
            let expected = if id <= 12 { 200 } else { 404 };
            threads.spawn(move || assert_eq!(post(job, &format!("cities/{id}/archive")).0, expected));
        }
    });
    assert_eq!(lookup(job, "cities")["total"], 0);
}

#[test]
fn sync_state_gives_the_handbooks_checkpoints_lag_and_dead_letters() {
    let world = World::new();
    let broken = [currency(1, 1).with("name", Value::Null), developer(1, 1).with("name", Value::Null)];
    world.sync(&[&cities(&["Орёл", "Мценск"])[..], &broken].concat());
    let job = serve(&world, &[]);
    job.wait_for_log("this process is the writer");
    let (status, state) = call(&job, "GET", &format!("{ADMIN}/sync-state"), b"");
    assert_eq!((status, &state["running"], &state["kafka"]), (200, &json!(true), &json!("up")));
    assert_eq!((&state["newestEventAt"], &state["unreadRecords"]), (&json!("2026-03-01T10:00:00Z"), &json!(0)));
    assert!(state["lagSeconds"].as_f64() > Some(0.));

    let checkpoints = state["checkpoints"].as_array().unwrap();
    let of_cities = checkpoints.iter().find(|found| found["topic"] == world.kafka().name(city(1, 1).topic()));
    assert_eq!((checkpoints.len(), &of_cities.unwrap()["nextOffset"]), (4, &json!(2)));
    assert_eq!(state["openDeadLetters"]["HANDBOOK_SYNC_SCHEMA_MISMATCH"], 1);
    assert!(!state.to_string().to_lowercase().contains("chessboard"), "{state}");
    assert_eq!((&state["types"][0]["type"], &state["types"][0]["records"]), (&json!("city"), &json!(2)));
}
