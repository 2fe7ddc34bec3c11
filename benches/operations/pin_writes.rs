//! A job with no backlog: its restart, then the lag of PIN's writes.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use talent_sync_clients::postgres::Session;
use talent_sync_model::id::Id;
use talent_sync_sources::generate::Generator;

use crate::scratch::Scratch;
use crate::{check, figure};

pub async fn measure(scratch: &Scratch, catalogue: &Generator, time: Duration) -> Result<()> {
    scratch.settle().await?;
    let session = scratch.database.connect().await?;
    let free = "SELECT id, project_id FROM chessboard.property_objects WHERE status = 'Free' ORDER BY id LIMIT 1000";
    let free = async || {
        anyhow::Ok(session.query(free, &[]).await?.iter().map(|row| (row.get(0), row.get(1))).collect::<Vec<_>>())
    };
    let (first, started) = (free().await?[0], Instant::now());
    let job = scratch.command(&["run"]).spawn()?;
    let measured = async {
        hold_and_release(&session, first).await?;
        let restart = started.elapsed();

        let (flats, started, mut pin_lag_us) = (free().await?, Instant::now(), Histogram::<u64>::new(3)?);
        for flat in flats.iter().cycle().take_while(|_| started.elapsed() < time) {
            for lag in hold_and_release(&session, *flat).await? {
                pin_lag_us.record(lag.as_micros() as u64)?;
            }
        }
        anyhow::Ok((restart, pin_lag_us))
    };
    let measured = measured.await;
    kill(Pid::from_raw(job.id() as i32), Signal::SIGTERM)?;
    let ((restart, pin_lag_us), output) = (measured?, job.wait_with_output()?);
    ensure!(output.status.success(), "the job failed: {}", String::from_utf8_lossy(&output.stderr));
    check::replica(scratch, catalogue).await?;

    figure("Restart, to the first commits", format!("{:.1} s", restart.as_secs_f64()));
    let [p50, p99, max] = [0.5, 0.99, 1.].map(|quantile| pin_lag_us.value_at_quantile(quantile) as f64 / 1e3);
    figure(
        "PIN's write to the aggregates, p50/p99/max",
        format!("{p50:.1} / {p99:.1} / {max:.1} ms ({} writes)", pin_lag_us.len()),
    );
    Ok(())
}

/// The time from before each `UPDATE` until a query of the aggregates shows it.
async fn hold_and_release(session: &Session, (flat, project): (Id, Id)) -> Result<[Duration; 2]> {
    let mut lags = [Duration::ZERO; 2];
    for (lag, (status, reserved)) in lags.iter_mut().zip([(Some("Reserved"), 1_i64), (None, 0)]) {
        // Long enough for the job to be idle again.
        tokio::time::sleep(Duration::from_millis(5)).await;
        let started = Instant::now();
        session
            .execute("UPDATE chessboard.property_objects SET pin_status = $2 WHERE id = $1", &[&flat, &status])
            .await?;
        let shows = "SELECT FROM analytics.project_aggregates WHERE project_id = $1 AND objects_reserved = $2";
        while session.execute(shows, &[&project, &reserved]).await? == 0 {
            ensure!(started.elapsed() < Duration::from_secs(600), "the aggregates never showed PIN's write");
            std::thread::sleep(Duration::from_micros(200).max(started.elapsed() / 100));
        }
        *lag = started.elapsed();
    }
    Ok(lags)
}
