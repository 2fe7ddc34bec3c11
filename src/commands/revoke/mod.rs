//! `revoke`
//!
//! The entry that it logs holds the replacement, so that neither the job nor a replay has to look
//! back through the log.

mod region;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use clap::Args;
use serde_bytes::Bytes;
use talent_sync_clients::postgres::Session;
use talent_sync_model::chunk::Chunk;
use talent_sync_model::entities::Body;
use talent_sync_model::event::{Snapshot, decode, identify};
use talent_sync_model::id::{Id, Version};
use talent_sync_model::kind::{EntityRef, Kind};
use talent_sync_model::labels::Status;
use talent_sync_model::log::{Decision, Entry, Origin, Precedence};
use talent_sync_model::trade::{PinChange, Trade};
use talent_sync_sources::checkpoints;
use talent_sync_sources::command::Command;
use talent_sync_sources::log::{self, Commit};

use super::submit::submit;
use crate::settings::Settings;
use crate::terminal::{Progress, say};

#[derive(Args)]
pub struct Revoke {
    /// The event's `eventId`, as `talent-sync log --entity ID` shows it
    #[arg(value_parser = |text: &str| text.parse::<Id>().or(Err("expected a UUID")))]
    event_id: Id,
    /// Tell what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Revoke {
    pub async fn run(self, settings: Settings) -> Result<()> {
        let Self { event_id, dry_run } = self;
        let database = settings.migrated_database().await?;
        let session = database.connect().await?;
        let send = async |chunks: Vec<Chunk>| {
            let send = async move |command: &mut Command| command.send_all(chunks).await;
            submit(settings.clone(), database.clone(), send).await
        };

        let mut history = History::of(find(&session, event_id).await?);
        for ((topic, _), at) in checkpoints::load(&session).await? {
            let is_loading =
                at.ahead.is_some() && history.facts.keys().any(|entity| topic.ends_with(&entity.kind.topic()));
            ensure!(
                !is_loading,
                "the first load of {topic} may yet bring a better snapshot; revoke once `talent-sync status` shows no unread history"
            );
        }
        history.read(&session).await?;
        let entries: Vec<_> = history.facts.keys().filter_map(|entity| history.plan(*entity, event_id)).collect();
        let is_new = !entries.is_empty();
        entries.iter().try_for_each(|(_, description)| say!("{description}"))?;
        if dry_run && is_new {
            return Ok(say!("Dry run: nothing was changed.")?);
        }
        if is_new {
            let mut names = Vec::new();
            for (_, fact) in history.facts.values().flatten() {
                if let Fact::Event(event, _) = fact
                    && event.event_id == event_id
                    && names.is_empty()
                {
                    names.extend(region::revocation(&session, event).await?.map(Entry::RevokeName));
                }
            }
            send(Chunk::split(names.into_iter().chain(entries.into_iter().map(|(entry, _)| entry))).collect()).await?;
            history.read(&session).await?;
        }
        // This also completes a revocation that was interrupted here.
        let missed: Vec<_> = Chunk::split(history.missed(event_id)).collect();
        if !dry_run && !missed.is_empty() {
            say!("Applied {} more that came meanwhile.", send(missed).await?.applied)?;
        }
        Ok(say!("Event {event_id} is {}revoked.", if is_new { "" } else { "already " })?)
    }
}

/// Visits the entries of the epochs after `after`, and returns the last epoch.
async fn scan(session: &Session, after: i64, mut visit: impl FnMut(Commit, Entry)) -> Result<i64> {
    let total = "SELECT coalesce(sum(records), 0) FROM sync.log WHERE epoch > $1";
    let total = session.query_one(total, &[&after]).await?.get::<_, i64>(0) as u64;
    let (mut progress, mut done, mut last) = (Progress::new("reading the log"), 0, after);
    let visit = |commit: Commit, entry: Entry| {
        visit(commit, entry);
        (done, last) = (done + 1, commit.epoch);
        if done % 1_000 == 0 {
            progress.update(done, total);
        }
        Ok(())
    };
    log::read_after(session, after, visit).await?;
    Ok(last)
}

/// Whose event this is. That is one entity, unless Talent has used the id twice.
async fn find(session: &Session, event_id: Id) -> Result<BTreeSet<EntityRef>> {
    let (mut entities, mut misfit) = (BTreeSet::new(), None);
    let visit = |_, entry: Entry| {
        if let Entry::Record { kind, value: Some(value), .. } = entry
            && identify(kind, value).event_id == Some(event_id)
        {
            match decode(kind, value, &mut Vec::new()) {
                Ok(snapshot) => _ = entities.insert(snapshot.entity()),
                Err(cause) => misfit = Some(cause),
            }
        }
    };
    scan(session, 0, visit).await?;
    if let Some(misfit) = misfit.filter(|_| entities.is_empty()) {
        bail!("event {event_id} never applied, as it does not fit ({misfit}); see `talent-sync dead-letters list`");
    }
    ensure!(
        !entities.is_empty(),
        "the log has no event {event_id}; `talent-sync log --entity ID` shows an entity's events, with their eventId"
    );
    Ok(entities)
}

enum Fact {
    Event(Box<Snapshot>, Vec<u8>),
    Pin(PinChange),
    AcceptStatus,
    Revoked { event_id: Id, read_through: i64 },
}

/// What the log says of some entities: each fact with its epoch, in the order that they count.
struct History {
    facts: BTreeMap<EntityRef, Vec<(i64, Fact)>>,
    /// The epoch of the first event that overtook an entity's history, and its place among the facts.
    overtaken_in: BTreeMap<EntityRef, (i64, usize)>,
    read_through: i64,
}

impl History {
    fn of(entities: BTreeSet<EntityRef>) -> Self {
        Self {
            facts: entities.into_iter().map(|entity| (entity, Vec::new())).collect(),
            overtaken_in: BTreeMap::new(),
            read_through: 0,
        }
    }

    async fn read(&mut self, session: &Session) -> Result<()> {
        let kinds: BTreeSet<_> = self.facts.keys().map(|entity| entity.kind).collect();
        let object = |id| EntityRef { kind: Kind::PropertyObject, id };
        let visit = |Commit { epoch, precedence, .. }, entry: Entry| {
            let (entity, fact) = match entry {
                Entry::Record { kind, value: Some(value), .. } if kinds.contains(&kind) => {
                    match decode(kind, value, &mut Vec::new()) {
                        Ok(snapshot) if self.facts.contains_key(&snapshot.entity()) => {
                            (snapshot.entity(), Fact::Event(snapshot.into(), value.to_vec()))
                        }
                        _ => return,
                    }
                }
                Entry::Pin(change) => (object(change.object_id), Fact::Pin(change)),
                Entry::Decision(Decision::AcceptStatus { object_id }) => (object(object_id), Fact::AcceptStatus),
                Entry::Revoke { entity, event_id, read_through, .. } => {
                    (entity, Fact::Revoked { event_id, read_through })
                }
                _ => return,
            };
            if let Some(facts) = self.facts.get_mut(&entity) {
                // History counts before what has overtaken it, so it takes that epoch.
                let overtaken_in = self.overtaken_in.get(&entity).filter(|_| precedence == Precedence::History);
                let place = overtaken_in.map_or(facts.len(), |(_, place)| *place);
                facts.insert(place, (overtaken_in.map_or(epoch, |(epoch, _)| *epoch), fact));
                match precedence {
                    Precedence::Overtaking => _ = self.overtaken_in.entry(entity).or_insert((epoch, place)),
                    Precedence::History => _ = self.overtaken_in.entry(entity).and_modify(|(_, place)| *place += 1),
                    Precedence::InOrder => {}
                }
            }
        };
        self.read_through = scan(session, self.read_through, visit).await?;
        for facts in self.facts.values_mut() {
            facts.sort_by_key(|(epoch, fact)| (*epoch, !matches!(fact, Fact::Pin(_))));
        }
        Ok(())
    }

    /// The entry to log and what it will do, unless the event is already revoked.
    fn plan(&self, entity: EntityRef, event_id: Id) -> Option<(Entry<'_>, String)> {
        let facts = &self.facts[&entity];
        let mut revoked = revoked_in(facts);
        if !revoked.insert(event_id) {
            return None;
        }
        // The rules again, as though the revoked events had never come.
        let (mut version, mut best, mut trade) = (Version::default(), None::<(&Snapshot, &[u8])>, None::<Trade>);
        for (_, fact) in facts {
            match fact {
                Fact::Event(event, _) if event.event_id == event_id => version = version.max(event.version),
                Fact::Event(event, _) if revoked.contains(&event.event_id) => {}
                Fact::Event(event, raw) if best.is_none_or(|(best, _)| best.version < event.version) => {
                    best = Some((event, raw));
                    if let Body::PropertyObject(object) = &event.body {
                        trade = Some(trade.unwrap_or(Trade::first(object)).after_snapshot(object));
                    }
                }
                Fact::Pin(change) => trade = trade.map(|trade| trade.after_pin(change)),
                Fact::AcceptStatus => trade = trade.map(Trade::after_accepting_refused),
                Fact::Event(..) | Fact::Revoked { .. } => {}
            }
        }
        let is_sold = trade.is_some_and(|trade| trade.talent_status == Status::Sold);
        let outcome = match best {
            None => "It has no other event, so its row, if any, stays, and any version is accepted next.".to_owned(),
            Some((best, _)) => format!(
                "It {} version {} (event {}){}.",
                if best.version > version { "keeps" } else { "takes" },
                best.version.0,
                best.event_id,
                if is_sold { ", and is Sold, as another event reported" } else { "" }
            ),
        };
        let (replacement, read_through) = (best.map(|(_, raw)| Bytes::new(raw)), self.read_through);
        Some((
            Entry::Revoke { entity, event_id, version, replacement, is_sold, read_through },
            format!("Event {event_id} is version {} of {entity}. {outcome}", version.0),
        ))
    }

    /// Events that came too late for the revocation to know of them, and too early to escape the revoked version.
    fn missed(&self, event_id: Id) -> Vec<Entry<'_>> {
        let mut missed = Vec::new();
        for (entity, facts) in &self.facts {
            let revocation = facts.iter().enumerate().find_map(|(at, (_, fact))| match *fact {
                Fact::Revoked { event_id: revoked, read_through } if revoked == event_id => Some((at, read_through)),
                _ => None,
            });
            let (Some((end, read_through)), revoked) = (revocation, revoked_in(facts)) else { continue };
            let events = facts.iter().enumerate().filter_map(|(at, (epoch, fact))| match fact {
                Fact::Event(event, raw) if !revoked.contains(&event.event_id) => {
                    Some((*epoch > read_through && at < end, event.version, raw))
                }
                _ => None,
            });
            let (unseen, seen): (Vec<_>, Vec<_>) = events.partition(|(is_unseen, ..)| *is_unseen);
            let highest = seen.iter().map(|(_, version, _)| *version).max();
            missed.extend(unseen.into_iter().filter(|(_, version, _)| Some(*version) > highest).map(|(.., raw)| {
                Entry::Record { kind: entity.kind, origin: Origin::Revocation, value: Some(Bytes::new(raw)) }
            }));
        }
        missed
    }
}

fn revoked_in(facts: &[(i64, Fact)]) -> BTreeSet<Id> {
    let revoked =
        |(_, fact): &(i64, Fact)| if let Fact::Revoked { event_id, .. } = fact { Some(*event_id) } else { None };
    facts.iter().filter_map(revoked).collect()
}
