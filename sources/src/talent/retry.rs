//! When a failed request is sent again.
//!
//! Faults are counted, and back off. A 429 is no fault: only the total time limits those. Nothing
//! is sent before the time that `Retry-After` names.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow};
use backon::{ExponentialBuilder, Retryable};
use reqwest::header::{DATE, HeaderMap, RETRY_AFTER};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// The limits on one request.
#[derive(Clone, Copy)]
pub struct Patience {
    /// For one attempt, with its whole body.
    pub timeout: Duration,
    pub retries: u32,
    /// For all attempts and the pauses between them.
    pub max_wait: Duration,
}

pub struct Failure {
    pub cause: String,
    pub kind: FailureKind,
    pub retry_after: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub enum FailureKind {
    Final,
    Passing,
    Throttled,
}

impl FailureKind {
    pub fn because(self, cause: impl Into<String>) -> Failure {
        Failure { cause: cause.into(), kind: self, retry_after: Duration::ZERO }
    }
}

impl Patience {
    pub async fn retry<T, F>(self, route: &str, attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let (started, mut faults, mut limit) = (Instant::now(), 0, String::new());
        let pause = |failure: &Failure, backoff: Option<Duration>| {
            let pause = backoff?.max(failure.retry_after);
            faults += u32::from(failure.kind == FailureKind::Passing);
            if faults > self.retries {
                limit = format!("; gave up after {} retries (--talent-retries)", self.retries);
            } else if started.elapsed().saturating_add(pause) > self.max_wait {
                limit = format!("; waiting another {pause:.0?} would pass --talent-max-wait");
            }
            limit.is_empty().then_some(pause)
        };
        let backoff = ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(LONGEST_PAUSE);
        let outcome = attempt
            .retry(backoff.with_jitter().without_max_times())
            .when(|failure| failure.kind != FailureKind::Final)
            .adjust(pause)
            .notify(|failure, pause| tracing::warn!("{route}: {}; trying again in {pause:.1?}", failure.cause))
            .await;
        outcome.map_err(|failure| anyhow!("{route}: {}{limit}", failure.cause))
    }
}

/// Seconds or a date. A date counts from the answer's own, as Talent's clock need not be ours.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    match text(RETRY_AFTER)?.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => date(RETRY_AFTER)?.duration_since(date(DATE).unwrap_or_else(SystemTime::now)).ok(),
    }
}
