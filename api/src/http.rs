//! `/metrics` and `/health/*`. They are public, and hold no tenant's data.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use axum::extract::{MatchedPath, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use chrono::{TimeDelta, Utc};
use prometheus::TextEncoder;
use serde_json::{Value, json};
use talent_sync_clients::postgres::{Database, Session};
use talent_sync_sources::survey::Survey;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, watch};

use crate::gauges::gauges;
use crate::metrics::Metrics;
use crate::status::Status;

const POSTGRES_TIMEOUT: Duration = Duration::from_secs(3);
const KAFKA_SILENCE: TimeDelta = TimeDelta::seconds(15);

pub struct Api {
    database: Database,
    /// Connected when needed, and dropped after any failure.
    session: Mutex<Option<Session>>,
    pub metrics: Arc<Metrics>,
    pub is_migrated: AtomicBool,
    pub surveys: OnceLock<watch::Receiver<Arc<Survey>>>,
}

impl Api {
    pub fn new(database: Database) -> Arc<Self> {
        let (session, metrics, is_migrated, surveys) = Default::default();
        Arc::new(Self { database, session, metrics, is_migrated, surveys })
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) -> std::io::Result<()> {
        let routes = Router::new()
            .route("/metrics", get(metrics))
            .route("/health/live", get(async || Json(json!({"status": "live"}))))
            .route("/health/startup", get(startup))
            .route("/health/ready", get(ready))
            .fallback(async || problem(StatusCode::NOT_FOUND, "There is no such route."))
            .method_not_allowed_fallback(async || problem(StatusCode::METHOD_NOT_ALLOWED, "This route takes GET."))
            .layer(middleware::from_fn_with_state(self.clone(), time_request))
            .with_state(self);
        axum::serve(listener, routes).await
    }

    /// `None` when no brokers are set.
    fn is_kafka_up(&self) -> Option<bool> {
        Some(Utc::now() - self.surveys.get()?.borrow().taken_at.to_utc() < KAFKA_SILENCE)
    }

    /// `None` when Postgres does not answer.
    async fn status(&self) -> Option<Status> {
        let survey = self.surveys.get().map(|surveys| surveys.borrow().clone());
        let read = async {
            let mut kept = self.session.lock().await;
            let session = match kept.take() {
                Some(session) if !session.client.is_closed() => session,
                _ => self.database.connect().await?,
            };
            let status = Status::read(&session, survey.as_deref()).await?;
            *kept = Some(session);
            anyhow::Ok(status)
        };
        let status = tokio::time::timeout(POSTGRES_TIMEOUT, read).await.ok()?;
        status.inspect_err(|error| tracing::debug!("cannot read the status: {error:#}")).ok()
    }
}

async fn metrics(State(api): State<Arc<Api>>) -> Response {
    let mut families = api.metrics.registry.gather();
    families.extend(gauges(api.status().await, api.is_kafka_up()));
    let text = TextEncoder::new().encode_to_string(&families).expect("gathered metrics have a text form");
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response()
}

async fn startup(State(api): State<Arc<Api>>) -> Result<Json<Value>, Response> {
    if api.is_migrated.load(Ordering::Relaxed) {
        Ok(Json(json!({"status": "started"})))
    } else {
        Err(problem(StatusCode::SERVICE_UNAVAILABLE, "The migrations are not yet applied."))
    }
}

/// Kafka and lag are reported but never fail this, as the tables can be read without them.
async fn ready(State(api): State<Arc<Api>>) -> Result<Json<Value>, Response> {
    let status =
        api.status().await.ok_or_else(|| problem(StatusCode::SERVICE_UNAVAILABLE, "Postgres does not answer."))?;
    Ok(Json(json!({
        "status": "ready",
        "postgres": "up",
        "kafka": api.is_kafka_up().map_or("not configured", |is_up| if is_up { "up" } else { "down" }),
        "paused": status.paused,
        "lagSeconds": status.lag_seconds,
        "unreadRecords": status.unread_records.filter(|_| api.is_kafka_up() == Some(true)),
    })))
}

/// An RFC 9457 problem document.
fn problem(status: StatusCode, detail: &str) -> Response {
    let body =
        json!({"type": "about:blank", "title": status.canonical_reason(), "status": status.as_u16(), "detail": detail});
    (status, [(header::CONTENT_TYPE, "application/problem+json")], body.to_string()).into_response()
}

async fn time_request(State(api): State<Arc<Api>>, request: Request, next: Next) -> Response {
    let (started, route) = (Instant::now(), request.extensions().get::<MatchedPath>().cloned());
    let response = next.run(request).await;
    let route = route.as_ref().map_or("(unknown)", MatchedPath::as_str);
    api.metrics.http_seconds.with_label_values(&[route]).observe(started.elapsed().as_secs_f64());
    response
}
