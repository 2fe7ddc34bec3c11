//! The figures of one run, and the curves for its plots.

use std::ops::Range;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use serde::{Serialize, Serializer};

use super::live::Live;
use super::usage::Cpu;

pub const RATE: &str = "events_per_second";
const CURVE_POINTS: usize = 200;
const EXTRAPOLATED_EVENTS: u32 = 10_000;
const PLACES: [(&str, &str); 2] = [("postgres", "Postgres"), ("topic", "the topic")];

/// Seconds since the contender's clock started, and a value.
pub type Curve = Vec<(f64, f64)>;

pub struct Backfill {
    pub events: u64,
    pub done: u64,
    pub is_slice: bool,
    pub time: Duration,
    /// How many events were finished by when.
    pub steps: Vec<(Duration, u64)>,
    pub parents_sent: Option<Duration>,
    pub cpu: Cpu,
}

/// The live events of one phase.
pub struct Lags {
    phase: &'static str,
    /// For each of [`PLACES`]: when in the phase each event was due, and its lag.
    samples: [Vec<(Duration, Duration)>; 2],
}

impl Lags {
    /// `None` if no event was due in `span`.
    pub fn measured(phase: &'static str, live: &Live, span: Range<Instant>) -> Option<Self> {
        let samples = live.sightings.each_ref().map(|sightings| {
            let all = sightings.all();
            Vec::from_iter(
                all.iter().filter(|seen| span.contains(&seen.due)).map(|seen| (seen.due - span.start, seen.lag)),
            )
        });
        (!samples[0].is_empty()).then_some(Self { phase, samples })
    }

    /// What a contender would show that kept its rate and took events in order.
    pub fn extrapolated(backfill: &Backfill, live_rate: u32) -> Option<Self> {
        let whole = backfill.time.mul_f64(backfill.events as f64 / backfill.done as f64);
        let sample = |step| {
            let due = whole * step / EXTRAPOLATED_EVENTS;
            (due, whole - due + due.mul_f64(f64::from(live_rate) / backfill.rate()))
        };
        let samples: Vec<_> = (0..EXTRAPOLATED_EVENTS).map(sample).collect();
        (live_rate > 0).then(|| Self { phase: "backfill", samples: [samples.clone(), samples] })
    }
}

impl Backfill {
    fn rate(&self) -> f64 {
        self.done as f64 / self.time.as_secs_f64()
    }
}

pub struct Figure {
    /// Its name in JSON.
    pub key: String,
    pub label: String,
    pub value: f64,
}

#[derive(Serialize)]
pub struct Run {
    /// It was stopped early, and its lag is extrapolated.
    pub is_slice: bool,
    #[serde(serialize_with = "by_key")]
    pub figures: Vec<Figure>,
    /// The worst lag of the events due at about each time of the backfill.
    pub postgres_lag_ms: Curve,
    pub topic_lag_ms: Curve,
    pub backlog_events: Curve,
}

impl Run {
    pub fn new(ready: Duration, backfill: &Backfill, lags: &[Lags], peak_memory_kib: Option<u64>) -> Self {
        let mut figures = Vec::new();
        let mut add = |key: &str, label: &str, value: Option<f64>| {
            figures.extend(value.map(|value| Figure { key: key.into(), label: label.into(), value }));
        };
        let seconds = |time: Duration| time.as_secs_f64();
        add(RATE, "Backfill, events/s", Some(backfill.rate()));
        add("events", "Backfill, events", Some(backfill.done as f64));
        add("seconds", "Backfill, s", Some(seconds(backfill.time)));
        add("ready_seconds", "Start to ready, s", Some(seconds(ready)));
        add(
            "first_progress_seconds",
            "First events finished at, s",
            backfill.steps.first().map(|(at, _)| seconds(*at)),
        );
        add("parents_sent_seconds", "Parents sent at, s", backfill.parents_sent.map(seconds));
        for Lags { phase, samples } in lags {
            let count = Some(samples[0].len() as f64).filter(|_| !backfill.is_slice);
            add(&format!("{phase}_live_events"), &format!("Live events, {phase}"), count);
            for ((key, place), samples) in PLACES.iter().zip(samples) {
                let mut lag_us = Histogram::<u64>::new(3).expect("a valid precision");
                samples.iter().for_each(|(_, lag)| lag_us += lag.as_micros() as u64);
                for (name, quantile) in [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("max", 1.)] {
                    let value = Some(lag_us.value_at_quantile(quantile) as f64 / 1e3);
                    add(
                        &format!("{phase}_{key}_lag_{name}_ms"),
                        &format!("Lag to {place}, {phase}, {name}, ms"),
                        value,
                    );
                }
            }
        }
        add("peak_memory_mib", "Peak memory, MiB", peak_memory_kib.map(|kib| kib as f64 / 1024.));
        for (who, spent) in &backfill.cpu {
            let key = who.to_lowercase().replace("'s", "").replace(' ', "_");
            add(&format!("cpu_{key}_seconds"), &format!("CPU of {who}, s"), Some(*spent));
        }

        let during = lags.iter().find(|lags| lags.phase == "backfill");
        let [postgres_lag_ms, topic_lag_ms] =
            [0, 1].map(|at| during.map_or_else(Vec::new, |lags| worst(&lags.samples[at])));
        let steps = backfill.steps.iter().copied().step_by(backfill.steps.len() / CURVE_POINTS + 1);
        let steps = steps.filter(|(at, _)| *at < backfill.time);
        let steps = [(Duration::ZERO, 0)].into_iter().chain(steps).chain([(backfill.time, backfill.done)]);
        let backlog_events = steps.map(|(at, done)| (seconds(at), (backfill.events - done) as f64)).collect();
        Self { is_slice: backfill.is_slice, figures, postgres_lag_ms, topic_lag_ms, backlog_events }
    }

    pub fn figure(&self, key: &str) -> Option<f64> {
        self.figures.iter().find(|figure| figure.key == key).map(|figure| figure.value)
    }

    pub fn events_per_second(&self) -> f64 {
        self.figure(RATE).expect("every run has a rate")
    }
}

fn worst(samples: &[(Duration, Duration)]) -> Curve {
    let mut samples = samples.to_vec();
    samples.sort_unstable();
    let groups = samples.chunks(samples.len() / CURVE_POINTS + 1);
    let worst = groups.filter_map(|group| group.iter().max_by_key(|(_, lag)| *lag));
    worst.map(|(due, lag)| (due.as_secs_f64(), lag.as_secs_f64() * 1e3)).collect()
}

fn by_key<S: Serializer>(figures: &[Figure], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(figures.iter().map(|figure| (&figure.key, figure.value)))
}
