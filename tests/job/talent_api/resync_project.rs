//! `resync project`

use nix::sys::signal::Signal;
use serde_json::json;

use super::stand_in::*;
use crate::harness::*;

const STATUS_OF_EACH: &str = "SELECT status FROM chessboard.property_objects ORDER BY id";

fn with_status(number: u32, version: i64, status: &str) -> Event {
    object(number, version).with("status", status)
}

fn world_with_sold(objects: u32) -> World {
    let world = World::without_kafka();
    world.import(&parents_and((1..=objects).map(|number| with_status(number, 1, "sold"))));
    world
}

#[test]
fn resync_shows_the_sales_that_it_would_undo_and_undoes_them_in_that_project_alone() {
    let (world, project_id) = (world_with_sold(3), id(PROJECT, 1));
    let elsewhere = |version, status| with_status(4, version, status).with("buildingId", id(BUILDING, 2));
    world.import(&[project(2, 1), building(2, 1).with("projectId", id(PROJECT, 2)), elsewhere(1, "sold")]);
    world.import(&[with_status(1, 2, "free").with("number", "12"), with_status(2, 2, "hidden"), elsewhere(2, "free")]);

    let plan = world.ok(&["resync", "project", &project_id]).stdout;
    let words = plan.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_contains(&words, &format!("{} Корпус 12 Free {} Корпус - Hidden Nothing was", id(OBJECT, 1), id(OBJECT, 2)));
    assert_eq!(world.sql(STATUS_OF_EACH), "Sold; Sold; Sold; Sold");

    assert_contains(&world.ok(&["resync", "project", &project_id, "--yes"]).stdout, "Un-sold 2 of 2.");
    assert_eq!(world.sql(STATUS_OF_EACH), "Free; Hidden; Sold; Sold");
    assert_eq!(world.sql("SELECT entity_id FROM sync.dead_letters WHERE state = 'Open'"), id(OBJECT, 4));
    assert_eq!(world.outbox(STATUSES).len(), 2);
    assert_contains(&world.fails(&["resync", "project", &id(PROJECT, 9), "--yes"]), "there is no project");
}

#[test]
fn resync_takes_the_newest_status_from_talents_api() {
    let (world, project_id) = (world_with_sold(6), id(PROJECT, 1));
    let waiting = with_status(5, 9, "sold").with("layout", json!({"id": id(LAYOUT, 9)}));
    world.import(&[with_status(2, 2, "free"), with_status(3, 2, "free"), with_status(4, 2, "free"), waiting]);
    let talent = Talent::holding(vec![
        with_status(1, 2, "free").with("price", 200),
        with_status(2, 3, "sold"),
        with_status(4, 2, "free"),
        with_status(5, 8, "free"),
        with_status(6, 2, "on fire"),
    ]);
    let resync = ["resync", "project", &project_id, "--talent-url", &talent.url, "--talent-page-size", "4"];

    let epoch = world.sql("SELECT epoch FROM sync.writer");
    let plan = world.json(&resync);
    let to_unsell: Vec<_> = plan["toUnsell"].as_array().unwrap().iter().map(|object| &object["id"]).collect();
    assert_eq!(to_unsell, [&id(OBJECT, 1), &id(OBJECT, 4)]);
    assert_eq!(plan["unanswered"], json!([id(OBJECT, 3), id(OBJECT, 6)]));
    assert_eq!((world.sql("SELECT epoch FROM sync.writer"), talent.lines("by-ids").len()), (epoch, 2));

    let done = world.json(&[&resync[..], &["--yes"]].concat());
    assert_eq!(done["unsold"], json!([id(OBJECT, 1), id(OBJECT, 4)]));
    assert_eq!(done["counts"], json!({"applied": 2, "stale": 2, "waiting": 0, "dead": 1, "tombstones": 0}));
    assert_eq!(world.sql(STATUS_OF_EACH), "Free; Sold; Sold; Free; Sold; Sold");
    assert_eq!(world.object(1, "price"), "200.00");
}

#[test]
fn resync_changes_nothing_when_talent_fails() {
    let world = world_with_sold(1);
    world.import(&[with_status(1, 2, "free")]);
    let talent = faulty("by-ids", [response(404, "", "")]);
    let error = world.fails(&["resync", "project", &id(PROJECT, 1), "--yes", "--talent-url", &talent.url]);
    assert_contains(&error, "nothing was changed");
    assert_eq!(world.sql(STATUS_OF_EACH), "Sold");
}

#[test]
fn a_sale_refused_after_the_list_was_made_is_not_undone() {
    let world = world_with_sold(2);
    world.import(&[with_status(1, 2, "free")]);
    let job = world.start(&[]);
    job.signal(Signal::SIGSTOP);
    let file = file(lines(&[with_status(2, 2, "free")]).as_bytes());
    let import = Job::spawn(world.command(&["import", file.path().to_str().unwrap()]));
    world.wait_for("SELECT count(*) FROM sync.inbox", "1");
    let resync = Job::spawn(world.command(&["resync", "project", &id(PROJECT, 1), "--yes"]));
    world.wait_for("SELECT count(*) FROM sync.inbox", "2");
    job.signal(Signal::SIGCONT);

    import.wait().succeeded();
    assert_contains(&resync.wait().succeeded().stdout, "Un-sold 1 of 1.");
    assert_eq!(
        world.sql("SELECT status, refused_status FROM chessboard.property_objects ORDER BY id"),
        "Free -; Sold Free"
    );
}
