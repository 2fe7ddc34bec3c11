use postgres::error::SqlState;
use postgres::{Client, NoTls};

use super::{add_login, market};
use crate::harness::*;

fn url_for(world: &World, login: &str) -> String {
    format!("{}&user={login}", world.url)
}

fn sign_in(world: &World, login: &str) -> Client {
    Client::connect(&url_for(world, login), NoTls).unwrap()
}

fn is_denied(client: &mut Client, statement: &str) -> bool {
    client.batch_execute(statement).is_err_and(|error| error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE))
}

#[test]
fn the_role_reads_all_of_analytics_and_nothing_else() {
    let world = market();
    let analyst = &mut sign_in(&world, &add_login(&world));
    world.sql(
        r#"UPDATE chessboard.projects SET legal_info = '"secret"', financing = '"secret"';
           UPDATE chessboard.developers SET legal_info = '"secret"';
           CREATE VIEW analytics.of_a_later_release AS SELECT 1"#,
    );
    let relations = "SELECT table_schema || '.' || table_name FROM information_schema.tables
                     WHERE table_schema NOT IN ('pg_catalog', 'information_schema')";
    let (open, closed): (Vec<_>, Vec<_>) =
        world.rows(relations).into_iter().partition(|name| name.starts_with("analytics."));
    assert!(open.len() > 20 && closed.contains(&"sync.log".into()));
    for relation in open {
        let rows = analyst.query(&format!("SELECT r::text FROM {relation} r"), &[]).unwrap();
        assert!(!rows.is_empty() && rows.iter().all(|row| !row.get::<_, &str>(0).contains("secret")), "{relation}");
        let writes = format!("SELECT has_table_privilege('{relation}', 'INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER')");
        assert!(!analyst.query_one(&writes, &[]).unwrap().get::<_, bool>(0), "{relation}");
    }
    for relation in closed {
        assert!(is_denied(analyst, &format!("SELECT FROM {relation}")), "{relation}");
    }
    assert!(
        is_denied(analyst, "CREATE TABLE analytics.mine ()") && is_denied(analyst, "SELECT sync.grant_analytics()")
    );
}

#[test]
fn one_databases_analyst_cannot_read_another_on_the_server() {
    let worlds = [World::without_kafka(), World::without_kafka()];
    let logins = worlds.each_ref().map(|world| (world.ok(&["migrate"]), add_login(world)).1);
    sign_in(&worlds[0], &logins[0]).batch_execute("TABLE projects").unwrap();
    assert!(is_denied(&mut sign_in(&worlds[1], &logins[0]), "TABLE analytics.projects"));
}

#[test]
fn a_job_that_may_not_create_roles_migrates_and_an_administrator_does_the_rest() {
    let world = World::without_kafka();
    let [owner, reporting] = ["job", "reporting"].map(|role| format!("{}_{role}", world.name));
    world.sql(&format!("CREATE ROLE {owner} LOGIN; GRANT CREATE ON DATABASE {} TO {owner}", world.name));
    world.ok(&["migrate", "--database-url", &url_for(&world, &owner)]);
    let job = &mut sign_in(&world, &owner);
    assert!(is_denied(job, "SELECT sync.grant_analytics()"));

    let by_superuser = add_login(&world);
    world.sql(&format!("CREATE ROLE {reporting} LOGIN"));
    for _ in 0..2 {
        job.execute("SELECT sync.grant_analytics($1)", &[&reporting]).unwrap();
    }
    job.batch_execute("CREATE VIEW analytics.of_a_later_release AS SELECT 1").unwrap();
    for login in [by_superuser, reporting] {
        sign_in(&world, &login).batch_execute("TABLE analytics.flats; TABLE analytics.of_a_later_release").unwrap();
    }
    assert_contains(&world.sql_error("SELECT sync.grant_analytics(repeat('x', 64))"), "too long");
    assert_contains(&world.sql_error("SELECT sync.grant_analytics('public')"), "reserved");
}
