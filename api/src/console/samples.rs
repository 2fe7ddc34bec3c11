//! Lag and throughput over the last half hour. Each process samples Postgres for itself, whether or
//! not anyone is looking, so a standby has the same history as the writer.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use talent_sync_clients::postgres::Session;
use talent_sync_sources::checkpoints;
use talent_sync_sources::survey::Survey;

use super::pool::Pool;

const EVERY_SECONDS: f64 = 2.;
const KEPT_SECONDS: f64 = 1_800.;
/// How much of the log a new process reads to learn the throughput before its start.
const MAX_PAST_CHUNKS: u32 = 20_000;

#[derive(Default)]
pub struct Samples(Mutex<History>);

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    samples: VecDeque<Sample>,
    /// The most history that this process has seen unread in the present first load.
    backfill_records: i64,
}

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Sample {
    /// Unix seconds, by Postgres's clock.
    at: f64,
    records_per_second: f64,
    lag_seconds: Option<f64>,
    unread_records: Option<i64>,
    unread_history_records: i64,
}

/// The last epoch that is counted, and when it was read.
#[derive(Clone, Copy)]
struct Mark {
    epoch: i64,
    at: f64,
}

impl Samples {
    pub fn history(&self) -> MutexGuard<'_, History> {
        self.0.lock().expect("no panic while noting a sample")
    }

    pub async fn follow(&self, pool: &Pool, survey: impl Fn() -> Option<Arc<Survey>>) -> Infallible {
        let mut mark = None;
        loop {
            let survey = survey();
            match pool.read(move |session| async move { take(&session, survey.as_deref(), mark).await }).await {
                Ok((samples, next)) => {
                    mark = Some(next);
                    samples.into_iter().for_each(|sample| self.history().push(sample));
                }
                Err(error) => tracing::debug!("cannot sample for the console: {error:#}"),
            }
            tokio::time::sleep(Duration::from_secs_f64(EVERY_SECONDS)).await;
        }
    }
}

impl History {
    fn push(&mut self, sample: Sample) {
        let unread = sample.unread_history_records;
        self.backfill_records = if unread == 0 { 0 } else { unread.max(self.backfill_records) };
        self.samples.retain(|old| (sample.at - KEPT_SECONDS..sample.at).contains(&old.at));
        self.samples.push_back(sample);
    }
}

/// The sample of now, and before the first one what the log tells of the past.
async fn take(session: &Session, survey: Option<&Survey>, last: Option<Mark>) -> Result<(Vec<Sample>, Mark)> {
    let select = "SELECT epoch, extract(epoch FROM now())::float8, extract(epoch FROM now() - newest_event_at)::float8,
                         (SELECT coalesce(sum(records), 0)::float8 FROM sync.log WHERE epoch > $1)
                  FROM sync.writer";
    let row = session.query_one(select, &[&last.map(|last| last.epoch)]).await?;
    let mark = Mark { epoch: row.get(0), at: row.get(1) };
    let mut samples = if last.is_none() { past(session).await? } else { Vec::new() };
    let records_per_second = match last {
        Some(last) => row.get::<_, f64>(3) / (mark.at - last.at).max(EVERY_SECONDS),
        None => samples.pop().map_or(0., |newest| newest.records_per_second),
    };
    let checkpoints = checkpoints::load(session).await?;
    samples.push(Sample {
        at: mark.at,
        records_per_second,
        lag_seconds: row.get(2),
        unread_records: survey.map(|survey| survey.unread(&checkpoints)),
        unread_history_records: checkpoints.values().map(|at| at.unread_history()).sum(),
    });
    Ok((samples, mark))
}

async fn past(session: &Session) -> Result<Vec<Sample>> {
    let select = format!(
        "WITH steps AS (
             SELECT floor(extract(epoch FROM now() - logged_at) / {EVERY_SECONDS})::bigint AS back, sum(records) AS records
             FROM (SELECT logged_at, records FROM sync.log ORDER BY epoch DESC LIMIT {MAX_PAST_CHUNKS}) newest GROUP BY 1)
         SELECT extract(epoch FROM now())::float8 - back * {EVERY_SECONDS}, coalesce(records, 0)::float8 / {EVERY_SECONDS}
         FROM generate_series(0, (SELECT least(coalesce(max(back), 0), {KEPT_SECONDS} / {EVERY_SECONDS}) FROM steps)) back
              LEFT JOIN steps USING (back) ORDER BY 1"
    );
    let sample =
        |row: tokio_postgres::Row| Sample { at: row.get(0), records_per_second: row.get(1), ..Sample::default() };
    Ok(session.query(&select, &[]).await?.into_iter().map(sample).collect())
}
