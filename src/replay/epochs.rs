//! The log as decoded epochs, in order. Several threads decode while the next chunks are read.

use anyhow::{Context, Result, bail};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use talent_sync_clients::postgres::{Session, sealed_chunk};
use talent_sync_model::input::{Action, Input, Position};
use talent_sync_model::letter::{LetterAction, NewLetter};
use talent_sync_sources::decode::{Findings, Placed};
use tokio_postgres::Row;

/// A thread takes whole epochs until it has this many records.
const BATCH_RECORDS: i32 = 20_000;

pub struct LoggedEpoch {
    pub number: i64,
    pub records: u64,
    /// In the order that they count, which puts PIN's changes first.
    pub inputs: Vec<Input>,
    /// The letters of the records that do not decode.
    pub misfits: Vec<(Position, NewLetter)>,
}

/// The number of records after an epoch. Fails if any chunk of them is gone.
pub async fn count(session: &Session, after: i64) -> Result<u64> {
    let missing = "SELECT epoch, number FROM sync.log_epochs e, unnest(chunks) number
                   WHERE epoch > $1 AND NOT EXISTS (SELECT FROM sync.log l WHERE l.epoch = e.epoch AND l.chunk = number)";
    let first = format!(
        "WITH missing AS MATERIALIZED ({missing}) SELECT *, count(*) OVER () FROM missing ORDER BY 1, 2 LIMIT 1"
    );
    if let Some(row) = session.query(&first, &[&after]).await?.first() {
        let (epoch, chunk, all): (i64, i32, i64) = (row.get(0), row.get(1), row.get(2));
        bail!("chunk {chunk} of epoch {epoch} is missing from sync.log ({all} in all); restore it from a backup");
    }
    let records = "SELECT coalesce(sum(records), 0) FROM sync.log WHERE epoch > $1";
    Ok(session.query_one(records, &[&after]).await?.get::<_, i64>(0) as u64)
}

pub async fn read(
    session: &Session,
    after: i64,
    threads: usize,
) -> Result<impl Stream<Item = Result<Vec<LoggedEpoch>>>> {
    let select = "SELECT * FROM sync.log WHERE epoch > $1 ORDER BY epoch, chunk";
    let rows = Box::pin(session.client.query_raw(select, [after]).await?.fuse());
    let batches = stream::try_unfold((rows, None::<Row>), async |(mut rows, first)| {
        let mut batch = Vec::from_iter(first);
        let mut records = 0;
        while let Some(row) = rows.try_next().await? {
            if records >= BATCH_RECORDS && batch.last().is_some_and(|last| epoch_of(last) != epoch_of(&row)) {
                return anyhow::Ok(Some((batch, (rows, Some(row)))));
            }
            records += row.get::<_, i32>("records");
            batch.push(row);
        }
        Ok((!batch.is_empty()).then_some((batch, (rows, None))))
    });
    let decoded = batches.map_ok(|batch: Vec<Row>| {
        let epochs = move || batch.chunk_by(|one, next| epoch_of(one) == epoch_of(next)).map(decode).collect();
        let decoding = tokio::task::spawn_blocking(epochs);
        async { decoding.await? }
    });
    Ok(decoded.try_buffered(threads))
}

fn epoch_of(chunk: &Row) -> i64 {
    chunk.get("epoch")
}

fn decode(chunks: &[Row]) -> Result<LoggedEpoch> {
    let (number, mut findings, mut inputs, mut records) = (epoch_of(&chunks[0]), Findings::default(), Vec::new(), 0);
    for row in chunks {
        let (sealed, index) = (sealed_chunk(row), row.get::<_, i32>("chunk") as u32);
        records += sealed.records as u64;
        let decoded = sealed.open().and_then(|chunk| {
            let placed = Placed { chunk: &chunk, index, command: None, now: row.get("logged_at") };
            findings.decode(placed, |input| inputs.push(input))
        });
        decoded.with_context(|| format!("cannot read chunk {index} of epoch {number} in sync.log"))?;
    }
    inputs.sort_by_key(|input| !matches!(input.action, Action::Pin(_)));
    let misfits = findings.letters.into_iter().filter_map(|change| match change.action {
        LetterAction::Open(letter) if letter.kind.is_some() => Some((change.position?, *letter)),
        _ => None,
    });
    Ok(LoggedEpoch { number, records, inputs, misfits: misfits.collect() })
}
