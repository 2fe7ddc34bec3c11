//! Tells a failure that passes by itself from one that needs a person.

use std::fmt;

use rdkafka::error::KafkaError;

/// A service or a peer is away. As an error or its context, it makes the job start again.
#[derive(Clone, Debug)]
pub struct Outage(pub String);

impl fmt::Display for Outage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Outage {}

pub fn is_outage(error: &anyhow::Error) -> bool {
    let is_passing = |cause: &(dyn std::error::Error + 'static)| {
        cause.is::<KafkaError>() || cause.downcast_ref().is_some_and(is_postgres_away)
    };
    error.is::<Outage>() || error.chain().any(is_passing)
}

fn is_postgres_away(error: &tokio_postgres::Error) -> bool {
    // Connections, timeouts and a primary that has become read-only, rollbacks, resources, shutdowns.
    const PASSING: [&str; 6] = ["08", "25P", "25006", "40", "53", "57"];
    match error.code() {
        Some(state) => PASSING.iter().any(|class| state.code().starts_with(class)),
        None => error.is_closed() || std::error::Error::source(error).is_some_and(|cause| cause.is::<std::io::Error>()),
    }
}
