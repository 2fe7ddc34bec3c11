//! `log`

use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{NaiveDate, NaiveTime, Utc};
use clap::Args;
use serde_json::{Value, json};
use talent_sync_model::event::identify;
use talent_sync_model::kind::{EntityRef, Kind};
use talent_sync_model::labels::Label;
use talent_sync_model::log::{Decision, Entry, Origin};
use talent_sync_model::time::Timestamp;
use talent_sync_sources::file::Line;
use talent_sync_sources::log::{self, Commit};

use super::{parse_key, parse_kind};
use crate::settings::Settings;

#[derive(Args)]
pub struct PrintLog {
    /// Only this entity's events
    #[arg(long, value_name = "ID", value_parser = parse_key)]
    entity: Option<String>,
    /// Only this topic's, given whole or as a type such as buildings
    #[arg(long, value_parser = parse_kind)]
    topic: Option<Kind>,
    /// Only those logged from this time on: a timestamp, a UTC date, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Only those logged before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
    /// Also PIN's changes, deadlines, decisions and bad lines, which `import` does not read
    #[arg(long)]
    all: bool,
}

fn parse_time(text: &str) -> Result<Timestamp> {
    let date = || Some(text.parse::<NaiveDate>().ok()?.and_time(NaiveTime::MIN).and_utc().into());
    let age = || {
        Some(
            Utc::now()
                .checked_sub_signed(chrono::TimeDelta::from_std(humantime::parse_duration(text).ok()?).ok()?)?
                .into(),
        )
    };
    Timestamp::parse(text)
        .or_else(date)
        .or_else(age)
        .context("expected a time such as 2026-03-01T10:00:00Z, 2026-03-01 or 2h")
}

impl PrintLog {
    pub async fn run(self, settings: Settings) -> Result<()> {
        let session = settings.migrated_database().await?.connect().await?;
        let (mut out, mut printed) = (BufWriter::with_capacity(1 << 20, io::stdout().lock()), 0_u64);
        let print = |commit: Commit, entry: Entry| {
            if self.wants(&entry) {
                printed += 1;
                match entry {
                    Entry::Record { kind, value, origin } => {
                        let Commit { epoch, logged_at, .. } = commit;
                        let members = format_args!(r#""epoch":{epoch},"loggedAt":"{logged_at}","origin":"{origin}","#);
                        Line { kind, value: value.map(|value| (&**value).into()) }.write_with(members, &mut out)?
                    }
                    other => writeln!(out, "{}", describe(commit, other))?,
                }
            }
            Ok(())
        };
        log::read(&session, self.since, self.until, print).await?;
        out.flush()?;
        if printed == 0 {
            tracing::info!("no logged events match");
        }
        Ok(())
    }

    fn wants(&self, entry: &Entry) -> bool {
        let is_about = |entity: EntityRef| {
            self.topic.is_none_or(|wanted| wanted == entity.kind)
                && self.entity.as_ref().is_none_or(|wanted| *wanted == entity.key())
        };
        match *entry {
            Entry::Record { kind, ref origin, value } => {
                let key = || {
                    if let Origin::Kafka { key, .. } = *origin {
                        EntityRef::parse(kind, str::from_utf8(key?).ok()?)
                    } else {
                        None
                    }
                };
                let entity = || {
                    value
                        .and_then(|value| identify(kind, value).entity_id)
                        .map(|id| EntityRef { kind, id })
                        .or_else(key)
                };
                self.topic.is_none_or(|wanted| wanted == kind)
                    && (self.entity.is_none() || entity().is_some_and(is_about))
            }
            _ if !self.all => false,
            Entry::Pin(ref change) => is_about(EntityRef { kind: Kind::PropertyObject, id: change.object_id }),
            Entry::Decision(Decision::AcceptStatus { object_id: id }) => {
                is_about(EntityRef { kind: Kind::PropertyObject, id })
            }
            Entry::Claim { developer_id: id, .. } => is_about(EntityRef { kind: Kind::Developer, id }),
            Entry::History | Entry::Overtaking(_) => false,
            Entry::RevokeName(ref revocation) => {
                is_about(EntityRef::numbered(Kind::Region, revocation.revoked.region.id))
            }
            Entry::HistoryLoaded(entity)
            | Entry::Expire(entity)
            | Entry::Revoke { entity, .. }
            | Entry::Archive { entity, .. }
            | Entry::Decision(Decision::Republish(entity)) => is_about(entity),
            Entry::BadLine { .. } | Entry::Decision(_) => self.topic.is_none() && self.entity.is_none(),
        }
    }
}

fn describe(Commit { epoch, logged_at, .. }: Commit, entry: Entry) -> Value {
    let (name, details) = match entry {
        Entry::Record { .. } | Entry::History | Entry::Overtaking(_) => {
            unreachable!("printed as lines for import, or not at all")
        }
        Entry::RevokeName(revocation) => (
            "revokeRegionName",
            json!({"id": revocation.revoked.region.id, "name": revocation.replacement.map(|other| other.region.name)}),
        ),
        Entry::HistoryLoaded(entity) => ("historyLoaded", json!({"type": entity.kind.as_str(), "id": entity.key()})),
        Entry::BadLine { cause, raw, .. } => {
            ("badLine", json!({"cause": cause, "base64": BASE64_STANDARD.encode(raw)}))
        }
        Entry::Claim { developer_id, is_held } => ("claim", json!({"developerId": developer_id, "isHeld": is_held})),
        Entry::Expire(parent) => ("expired", json!({"parentType": parent.kind.as_str(), "parentId": parent.key()})),
        Entry::Archive { entity, is_archived, actor } => (
            if is_archived { "archive" } else { "restore" },
            json!({"type": entity.kind.as_str(), "id": entity.key(), "actor": actor}),
        ),
        Entry::Revoke { entity, event_id, .. } => {
            ("revoke", json!({"type": entity.kind.as_str(), "id": entity.key(), "eventId": event_id}))
        }
        Entry::Decision(Decision::Republish(entity)) => {
            ("decision", json!({"republish": {"kind": entity.kind, "id": entity.key()}}))
        }
        Entry::Decision(decision) => ("decision", json!(decision)),
        Entry::Pin(change) => {
            let details = json!({
                "objectId": change.object_id,
                "seenReplicaVersion": change.seen_version,
                "pinStatus": change.pin_status,
                "localPrice": change.local_price.map(|price| price.amount().to_string()),
                "changedAt": change.cause.occurred_at.to_string(),
                "correlationId": change.cause.correlation_id,
            });
            ("pinChange", details)
        }
    };
    json!({"epoch": epoch, "loggedAt": logged_at.to_string(), name: details})
}
