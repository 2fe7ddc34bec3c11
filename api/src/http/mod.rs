//! The HTTP server: what its routes share, and the list of them.

mod archive;
mod connections;
mod console;
mod health;
mod lookup;
mod openapi;
mod parameters;
mod permission;
mod problem;
mod resolve;
mod sync_state;

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use axum::extract::{MatchedPath, Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::Response;
use talent_sync_clients::postgres::{Database, Session};
use talent_sync_sources::survey::Survey;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, Semaphore, watch};
use utoipa_axum::router::OpenApiRouter;

pub use self::console::PERMISSION as CONSOLE_PERMISSION;
use self::problem::Problem;
use crate::access::Access;
use crate::console::pool::Pool;
use crate::console::samples::Samples;
use crate::handbook::{Handbook, Tables};
use crate::metrics::Metrics;
use crate::status::Status;

const POSTGRES_TIMEOUT: Duration = Duration::from_secs(3);

type Routes = OpenApiRouter<Arc<Api>>;

pub struct Api {
    database: Database,
    /// Connected when needed, and dropped after any failure.
    session: Mutex<Option<Arc<Session>>>,
    /// With when its reading began. `None` in its place if that failed.
    status: Mutex<Option<(Instant, Option<Status>)>>,
    handbook: Handbook,
    console_pool: Pool,
    samples: Samples,
    /// Without it, protected routes refuse everyone.
    access: Option<Access>,
    client_timeout: Duration,
    archive_turns: Semaphore,
    has_brokers: bool,
    pub metrics: Arc<Metrics>,
    pub is_migrated: watch::Sender<bool>,
    /// Set once Kafka has answered.
    pub surveys: OnceLock<watch::Receiver<Arc<Survey>>>,
}

impl Api {
    pub fn new(database: Database, has_brokers: bool, access: Option<Access>, client_timeout: Duration) -> Arc<Self> {
        Arc::new(Self {
            console_pool: Pool::new(database.clone()),
            samples: Samples::default(),
            database,
            session: Mutex::default(),
            status: Mutex::default(),
            handbook: Handbook::default(),
            access,
            client_timeout,
            archive_turns: Semaphore::new(archive::MAX_AT_ONCE),
            has_brokers,
            metrics: Arc::default(),
            is_migrated: watch::Sender::default(),
            surveys: OnceLock::new(),
        })
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) -> Infallible {
        let routes = [
            lookup::routes(),
            resolve::routes(),
            archive::routes(),
            sync_state::routes(),
            console::routes(),
            health::routes(),
        ];
        let wrong_method = "This route takes another method; see the Allow header.";
        let routes = openapi::described(routes.into_iter().fold(Routes::new(), Routes::merge))
            .fallback(async || Problem::new(StatusCode::NOT_FOUND, "There is no such route; see /openapi.json."))
            .method_not_allowed_fallback(async move || Problem::new(StatusCode::METHOD_NOT_ALLOWED, wrong_method))
            .layer(middleware::from_fn_with_state(self.clone(), time_request))
            .with_state(self.clone());
        let follow = async {
            _ = self.is_migrated.subscribe().wait_for(|is_migrated| *is_migrated).await;
            tokio::select! {
                never = self.handbook.follow(&self.database) => never,
                // Without a key nobody could see the samples.
                never = self.samples.follow(&self.console_pool, || self.recent_survey()), if self.access.is_some() => never,
            }
        };
        tokio::select! {
            never = follow => never,
            never = connections::serve(listener, routes, self.client_timeout) => never,
        }
    }

    fn recent_survey(&self) -> Option<Arc<Survey>> {
        self.surveys.get().map(|surveys| surveys.borrow().clone()).filter(|survey| survey.is_recent())
    }

    /// `None` when no brokers are set.
    fn is_kafka_up(&self) -> Option<bool> {
        self.has_brokers.then(|| self.recent_survey().is_some())
    }

    fn kafka_state(&self) -> &'static str {
        self.is_kafka_up().map_or("not configured", |is_up| if is_up { "up" } else { "down" })
    }

    async fn tables(&self) -> Result<Arc<Tables>, Problem> {
        let detail = "The handbook is still loading, or Postgres has been away too long to trust this process's copy.";
        self.handbook.tables().await.ok_or_else(|| Problem::unavailable(detail))
    }

    /// Anyone may ask, so all who wait for one reading share the next.
    async fn status(&self) -> Result<Status, Problem> {
        let (asked_at, mut last) = (Instant::now(), self.status.lock().await);
        if last.as_ref().is_none_or(|(began_at, _)| *began_at < asked_at) {
            let (began_at, survey) = (Instant::now(), self.surveys.get().map(|surveys| surveys.borrow().clone()));
            let status = self.ask(|session| async move { Status::read(&session, survey.as_deref()).await }).await;
            *last = Some((began_at, status.ok()));
        }
        last.as_ref()
            .and_then(|(_, status)| status.clone())
            .ok_or_else(|| Problem::unavailable("Postgres does not answer."))
    }

    /// Requests share one connection, so no number of them can use up Postgres's.
    async fn ask<T, F>(&self, read: impl FnOnce(Arc<Session>) -> F) -> Result<T, Problem>
    where
        F: Future<Output = anyhow::Result<T>>,
    {
        let ask = async {
            let mut kept = self.session.lock().await;
            let session = match kept.take() {
                Some(session) if !session.client.is_closed() => session,
                _ => Arc::new(self.database.connect().await?),
            };
            let answer = read(session.clone()).await?;
            *kept = Some(session);
            anyhow::Ok(answer)
        };
        let answer = tokio::time::timeout(POSTGRES_TIMEOUT, ask).await.unwrap_or_else(|late| Err(late.into()));
        answer.map_err(|error| {
            tracing::debug!("cannot read from Postgres: {error:#}");
            Problem::unavailable("Postgres does not answer.")
        })
    }
}

async fn time_request(State(api): State<Arc<Api>>, request: Request, next: Next) -> Response {
    let (started, route) = (Instant::now(), request.extensions().get::<MatchedPath>().cloned());
    let response = next.run(request).await;
    let route = route.as_ref().map_or("(unknown)", MatchedPath::as_str);
    api.metrics.http_seconds.with_label_values(&[route]).observe(started.elapsed().as_secs_f64());
    response
}
