//! Turns each commit into metrics and log lines.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Instant;

use chrono::Utc;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use hdrhistogram::Histogram;
use talent_sync_api::metrics::Metrics;
use talent_sync_model::change::Tally;
use talent_sync_model::event::{Cause, Warning};
use talent_sync_model::kind::EntityRef;
use talent_sync_model::labels::{Label, LetterState};
use talent_sync_model::letter::Code;
use talent_sync_model::text::{Text, excerpt};
use talent_sync_sinks::writer::Announcement;
use talent_sync_sources::decode::Occurrences;

use super::computed::Facts;

const BURST_LINES: NonZeroU32 = NonZeroU32::new(10).unwrap();
const LINES_A_MINUTE: NonZeroU32 = NonZeroU32::new(12).unwrap();

pub struct Reporter {
    metrics: Arc<Metrics>,
    started: Instant,
    tally: Tally,
    has_read_kafka: bool,
    commit_lag_ms: Histogram<u64>,
    warnings: LogLimit,
    /// One for each code, so that a flood of bad events cannot hide a hold conflict.
    letters: Vec<LogLimit>,
}

impl Reporter {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self {
            metrics,
            started: Instant::now(),
            tally: Tally::default(),
            has_read_kafka: false,
            commit_lag_ms: Histogram::new(3).expect("3 is a valid precision"),
            warnings: LogLimit::new(),
            letters: Code::ALL.iter().map(|_| LogLimit::new()).collect(),
        }
    }

    pub fn committed(&mut self, facts: Facts, announcements: &[Announcement]) {
        self.has_read_kafka |= !facts.kafka_timestamps_ms.is_empty() || facts.history_records > 0;
        self.metrics.count_lanes(facts.kafka_timestamps_ms.len() as u64, facts.history_records);
        let (now_ms, lag_seconds) = (Utc::now().timestamp_millis(), self.metrics.commit_lag_seconds.local());
        for timestamp_ms in facts.kafka_timestamps_ms {
            let lag_ms = now_ms.saturating_sub(timestamp_ms).max(0) as u64;
            lag_seconds.observe(lag_ms as f64 / 1e3);
            // Only a lag of millions of years is out of range.
            _ = self.commit_lag_ms.record(lag_ms);
        }
        lag_seconds.flush();
        self.metrics.commits.inc();
        for (domain, tally) in facts.tallies {
            self.tally += tally;
            self.metrics.count_events(domain, tally);
        }
        self.metrics.pin_changes.inc_by(facts.pin_changes as u64);
        self.metrics.redone_objects.inc_by(facts.redone_objects as u64);
        facts.warnings.into_iter().for_each(|((_, warning), occurrences)| self.warn(&warning, occurrences));
        facts.restores.iter().for_each(|(record, cause)| self.warn_of_restore(*record, cause));
        announcements.iter().for_each(|letter| self.announce(letter));
    }

    fn warn(&mut self, warning: &Warning, Occurrences { count, first_entity, first_correlation_id }: Occurrences) {
        self.metrics.count_warning(first_entity.kind.domain(), warning, count);
        let Some(suppressed) = self.warnings.admit() else { return };
        let (entity, correlation) = (first_entity.key(), loggable(&first_correlation_id));
        match warning {
            Warning::UnknownEnum { name, value, fallback } => tracing::warn!(
                r#enum = &**name,
                value,
                fallback = &**fallback,
                count,
                entityId = entity,
                correlationId = correlation,
                suppressed,
                "an unknown enum value fell back"
            ),
            Warning::DroppedNul { text } => tracing::warn!(
                text,
                count,
                entityId = entity,
                correlationId = correlation,
                suppressed,
                "dropped U+0000 from text"
            ),
        }
    }

    fn warn_of_restore(&mut self, record: EntityRef, cause: &Cause) {
        self.metrics.auto_restores.inc();
        let Some(suppressed) = self.warnings.admit() else { return };
        let (kind, entity, correlation) = (record.kind.as_str(), record.key(), loggable(&cause.correlation_id));
        tracing::warn!(
            kind,
            entityId = entity,
            correlationId = correlation,
            suppressed,
            "a newer event restored an archived record"
        );
    }

    fn announce(&mut self, letter: &Announcement) {
        let Some(suppressed) = self.letters[letter.code as usize].admit() else { return };
        let Announcement { id, detail, entity_id: entity, .. } = letter;
        let (code, state, correlation) =
            (letter.code.as_str(), letter.state.as_str(), loggable(&letter.correlation_id));
        if letter.state == LetterState::Open {
            tracing::warn!(
                id,
                code,
                detail,
                entityId = entity,
                correlationId = correlation,
                suppressed,
                "a dead letter opened"
            );
        } else {
            tracing::info!(
                id,
                code,
                state,
                entityId = entity,
                correlationId = correlation,
                suppressed,
                "a dead letter closed"
            );
        }
    }
}

impl Drop for Reporter {
    /// Sums up the term.
    fn drop(&mut self) {
        let suppressed: u64 = self.letters.iter().chain([&self.warnings]).map(|limit| limit.suppressed).sum();
        if suppressed > 0 {
            tracing::warn!(
                suppressed,
                "more warnings were not logged; see `talent-sync dead-letters list` and the metrics"
            );
        }
        let (Tally { applied: accepted, stale, dead, tombstones, .. }, lag) = (self.tally, &self.commit_lag_ms);
        if self.has_read_kafka {
            tracing::info!(
                accepted,
                stale,
                dead,
                tombstones,
                seconds = self.started.elapsed().as_millis() as f64 / 1e3,
                commit_lag_p50_ms = lag.value_at_quantile(0.5),
                commit_lag_p99_ms = lag.value_at_quantile(0.99),
                commit_lag_max_ms = lag.max(),
                "committed"
            );
        }
    }
}

fn loggable(correlation_id: &Option<Text>) -> Option<String> {
    correlation_id.as_deref().map(excerpt)
}

/// Lets a few lines through, and counts the rest.
struct LogLimit {
    limiter: DefaultDirectRateLimiter,
    suppressed: u64,
}

impl LogLimit {
    fn new() -> Self {
        Self { limiter: RateLimiter::direct(Quota::per_minute(LINES_A_MINUTE).allow_burst(BURST_LINES)), suppressed: 0 }
    }

    /// `Some` if a line may go out, holding the number that did not since the last, if any.
    fn admit(&mut self) -> Option<Option<u64>> {
        if self.limiter.check().is_ok() {
            Some(Some(std::mem::take(&mut self.suppressed)).filter(|suppressed| *suppressed > 0))
        } else {
            self.suppressed += 1;
            None
        }
    }
}
