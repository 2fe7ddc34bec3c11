//! TLS, passwords and poolers, against real servers.

mod kafka;
mod pooler;
mod postgres;
mod secrets;

/// Every line that any library can log.
const LOG_EVERYTHING: &str = "trace,tokio_postgres=trace,rdkafka=trace,refinery_core=trace";

#[track_caller]
fn assert_hides(text: &str, secret: &str) {
    assert!(!text.contains(secret), "{secret:?} shows in:\n{text}");
}
