//! `resync handbook`. The test itself sends what Talent would re-emit.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::stand_in::*;
use crate::harness::*;

struct Scene {
    job: Job,
    talent: Talent,
    world: World,
}

/// One of each type, and a third city, in a region of its own.
fn handbook() -> Vec<Event> {
    let remote = city(3, 1).with("name", "Тула").in_region(2, "Тульская область", 1);
    vec![country(1, 1), currency(1, 1), language(1, 1), city(1, 1), city(2, 1), remote]
}

impl Scene {
    fn with(events: &[Event]) -> Self {
        let world = World::new();
        world.sync(events);
        Self { job: world.start(&[]), talent: Talent::answering(|_| response(202, "", "")), world }
    }

    /// Returns once Talent has been asked.
    fn resync(&self, arguments: &[&str]) -> Job {
        let asked = self.talent.lines("").len();
        let resync = ["resync", "handbook", "--talent-url", &self.talent.url, "--quiet", "1s"];
        let resync = Job::spawn(self.world.command(&[&resync, arguments].concat()));
        eventually(|| {
            (self.talent.lines("POST /v1/sync-handbooks").len() > asked).then_some(()).ok_or_else(|| resync.log())
        });
        resync
    }

    fn reemit(&self, events: &[Event], arguments: &[&str]) -> (Value, Finished) {
        let resync = self.resync(&[arguments, &["--json"]].concat());
        self.world.kafka().send(events);
        let finished = resync.wait();
        (serde_json::from_str(&finished.stdout).expect(&finished.stderr), finished)
    }
}

fn names(records: &Value) -> Vec<String> {
    let name = |record: &Value| format!("{} {}", record["type"].as_str().unwrap(), record["id"]);
    records.as_array().unwrap().iter().map(name).collect()
}

#[test]
fn resync_brings_a_rename_republishes_and_reports_what_is_gone_without_archiving_it() {
    let scene = Scene::with(&handbook());
    let renamed = city(2, 1).in_region(1, "Орловщина", 1).at(5);
    let (report, finished) = scene.reemit(&[&handbook()[..4], &[renamed]].concat(), &[]);
    finished.succeeded();

    assert_eq!(names(&report["gone"]), ["regions 2", "cities 3"]);
    assert_eq!((&report["gone"][1]["name"], &report["republished"]), (&json!("Тула"), &json!(8)));
    assert_eq!(report["types"][2], json!({"type": "cities", "known": 3, "seen": 2, "doubt": null}));
    assert_eq!(
        scene.world.sql("SELECT name, is_archived FROM handbook.regions ORDER BY id"),
        "Орловщина f; Тульская область f"
    );
    assert_eq!(scene.world.sql("SELECT count(*) FROM handbook.cities WHERE NOT is_archived"), "3");
    scene.job.stop();
    assert_eq!(fields(&scene.world.kafka().read("pin.handbook.currencies.v1"), &["id"]), ["1", "1"]);
}

#[test]
fn resync_waits_for_a_job_that_is_behind_and_for_a_type_that_comes_late() {
    let scene = Scene::with(&handbook());
    let resync = scene.resync(&[]);
    scene.job.signal(Signal::SIGSTOP);
    scene.world.kafka().send(&handbook()[1..5]);
    resync.wait_for_log("the job is behind, with 4 handbook record(s) unread");
    scene.job.signal(Signal::SIGCONT);
    resync.wait_for_log("Talent has not re-emitted every type");
    scene.world.kafka().send(&handbook()[..1]);

    let words = resync.wait().succeeded().stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_contains(&words, "countries 1 1 0 regions 2 1 1 cities 3 2 1");
    assert_contains(&words, "NAME regions 2 Тульская область cities 3 Тула Queued 8");
}

#[test]
fn nothing_is_reported_when_talent_is_silent_or_the_job_is_down() {
    let scene = Scene::with(&handbook());
    let refusal = |resync: Job| {
        let finished = resync.wait();
        assert_eq!(finished.stdout, "");
        finished.failed()
    };
    assert_contains(&refusal(scene.resync(&["--timeout", "5s"])), "Talent sent nothing");

    let resync = scene.resync(&["--timeout", "8s"]);
    drop(scene.job);
    scene.world.kafka().send(&handbook());
    assert_contains(&refusal(resync), "no job is running, with 6 handbook record(s) unread");

    assert_contains(
        &scene.world.fails(&["resync", "handbook", "--talent-url", &scene.talent.url]),
        "no job is running",
    );
    assert_eq!(scene.talent.lines("").len(), 2);
}

#[test]
fn an_ordinary_change_or_a_reemit_cut_short_proves_nothing_gone() {
    let scene =
        Scene::with(&[handbook(), vec![currency(2, 1)], (4..=15).map(|number| city(number, 1)).collect()].concat());
    let few = [country(1, 1), currency(1, 2), city(1, 1)];
    let (report, finished) = scene.reemit(&few, &["--timeout", "8s"]);
    assert_eq!(report["gone"], json!([]));
    let error = finished.failed();
    for doubt in [
        "regions, as the re-emit seems cut",
        "cities, as the re-emit seems cut",
        "currencies, as only a few",
        "languages, as none came",
    ] {
        assert_contains(&error, doubt);
    }

    let (report, finished) = scene.reemit(&[&few[..], &[language(1, 1)]].concat(), &["--trust-few"]);
    finished.succeeded();
    assert_eq!(names(&report["gone"]).len(), 1 + 14 + 1);
}

#[test]
fn a_record_whose_reemitted_event_is_a_dead_letter_is_not_gone() {
    let scene = Scene::with(&handbook());
    let events = [&handbook()[..5], &[city(3, 1).with("name", json!([]))]].concat();
    // The second time it is a redelivery, and opens no letter.
    for _ in 0..2 {
        let (report, _) = scene.reemit(&events, &[]);
        assert_eq!(report["gone"], json!([]));
        assert_eq!(names(&report["unreadable"]), ["regions 2"]);
    }

    scene.world.kafka().send_raw(city(3, 1).topic(), None, b"", Some(b"not json"));
    let (report, finished) = scene.reemit(&handbook()[..4], &["--timeout", "8s", "--trust-few"]);
    assert_eq!(report["gone"], json!([]));
    assert_contains(&finished.failed(), "cities, as a dead letter on their topic names no id");
}
