//! How much bulk work goes into an epoch: history, a handbook backlog, imports and republishing.
//!
//! A live event waits for the commit in progress, then for the epoch computed meanwhile, and is in
//! the third. So the budget follows the measured speed, to keep an epoch at a fraction of the lag
//! that is aimed for.

use std::time::{Duration, Instant};

/// A live event's three epochs, and two to spare for their jitter.
const EPOCHS_A_LAG: u32 = 5;
/// Where a commit is slow whatever its size, smaller ones would only slow the load.
const MIN_RECORDS: usize = 1_000;
const FIRST_RECORDS: usize = 4_000;

pub struct Pace {
    /// `None` where nothing live could be kept waiting.
    epoch_time: Option<Duration>,
    max_records: usize,
    records: usize,
    /// When the last epoch began, and how many records of bulk it had, if that used up its budget.
    last: Option<(Instant, usize)>,
}

impl Pace {
    pub fn new(live_lag: Option<Duration>, max_records: usize) -> Self {
        let records = if live_lag.is_some() { FIRST_RECORDS.min(max_records) } else { max_records };
        Self { epoch_time: live_lag.map(|lag| lag / EPOCHS_A_LAG), max_records, records, last: None }
    }

    /// The budget of an epoch that begins `now`.
    pub fn budget(&mut self, now: Instant) -> usize {
        if let Some((epoch_time, (began, records))) = self.epoch_time.zip(self.last.take()) {
            let fitting = records as f64 * epoch_time.div_duration_f64(now - began).min(2.);
            // One slow commit, as at a checkpoint of Postgres's, should not undo the estimate.
            self.records =
                ((0.75 * self.records as f64 + 0.25 * fitting) as usize).max(MIN_RECORDS).min(self.max_records);
        }
        self.records
    }

    pub fn note(&mut self, began: Instant, bulk_records: usize) {
        self.last = (2 * bulk_records >= self.records).then_some((began, bulk_records));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The budget that a job settles at, if an epoch takes `fixed` and 10 microseconds a record.
    fn settled(pace: &mut Pace, fixed: Duration) -> usize {
        let mut now = Instant::now();
        for _ in 0..100 {
            let records = pace.budget(now);
            pace.note(now, records);
            now += fixed + Duration::from_micros(10) * records as u32;
        }
        pace.budget(now)
    }

    #[test]
    fn the_budget_follows_the_speed_of_commits_within_its_bounds() {
        let mut pace = Pace::new(Some(Duration::from_millis(500)), 100_000);
        assert!(settled(&mut pace, Duration::from_millis(10)).abs_diff(9_000) < 100);
        assert_eq!(settled(&mut pace, Duration::from_secs(1)), MIN_RECORDS);
        assert_eq!(settled(&mut Pace::new(Some(Duration::from_secs(60)), 50_000), Duration::ZERO), 50_000);
        assert_eq!(settled(&mut Pace::new(None, 100_000), Duration::from_secs(1)), 100_000);
    }
}
