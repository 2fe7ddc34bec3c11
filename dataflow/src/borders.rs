//! A region lies in one country, and one city cannot move it to another.
//!
//! Each unarchived city has a say, through its newest snapshot, in the region that this names. A
//! snapshot that puts a region in another country waits until all of them agree, and then they
//! show together.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use talent_sync_model::entities::Body;
use talent_sync_model::event::Snapshot;
use talent_sync_model::id::Id;
use talent_sync_model::letter::Code;

use crate::entity::record::{Stance, Standing};
use crate::records::{Arbiter, Standings, Ticket, ticket};

#[derive(Default)]
pub struct Borders(HashMap<i64, Region>);

#[derive(Default)]
struct Region {
    /// `None` until a city that names the region shows.
    country: Option<i16>,
    /// How many cities put it in each country.
    votes: BTreeMap<i16, usize>,
    candidates: BTreeMap<i16, BTreeSet<Ticket>>,
}

impl Region {
    /// The candidates that move the region, if its cities agree on that.
    fn movers(&self) -> impl Iterator<Item = Ticket> {
        let agreed =
            self.votes.keys().next().filter(|country| self.votes.len() == 1 && self.country != Some(**country));
        agreed.and_then(|country| self.candidates.get(country)).into_iter().flatten().copied()
    }
}

/// The region that a snapshot names, and the country that it puts it in.
fn place_of(snapshot: &Snapshot) -> Option<(i64, i16)> {
    match &snapshot.body {
        Body::City(city) => Some((city.region_id?, city.country_id)),
        Body::Region(region) => Some((snapshot.id.number(), region.country_id)),
        _ => unreachable!("no other kind names a region"),
    }
}

fn vote(standing: &Standing) -> Option<(i64, i16)> {
    place_of(&standing.newest.as_ref().filter(|newest| !newest.is_archived)?.snapshot)
}

fn candidacy(standing: &Standing) -> Option<((i64, i16), Ticket)> {
    let Stance { snapshot, .. } = standing.candidate.as_ref()?;
    Some((place_of(snapshot)?, ticket(snapshot)))
}

impl Arbiter for Borders {
    const CONFLICT: Code = Code::GeoMismatch;

    fn follow(&mut self, old: &Standing, new: &Standing) -> Vec<Ticket> {
        if let Some(((region, country), ticket)) = candidacy(old) {
            self.0.entry(region).or_default().candidates.entry(country).or_default().remove(&ticket);
        }
        if let Some(((region, country), ticket)) = candidacy(new) {
            self.0.entry(region).or_default().candidates.entry(country).or_default().insert(ticket);
        }
        if vote(old) == vote(new) {
            return Vec::new();
        }
        if let Some((region, country)) = vote(old) {
            let votes = &mut self.0.entry(region).or_default().votes;
            votes.entry(country).and_modify(|cities| *cities -= 1);
            votes.retain(|_, cities| *cities > 0);
        }
        if let Some((region, country)) = vote(new) {
            *self.0.entry(region).or_default().votes.entry(country).or_default() += 1;
        }
        // The first of them brings in the rest.
        vote(old).into_iter().chain(vote(new)).filter_map(|(region, _)| self.0[&region].movers().next()).collect()
    }

    fn judge(&self, id: Id, standings: &Standings) -> Result<Vec<Id>, String> {
        let Some(((region_id, country), _)) = candidacy(&standings[&id]) else { return Ok(vec![id]) };
        let region = &self.0[&region_id];
        match region.country {
            Some(current) if current != country => {
                if region.votes.keys().eq([&country]) {
                    return Ok(region.movers().map(|(_, city)| city).collect());
                }
                Err(format!(
                    "payload.region.countryId: region {region_id} is in country {current}, \
                     and not all of its cities put it in country {country}"
                ))
            }
            _ => Ok(vec![id]),
        }
    }

    fn establish(&mut self, snapshot: &Snapshot) {
        if let Some((region, country)) = place_of(snapshot) {
            self.0.entry(region).or_default().country = Some(country);
        }
    }
}
