//! What must hold before any figure is given.

use anyhow::{Result, ensure};
use talent_sync_clients::postgres::array;
use talent_sync_model::kind::Kind;
use talent_sync_sinks::messages::Topic;
use talent_sync_sources::generate::Generator;

use crate::scratch::Scratch;
use crate::tail::Tail;

/// Compares the tables with what the generator knows.
pub async fn replica(scratch: &Scratch, catalogue: &Generator) -> Result<()> {
    let (session, flats) = (scratch.database.connect().await?, catalogue.flats());
    let right =
        "SELECT count(*) FROM unnest($1::uuid[], $2::bigint[], $3::text[], $4::bigint[]) f (id, version, status, price)
                 JOIN chessboard.property_objects o USING (id)
                 WHERE (o.replica_version, o.status, coalesce(o.price, 0)) = (f.version, f.status, f.price)";
    let (ids, versions) = (array(flats, |flat| flat.id), array(flats, |flat| i64::from(flat.version)));
    let (statuses, prices) = (array(flats, |flat| flat.status), array(flats, |flat| flat.roubles as i64));
    let right: i64 = session.query_one(right, &[&ids, &versions, &statuses, &prices]).await?.get(0);
    ensure!(right == flats.len() as i64, "only {right} of {} objects are right", flats.len());
    let wrong = include_str!("../../tests/aggregates.sql");
    ensure!(session.execute(wrong, &[]).await? == 0, "the aggregates differ from a GROUP BY");
    ensure!(session.execute("SELECT FROM sync.outbox", &[]).await? == 0, "the outbox is not empty");

    let messages = Tail::new(scratch, Topic::Upserted(Kind::PropertyObject))?.count()?;
    ensure!(messages >= right, "only {messages} messages were published");
    Ok(())
}
