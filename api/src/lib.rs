//! What operators see of the job: its status, its metrics, and the HTTP routes that serve them.

mod gauges;
pub mod http;
pub mod metrics;
pub mod status;
