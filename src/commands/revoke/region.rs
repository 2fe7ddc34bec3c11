//! What revoking a city's event does to the region that it named.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use talent_sync_clients::postgres::Session;
use talent_sync_model::entities::Body;
use talent_sync_model::event::{Snapshot, decode};
use talent_sync_model::handbook::{Naming, RegionRevocation};
use talent_sync_model::kind::Kind;
use talent_sync_model::log::Entry;

use super::scan;

/// `None` if the event named no region.
pub async fn revocation(session: &Session, event: &Snapshot) -> Result<Option<RegionRevocation>> {
    let Some(revoked) = Naming::of(event) else { return Ok(None) };
    let is_rival = |naming: &Naming| {
        (naming.region.id, naming.region.country_id) == (revoked.region.id, revoked.region.country_id)
    };
    let (mut events, mut disregarded) = (Vec::new(), HashSet::from([event.event_id]));
    let visit = |_, entry: Entry| match entry {
        Entry::Record { kind: Kind::City, value: Some(value), .. } => {
            if let Ok(city @ Snapshot { body: Body::City(_), .. }) = decode(Kind::City, value, &mut Vec::new()) {
                events.push((city.id, city.version, city.event_id, Naming::of(&city).filter(is_rival).map(Box::new)));
            }
        }
        Entry::Revoke { event_id, .. } => _ = disregarded.insert(event_id),
        _ => {}
    };
    scan(session, 0, visit).await?;

    // A version that is sent again counts for its region, and a lower one does not.
    let mut newest = HashMap::new();
    events.retain(|(city, version, event_id, _)| {
        !disregarded.contains(event_id)
            && newest.entry(*city).and_modify(|newest| *newest = *version.max(newest)).or_insert(*version) == version
    });
    let replacement = events.into_iter().filter_map(|(.., naming)| naming).max_by_key(|naming| naming.stamp);
    Ok(Some(RegionRevocation { revoked, replacement: replacement.map(|naming| *naming) }))
}
