//! `import`, and files as people really save them.

use serde_json::json;

use crate::harness::*;

#[test]
fn import_counts_its_events_and_is_safe_to_repeat() {
    let world = World::without_kafka();
    let homeless = |version| object(2, version).with("buildingId", id(BUILDING, 9));
    let events = parents_and([object(1, 2), object(1, 1), homeless(1), homeless(2), object(3, 1).with("floor", "top")]);
    let text = lines(&events) + "not json\n" + &json!({"topic": OBJECTS, "value": null}).to_string();
    let file = file(text.as_bytes());
    let import = || world.ok(&["import", file.path().to_str().unwrap()]).stdout;

    assert_contains(&import(), "4 applied, 1 stale, 2 waiting, 2 dead, 1 tombstone");
    let outbox = world.sql("SELECT sum(records) FROM sync.outbox");
    assert_contains(&import(), "0 applied, 7 stale, 0 waiting, 2 dead, 1 tombstone");

    assert_eq!(world.sql("SELECT sum(records) FROM sync.outbox"), outbox);
    let letters = world.rows("SELECT origin, detail FROM sync.dead_letters ORDER BY id");
    assert_eq!(letters.len(), 2);
    assert_contains(&letters[0], "line 8 of an import payload.floor: expected a whole number");
    assert_contains(&letters[1], "line 9: expected a JSON object, found not json");
}

#[test]
fn a_parent_late_in_a_long_file_turns_waiting_events_into_applied_ones() {
    let world = World::without_kafka();
    let events: Vec<_> = (1..=2_500).map(|number| object(number, 1)).chain(parents_and([])).collect();
    let counts =
        world.json(&["import", file(lines(&events).as_bytes()).path().to_str().unwrap(), "--epoch-max-events", "1"]);
    assert_eq!(counts, json!({"applied": 2_503, "stale": 0, "waiting": 0, "dead": 0, "tombstones": 0}));
    assert_eq!(world.sql("SELECT state, children FROM sync.waits"), "Resolved 2000");
}

#[test]
fn a_file_that_is_not_events_is_refused_and_changes_nothing() {
    let world = World::without_kafka();
    assert_contains(&world.fails(&["import", "no-such-file.jsonl"]), "cannot open no-such-file.jsonl");
    let line = json!({"topic": OBJECTS, "value": object(1, 1).value});
    let refusals = [
        (String::new(), "holds no events"),
        ("id,name\n1,x\n".into(), "line 1: expected a JSON object, found id,name"),
        (json!([line]).to_string(), "line 1: expected a JSON object"),
        (format!("{line:#}"), "line 1: not valid JSON"),
        (object(1, 1).value.to_string(), "line 1: topic: required"),
        (line.to_string().replace("talent.chess", "prod.talent.chess"), "without a prefix"),
    ];
    for (text, cause) in refusals {
        assert_contains(&world.fails(&["import", file(text.as_bytes()).path().to_str().unwrap()]), cause);
    }
    assert_eq!(world.sql("SELECT to_regnamespace('sync')"), "-");
}

#[test]
fn files_saved_on_windows_read_like_clean_ones() {
    let world = World::without_kafka();
    let text = |version| lines(&[developer(1, version).with("name", format!("Ёлка {version}")), developer(2, version)]);
    let utf16 = |text: String| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let files = [
        format!("\u{feff}{}", text(1).replace('\n', "\r\n")).into_bytes(),
        format!("\n  \n{}", text(2).replace('\n', "\n\n").trim_end()).into_bytes(),
        utf16(format!("\u{feff}{}", text(3).replace('\n', "\r\n"))),
        text(4).lines().flat_map(|line| format!("\u{feff}{line}\n").into_bytes()).collect(),
    ];
    for (version, bytes) in (1..).zip(files) {
        assert_eq!(
            world.import_bytes(&bytes),
            json!({"applied": 2, "stale": 0, "waiting": 0, "dead": 0, "tombstones": 0})
        );
        assert_eq!(world.sql("SELECT name FROM chessboard.developers ORDER BY id LIMIT 1"), format!("Ёлка {version}"));
    }
}

#[test]
fn an_overlong_line_is_kept_in_pieces_and_the_next_line_applies() {
    let world = World::without_kafka();
    let text = lines(&[developer(1, 1), developer(2, 1).with("name", "x".repeat(17 << 20)), developer(3, 1)]);
    assert_eq!(world.import_bytes(text.as_bytes())["applied"], 2);
    let kept = world.sql("SELECT sum(length(raw)), min(detail) FROM sync.dead_letters");
    assert_eq!(kept, format!("{} line 2: longer than 16 MiB, and kept in pieces", text.lines().nth(1).unwrap().len()));
}

#[test]
fn a_commit_takes_a_bounded_size_of_an_import() {
    let world = World::without_kafka();
    let job = world.start(&[]);
    job.signal(nix::sys::signal::Signal::SIGSTOP);
    let file = file((lines(&[developer(1, 1)]) + &"x".repeat(80 << 20)).as_bytes());
    let import = Job::spawn(world.command(&["import", file.path().to_str().unwrap()]));
    world.wait_for("SELECT count(*) FROM sync.inbox", "5");
    job.signal(nix::sys::signal::Signal::SIGCONT);
    import.wait().succeeded();
    assert_eq!(world.sql("SELECT count(*) FROM sync.log GROUP BY epoch ORDER BY epoch"), "4; 1");
}

#[test]
fn import_works_beside_a_running_job_and_a_paused_one() {
    let world = World::new();
    let job = world.start(&[]);
    assert_eq!(world.import(&parents_and([object(1, 1)]))["applied"], 4);
    world.ok(&["pause"]);
    assert_eq!(world.import(&[object(1, 2).with("price", 200)])["applied"], 1);
    assert_eq!(world.object(1, "price"), "200.00");
    job.wait_for_metric(r#"chessboard_sync_events_total{outcome="accepted"}"#, |accepted| accepted == 5.);
    job.stop();
    assert_eq!(fields(&world.kafka().read(PRICES), &["newPrice"]), ["200.0"]);
}

#[test]
fn import_takes_over_when_the_job_dies_under_it() {
    let world = World::without_kafka();
    let job = world.start(&[]);
    job.signal(nix::sys::signal::Signal::SIGSTOP);
    let file = file(lines(&parents_and([object(1, 1)])).as_bytes());
    let import = Job::spawn(world.command(&["import", file.path().to_str().unwrap()]));
    world.wait_for("SELECT count(*) FROM sync.inbox", "1");
    drop(job);
    assert_contains(&import.wait().succeeded().stdout, "4 applied");
}
