//! `outbox list|retry`

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use clap::{Subcommand, value_parser};
use serde_json::json;
use talent_sync_clients::postgres::{Database, Session};
use talent_sync_model::chunk::Chunk;
use talent_sync_model::log::{Decision, Entry};
use talent_sync_sinks::parked::{self, Parked};
use talent_sync_sources::command::Command;

use super::submit::submit;
use crate::settings::Settings;
use crate::terminal::{moment, say, say_json, table};

#[derive(Subcommand)]
pub enum Outbox {
    /// List parked messages, oldest first
    List {
        #[arg(long, default_value_t = 50, value_name = "N", value_parser = value_parser!(u32).range(1..))]
        limit: u32,
        #[arg(long)]
        json: bool,
    },
    /// Send parked messages again; for an -upserted one, its row as it is now
    Retry {
        #[arg(value_name = "ID", required_unless_present = "all", conflicts_with = "all")]
        ids: Vec<i64>,
        /// Every parked message
        #[arg(long)]
        all: bool,
        #[arg(long)]
        json: bool,
    },
}

impl Outbox {
    pub async fn run(self, settings: Settings) -> Result<()> {
        let database = settings.migrated_database().await?;
        let session = database.connect().await?;
        match self {
            Self::List { limit, json } => list(&session, limit, json).await,
            Self::Retry { ids, all, json } => retry(settings, database, &session, (!all).then_some(&ids), json).await,
        }
    }
}

async fn list(session: &Session, limit: u32, json: bool) -> Result<()> {
    let mut parked = Parked::read(session, None, Some(i64::from(limit) + 1)).await?;
    if parked.len() > limit as usize {
        parked.pop();
        tracing::info!("showing the oldest {limit}; --limit shows more");
    }
    if json {
        return say_json(&parked);
    }
    if parked.is_empty() {
        return Ok(say!("No messages are parked.")?);
    }
    let row = |Parked { id, topic, key, bytes, cause, parked_at }| {
        [id.to_string(), moment(parked_at), topic, key, bytes.to_string(), cause]
    };
    Ok(say!("{}", table(&["ID", "PARKED", "TOPIC", "KEY", "BYTES", "CAUSE"], parked.into_iter().map(row)))?)
}

async fn retry(
    settings: Settings,
    database: Database,
    session: &Session,
    ids: Option<&[i64]>,
    json: bool,
) -> Result<()> {
    let parked = Parked::read(session, ids, None).await?;
    let is_unknown = |id: &&i64| parked.binary_search_by_key(*id, |parked| parked.id).is_err();
    if let Some(id) = ids.into_iter().flatten().find(is_unknown) {
        bail!("there is no parked message {id}, so none was sent; see `talent-sync outbox list`");
    }
    let (upserted, others): (Vec<_>, Vec<_>) = parked.iter().partition(|parked| parked.upserted().is_some());
    let outdated = parked::requeue(session, &others).await?;

    let entities: BTreeSet<_> = upserted.iter().filter_map(|parked| parked.upserted()).collect();
    let (resent, republished) = (others.len() - outdated, entities.len());
    if republished > 0 {
        let decisions = entities.into_iter().map(|entity| Entry::Decision(Decision::Republish(entity)));
        submit(settings, database, async move |command: &mut Command| command.send_all(Chunk::split(decisions)).await)
            .await?;
        // Only now, so that an interrupted command can be repeated.
        parked::forget(session, &upserted).await?;
    }
    if json {
        return say_json(&json!({"resent": resent, "republished": republished, "outdated": outdated}));
    }
    if parked.is_empty() {
        return Ok(say!("No messages are parked.")?);
    }
    Ok(say!(
        "Queued {resent} messages as they were, and {republished} rows as they are now; dropped {outdated} that \
         newer messages have replaced.\nA job with --brokers publishes them, and parks any that are refused again."
    )?)
}
