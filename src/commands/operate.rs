//! `pause`, `resume` and `republish`

use std::pin::pin;

use anyhow::Result;
use futures_util::TryStreamExt;
use talent_sync_clients::postgres::Database;
use talent_sync_model::chunk::Chunk;
use talent_sync_model::kind::{EntityRef, Kind};
use talent_sync_model::log::{Decision, Entry};
use talent_sync_sinks::messages::Topic;
use talent_sync_sources::command::Command;
use talent_sync_sources::stored;

use super::submit::submit;
use crate::settings::Settings;
use crate::terminal::{Progress, say};

pub async fn set_paused(settings: Settings, is_paused: bool) -> Result<()> {
    let database = settings.migrated_database().await?;
    if stored::is_paused(&database.connect().await?).await? == is_paused {
        return Ok(say!("The chessboard topics are {}.", if is_paused { "already paused" } else { "not paused" })?);
    }
    let decision = Entry::Decision(if is_paused { Decision::Pause } else { Decision::Resume });
    submit(settings, database, async move |command: &mut Command| command.send_all(Chunk::split([decision])).await)
        .await?;
    let paused = "Paused. Nothing more is read from the chessboard topics until `talent-sync resume`.";
    Ok(say!("{}", if is_paused { paused } else { "Resumed." })?)
}

pub async fn republish(settings: Settings, kind: Kind) -> Result<()> {
    let database = settings.migrated_database().await?;
    let topic = Topic::Upserted(kind).name();
    Ok(match queue_republish(settings, database, [kind]).await? {
        0 => say!("{} has no rows from Talent, so there is nothing to republish.", kind.table()),
        total => say!("Queued {total} messages for {topic}. A job with --brokers publishes them."),
    }?)
}

/// Returns the number of rows, once their messages are in the outbox.
pub async fn queue_republish(
    settings: Settings,
    database: Database,
    kinds: impl IntoIterator<Item = Kind>,
) -> Result<u64> {
    let (session, mut entities) = (database.connect().await?, Vec::new());
    for kind in kinds {
        let select = format!("SELECT id FROM {} WHERE {}", kind.table(), kind.talent_rows());
        let mut rows = pin!(session.client.query_raw(&select, [0_i32; 0]).await?);
        while let Some(row) = rows.try_next().await? {
            entities.push(EntityRef { kind, id: row.get(0) });
        }
    }
    let total = entities.len() as u64;
    if total == 0 {
        return Ok(0);
    }
    let send = async move |command: &mut Command| {
        let (mut progress, mut sent) = (Progress::new("republishing"), 0);
        for chunk in Chunk::split(entities.into_iter().map(|entity| Entry::Decision(Decision::Republish(entity)))) {
            command.send(&chunk).await?;
            sent += chunk.records() as u64;
            progress.update(sent, total);
        }
        Ok(())
    };
    submit(settings, database, send).await?;
    Ok(total)
}
