//! Gets a command's entries committed, whether or not a job is running.
//!
//! They always go through the inbox. While no job is running, this one takes its
//! place, without Kafka, until they are committed.

use anyhow::Result;
use talent_sync_clients::postgres::{Claim, Database};
use talent_sync_model::change::Tally;
use talent_sync_sources::command::Command;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::cluster::Seat;
use crate::job::{End, Job, become_writer};
use crate::settings::Settings;
use crate::threads;

pub async fn submit(
    settings: Settings,
    database: Database,
    send: impl AsyncFnOnce(&mut Command) -> Result<()> + Send + 'static,
) -> Result<Tally> {
    let finish = CancellationToken::new();
    let mut command = Command::open(&database).await?;
    let committed = threads::spawn("command", async move || {
        send(&mut command).await?;
        command.finish().await
    });
    let committed = async {
        let _finish_after = finish.clone().drop_guard();
        committed.await
    };
    let stand_in = async {
        loop {
            let writer = become_writer(&settings, &database, Claim::StandIn, || {
                tracing::debug!("the running job will commit this")
            });
            let Some(mut writer) = finish.run_until_cancelled(writer).await.transpose()? else { return Ok(()) };
            let (metrics, committed, halts, mut no_followers) = Default::default();
            let job = Job {
                settings: &settings,
                topics: None,
                metrics,
                committed,
                halts,
                is_relay_behind: watch::channel(false).1,
                finish: finish.clone(),
            };
            let end = tokio::select! {
                end = End::of_lease(&writer) => end?,
                end = job.run(&mut writer, Seat::alone(settings.workers()), &mut no_followers) => end?,
            };
            if let End::Finished = end {
                return Ok(());
            }
        }
    };
    Ok(tokio::try_join!(committed, stand_in)?.0)
}
