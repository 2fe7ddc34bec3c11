//! The floor: the job's I/O, with no decoding, no rules, no encoding and no updates.
//!
//! Before `ready` it reads the backlog and works out every byte. Then it reads the backlog again,
//! copies those bytes in and produces the messages, all three at once and none waiting for another.

use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use rdkafka::Message as _;
use serde_bytes::Bytes;
use talent_sync_clients::kafka::Kafka;
use talent_sync_clients::postgres::{Database, Session};
use talent_sync_model::chunk::{Chunk, SealedChunk};
use talent_sync_model::entities::Body;
use talent_sync_model::history::{Fact, Place};
use talent_sync_model::id::Id;
use talent_sync_model::kind::{Domain, EntityRef, Kind};
use talent_sync_model::labels::Source;
use talent_sync_model::log::{Entry, Origin};
use talent_sync_model::row::{Detail, Placement, Row};
use talent_sync_model::text::Text;
use talent_sync_model::trade::{Trade, TradeEvent};
use talent_sync_sinks::delivery::{Courier, Outgoing};
use talent_sync_sinks::messages::{Message, Messages, Topic};
use talent_sync_sinks::tables::{Columns, Tuples};
use talent_sync_sinks::writer::{LOG_COLUMNS, OUTBOX_COLUMNS, copy_chunks};
use tokio::task::spawn_blocking;

use crate::reader::Reader;
use crate::relay::publish;
use crate::sql::row_of;

/// The job's largest epoch by default.
const TRANSACTION_EVENTS: usize = 100_000;

/// What one run of records adds to the log, and the rows that first appear in it, in their final state.
#[derive(Default)]
struct Transaction {
    log: Vec<SealedChunk>,
    rows: Vec<(Kind, Tuples)>,
    /// By their table.
    facts: BTreeMap<&'static str, Tuples>,
    outbox: Vec<(Topic, SealedChunk)>,
}

type Entity = (Row, Vec<TradeEvent>, Vec<Fact>);

pub async fn run(database: Database, kafka: Kafka) -> Result<()> {
    let transactions = prepare(&Reader::new(&kafka)?)?;
    let chunks = transactions.iter().flat_map(|transaction| &transaction.outbox);
    let chunks = chunks.map(|(topic, chunk)| Ok((kafka.prefixed(&topic.name()), chunk.open()?)));
    let chunks: Vec<(String, Chunk)> = chunks.collect::<Result<_>>()?;
    let (reader, mut courier, session) = (Reader::new(&kafka)?, Courier::new(&kafka)?, database.connect().await?);
    session.run("SET talent_sync.writer = on").await?;
    let backlog = reader.backlog();
    println!("ready");

    let read = spawn_blocking(move || {
        let mut unread = backlog;
        reader.read(|place, _| {
            unread -= u64::from(place.is_backlog);
            Ok(unread > 0)
        })
    });
    let produce = spawn_blocking(move || {
        chunks.chunks(100).try_for_each(|window| {
            let messages = window.iter().flat_map(|(topic, chunk)| {
                chunk.iter().map(move |message| message.map(|(key, value): Message| Outgoing { topic, key, value }))
            });
            publish(&mut courier, &messages.collect::<Result<Vec<_>>>()?)
        })
    });
    let write = tokio::spawn(async move {
        for (epoch, transaction) in (1..).zip(transactions) {
            transaction.write(&session, epoch).await?;
        }
        Ok(())
    });
    try_join_all([read, produce, write].map(async |stage| stage.await?)).await?;
    println!("done {backlog}");
    std::future::pending().await
}

fn prepare(reader: &Reader) -> Result<Vec<Transaction>> {
    let mut entities: HashMap<EntityRef, Entity> = HashMap::new();
    let (mut runs, mut chunk, mut events) = (Vec::<(Transaction, Vec<EntityRef>)>::new(), Chunk::default(), 0);
    let backlog = reader.backlog() as usize;
    ensure!(backlog > 0, "the floor needs a backlog");
    reader.read(|place, message| {
        if events % TRANSACTION_EVENTS == 0 {
            runs.push(Default::default());
        }
        events += 1;
        let (transaction, newcomers) = runs.last_mut().expect("a run has begun");
        let (key, timestamp_ms) = (message.key().map(Bytes::new), message.timestamp().to_millis());
        let origin =
            Origin::Kafka { partition: place.partition, offset: place.offset, timestamp_ms, key, headers: Vec::new() };
        chunk.push(&Entry::Record { kind: place.kind, origin, value: message.payload().map(Bytes::new) });
        if chunk.is_full() || events % TRANSACTION_EVENTS == 0 || events == backlog {
            transaction.log.push(std::mem::take(&mut chunk).seal());
        }
        let row = row_of(place.kind, message)?;
        match entities.entry(row.snapshot.entity()) {
            Occupied(mut known) => advance(known.get_mut(), row),
            Vacant(new) => {
                newcomers.push(*new.key());
                let facts = facts_after(None, &row).collect();
                new.insert((row, Vec::new(), facts));
            }
        }
        Ok(events < backlog)
    })?;

    // Topics are read parents first, so each owner has inherited before its children do.
    let finish = |(mut transaction, mut newcomers): (Transaction, Vec<EntityRef>)| {
        newcomers.sort();
        let mut messages = Messages::new(chrono::Utc::now().timestamp_micros());
        transaction.rows = Domain::Chessboard.kinds().map(|kind| (kind, Tuples::default())).collect();
        for entity in newcomers {
            let owner = entities[&entity].0.snapshot.body.parents().owner;
            let owner = owner.map(|owner| entities.get(&owner).context("the backlog lacks a parent")).transpose()?;
            let lineage = owner.map(|(owner, ..)| owner.lineage()).unwrap_or_default();
            let (row, events, facts) = entities.get_mut(&entity).expect("it was just read");
            row.placement = Arc::new(Placement { lineage: lineage.descend(&row.snapshot), ..Placement::default() });
            transaction.rows[entity.kind as usize].1.push(&*row);
            for fact in facts {
                fact.place_mut().into_iter().for_each(|place| *place = lineage.into());
                transaction.facts.entry(fact.table()).or_default().push(&(entity.id, *fact));
            }
            messages.push_row(row, events, Some(&row.snapshot.cause));
        }
        Ok(Transaction { outbox: messages.finish().chunks, ..transaction })
    };
    runs.into_iter().map(finish).collect()
}

fn advance((row, events, facts): &mut Entity, mut next: Row) {
    if next.snapshot.version <= row.snapshot.version {
        return;
    }
    if let (Some(before), Body::PropertyObject(object)) = (row.trade(), &next.snapshot.body) {
        let after = before.after_snapshot(object);
        events.extend(before.events_to(after, Source::TalentSync, &next.snapshot.cause));
        next.detail = Detail::Object(after);
        facts.extend(facts_after(Some(before), &next));
    }
    *row = next;
}

fn facts_after(before: Option<Trade>, row: &Row) -> impl Iterator<Item = Fact> {
    let (at, place) = (row.snapshot.cause.occurred_at, || Place::Unknown(None));
    row.trade()
        .into_iter()
        .flat_map(move |after| Fact::between(before, after, Source::TalentSync, at, &row.snapshot, place))
        .flatten()
}

impl Transaction {
    async fn write(mut self, session: &Session, epoch: i64) -> Result<()> {
        session.run("BEGIN").await?;
        for (kind, tuples) in self.rows {
            let columns = Row::blank(kind).names().join(", ");
            tuples.copy(session, &format!("COPY {} ({columns}) FROM STDIN (FORMAT binary)", kind.table())).await?;
        }
        for blank in Fact::blanks() {
            let (table, columns) = (blank.table(), (Id::default(), blank).names().join(", "));
            let tuples = self.facts.remove(table).unwrap_or_default();
            tuples.copy(session, &format!("COPY {table} ({columns}) FROM STDIN (FORMAT binary)")).await?;
        }
        let outbox = self.outbox.iter().map(|(topic, chunk)| (Text::from(&*topic.name()), chunk));
        let now = chrono::Utc::now().into();
        copy_chunks(session, OUTBOX_COLUMNS, epoch, now, outbox).await?;
        let log = self.log.iter().enumerate().map(|(number, chunk)| (number as i32, chunk));
        copy_chunks(session, LOG_COLUMNS, epoch, now, log).await?;
        session.run("COMMIT").await
    }
}
