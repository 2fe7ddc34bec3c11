//! `status`

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use chrono::Utc;
use clap::Args;
use indicatif::HumanDuration;
use talent_sync_api::status::{Blocker, Partition, PartitionState, Status};
use talent_sync_sources::survey::Surveyor;

use crate::settings::Settings;
use crate::terminal::{moment, printable, say, say_json, table};

#[derive(Args)]
pub struct ShowStatus {
    /// Print JSON, with every partition
    #[arg(long)]
    json: bool,
}

impl ShowStatus {
    pub async fn run(self, settings: Settings) -> Result<()> {
        let session = settings.migrated_database().await?.connect().await?;
        // What Postgres knows is still worth showing when Kafka is away.
        let survey = settings.kafka()?.map(|kafka| Surveyor::new(&kafka)?.survey()).transpose();
        let status = Status::read(&session, survey.as_ref().ok().and_then(Option::as_ref)).await?;
        if self.json {
            say_json(&status)?
        } else {
            print(&status)?
        }
        survey.map(drop)
    }
}

fn print(status: &Status) -> Result<()> {
    let job = format!(
        "{}{}",
        if status.running { "running" } else { "not running" },
        if status.paused { ", paused" } else { "" }
    );
    let with_age = |at: Option<chrono::DateTime<Utc>>| {
        at.map_or("none".into(), |at| {
            let age = span((Utc::now() - at).as_seconds_f64());
            format!("{} ({age} ago)", moment(at))
        })
    };
    let outbox = match status.outbox_messages {
        0 => "empty".into(),
        messages => format!("{messages} messages, the oldest from {} ago", span(status.outbox_age_seconds)),
    };
    let history = status.unread_history_records;
    let facts = [
        ("Job", job),
        ("Last commit", with_age(status.committed_at)),
        ("Newest event (lag)", with_age(status.newest_event_at)),
        ("Newest handbook event", with_age(status.newest_handbook_event_at)),
        (
            "Unread live records",
            status.unread_records.map_or("unknown without Kafka".into(), |all| (all - history).max(0).to_string()),
        ),
        ("Unread history", history.to_string()),
        (
            "Not yet logged",
            format!("{} PIN changes, {} entries of commands", status.unlogged_pin_changes, status.inbox_entries),
        ),
        ("Waiting entities", status.waiting_entities.to_string()),
        ("Waits", nonzero(&status.waits)),
        ("Open dead letters", nonzero(&status.open_dead_letters)),
        ("Outbox", outbox),
        ("Parked messages", status.parked_messages.to_string()),
    ];
    say!("{}", table(&[], facts.iter().flat_map(|(name, value)| one_row_a_line(name, value))))?;

    if !status.partitions.is_empty() {
        let topics = status.partitions.chunk_by(|one, other| one.topic == other.topic).map(|partitions| {
            let offsets: i64 = partitions.iter().filter_map(|partition| partition.next_offset).sum();
            let unread: Option<i64> = partitions.iter().map(|partition| partition.unread).sum();
            let unread = unread.map_or("?".into(), |unread| unread.to_string());
            [partitions[0].topic.clone(), partitions.len().to_string(), offsets.to_string(), unread, states(partitions)]
        });
        say!("\n{}", table(&["TOPIC", "PARTITIONS", "SUM OF CHECKPOINTS", "UNREAD", "STATE"], topics))?;
    }
    let blocked: Vec<_> = status.partitions.iter().filter(|one| one.state == Some(PartitionState::Blocked)).collect();
    if !status.problems.is_empty()
        || !status.blockers.is_empty()
        || !blocked.is_empty()
        || !status.absent_peers.is_empty()
    {
        say!()?;
    }
    for Partition { topic, partition, blocked, .. } in blocked {
        let offsets = blocked.unwrap_or_default();
        say!(" ! {topic} partition {partition} is blocked: {offsets} offsets wait for a producer's open transaction")?;
    }
    for peer in &status.absent_peers {
        say!(" ! The cluster is waiting for {}", printable(peer))?;
    }
    for problem in &status.problems {
        say!(" ! {} {}", problem.topic, problem.detail)?;
    }
    for Blocker { pid, user, application, blocking_seconds } in &status.blockers {
        let name = |name: &Option<String>| printable(name.as_deref().unwrap_or("unknown"));
        let (user, application, time) = (name(user), name(application), span(*blocking_seconds));
        say!(
            " ! The commit has been blocked for {time} by Postgres process {pid} (user {user}, application {application})"
        )?;
    }
    Ok(())
}

/// Such as "2 behind, 1 blocked".
fn states(partitions: &[Partition]) -> String {
    let count = |state| partitions.iter().filter(|partition| partition.state == Some(state)).count();
    if count(PartitionState::CaughtUp) == partitions.len() {
        return PartitionState::CaughtUp.as_str().into();
    }
    let found = [PartitionState::Behind, PartitionState::Blocked, PartitionState::Halted].into_iter();
    let found = found.filter(|state| count(*state) > 0).map(|state| format!("{} {}", count(state), state.as_str()));
    found.collect::<Vec<_>>().join(", ")
}

fn one_row_a_line<'a>(name: &'a str, value: &'a str) -> impl Iterator<Item = [String; 2]> {
    let names = std::iter::once(name).chain(std::iter::repeat(""));
    names.zip(value.lines()).map(|(name, line)| [name.to_owned(), line.to_owned()])
}

fn span(seconds: f64) -> HumanDuration {
    HumanDuration(Duration::from_secs_f64(seconds.max(0.)))
}

fn nonzero(counts: &BTreeMap<&str, i64>) -> String {
    let found: Vec<_> =
        counts.iter().filter(|(_, count)| **count > 0).map(|(name, count)| format!("{count} {name}")).collect();
    if found.is_empty() { "none".into() } else { found.join("\n") }
}
