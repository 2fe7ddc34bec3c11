//! What others see of the job over HTTP: the handbook for PIN's services, and status and metrics for operators.

pub mod access;
mod gauges;
mod handbook;
pub mod http;
pub mod metrics;
pub mod status;
