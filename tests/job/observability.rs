//! Metrics, health, logs and alerts.

use std::process::Command;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Offset, TopicPartitionList};
use serde_json::{Value, json};

use crate::harness::*;

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy");
const ALERTS: &str = include_str!("../../deploy/alerts.yml");

#[test]
fn ac8_lag_is_a_metric_and_the_alerts_fire_as_their_tests_say() {
    let world = World::new();
    let job = world.start(&[]);
    let mut late = developer(1, 1);
    late.value["occurredAt"] = json!(chrono::Utc::now() - chrono::TimeDelta::minutes(10));
    world.kafka().send(&[late.clone(), late]);
    job.wait_for_metric("chessboard_talent_sync_lag_seconds", |lag| (600. ..720.).contains(&lag));
    job.wait_for_metric("chessboard_sync_stale_events_total", |stale| stale == 1.);
    job.wait_for_metric("talent_sync_commit_lag_seconds_count", |records| records == 2.);

    let mut from_the_future = developer(2, 1);
    from_the_future.value["occurredAt"] = json!("9999-12-31T23:59:59.9999999Z");
    world.import(&[from_the_future]);
    job.wait_for_metric("chessboard_talent_sync_lag_seconds", |lag| (0. ..120.).contains(&lag));

    let mut promtool = Command::new("promtool");
    promtool.args(["test", "rules", "alerts.test.yml"]).current_dir(DEPLOY);
    assert_contains(&finish(promtool).succeeded().stdout, "SUCCESS");
}

#[test]
fn alerts_and_the_dashboard_use_only_metrics_that_the_job_serves() {
    let world = World::new();
    let job = world.start(&[]);
    world.import(&parents_and([object(1, 1).with("windowViews", json!(["Moon"])), country(1, 1)]));
    job.wait_for_metric(r#"chessboard_sync_events_total{outcome="accepted"}"#, |accepted| accepted == 4.);
    let (_, served) = job.get("/metrics");

    let dashboard: Value = serde_json::from_str(include_str!("../../deploy/grafana-dashboard.json")).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries: Vec<_> = targets.map(|target| target["expr"].as_str().unwrap()).collect();
    let all = queries.join(" ") + ALERTS;
    let words = all.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names: Vec<_> = words
        .filter(|word| ["talent_sync_", "chessboard_", "handbook_"].iter().any(|start| word.starts_with(start)))
        .collect();
    assert!(names.len() > 25);
    for name in names {
        assert!(served.lines().any(|line| line.split(['{', ' ']).next() == Some(name)), "{name} is not served");
    }

    let rules: Vec<_> = queries
        .iter()
        .map(|query| json!({"record": "panel", "expr": query.replace("$__rate_interval", "1m")}))
        .collect();
    let rules = file(json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string().as_bytes());
    let mut promtool = Command::new("promtool");
    promtool.args(["check", "rules", "--lint=none"]).arg(rules.path());
    finish(promtool).succeeded();
}

#[test]
fn the_runbook_has_an_entry_for_each_alert_and_each_code() {
    use talent_sync_model::labels::Label;

    let alerts = ALERTS.lines().filter_map(|line| line.trim().strip_prefix("- alert: "));
    for name in alerts.chain(talent_sync_model::letter::Code::ALL.iter().map(|code| code.as_str())) {
        assert_contains(include_str!("../../docs/runbook.md"), &format!("### {name}\n"));
    }
}

#[test]
fn health_follows_postgres_and_only_reports_kafka() {
    let world = World::new();
    let mut migrating = world.connect();
    migrating.batch_execute("SELECT pg_advisory_lock(1414748483, 1)").unwrap();
    let job = Job::spawn(world.command(&["run"]));
    assert_eq!((job.get("/health/live").0, job.get("/health/startup").0, job.get("/health/ready").0), (200, 503, 503));
    drop(migrating);
    job.wait_for_log("this process is the writer");
    assert_eq!(job.get("/health/startup").0, 200);
    let (status, body) = job.get("/health/ready");
    assert_eq!((status, &serde_json::from_str::<Value>(&body).unwrap()["kafka"]), (200, &json!("up")));
    let (status, body) = job.get("/nothing");
    assert_eq!((status, &serde_json::from_str::<Value>(&body).unwrap()["title"]), (404, &json!("Not Found")));

    let standby = Job::spawn(world.command(&["run", "--brokers", ""]));
    standby.wait_for_log("standby");
    assert_contains(&standby.get("/health/ready").1, r#""kafka":"not configured""#);
    world.sql("ALTER TABLE sync.writer RENAME TO gone");
    assert_eq!((standby.get("/health/ready").0, standby.get("/health/live").0), (503, 200));
    assert_eq!(standby.metric("talent_sync_postgres_up"), Some(0.));
}

#[test]
fn checkpoints_are_mirrored_to_the_consumer_groups() {
    let world = World::new();
    let _job = world.start(&[]);
    for (group, topic) in [("pin-chessboard-talent-sync", OBJECTS), ("pin-handbook-talent-sync", HANDBOOK_TOPICS[1])] {
        (0..3).for_each(|_| world.kafka().send_raw(topic, Some(0), b"key", None));
        let group = world.kafka().name(group);
        let observer: BaseConsumer = world.kafka().config().set("group.id", group).create().unwrap();
        eventually(|| {
            let mut partitions = TopicPartitionList::new();
            partitions.add_partition(&world.kafka().name(topic), 0);
            let committed = observer.committed_offsets(partitions, PATIENCE).map(|found| found.elements()[0].offset());
            if committed == Ok(Offset::Offset(3)) { Ok(()) } else { Err(committed) }
        });
    }
}

#[test]
fn a_flood_of_bad_events_floods_neither_the_log_nor_the_metrics() {
    let world = World::without_kafka();
    world.import(&parents_and([object(1, 1)]));
    world.pin(1, "pin_status = 'Reserved'");
    let job = world.start(&["--log-format", "json"]);
    let broken = (2..=3_001).map(|number| object(number, 1).with("floor", "top"));
    let odd = (2..=3_001).map(|number| object(number, 2).with("windowViews", json!([format!("view \"{number}\"\n")])));
    world.import(&broken.chain(odd).chain([object(1, 2).with("status", "sold")]).collect::<Vec<_>>());

    let fallbacks = || {
        let lines = job.get("/metrics").1;
        let series = lines.lines().filter(|line| line.starts_with("chessboard_sync_unknown_enum_total"));
        series.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect::<Vec<u64>>()
    };
    eventually(|| (fallbacks().iter().sum::<u64>() == 3_000).then_some(()).ok_or_else(fallbacks));
    assert!(fallbacks().len() <= 60);
    let lines: Vec<Value> = job.stop().stderr.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.len() < 60, "{} lines", lines.len());
    let conflict =
        lines.iter().find(|line| line["code"] == "CHESSBOARD_SYNC_HOLD_CONFLICT").expect("it is not drowned");
    assert_eq!(conflict["correlationId"], "property_objects-1-v2");
    assert!(lines.iter().any(|line| line["suppressed"].as_u64() > Some(1_000)));
}
