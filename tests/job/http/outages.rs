//! Lookup and resolve while Kafka or Postgres is away, and after the tables change behind the job's back.

use std::net::{TcpListener, TcpStream};

use super::*;

const CITIES: &str = "/api/v1/handbook/cities";

/// A process whose broker accepts connections and answers nothing, so it is never the writer.
fn without_an_answer_from_kafka(world: &World) -> (Job, TcpListener) {
    world.import(&cities(&["Орёл", "Мценск"]));
    let broker = TcpListener::bind("127.0.0.1:0").unwrap();
    let job = serve(world, &["--brokers", &broker.local_addr().unwrap().to_string()]);
    wait_for_status(&job, "/health/ready", 200);
    (job, broker)
}

fn forward(listener: TcpListener, address: String) {
    for client in listener.incoming().flatten() {
        let server = TcpStream::connect(&address).unwrap();
        for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)] {
            std::thread::spawn(move || std::io::copy(&mut from, &mut to));
        }
    }
}

#[test]
fn lookup_resolve_and_archive_outlast_a_crash_of_kafka() {
    let services = Services::new(&[Service::Kafka]);
    let world = World::on(&services);
    let job = serving(&world, &cities(&["Орёл", "Мценск"]));
    world.wait_for("SELECT count(*) FROM sync.outbox", "0");
    services.halt(Service::Kafka);
    job.wait_for_metric("talent_sync_kafka_up", |is_up| is_up == 0.);
    assert_eq!(call(&job, "POST", &format!("{ADMIN}/cities/2/archive"), b"").0, 200);
    assert_eq!((names(&job, "cities").as_str(), job.get("/health/ready").0), ("Орёл", 200));
    assert_eq!(each(&resolve(&job, json!({"cityIds": [1, 2]}))["cities"], "isArchived"), "false, true");
    let (_, state) = call(&job, "GET", &format!("{ADMIN}/sync-state"), b"");
    assert_eq!((&state["kafka"], &state["unreadRecords"]), (&json!("down"), &Value::Null));
}

#[test]
fn a_start_without_kafka_serves_the_handbook_and_catches_up_when_it_comes() {
    let world = World::new();
    let (job, broker) = without_an_answer_from_kafka(&world);
    job.wait_for_log("serving HTTP only");
    assert_eq!(names(&job, "cities?search=орел"), "Орёл");
    assert_eq!(each(&resolve(&job, json!({"cityIds": [2]}))["cities"], "name"), "Мценск");
    assert_contains(&job.get("/health/ready").1, r#""kafka":"down""#);
    assert_eq!(job.metric("talent_sync_kafka_up"), Some(0.));
    let (status, queued) = call(&job, "POST", &format!("{ADMIN}/cities/2/archive"), b"");
    assert_eq!((status, &queued["outcome"], &queued["isArchived"]), (202, &json!("Queued"), &Value::Null));
    assert_eq!(names(&job, "cities"), "Мценск, Орёл");

    world.kafka().send(&[city(3, 1).with("name", "Ливны")]);
    let address = world.kafka().address.clone();
    std::thread::spawn(move || forward(broker, address));
    wait_for_names(&job, "cities", "Ливны, Орёл");
    assert_eq!(world.sql("SELECT actor, outcome FROM handbook.archive_audit"), "admin-7 Done");
}

#[test]
fn a_copy_that_postgres_cannot_confirm_is_refused_and_is_read_again_afterwards() {
    let world = World::without_kafka();
    let (job, _broker) = without_an_answer_from_kafka(&world);
    job.wait_for_log("serving HTTP only");
    let mut server =
        postgres::Client::connect(&std::env::var("TALENT_SYNC_DATABASE_URL").unwrap(), postgres::NoTls).unwrap();
    let mut allow = |is_allowed: bool| {
        server.batch_execute(&format!("ALTER DATABASE {} ALLOW_CONNECTIONS {is_allowed}", world.name)).unwrap()
    };
    allow(false);
    world.sql(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
         WHERE datname = current_database() AND application_name = 'talent-sync'",
    );
    assert_eq!(names(&job, "cities"), "Мценск, Орёл", "a short outage goes unnoticed");
    world.sql("SET talent_sync.writer = on; ALTER TABLE handbook.cities DISABLE TRIGGER note_delete");
    world.sql("DELETE FROM handbook.cities WHERE id = 2");

    wait_for_status(&job, CITIES, 503);
    for (method, path) in [("POST", RESOLVE), ("POST", &format!("{ADMIN}/cities/1/archive")), ("GET", "/health/ready")]
    {
        assert_eq!(call(&job, method, path, if path == RESOLVE { b"{}" } else { b"" }).0, 503, "{path}");
    }
    allow(true);
    wait_for_status(&job, CITIES, 200);
    assert_eq!(names(&job, "cities"), "Орёл");
}

#[test]
fn the_copy_follows_repairs_and_a_restored_backup() {
    let world = World::without_kafka();
    let job = serving(&world, &cities(&["Орёл", "Мценск", "Ливны"]));
    world.sql("SET session_replication_role = replica");
    world.sql("DELETE FROM handbook.cities WHERE id = 2; UPDATE handbook.cities SET id = 4 WHERE id = 3");
    wait_for_names(&job, "cities?regionId=1", "Ливны, Орёл");
    assert_eq!(each(&resolve(&job, json!({"cityIds": [1, 2, 3, 4]}))["cities"], "id"), "1, 4");

    // Another history: the same change numbers with other tokens, and rows that no change names.
    world.sql(
        "ALTER TABLE handbook.cities DISABLE TRIGGER note_update;
         UPDATE handbook.cities SET name = 'Болхов' WHERE id = 1;
         UPDATE sync.handbook_changes SET token = gen_random_uuid()",
    );
    wait_for_names(&job, "cities", "Болхов, Ливны");

    world.sql("TRUNCATE handbook.cities");
    wait_for_names(&job, "cities", "");
    assert_eq!(names(&job, "countries"), "Россия");
}

#[test]
fn only_touched_rows_are_read_again_and_old_changes_are_dropped() {
    let world = World::without_kafka();
    let job = serving(&world, &cities(&["Орёл", "Мценск"]));
    world.sql(
        "SET talent_sync.writer = on; ALTER TABLE handbook.cities DISABLE TRIGGER note_update;
         UPDATE handbook.cities SET name = 'Unnoticed' WHERE id = 1;
         UPDATE sync.handbook_changes SET changed_at = changed_at - interval '1 hour'",
    );
    world.import(&[city(3, 1).with("name", "Ливны").with("region", Value::Null)]);
    wait_for_names(&job, "cities", "Ливны, Мценск, Орёл");
    assert_eq!(
        world.sql("SELECT count(*) FROM sync.handbook_changes WHERE changed_at < now() - interval '30 min'"),
        "1"
    );
}
