//! Publishes `peer.outbox`, and reports how much of the backlog has gone out.

use anyhow::{Result, ensure};
use talent_sync_clients::kafka::Kafka;
use talent_sync_clients::postgres::Session;
use talent_sync_sinks::delivery::{Courier, Outgoing};
use tokio::sync::watch;
use tokio::task::block_in_place;

use crate::sql::Progress;

pub async fn run(session: Session, kafka: Kafka, mut progress: watch::Receiver<Progress>) -> Result<()> {
    // A lost deletion only repeats some messages.
    session.run("SET synchronous_commit = off; SET enable_seqscan = off").await?;
    let (mut courier, mut published) = (Courier::new(&kafka)?, Progress::default());
    loop {
        progress.changed().await?;
        let committed = *progress.borrow_and_update();
        // The lower bound skips the dead rows at the head of the index.
        let (after, through) = (&published.last_outbox_id, &committed.last_outbox_id);
        let select = "SELECT topic, keys, events FROM peer.outbox WHERE id > $1 AND id <= $2 ORDER BY id";
        let rows = session.query(select, &[after, through]).await?;
        let topics: Vec<_> = rows.iter().map(|row| kafka.prefixed(row.get(0))).collect();
        let messages = rows.iter().zip(&topics).flat_map(|(row, topic)| {
            let (keys, events): (Vec<&str>, Vec<&str>) = (row.get(1), row.get(2));
            keys.into_iter().zip(events).map(move |(key, event)| Outgoing { topic, key, value: event.as_bytes() })
        });
        block_in_place(|| publish(&mut courier, &messages.collect::<Vec<_>>()))?;
        session.execute("DELETE FROM peer.outbox WHERE id > $1 AND id <= $2", &[after, through]).await?;
        if committed.backlog_events > published.backlog_events {
            println!("done {}", committed.backlog_events);
        }
        published = committed;
    }
}

pub fn publish(courier: &mut Courier, messages: &[Outgoing]) -> Result<()> {
    let undelivered = courier.deliver(messages)?;
    ensure!(undelivered.is_empty(), "Kafka refused {:?} {:?}", undelivered.refused.first(), undelivered.unwritable);
    Ok(())
}
