//! `/metrics` and `/health/*`. They are public, and hold no tenant's data.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use prometheus::TextEncoder;
use serde_json::{Value, json};
use utoipa_axum::routes;

use super::problem::Problem;
use super::{Api, Routes};
use crate::gauges::gauges;

pub fn routes() -> Routes {
    [routes!(metrics), routes!(live), routes!(startup), routes!(ready)].into_iter().fold(Routes::new(), Routes::routes)
}

/// Read the metrics
#[utoipa::path(get, path = "/metrics", tag = "operations",
    responses((status = OK, description = "Prometheus text", body = String)))]
async fn metrics(State(api): State<Arc<Api>>) -> Response {
    let mut families = api.metrics.registry.gather();
    families.extend(gauges(api.status().await.ok(), api.is_kafka_up()));
    let text = TextEncoder::new().encode_to_string(&families).expect("gathered metrics have a text form");
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response()
}

/// Check that the process runs
#[utoipa::path(get, path = "/health/live", tag = "operations",
    responses((status = OK, description = "It does", body = Object)))]
pub(super) async fn live() -> Json<Value> {
    Json(json!({"status": "live"}))
}

/// Check that the migrations are applied
#[utoipa::path(get, path = "/health/startup", tag = "operations",
    responses((status = OK, description = "They are", body = Object)))]
async fn startup(State(api): State<Arc<Api>>) -> Result<Json<Value>, Problem> {
    let is_migrated = *api.is_migrated.borrow();
    let started = is_migrated.then(|| Json(json!({"status": "started"})));
    started.ok_or_else(|| Problem::unavailable("The migrations are not yet applied."))
}

/// Check that Postgres answers and the handbook is loaded
///
/// Kafka and lag are reported but never fail this, as the tables can be read without them.
#[utoipa::path(get, path = "/health/ready", tag = "operations",
    responses((status = OK, description = "Lookup and resolve work", body = Object)))]
async fn ready(State(api): State<Arc<Api>>) -> Result<Json<Value>, Problem> {
    let status = api.status().await?;
    api.tables().await?;
    Ok(Json(json!({
        "status": "ready",
        "postgres": "up",
        "kafka": api.kafka_state(),
        "paused": status.paused,
        "lagSeconds": status.lag_seconds,
        "unreadRecords": status.unread_records.filter(|_| api.is_kafka_up() == Some(true)),
    })))
}
