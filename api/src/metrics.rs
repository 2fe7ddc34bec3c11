//! What this process has counted since it started.

use std::collections::HashSet;
use std::sync::Mutex;

use prometheus::core::Collector;
use prometheus::{Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Registry};
use talent_sync_model::change::Tally;
use talent_sync_model::event::Warning;
use talent_sync_model::kind::Domain;
use talent_sync_model::labels::Label;

/// Talent chooses the `value` label, so it could otherwise create series without end.
const MAX_UNKNOWN_ENUM_VALUES: usize = 50;
const SECONDS: [f64; 16] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 10., 30., 60., 300., 3600.];

pub struct Metrics {
    pub(crate) registry: Registry,
    by_domain: [DomainMetrics; 2],
    unknown_enum_values: Mutex<HashSet<(String, String)>>,
    pub auto_restores: IntCounter,
    lane_records: IntCounterVec,
    pub pin_changes: IntCounter,
    pub commits: IntCounter,
    pub lock_back_offs: IntCounter,
    pub redone_objects: IntCounter,
    pub commit_lag_seconds: Histogram,
    pub(crate) http_seconds: HistogramVec,
}

struct DomainMetrics {
    events: IntCounterVec,
    stale_events: IntCounter,
    unknown_enums: IntCounterVec,
    dropped_nuls: IntCounter,
}

/// Names and labels are fixed in the source, so a failure here is a bug.
pub(crate) fn registered<C: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<C>) -> C {
    let metric = metric.expect("a metric has a valid name");
    registry.register(Box::new(metric.clone())).expect("a metric has a name of its own");
    metric
}

impl Default for Metrics {
    fn default() -> Self {
        let registry = Registry::new();
        let counter = |name: &str, help: &str| registered(&registry, IntCounter::new(name, help));
        let counters = |name: &str, help: &str, labels: &[&str]| {
            registered(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let seconds = |name, help| HistogramOpts::new(name, help).buckets(SECONDS.into());
        let commit_lag =
            seconds("talent_sync_commit_lag_seconds", "From a live record's Kafka timestamp to its commit");
        let http = seconds("talent_sync_http_request_duration_seconds", "Time to answer an HTTP request");
        let by_domain = [Domain::Chessboard, Domain::Handbook].map(|domain| {
            let name = |what| format!("{}_sync_{what}_total", domain.as_str());
            DomainMetrics {
                events: counters(&name("events"), "Committed records, by what came of them", &["outcome"]),
                stale_events: counter(&name("stale_events"), "Stale events and redeliveries"),
                unknown_enums: counters(&name("unknown_enum"), "Enum values that fell back", &["enum", "value"]),
                dropped_nuls: counter(&name("dropped_nul"), "Texts that U+0000 was dropped from"),
            }
        });
        let metrics = Self {
            by_domain,
            unknown_enum_values: Mutex::default(),
            auto_restores: counter("handbook_sync_auto_restores_total", "Archived records that a newer event restored"),
            lane_records: counters("talent_sync_lane_records_total", "Committed Kafka records", &["lane"]),
            pin_changes: counter("talent_sync_pin_changes_total", "Logged changes of pin_status or local_price"),
            commits: counter("talent_sync_commits_total", "Committed epochs"),
            lock_back_offs: counter("talent_sync_lock_back_offs_total", "Times that a commit gave way to PIN's lock"),
            redone_objects: counter(
                "talent_sync_redone_objects_total",
                "Objects that PIN and Talent changed in one commit",
            ),
            commit_lag_seconds: registered(&registry, Histogram::with_opts(commit_lag)),
            http_seconds: registered(&registry, HistogramVec::new(http, &["route"])),
            registry,
        };
        Domain::ALL.iter().for_each(|domain| metrics.count_events(*domain, Tally::default()));
        metrics.count_lanes(0, 0);
        metrics
    }
}

impl Metrics {
    pub fn count_lanes(&self, live: u64, history: u64) {
        self.lane_records.with_label_values(&["live"]).inc_by(live);
        self.lane_records.with_label_values(&["history"]).inc_by(history);
    }

    pub fn count_events(&self, domain: Domain, tally: Tally) {
        let counted = &self.by_domain[domain as usize];
        let Tally { applied, stale, waiting, dead, tombstones } = tally;
        for (outcome, count) in
            [("accepted", applied + waiting), ("stale", stale), ("dead", dead), ("tombstone", tombstones)]
        {
            counted.events.with_label_values(&[outcome]).inc_by(count as u64);
        }
        counted.stale_events.inc_by(stale as u64);
    }

    pub fn count_warning(&self, domain: Domain, warning: &Warning, count: u64) {
        let counted = &self.by_domain[domain as usize];
        let Warning::UnknownEnum { name, value, .. } = warning else { return counted.dropped_nuls.inc_by(count) };
        let mut labelled = self.unknown_enum_values.lock().expect("no panic while counting");
        if labelled.len() < MAX_UNKNOWN_ENUM_VALUES {
            labelled.insert((name.to_string(), value.clone()));
        }
        let value = if labelled.contains(&(name.to_string(), value.clone())) { value } else { Warning::OTHER };
        counted.unknown_enums.with_label_values(&[&**name, value]).inc_by(count);
    }
}
