//! Several processes as one job: forming, losing a peer, and who may join.

use std::io::Write;

use nix::sys::signal::Signal;

use crate::harness::*;

const VERSIONS: &str = "SELECT count(*), min(replica_version) FROM chessboard.property_objects";
const SECRET: &str = "TALENT_SYNC_CLUSTER_SECRET";

fn objects(version: i64) -> Vec<Event> {
    (1..=20).map(|number| object(number, version).with("price", 100 * version)).collect()
}

#[test]
fn any_number_of_processes_and_workers_gives_the_tables_of_one() {
    let (alone, cluster) = (World::new(), World::new());
    for (seed, processes, workers) in [("1", 3, "1"), ("2", 2, "2")] {
        for world in [&alone, &cluster] {
            world.ok(&["generate", "--objects", "1500", "--seed", seed]);
        }
        alone.catch_up();
        for job in Peers::new(processes).spawn_all(&cluster, &["--until-caught-up", "--workers", workers]) {
            assert_contains(&job.wait().succeeded().stderr, "the cluster has formed");
        }
        let tables = TABLES.map(|table| format!("chessboard.{table}")).into_iter();
        for table in
            tables.chain(["handbook.cities", "handbook.regions", "analytics.project_aggregates"].map(String::from))
        {
            let select = format!("SELECT * FROM {table} ORDER BY 1");
            assert!(!alone.rows(&select).is_empty() && cluster.rows(&select) == alone.rows(&select), "{table} differs");
        }
    }
    assert_eq!(cluster.kafka().read(PRICES).len(), alone.kafka().read(PRICES).len());
    assert_eq!(cluster.sql("SELECT count(DISTINCT chunk >> 20) FROM sync.log"), "3", "each process reads its share");
}

#[test]
fn a_killed_or_frozen_peer_is_named_and_the_cluster_forms_again_when_it_is_back() {
    let (world, peers) = (World::new(), Peers::new(3));
    let mut jobs = peers.spawn_all(&world, &[]);
    world.kafka().send(&parents_and([country(1, 1)]));
    jobs[0].wait_for_log("this process is the writer");
    world.wait_for("SELECT count(*) FROM handbook.countries", "1");
    for (version, (process, signal)) in
        (1..).zip([(2, Signal::SIGKILL), (1, Signal::SIGSTOP), (0, Signal::SIGKILL), (0, Signal::SIGSTOP)])
    {
        world.kafka().send(&objects(2 * version));
        jobs[0].wait_for_log("this process is the writer");
        world.wait_for(VERSIONS, &format!("20 {}", 2 * version));
        let witness = if process == 0 { 1 } else { 0 };
        let earlier = jobs[witness].log().len();
        jobs[process].signal(signal);
        let cause = if signal == Signal::SIGSTOP { ": it has been silent for 3s" } else { "" };
        jobs[witness].wait_for_log_from(earlier, &format!("lost {}{cause}", peers.name(process)));
        world.kafka().send(&objects(2 * version + 1));
        eventually(|| {
            Some(jobs[witness].get("/api/v1/handbook/countries").1)
                .filter(|body| body.contains("Россия"))
                .ok_or("no lookup")
        });

        match signal {
            Signal::SIGSTOP => jobs[process].signal(Signal::SIGCONT),
            _ => jobs[process] = peers.spawn(&world, process, &[]),
        }
        world.wait_for(VERSIONS, &format!("20 {}", 2 * version + 1));
    }
    assert_eq!(world.sql("SELECT sum(records) FROM sync.log"), "164");
    for job in jobs {
        let log = job.stop().stderr;
        assert!(!log.contains("panicked"), "{log}");
    }
}

#[test]
fn two_of_three_processes_name_the_third_and_commit_nothing_without_it() {
    let (world, peers) = (World::new(), Peers::new(3));
    world.kafka().send(&parents_and(objects(1)));
    let two = [0, 2].map(|process| peers.spawn(&world, process, &[]));
    two.iter().for_each(|job| job.wait_for_log(&format!("the cluster is waiting for {}", peers.name(1))));
    two[0].wait_for_metric("talent_sync_absent_peers", |absent| absent >= 1.);
    assert_contains(&world.ok(&["status"]).stdout, &peers.name(1));
    assert_eq!(world.sql(VERSIONS), "0 -");

    let _third = peers.spawn(&world, 1, &[]);
    world.wait_for(VERSIONS, "20 1");
    assert_eq!(two[1].metric("talent_sync_absent_peers"), Some(0.));
}

#[test]
fn a_process_that_is_only_to_catch_up_gives_up_on_a_missing_peer() {
    let (world, peers) = (World::without_kafka(), Peers::new(2));
    let error = peers.spawn(&world, 0, &["--until-caught-up", "--failure-timeout", "1s"]).wait().failed();
    assert_contains(&error, &format!("could not catch up: the cluster lacks {}", peers.name(1)));
}

#[test]
fn only_the_same_build_with_the_same_secret_and_topics_may_join() {
    let (world, peers) = (World::without_kafka(), Peers::new(2));
    let with_secret = |process, secret: &str, arguments: &[&str]| {
        let mut command = peers.command(&world, process, arguments);
        command.env(SECRET, secret);
        command
    };
    let (secret, wrong) = ("the-right-secret-0123456789", "the-wrong-secret-0123456789");
    let leader = Job::spawn(with_secret(0, secret, &["--log", "debug"]));

    let folder = tempfile::tempdir().unwrap();
    let other_build = folder.path().join("talent-sync");
    // Another process copies it, as a file that a forking thread of this one has open cannot be run.
    let mut copy = std::process::Command::new("sh");
    copy.args(["-c", r#"cp "$0" "$1" && echo >>"$1""#, env!("CARGO_BIN_EXE_talent-sync")]).arg(&other_build);
    finish(copy).succeeded();
    let (right, mut rebuilt) = (with_secret(1, secret, &[]), std::process::Command::new(other_build));
    rebuilt
        .args(right.get_args())
        .envs(right.get_envs().filter_map(|(name, value)| Some((name, value?))))
        .env("TALENT_SYNC_BROKERS", "");

    for (command, cause) in [
        (with_secret(1, wrong, &[]), "does not share this process's secret"),
        (peers.command(&world, 1, &[]), "does not share this process's secret"),
        (with_secret(1, secret, &["--topic-prefix", "other."]), "--topic-prefix"),
        (rebuilt, "another build"),
    ] {
        Job::spawn(command).wait_for_log(cause);
    }
    std::net::TcpStream::connect(&peers.addresses[0]).unwrap().write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    leader.wait_for_log("refused a peer at 127.0.0.1");
    assert!(!leader.log().contains("has formed"));

    let secret_file = file(format!("{secret}\n").as_bytes());
    let _follower = peers.spawn(&world, 1, &["--cluster-secret-file", secret_file.path().to_str().unwrap()]);
    leader.wait_for_log("this process is the writer");
    assert!(!leader.log().contains(secret));
}

#[test]
fn wrong_cluster_settings_are_refused_at_the_start() {
    let world = World::without_kafka();
    for (arguments, cause) in [
        (
            &["--peers", "127.0.0.1:1,127.0.0.1:2", "--process", "0", "--peer-listen", "0.0.0.0:0"][..],
            "peers need a shared secret",
        ),
        (&["--peers", "127.0.0.1:1,0.0.0.0:2", "--process", "0"], "0.0.0.0:2 is not a loopback address"),
        (&["--peers", "127.0.0.1:1,127.0.0.1:2", "--process", "2"], "counts from 0"),
        (&["--peers", "127.0.0.1:1,127.0.0.1:1", "--process", "0"], "twice"),
        (&["--peers", "127.0.0.1,127.0.0.1:2", "--process", "0"], "HOST:PORT"),
        (&["--peers", "127.0.0.1:1,127.0.0.1:2"], "--process"),
    ] {
        assert_contains(&world.fails(&[&["run"], arguments].concat()), cause);
    }
    let mut short = Peers::new(2).command(&world, 0, &[]);
    short.env(SECRET, "short");
    assert_contains(&finish(short).failed(), "shorter than 16 bytes");
}
