//! The two peers that keep their state in Postgres alone. They differ in how much one transaction takes.
//!
//! ```text
//! reader and decoder ─ a round of records ─ connections, each with its own ids ─ peer.outbox ─ relay
//! ```

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use futures_util::future::try_join_all;
use rdkafka::Message;
use talent_sync_clients::kafka::Kafka;
use talent_sync_clients::postgres::{Database, Session};
use talent_sync_model::entities::Body;
use talent_sync_model::event::decode;
use talent_sync_model::kind::{Domain, Kind};
use talent_sync_model::labels::Status;
use talent_sync_model::row::{Detail, Lineage, Placement, Row};
use talent_sync_model::trade::Trade;
use talent_sync_sinks::tables::Records;
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;

use crate::reader::{Place, Reader};
use crate::statements::{SCHEMA, Statements};
use crate::{aggregates, relay};

#[derive(Clone, Copy)]
pub struct Design {
    connections: usize,
    /// The most that a round takes. It never waits for more than there is.
    round_events: usize,
    transactions: fn(Vec<Row>) -> Vec<Records>,
}

pub const PER_EVENT: Design = Design { connections: 16, round_events: 4_000, transactions: one_each };
pub const BATCHED: Design = Design { connections: 2, round_events: 40_000, transactions: newest_together };

/// The tables grow from nothing, and a plan made then must not scan them ever after.
const SETTINGS: &str = "SET talent_sync.writer = on; SET enable_seqscan = off; SET work_mem = '128MB';
                        SET plan_cache_mode = force_generic_plan";

/// What the rounds so far have committed.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub last_outbox_id: i64,
    pub backlog_events: u64,
}

pub async fn run(design: Design, database: Database, kafka: Kafka) -> Result<()> {
    let statements: Vec<_> = Domain::Chessboard.kinds().map(Statements::new).collect();
    let sessions = try_join_all((0..design.connections).map(|_| database.connect())).await?;
    sessions[0].run(SCHEMA).await?;
    try_join_all(statements.iter().map(|statements| sessions[0].run(&statements.create))).await?;
    for session in &sessions {
        session.run(SETTINGS).await?;
        try_join_all(statements.iter().map(|statements| session.prepare(&statements.apply))).await?;
    }
    let reader = Arc::new(Reader::new(&kafka)?);
    let (progress, watched) = watch::channel(Progress::default());
    let relay = relay::run(database.connect().await?, kafka, watched.clone());
    let aggregates = aggregates::refresh(database.connect().await?, watched, reader.backlog());
    println!("ready");

    let ((sender, records), reading) = (mpsc::channel(design.round_events), reader.clone());
    let read = spawn_blocking(move || {
        reading.read(|place, message| Ok(sender.blocking_send((place, row_of(place.kind, message)?)).is_ok()))
    });
    let rounds = Rounds { design, statements, sessions, reader, progress };
    tokio::select! {
        ended = read => ended?,
        ended = tokio::spawn(relay) => ended?,
        ended = tokio::spawn(aggregates) => ended?,
        Err(error) = rounds.run(records) => Err(error),
    }
}

/// A record as a row that has inherited nothing yet.
pub fn row_of(kind: Kind, message: &impl Message) -> Result<Row> {
    let value = message.payload().unwrap_or_default();
    let snapshot = decode(kind, value, &mut Vec::new()).map_err(|misfit| anyhow!("{misfit}"))?;
    let detail = match &snapshot.body {
        Body::PropertyObject(object) => Detail::Object(Trade::first(object)),
        _ => Row::blank(kind).detail,
    };
    let placement = Placement { lineage: Lineage::default().descend(&snapshot), ..Placement::default() };
    Ok(Row { snapshot: Arc::new(snapshot), placement: Arc::new(placement), detail })
}

struct Rounds {
    design: Design,
    statements: Vec<Statements>,
    sessions: Vec<Session>,
    reader: Arc<Reader>,
    progress: watch::Sender<Progress>,
}

impl Rounds {
    async fn run(&self, mut records: mpsc::Receiver<(Place, Row)>) -> Result<()> {
        let (mut round, mut finished, mut committed_at) = (Vec::new(), HashMap::new(), Instant::now());
        let (hasher, mut backlog_events) = (RandomState::new(), 0);
        // An earlier process may have died between a parent and its waiting children.
        let mut has_new_parents = true;
        while records.recv_many(&mut round, self.design.round_events).await > 0 {
            let mut kinds = vec![vec![Vec::new(); self.sessions.len()]; self.statements.len()];
            for (place, row) in round.drain(..) {
                finished.insert((place.kind, place.partition), place.offset);
                backlog_events += u64::from(place.is_backlog);
                kinds[place.kind as usize][hasher.hash_one(row.snapshot.id) as usize % self.sessions.len()].push(row);
            }
            for (statements, shares) in self.statements.iter().zip(kinds) {
                if has_new_parents {
                    self.sessions[0].execute(&statements.release, &[]).await?;
                }
                has_new_parents |= shares.iter().any(|share| !share.is_empty());
                let shares = self.sessions.iter().zip(shares);
                try_join_all(shares.map(|(session, rows)| self.apply(session, &statements.apply, rows))).await?;
            }
            has_new_parents = false;

            // No transaction is open, so no lower id can appear later.
            let last_id = "SELECT coalesce(pg_sequence_last_value('peer.outbox_id_seq'), 0)";
            let last_outbox_id = self.sessions[0].query_one(last_id, &[]).await?.get(0);
            self.progress.send_replace(Progress { last_outbox_id, backlog_events });
            if committed_at.elapsed() > Duration::from_secs(1) {
                self.reader.commit(&finished)?;
                committed_at = Instant::now();
            }
        }
        Ok(())
    }

    async fn apply(&self, session: &Session, statement: &str, rows: Vec<Row>) -> Result<()> {
        for records in (self.design.transactions)(rows) {
            records.give_to(session, statement).await?;
        }
        Ok(())
    }
}

fn records<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Records {
    let mut records = Records::default();
    rows.into_iter().for_each(|row| records.push(row));
    records
}

fn one_each(rows: Vec<Row>) -> Vec<Records> {
    rows.iter().map(|row| records([row])).collect()
}

/// Each id's newest snapshot, in the order of the primary key. Whether a sale is stale or final only
/// Postgres knows, so what would undo one goes in a later transaction.
fn newest_together(mut rows: Vec<Row>) -> Vec<Records> {
    let is_sold = |row: &Row| row.trade().is_some_and(|trade| trade.talent_status == Status::Sold);
    rows.sort_by_cached_key(|row| row.snapshot.id);
    let (mut first, mut second) = (Vec::new(), Vec::new());
    for events in rows.chunk_by(|one, next| one.snapshot.id == next.snapshot.id) {
        let (mut newest, mut sale) = (&events[0], None);
        for event in &events[1..] {
            if event.snapshot.version > newest.snapshot.version {
                sale = is_sold(newest).then_some(newest).or(sale);
                newest = event;
            }
        }
        match sale.filter(|_| !is_sold(newest)) {
            Some(sale) => {
                first.push(sale);
                second.push(newest);
            }
            None => first.push(newest),
        }
    }
    [first, second].into_iter().filter(|rows| !rows.is_empty()).map(records).collect()
}
