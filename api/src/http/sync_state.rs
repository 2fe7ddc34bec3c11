//! How far the handbook's sync has come.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use chrono::{DateTime, Utc};
use serde::Serialize;
use talent_sync_model::kind::Domain;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::archive::Manage;
use super::permission::Granted;
use super::problem::Problem;
use super::{Api, Routes};
use crate::status::Partition;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(sync_state))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct SyncState {
    /// Whether some process is the writer.
    running: bool,
    /// up, down or not configured
    kafka: &'static str,
    newest_event_at: Option<DateTime<Utc>>,
    /// Now, less `newestEventAt`.
    lag_seconds: Option<f64>,
    /// Null unless Kafka is up.
    unread_records: Option<i64>,
    checkpoints: Vec<Checkpoint>,
    /// Why a topic cannot be read, if it cannot.
    problems: Vec<String>,
    open_dead_letters: BTreeMap<&'static str, i64>,
    types: Vec<TypeState>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Checkpoint {
    topic: String,
    partition: i32,
    next_offset: Option<i64>,
    unread: Option<i64>,
}

/// A summary of `handbook.talent_sync_states`.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct TypeState {
    r#type: String,
    /// How many Talent has sent, whether or not they show.
    records: i64,
    last_event_at: DateTime<Utc>,
    last_seen_at: DateTime<Utc>,
}

/// Show checkpoints, lag and dead letters
#[utoipa::path(get, path = "/api/v1/admin/handbook/sync-state", tag = "admin",
    security(("bearer" = ["handbook.entries.manage"])),
    responses((status = OK, description = "The state of the handbook's topics", body = SyncState)))]
async fn sync_state(_: Granted<Manage>, State(api): State<Arc<Api>>) -> Result<Json<SyncState>, Problem> {
    let select = "SELECT aggregate_type, count(*), max(last_event_at), max(last_seen_at)
                  FROM handbook.talent_sync_states GROUP BY 1 ORDER BY 1";
    let types = api.ask(|session| async move { session.query(select, &[]).await }).await?;
    let types = types.iter().map(|row| TypeState {
        r#type: row.get(0),
        records: row.get(1),
        last_event_at: row.get(2),
        last_seen_at: row.get(3),
    });
    let (mut status, is_kafka_up) = (api.status().await?, api.is_kafka_up() == Some(true));
    let is_handbook = |topic: &str| Domain::Handbook.kinds().any(|kind| topic.ends_with(&kind.topic()));
    status.partitions.retain(|partition| is_handbook(&partition.topic));
    status.problems.retain(|problem| is_handbook(&problem.topic));
    status.open_dead_letters.retain(|code, _| code.starts_with("HANDBOOK_"));
    let checkpoint = |Partition { topic, partition, next_offset, unread, .. }| Checkpoint {
        topic,
        partition,
        next_offset,
        unread: unread.filter(|_| is_kafka_up),
    };
    Ok(Json(SyncState {
        running: status.running,
        kafka: api.kafka_state(),
        newest_event_at: status.newest_handbook_event_at,
        lag_seconds: status.handbook_lag_seconds,
        unread_records: status.unread_handbook_records.filter(|_| is_kafka_up),
        checkpoints: status.partitions.into_iter().map(checkpoint).collect(),
        problems: status.problems.iter().map(|problem| format!("{} {}", problem.topic, problem.detail)).collect(),
        open_dead_letters: status.open_dead_letters,
        types: types.collect(),
    }))
}
