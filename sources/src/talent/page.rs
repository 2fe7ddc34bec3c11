//! A page of `{"items": [payload], "nextCursor"}`, and the events that its items become.
//!
//! An item goes into an envelope as the very text that Talent sent, so it is decoded, logged and
//! dead-lettered like a record from Kafka.

use std::hash::{DefaultHasher, Hash, Hasher};

use chrono::Utc;
use serde::de::IgnoredAny;
use serde_bytes::Bytes;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};
use talent_sync_model::event::text_of;
use talent_sync_model::json::{Object, string};
use talent_sync_model::kind::Kind;
use talent_sync_model::labels::Label;
use talent_sync_model::log::{Entry, Origin};
use talent_sync_model::time::Timestamp;
use uuid::{Builder, Uuid};

/// Ten times the most that can be asked for, as Talent may not heed the limit.
const MAX_ITEMS: usize = 100_000;
const MAX_CURSOR_BYTES: usize = 8_192;

pub struct Page {
    pub events: Vec<String>,
    pub next_cursor: Option<String>,
    /// False where `nextCursor` is absent, rather than null.
    pub(super) names_cursor: bool,
    pub(super) items_hash: u64,
}

impl Page {
    /// The error quotes nothing from `body`.
    pub(super) fn read(kind: Kind, body: &[u8]) -> Result<Self, String> {
        let text = text_of(body).ok().filter(|text| text.trim_ascii_start().starts_with('{'));
        let page = Object::parse(text.ok_or("not a JSON object in UTF-8")?).map_err(|misfit| misfit.cause)?;
        let member = |name| page.member(name).map_err(|misfit| misfit.within(name).to_string());

        let items = member("items")?.filter(|json| json.starts_with('[')).ok_or("items: expected an array")?;
        let unreadable = |error| format!("items: {error}");
        // Counting first takes no memory.
        if serde_json::from_str::<Vec<IgnoredAny>>(items).map_err(unreadable)?.len() > MAX_ITEMS {
            return Err(format!("items: more than {MAX_ITEMS}"));
        }
        let payloads: Vec<&RawValue> = serde_json::from_str(items).map_err(unreadable)?;
        let (fetched_at, cursor) = (Timestamp::from(Utc::now()).to_rfc3339(), member("nextCursor")?);
        let event = |payload: &str| {
            let id = event_id(kind, payload);
            format!(
                r#"{{"eventId":"{id}","occurredAt":"{fetched_at}","correlationId":"talent-api","payload":{payload}}}"#
            )
        };
        Ok(Self {
            events: payloads.iter().map(|payload| event(payload.get())).collect(),
            next_cursor: next_cursor(cursor.unwrap_or("null"))?,
            names_cursor: cursor.is_some(),
            items_hash: hash(items),
        })
    }
}

/// The log entries of events that came from Talent's API.
pub fn entries(kind: Kind, events: &[String]) -> impl Iterator<Item = Entry<'_>> {
    events.iter().map(move |event| Entry::Record {
        kind,
        origin: Origin::Talent,
        value: Some(Bytes::new(event.as_bytes())),
    })
}

pub(super) fn hash(text: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    hasher.finish()
}

fn next_cursor(json: &str) -> Result<Option<String>, String> {
    let cursor = match string(json) {
        Some(text) => text.into_owned(),
        None if json == "null" => String::new(),
        None if json.bytes().all(|byte| byte.is_ascii_digit()) => json.to_owned(),
        None => return Err("nextCursor: expected text, a whole number or null".into()),
    };
    if cursor.len() > MAX_CURSOR_BYTES || cursor.contains('\0') {
        return Err("nextCursor: longer than 8 KiB, or holds U+0000".into());
    }
    Ok(Some(cursor).filter(|cursor| !cursor.is_empty()))
}

/// The same each time that an item is fetched, so a repeat is a redelivery and opens no second letter.
fn event_id(kind: Kind, payload: &str) -> Uuid {
    let named = Object::parse(payload).ok();
    let named = named.and_then(|item| Some([item.value("id").ok()??, item.value("version").ok()??]));
    let [id, version] = named.unwrap_or([payload, ""]);
    let digest = Sha256::digest([kind.as_str(), id, version].join(" "));
    Builder::from_custom_bytes(std::array::from_fn(|index| digest[index])).into_uuid()
}
