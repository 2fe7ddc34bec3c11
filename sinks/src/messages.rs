//! Outgoing events, encoded into outbox chunks.
//!
//! An epoch has a base version above every earlier epoch's versions. An id's events count up from
//! it, so `payload.version` rises for each id without any state for each id.

use std::collections::BTreeMap;

use heck::ToLowerCamelCase;
use serde_bytes::Bytes;
use talent_sync_clients::kafka::TopicSpec;
use talent_sync_model::aggregate::Figures;
use talent_sync_model::chunk::{Chunk, SealedChunk};
use talent_sync_model::column::{Column, ColumnVisitor, Use};
use talent_sync_model::event::Cause;
use talent_sync_model::id::Id;
use talent_sync_model::kind::{Domain, Kind};
use talent_sync_model::labels::Label;
use talent_sync_model::row::Row;
use talent_sync_model::trade::{Movement, TradeEvent};
use uuid::Uuid;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub enum Topic {
    Upserted(Kind),
    PriceChanged,
    StatusChanged,
    AggregatesChanged,
    DeadLetters(Domain),
}

impl Topic {
    pub fn all() -> impl Iterator<Item = Self> {
        let others = [Self::PriceChanged, Self::StatusChanged, Self::AggregatesChanged];
        let dead_letters = Domain::ALL.iter().copied().map(Self::DeadLetters);
        Kind::ALL.iter().copied().map(Self::Upserted).chain(others).chain(dead_letters)
    }

    /// The name without the prefix.
    pub fn name(self) -> String {
        let subject = match self {
            Self::Upserted(kind) if kind.domain() == Domain::Handbook => {
                return format!("pin.handbook.{}.v1", kind.plural());
            }
            Self::DeadLetters(domain) => return format!("pin.{}.talent-sync-dlq.v1", domain.as_str()),
            Self::Upserted(kind) => &format!("{}-upserted", kind.as_str()),
            Self::PriceChanged => "property-object-price-changed",
            Self::StatusChanged => "property-object-status-changed",
            Self::AggregatesChanged => "project-aggregates-changed",
        };
        format!("pin.chessboard.{subject}.v1")
    }

    /// A new consumer of the handbook reads its topics from the start, so they keep each key's last message.
    pub fn spec(self) -> TopicSpec {
        let is_compacted = matches!(self, Self::Upserted(kind) if kind.domain() == Domain::Handbook);
        TopicSpec { name: self.name(), is_compacted }
    }
}

/// A record of an outbox chunk: the key and the value.
pub type Message<'a> = (&'a str, &'a Bytes);

/// Encoded events, in the order that they must be published.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Outbox {
    pub chunks: Vec<(Topic, SealedChunk)>,
    /// Every version in these chunks is below this.
    pub next_version: i64,
}

#[derive(Default)]
struct OpenTopic {
    chunk: Chunk,
    /// `,"fieldName":` for each field. A topic's payloads all have the same fields in the same order.
    field_prefixes: Vec<String>,
}

pub struct Messages {
    base_version: i64,
    /// Event ids count up from a random UUID. That is as unique as drawing each, and compresses.
    last_event_id: (u64, u64),
    topics: BTreeMap<Topic, OpenTopic>,
    value: Vec<u8>,
    outbox: Outbox,
}

impl Messages {
    pub fn new(base_version: i64) -> Self {
        let last_event_id = Uuid::new_v4().as_u64_pair();
        Self { base_version, last_event_id, topics: BTreeMap::new(), value: Vec::new(), outbox: Outbox::default() }
    }

    /// Adds an entity's events. The `-upserted` one shows the state after the others, so it is last.
    pub fn push_row(&mut self, row: &Row, events: &[TradeEvent], upserted: Option<&Cause>) {
        let (id, lineage) = (row.snapshot.id, row.lineage());
        let key = &row.snapshot.entity().key();
        for (sequence, TradeEvent { cause, source, movement }) in events.iter().enumerate() {
            let topic =
                if matches!(movement, Movement::Price { .. }) { Topic::PriceChanged } else { Topic::StatusChanged };
            self.push(topic, key, sequence, cause, |payload| {
                payload.field("id", &id);
                match movement {
                    Movement::Price { old, new } => {
                        payload.field("old_price", old).field("new_price", new).field("source", source)
                    }
                    Movement::Status { old, new } => {
                        payload.field("old_status", old).field("new_status", new).field("status_source", source)
                    }
                };
                payload.field("tenant_id", &lineage.tenant_id);
                payload.field("project_id", &lineage.project_id).field("currency_id", &lineage.currency_id);
            });
        }
        if let Some(cause) = upserted {
            self.push(Topic::Upserted(row.snapshot.body.kind()), key, events.len(), cause, |payload| {
                row.visit(payload)
            });
        }
    }

    pub fn push_aggregates(&mut self, project_id: Id, figures: &Figures, cause: &Cause) {
        // The project's own `-upserted` event, under the same id, is number 0.
        self.push(Topic::AggregatesChanged, project_id.encode(&mut [0; 36]), 1, cause, |payload| {
            figures.visit(payload.field("id", &project_id));
        });
    }

    /// Adds the event that is number `sequence`, from 0, among its id's events of this epoch.
    pub fn push(&mut self, topic: Topic, key: &str, sequence: usize, cause: &Cause, fields: impl FnOnce(&mut Payload)) {
        let version = self.base_version + sequence as i64;
        self.outbox.next_version = self.outbox.next_version.max(version + 1);
        let (open, out) = (self.topics.entry(topic).or_default(), &mut self.value);
        out.clear();
        out.extend_from_slice(br#"{"eventId":"#);
        self.last_event_id.1 += 1;
        Id::from(Uuid::from_u64_pair(self.last_event_id.0, self.last_event_id.1)).write_json(out);
        out.extend_from_slice(br#","occurredAt":"#);
        cause.occurred_at.write_json(out);
        out.extend_from_slice(br#","correlationId":"#);
        cause.correlation_id.write_json(out);
        out.extend_from_slice(br#","contractVersion":1,"payload":{"version":"#);
        version.write_json(out);
        fields(&mut Payload { out, prefixes: &mut open.field_prefixes, fields: 0 });
        out.extend_from_slice(b"}}");

        let message: Message = (key, Bytes::new(out));
        open.chunk.push(&message);
        if open.chunk.is_full() {
            self.outbox.chunks.push((topic, open.chunk.seal()));
            open.chunk.clear();
        }
    }

    pub fn finish(mut self) -> Outbox {
        let unfinished = self.topics.into_iter().filter(|(_, open)| !open.chunk.is_empty());
        self.outbox.chunks.extend(unfinished.map(|(topic, open)| (topic, open.chunk.seal())));
        self.outbox
    }
}

pub struct Payload<'a> {
    out: &'a mut Vec<u8>,
    prefixes: &'a mut Vec<String>,
    fields: usize,
}

impl Payload<'_> {
    /// Writes a field, whose name goes out in camelCase.
    pub fn field(&mut self, name: &str, value: &impl Column) -> &mut Self {
        if self.fields == self.prefixes.len() {
            self.prefixes.push(format!(",\"{}\":", name.to_lower_camel_case()));
        }
        self.out.extend_from_slice(self.prefixes[self.fields].as_bytes());
        value.write_json(self.out);
        self.fields += 1;
        self
    }
}

impl ColumnVisitor for Payload<'_> {
    fn visit<C: Column>(&mut self, name: &'static str, usage: Use, value: &C) {
        if usage != Use::Stored {
            self.field(name, value);
        }
    }
}
