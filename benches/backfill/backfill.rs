//! The job's first load of a backlog, from its start to its exit.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use rdkafka::consumer::{BaseConsumer, Consumer};
use talent_sync_clients::kafka::{Logger, REQUEST_TIMEOUT};
use talent_sync_clients::postgres::array;
use talent_sync_model::kind::Kind;
use talent_sync_sinks::messages::Topic;
use talent_sync_sources::generate::{Event, Generator};

use crate::figure;
use crate::scratch::{Scratch, commit_lag};

pub fn open_dead_letters(scratch: &Scratch, count: u64) -> Result<()> {
    if count > 0 {
        let firsts = Generator::new(count, u64::MAX).filter(|event| event.kind == Kind::PropertyObject).step_by(2);
        let spoil = |event: Event| Event { json: event.json.replace(r#""status":""#, r#""status":"un"#), ..event };
        let time = scratch.import(firsts.map(spoil))?;
        figure(&format!("Import of {count} dead letters"), format!("{:.1} s", time.as_secs_f64()));
    }
    Ok(())
}

/// Returns events a second.
pub async fn measure(scratch: &Scratch, catalogue: &Generator, events: usize) -> Result<f64> {
    scratch.settle().await?;
    let (started, cpu_before) = (Instant::now(), children_cpu_seconds()?);
    let mut job = scratch.command(&["run", "--until-caught-up"]).spawn()?;
    let mut peak_kib = 0;
    while job.try_wait()?.is_none() {
        peak_kib = peak_kib.max(peak_memory_kib(job.id()).unwrap_or(0));
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let (seconds, output) = (started.elapsed().as_secs_f64(), job.wait_with_output()?);
    ensure!(output.status.success(), "the job failed: {}", String::from_utf8_lossy(&output.stderr));
    let cpu_seconds = children_cpu_seconds()? - cpu_before;
    let messages = check(scratch, catalogue).await?;

    let rate = events as f64 / seconds;
    figure("Backfill", format!("{rate:.0} events/s ({seconds:.1} s, {messages} messages out)"));
    figure("  the job's peak memory", format!("{} MiB", peak_kib / 1024));
    figure("  the job's CPU time", format!("{cpu_seconds:.1} s"));
    figure("  commit lag with time in the backlog, p50/p99/max", commit_lag(&output.stderr)?);
    Ok(rate)
}

fn peak_memory_kib(pid: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim_end_matches("kB").trim().parse().ok()
}

fn children_cpu_seconds() -> Result<f64> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok((usage.user_time() + usage.system_time()).num_milliseconds() as f64 / 1e3)
}

/// Compares the tables with what the generator knows. Returns how many messages were published.
pub async fn check(scratch: &Scratch, catalogue: &Generator) -> Result<i64> {
    let (session, flats) = (scratch.database.connect().await?, catalogue.flats());
    let right =
        "SELECT count(*) FROM unnest($1::uuid[], $2::bigint[], $3::text[], $4::bigint[]) f (id, version, status, price)
                 JOIN chessboard.property_objects o USING (id)
                 WHERE (o.replica_version, o.status, coalesce(o.price, 0)) = (f.version, f.status, f.price)";
    let (ids, versions) = (array(flats, |flat| flat.id), array(flats, |flat| i64::from(flat.version)));
    let (statuses, prices) = (array(flats, |flat| flat.status), array(flats, |flat| flat.roubles as i64));
    let right: i64 = session.query_one(right, &[&ids, &versions, &statuses, &prices]).await?.get(0);
    ensure!(right == flats.len() as i64, "only {right} of {} objects are right", flats.len());
    let wrong = format!("({}) EXCEPT TABLE analytics.project_aggregates", include_str!("../../tests/group_by.sql"));
    ensure!(session.execute(&wrong, &[]).await? == 0, "the aggregates differ from a GROUP BY");
    ensure!(session.execute("SELECT FROM sync.outbox", &[]).await? == 0, "the outbox is not empty");

    let consumer: BaseConsumer<Logger> = scratch.kafka.client(Logger::default())?;
    let mut messages = 0;
    for name in Topic::all().map(|topic| scratch.kafka.prefixed(&topic.name())) {
        for partition in consumer.fetch_metadata(Some(&name), REQUEST_TIMEOUT)?.topics()[0].partitions() {
            messages += consumer.fetch_watermarks(&name, partition.id(), REQUEST_TIMEOUT)?.1;
        }
    }
    ensure!(messages >= right, "only {messages} messages were published");
    Ok(messages)
}
