//! A year of Talent's events that ends now, so that the console's charts have something to show.

use anyhow::{Context, Result};
use chrono::{SecondsFormat, TimeDelta, Utc};
use talent_sync_sources::generate::{Event, Generator};

const LISTING: TimeDelta = TimeDelta::days(125);
const TRADING: TimeDelta = TimeDelta::days(240);
const NEWS: usize = 6_000;

/// The whole catalogue as it was listed, then months of news.
pub fn year(generator: &mut Generator) -> Result<Vec<Event>> {
    let mut events: Vec<_> = generator.by_ref().collect();
    let listed = events.len();
    events.extend(std::iter::repeat_with(|| generator.news()).take(NEWS));
    let mut clock = Utc::now() - LISTING - TRADING;
    for (index, event) in events.iter_mut().enumerate() {
        let (before, rest) = event.json.split_once(r#""occurredAt":""#).context("an event has a time")?;
        let (_, after) = rest.split_once('"').context("a time is text")?;
        event.json = format!(r#"{before}"occurredAt":"{}"{after}"#, clock.to_rfc3339_opts(SecondsFormat::Millis, true));
        clock += if index < listed { LISTING / listed as i32 } else { TRADING / NEWS as i32 };
    }
    Ok(events)
}
