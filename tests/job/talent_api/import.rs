//! `import --talent-url`: pages, items and resuming.

use nix::sys::signal::Signal;
use serde_json::json;

use super::stand_in::*;
use crate::harness::*;

pub const BOOKMARK: &str = "SELECT kind, cursor FROM sync.talent_imports";
pub const OBJECT_COUNT: &str = "SELECT count(*) FROM chessboard.property_objects";

#[test]
fn an_import_reads_every_page_parents_first_and_is_safe_to_repeat() {
    let world = World::without_kafka();
    let more = [layout_group(1, 1), layout(1, 1), object(6, 1).with("buildingId", id(BUILDING, 9))];
    let talent = Talent::holding([catalogue(), more.to_vec()].concat());

    let counts = world.json(&talent.import(&[]));
    assert_eq!(counts, json!({"applied": 10, "stale": 0, "waiting": 1, "dead": 0, "tombstones": 0}));
    let lists = ["developers", "projects", "buildings", "layout-groups", "layouts", "property-objects"];
    let later_pages = [2, 4].map(|cursor| format!("GET /v1/property-objects?cursor={cursor}&limit=2"));
    assert_eq!(talent.lines(""), [&lists.map(|list| format!("GET /v1/{list}?limit=2"))[..], &later_pages].concat());
    assert_eq!((world.sql(OBJECT_COUNT), world.sql(BOOKMARK)), ("5".into(), String::new()));

    let outbox = world.sql("SELECT sum(records) FROM sync.outbox");
    assert_contains(&world.ok(&talent.import(&[])).stdout, "0 applied, 11 stale, 0 waiting, 0 dead");
    assert_eq!(world.sql("SELECT sum(records) FROM sync.outbox"), outbox);
}

#[test]
fn items_keep_their_text_and_a_bad_one_has_one_dead_letter_however_often_it_comes() {
    let world = World::without_kafka();
    let item = |number, rest: &str| {
        let (id, building) = (id(OBJECT, number), id(BUILDING, 1));
        format!("{{\"Id\": \"{id}\",\n \"Version\": 1, \"BuildingId\": \"{building}\", \"Status\": \"free\", {rest}}}")
    };
    let page = |stamp: u32| {
        let (exact, bad) =
            (item(1, r#""Price": 999999999999999.99"#), item(2, &format!(r#""Floor": "top", "At": {stamp}"#)));
        ok(format!("\u{feff}{{\"Items\": [{exact}, {bad}, 42, null], \"NextCursor\": \"\"}}"))
    };
    let talent = faulty("property-objects", [page(1), page(2)]);

    assert_contains(&world.ok(&talent.import(&[])).stdout, "4 applied, 0 stale, 0 waiting, 3 dead");
    assert_contains(&world.ok(&talent.import(&[])).stdout, "0 applied, 4 stale, 0 waiting, 3 dead");
    assert_eq!(world.object(1, "price"), "999999999999999.99");
    let letters = world.rows("SELECT origin, detail, convert_from(raw, 'UTF8') FROM sync.dead_letters ORDER BY id");
    assert_eq!(letters.len(), 3, "{letters:#?}");
    assert_contains(&letters[0], "Talent's API payload.floor: expected a whole number");
    assert_contains(&letters[0], &item(2, r#""Floor": "top", "At": 1"#));
}

#[test]
fn a_cursor_goes_back_as_it_came_and_an_empty_page_is_not_the_end() {
    let world = World::without_kafka();
    let pages = [json!({"items": [], "nextCursor": "a+b/=&ё"}), json!({"items": [], "nextCursor": 4})];
    let talent = faulty("property-objects", pages.map(ok));
    assert_eq!(world.json(&talent.import(&[]))["applied"], 4);
    let expected =
        ["a%2Bb%2F%3D%26%D1%91", "4"].map(|cursor| format!("GET /v1/property-objects?cursor={cursor}&limit=2"));
    assert_eq!(talent.lines("cursor"), expected);
}

#[test]
fn a_failed_import_commits_its_pages_and_resumes_after_them_unless_restarted() {
    let world = World::without_kafka();
    let talent = faulty("cursor=4", vec![response(400, "", "the cursor has expired"); 2]);
    let failed = finish(world.command(&talent.import(&[])));
    assert_contains(&failed.stdout, "7 applied");
    assert_contains(&failed.failed(), "400 Bad Request (the cursor has expired)");
    assert_eq!((world.sql(OBJECT_COUNT), world.sql(BOOKMARK)), ("4".into(), "property-object 4".into()));

    assert_contains(&finish(world.command(&talent.import(&["--restart"]))).stdout, "0 applied, 7 stale");
    assert_contains(&world.ok(&talent.import(&[])).stdout, "1 applied, 0 stale");
    assert_eq!(talent.lines("developers").len(), 2);
    assert_eq!((world.sql(OBJECT_COUNT), world.sql(BOOKMARK)), ("5".into(), String::new()));
}

#[test]
fn fetching_runs_ahead_of_the_commit_and_a_killed_import_loses_no_page() {
    let world = World::without_kafka();
    let job = world.start(&[]);
    job.signal(Signal::SIGSTOP);
    // With no objects, the resumed import has no page of its own to wait for.
    let talent = Talent::holding(parents_and([]));
    let import = Job::spawn(world.command(&talent.import(&[])));
    world.wait_for(BOOKMARK, "property-object -");
    assert_eq!(world.sql("SELECT count(*), (SELECT count(*) FROM chessboard.buildings) FROM sync.inbox"), "3 0");
    drop((import, job));

    world.ok(&talent.import(&[]));
    assert_eq!(world.sql("SELECT count(*) FROM chessboard.buildings"), "1");
    assert_eq!(talent.lines("buildings").len(), 1);
}

#[test]
fn a_page_that_postgres_refuses_moves_no_cursor() {
    let world = World::without_kafka();
    world.ok(&["migrate"]);
    world.sql("ALTER TABLE sync.inbox ADD CONSTRAINT full_disk CHECK (id < 5)");
    let talent = Talent::holding(catalogue());
    assert_contains(&world.fails(&talent.import(&[])), "full_disk");
    assert_eq!(world.sql(BOOKMARK), "property-object 2");
}

#[test]
fn a_url_in_the_environment_does_not_get_in_the_way_of_a_file() {
    let (world, talent) = (World::without_kafka(), Talent::holding(catalogue()));
    let file = file(lines(&[developer(1, 1)]).as_bytes());
    let path = file.path().to_str().unwrap();
    let with_variable = |arguments: &[&str]| {
        let mut command = world.command(arguments);
        command.env("TALENT_SYNC_TALENT_URL", format!("{}/", talent.url));
        finish(command).succeeded().stdout
    };
    assert_contains(&with_variable(&["import", path]), "1 applied");
    assert_contains(&world.fails(&talent.import(&[path])), "not both");
    assert!(talent.lines("").is_empty());
    assert_contains(&with_variable(&["import"]), "7 applied, 1 stale");
}
