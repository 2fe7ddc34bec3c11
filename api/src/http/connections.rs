//! Accepts connections, and bounds how many there are and how long a slow client keeps one.
//! `axum::serve` does neither.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_io_timeout::TimeoutStream;

use super::problem::Problem;

/// Under the usual limit of 1,024 open files, this leaves the job enough for Postgres and Kafka.
const MAX_SERVED: usize = 512;
/// Connections beyond those, which stay only to be told so.
const MAX_REFUSED: usize = 64;
const REFUSED_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_HEAD_BYTES: usize = 64 << 10;

pub async fn serve(mut listener: TcpListener, routes: Router, client_timeout: Duration) -> Infallible {
    // A busy process is not a dead one, and must not be restarted for it.
    let refusal = Router::new()
        .route("/health/live", axum::routing::get(super::health::live))
        .fallback(async || Problem::unavailable("This server has too many connections."));
    let open = Arc::new(Semaphore::new(MAX_SERVED + MAX_REFUSED));
    let served = Arc::new(Semaphore::new(MAX_SERVED));
    loop {
        let slot = open.clone().acquire_owned().await;
        let (socket, _) = Listener::accept(&mut listener).await;
        let place = served.clone().try_acquire_owned();
        let (routes, timeout) = if place.is_ok() { (&routes, client_timeout) } else { (&refusal, REFUSED_TIMEOUT) };
        _ = socket.set_nodelay(true);
        let mut socket = TimeoutStream::new(socket);
        socket.set_write_timeout(Some(timeout));
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(timeout)
            .max_buf_size(MAX_HEAD_BYTES)
            .keep_alive(place.is_ok())
            .serve_connection(TokioIo::new(Box::pin(socket)), TowerToHyperService::new(routes.clone()));
        tokio::spawn(async move {
            let _held = (slot, place);
            _ = connection.await.inspect_err(|error| tracing::debug!(%error, "an HTTP connection ended"));
        });
    }
}
