//! Instants and dates, in the spellings that .NET services produce.

use std::fmt;

use chrono::{DateTime, Datelike, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat, Utc};
use serde::{Deserialize, Serialize};

/// An instant, in microseconds since 1970: Postgres's precision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp(i64);

impl Timestamp {
    /// Before every instant. It is only for comparing.
    pub const MIN: Self = Self(i64::MIN);

    /// Reads ISO 8601 with any offset. No offset means UTC, and finer digits are cut.
    pub fn parse(text: &str) -> Option<Self> {
        let instant = parse_as_written(text)?.to_utc();
        (0..=9999).contains(&instant.year()).then(|| instant.into())
    }

    pub fn to_rfc3339(self) -> String {
        self.to_utc().to_rfc3339_opts(SecondsFormat::AutoSi, true)
    }

    pub fn to_utc(self) -> DateTime<Utc> {
        DateTime::from_timestamp_micros(self.0).expect("a timestamp is made from a valid instant")
    }
}

impl From<DateTime<Utc>> for Timestamp {
    fn from(instant: DateTime<Utc>) -> Self {
        Self(instant.timestamp_micros())
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_rfc3339())
    }
}

/// Reads a date, or a timestamp at midnight in its own offset. Any other time of day could mean
/// either of two dates.
pub fn parse_date(text: &str) -> Option<NaiveDate> {
    let date = text.parse().ok().or_else(|| {
        let written = parse_as_written(text)?.naive_local();
        (written.time() == NaiveTime::MIN).then(|| written.date())
    })?;
    (1..=9999).contains(&date.year()).then_some(date)
}

fn parse_as_written(text: &str) -> Option<DateTime<FixedOffset>> {
    DateTime::parse_from_rfc3339(text)
        .or_else(|_| text.parse().map(|naive: NaiveDateTime| naive.and_utc().fixed_offset()))
        .or_else(|_| DateTime::parse_from_str(text, "%Y-%m-%dT%H:%M:%S%.f%#z"))
        .ok()
}
