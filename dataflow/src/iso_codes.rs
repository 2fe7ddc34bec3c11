//! ISO codes are unique among the unarchived records of a kind, whatever their letter case.
//!
//! The holder keeps its code, and a newcomer waits until it is free. Records that each want what
//! another is giving up, as in a swap, change together. A blank code is no code.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use talent_sync_model::entities::Body;
use talent_sync_model::event::Snapshot;
use talent_sync_model::id::Id;
use talent_sync_model::kind::EntityRef;
use talent_sync_model::letter::Code;
use talent_sync_model::text::excerpt;
use talent_sync_model::time::Timestamp;

use crate::entity::record::{Stance, Standing};
use crate::records::{Arbiter, Standings, Ticket, ticket};

/// The payload's field, and its code in upper case.
type IsoCode = (&'static str, String);

#[derive(Default)]
pub struct IsoCodes {
    holders: HashMap<IsoCode, EntityRef>,
    wanted: BTreeSet<(IsoCode, Ticket)>,
}

fn codes_of(snapshot: &Snapshot) -> impl Iterator<Item = IsoCode> {
    let (first, second) = match &snapshot.body {
        Body::Country(country) => (("isoAlpha2", &country.iso_alpha2), country.iso_alpha3.as_ref()),
        Body::Currency(currency) => (("isoCode", &currency.iso_code), None),
        Body::Language(language) => (("isoCode", &language.iso_code), None),
        _ => unreachable!("no other kind has an ISO code"),
    };
    let codes = [first].into_iter().chain(second.map(|code| ("isoAlpha3", code)));
    codes.map(|(field, code)| (field, code.trim().to_uppercase())).filter(|(_, code)| !code.is_empty())
}

/// The codes that a record needs for itself with this snapshot showing.
fn claims(stance: &Option<Stance>) -> impl Iterator<Item = (IsoCode, &Snapshot)> {
    let active = stance.iter().filter(|stance| !stance.is_archived).map(|stance| &*stance.snapshot);
    active.flat_map(|snapshot| codes_of(snapshot).map(move |code| (code, snapshot)))
}

impl IsoCodes {
    fn taken(&self, snapshot: &Snapshot) -> Option<(&'static str, String)> {
        codes_of(snapshot).find_map(|code| {
            let holder = self.holders.get(&code).filter(|holder| holder.id != snapshot.id)?;
            Some((code.0, format!("{holder} holds the code {}", excerpt(&code.1))))
        })
    }
}

impl Arbiter for IsoCodes {
    const CONFLICT: Code = Code::IsoConflict;

    fn follow(&mut self, old: &Standing, new: &Standing) -> Vec<Ticket> {
        for (code, candidate) in claims(&old.candidate) {
            self.wanted.remove(&(code, ticket(candidate)));
        }
        self.wanted.extend(claims(&new.candidate).map(|(code, candidate)| (code, ticket(candidate))));
        for (code, row) in claims(&old.row) {
            // In a swap, the other record may have it already.
            if self.holders.get(&code) == Some(&row.entity()) {
                self.holders.remove(&code);
            }
        }
        self.holders.extend(claims(&new.row).map(|(code, row)| (code, row.entity())));

        let freed: Vec<_> =
            claims(&old.row).map(|(code, _)| code).filter(|code| !self.holders.contains_key(code)).collect();
        let queue_for = |code: IsoCode| {
            let from_first = self.wanted.range((code.clone(), (Timestamp::MIN, Id::default()))..);
            from_first.take_while(move |(wanted, _)| *wanted == code).map(|(_, ticket)| *ticket)
        };
        freed.into_iter().flat_map(queue_for).collect()
    }

    fn judge(&self, id: Id, standings: &Standings) -> Result<Vec<Id>, String> {
        let (mut together, mut members, mut needed) = (vec![id], HashSet::from_iter([id]), HashSet::default());
        let mut next = 0;
        while let Some(member) = together.get(next) {
            let candidate = &standings[member].candidate;
            let mut can_go = candidate.is_some();
            for (code, _) in claims(candidate) {
                together
                    .extend(self.holders.get(&code).map(|holder| holder.id).filter(|holder| members.insert(*holder)));
                can_go &= needed.insert(code);
            }
            if !can_go {
                let own = standings[&id].candidate.as_ref().and_then(|own| self.taken(&own.snapshot));
                let (field, conflict) = own.expect("only a taken code brings in another record");
                return Err(format!("payload.{field}: {conflict}"));
            }
            next += 1;
        }
        Ok(together)
    }

    fn objection_to_restoring(&self, row: &Snapshot) -> Option<String> {
        self.taken(row).map(|(_, conflict)| conflict)
    }
}
