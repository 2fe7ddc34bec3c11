//! The status, as gauges. They are read afresh for each scrape, so every process gives the same.

use prometheus::proto::MetricFamily;
use prometheus::{GaugeVec, Opts, Registry};
use talent_sync_clients::kafka::ProblemKind;

use crate::metrics::registered;
use crate::status::Status;

struct Gauges(Registry);

impl Gauges {
    fn labelled(&self, name: &str, help: &str, labels: &[&str]) -> GaugeVec {
        registered(&self.0, GaugeVec::new(Opts::new(name, help), labels))
    }

    fn set(&self, name: &str, help: &str, value: impl Into<Option<f64>>) {
        if let Some(value) = value.into() {
            self.labelled(name, help, &[]).with_label_values::<&str>(&[]).set(value);
        }
    }

    fn set_each(&self, name: &str, help: &str, label: &str, counts: impl IntoIterator<Item = (&'static str, i64)>) {
        let gauges = self.labelled(name, help, &[label]);
        counts.into_iter().for_each(|(value, count)| gauges.with_label_values(&[value]).set(count as f64));
    }
}

/// `status` is `None` without Postgres, and `is_kafka_up` when no brokers are set.
pub fn gauges(status: Option<Status>, is_kafka_up: Option<bool>) -> Vec<MetricFamily> {
    let gauges = Gauges(Registry::new());
    gauges.set("talent_sync_postgres_up", "Whether Postgres answers", f64::from(status.is_some()));
    gauges.set("talent_sync_kafka_up", "Whether Kafka answers", is_kafka_up.map(f64::from));
    let Some(status) = status else { return gauges.0.gather() };

    let committed_at = status.committed_at.map_or(0, |at| at.timestamp_millis()) as f64 / 1e3;
    let blocked = status.blockers.iter().map(|blocker| blocker.blocking_seconds).fold(0., f64::max);
    let queued = status.inbox_entries + status.unlogged_pin_changes;
    gauges.set("chessboard_talent_sync_lag_seconds", "Now, less the newest last_synced_at", status.lag_seconds);
    gauges.set("handbook_talent_sync_lag_seconds", "Now, less the newest last_event_at", status.handbook_lag_seconds);
    let handbook_backlog = status.unread_handbook_records.map(|unread| unread as f64);
    gauges.set("handbook_sync_unread_records", "Offsets beyond the handbook's checkpoints", handbook_backlog);
    gauges.set("talent_sync_writer_up", "Whether some process is the writer", f64::from(status.running));
    gauges.set("talent_sync_absent_peers", "Processes that a cluster is waiting for", status.absent_peers.len() as f64);
    gauges.set("talent_sync_paused", "Whether the chessboard topics are paused", f64::from(status.paused));
    gauges.set("talent_sync_last_commit_timestamp_seconds", "When the last epoch was committed", committed_at);
    gauges.set("talent_sync_commit_blocked_seconds", "How long the commit has waited for a lock", blocked);
    gauges.set("talent_sync_queued_changes", "PIN's changes and commands' entries not yet logged", queued as f64);
    gauges.set("talent_sync_waiting_entities", "Entities with a snapshot that waits", status.waiting_entities as f64);
    gauges.set("talent_sync_outbox_messages", "Messages that are not yet published", status.outbox_messages as f64);
    gauges.set("talent_sync_outbox_age_seconds", "The age of the oldest of them", status.outbox_age_seconds);
    gauges.set("talent_sync_parked_messages", "Messages that the broker refused", status.parked_messages as f64);
    gauges.set_each("talent_sync_waits", "Waits for a parent", "state", status.waits);
    gauges.set_each("talent_sync_open_dead_letters", "Open dead letters", "code", status.open_dead_letters);

    let live = status.unread_records.map(|all| ("live", (all - status.unread_history_records).max(0)));
    let lanes = live.into_iter().chain([("history", status.unread_history_records)]);
    gauges.set_each("talent_sync_lane_unread_records", "Unread offsets in each lane", "lane", lanes);

    let problems = |kind| (kind, status.problems.iter().filter(|problem| problem.kind == kind).count() as i64);
    let problems = ProblemKind::ALL.map(ProblemKind::as_str).map(problems);
    gauges.set_each("talent_sync_topic_problems", "Topics and partitions that cannot be used", "kind", problems);

    let unread =
        gauges.labelled("talent_sync_unread_records", "Offsets beyond the checkpoint", &["topic", "partition"]);
    for partition in &status.partitions {
        if let Some(count) = partition.unread {
            unread.with_label_values(&[&partition.topic, &partition.partition.to_string()]).set(count as f64);
        }
    }
    gauges.0.gather()
}
