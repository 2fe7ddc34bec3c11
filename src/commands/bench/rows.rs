//! Watches Postgres for live events.
//!
//! Asking costs the contender CPU, so the longer an event has waited the more rarely it is asked for.
//! A lag reads high by at most 1 ms or a few percent, plus one query.

use std::sync::mpsc::TryRecvError;
use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::HashMap;
use talent_sync_clients::postgres::Session;
use talent_sync_model::id::Id;

use super::live::{Sent, Watch};
use super::scratch::Scratch;

const FINEST: Duration = Duration::from_millis(1);
const POLLS_A_LAG: u32 = 25;

/// A session for [`versions`].
pub async fn connect(scratch: &Scratch) -> Result<Session> {
    let session = scratch.database.connect().await?;
    // The one plan is made while the table is empty, and must still suit it when it is full.
    session
        .run("SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET enable_bitmapscan = off")
        .await?;
    Ok(session)
}

pub async fn versions(session: &Session, ids: Vec<Id>) -> Result<HashMap<Id, i64>> {
    let select = "SELECT id, replica_version FROM chessboard.property_objects WHERE id = ANY($1)";
    Ok(session.query(select, &[&ids]).await?.iter().map(|row| (row.get(0), row.get(1))).collect())
}

/// This blocks its thread, as the runtime's timers are too coarse.
pub async fn watch(session: Session, Watch { sent, sightings }: Watch) -> Result<()> {
    // In the order of sending, each with when to ask for it next.
    let mut unseen: Vec<(Sent, Instant)> = Vec::new();
    let mut newest_seen = None;
    loop {
        if unseen.is_empty() {
            let Ok(event) = sent.recv() else { return Ok(()) };
            unseen.push((event, event.due));
        }
        // Stragglers that later events have overtaken say nothing of how long those take.
        let next = unseen.get(unseen.partition_point(|(event, _)| Some(event.due) <= newest_seen));
        std::thread::sleep(next.map_or(FINEST, |(event, _)| pause(event.due.elapsed())));
        loop {
            match sent.try_recv() {
                Ok(event) => unseen.push((event, event.due)),
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => return Ok(()),
            }
        }

        let asked = Instant::now();
        let ids: Vec<_> = unseen.iter().filter(|(_, next)| *next <= asked).map(|(event, _)| event.id).collect();
        if ids.is_empty() {
            continue;
        }
        let (versions, answered) = (versions(&session, ids).await?, Instant::now());
        unseen.retain_mut(|(event, next)| {
            let is_seen = versions.get(&event.id).is_some_and(|version| *version >= event.version.into());
            if is_seen {
                sightings.note(event, answered);
                newest_seen = newest_seen.max(Some(event.due));
            } else if *next <= asked {
                *next = asked + pause(asked - event.due);
            }
            !is_seen
        });
    }
}

fn pause(age: Duration) -> Duration {
    FINEST.max(age / POLLS_A_LAG)
}
