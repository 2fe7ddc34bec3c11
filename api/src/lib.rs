//! What others see of the job over HTTP: the handbook for PIN's services, the console, and status and metrics.

pub mod access;
pub mod advice;
mod console;
mod gauges;
mod handbook;
pub mod http;
pub mod metrics;
pub mod status;
