//! Which handbook records came again, and which of the rest are gone.
//!
//! A record came again if its `last_seen_at` differs from before, so no two clocks are compared.
//! One that did not is gone only if the others of its type show that Talent did re-emit it.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use chrono::{DateTime, Utc};
use serde::Serialize;
use talent_sync_clients::postgres::Session;
use talent_sync_model::kind::{Domain, Kind};

/// So few can well be most of a short list, such as the currencies.
const ALWAYS_CREDIBLE_GONE: usize = 10;

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub r#type: &'static str,
    pub id: i64,
    pub name: String,
    last_seen_at: Option<DateTime<Utc>>,
    #[serde(skip)]
    version: Option<i64>,
    #[serde(skip)]
    region_id: Option<i64>,
}

#[derive(Serialize)]
pub struct TypeTally {
    pub r#type: &'static str,
    pub known: usize,
    pub seen: usize,
    /// Why none of this type is reported as gone.
    pub doubt: Option<&'static str>,
}

#[derive(Default, Serialize)]
pub struct Report {
    pub types: Vec<TypeTally>,
    pub gone: Vec<Record>,
    /// Regions that no city named, though one of theirs has an event that did not decode.
    pub unreadable: Vec<Record>,
    pub republished: u64,
}

impl Report {
    pub fn doubts(&self) -> impl Iterator<Item = String> {
        self.types.iter().filter_map(|tally| Some(format!("{}, as {}", tally.r#type, tally.doubt?)))
    }
}

/// The unarchived records at one moment.
pub struct Census {
    records: BTreeMap<Kind, BTreeMap<i64, Record>>,
    last_letter_id: i64,
}

impl Census {
    pub async fn take(session: &Session) -> Result<Self> {
        let last_letter_id = session.query_one("SELECT coalesce(max(id), 0) FROM sync.dead_letters", &[]).await?.get(0);
        let mut records = BTreeMap::new();
        for kind in Domain::Handbook.kinds() {
            let select = format!(
                "SELECT r.id::bigint, r.name, s.last_seen_at, s.replica_version, {} FROM {} r
                 LEFT JOIN handbook.talent_sync_states s ON s.external_id = r.id AND s.aggregate_type = $1
                 WHERE NOT r.is_archived",
                if kind == Kind::City { "r.region_id" } else { "NULL::bigint" },
                kind.table()
            );
            let rows = session.query(&select, &[&kind]).await?.into_iter().map(|row| Record {
                r#type: kind.plural(),
                id: row.get(0),
                name: row.get(1),
                last_seen_at: row.get(2),
                version: row.get(3),
                region_id: row.get(4),
            });
            records.insert(kind, rows.map(|record| (record.id, record)).collect());
        }
        Ok(Self { records, last_letter_id })
    }

    /// Compares this census with the present.
    pub async fn compare(&self, session: &Session, trusts_few: bool) -> Result<Report> {
        let (now, mut report) = (Self::take(session).await?, Report::default());
        for kind in Domain::Handbook.kinds() {
            let turnout = self.turnout(&now, kind);
            // Regions have no events of their own, so their cities' stand for them.
            let sender = if kind == Kind::Region { Kind::City } else { kind };
            let (lettered, has_nameless_letter) = self.letters(session, sender).await?;
            let doubt = match self.turnout(&now, sender).doubt(trusts_few) {
                _ if turnout.missing.is_empty() => None,
                None if has_nameless_letter => {
                    Some("a dead letter on their topic names no id (dismiss it if it is not one of them)")
                }
                doubt => doubt,
            };
            // An event that does not decode still counts for its own record, but names no region.
            let cities = lettered.iter().filter(|_| kind == Kind::Region).filter_map(|id| now.records[&sender].get(id));
            let unreadable: HashSet<i64> = cities.filter_map(|city| city.region_id).collect();
            let (known, seen) = (turnout.seen + turnout.missing.len(), turnout.seen);
            report.types.push(TypeTally { r#type: kind.plural(), known, seen, doubt });
            for record in turnout.missing.into_iter().filter(|_| doubt.is_none()).cloned() {
                if unreadable.contains(&record.id) { &mut report.unreadable } else { &mut report.gone }.push(record);
            }
        }
        Ok(report)
    }

    fn turnout<'a>(&self, now: &'a Self, kind: Kind) -> Turnout<'a> {
        let mut turnout = Turnout::default();
        for (old, new) in self.records[&kind].values().filter_map(|old| Some((old, now.records[&kind].get(&old.id)?))) {
            if old.last_seen_at == new.last_seen_at {
                turnout.missing.push(new);
            } else {
                turnout.seen += 1;
                turnout.has_repeat |= old.version == new.version;
            }
        }
        turnout
    }

    /// The ids whose events may have become dead letters, and whether such a letter names no id.
    ///
    /// An event that comes again opens no second letter, so older ones count too.
    async fn letters(&self, session: &Session, kind: Kind) -> Result<(Vec<i64>, bool)> {
        let select = "SELECT entity_id::bigint FROM sync.dead_letters
                      WHERE topic = $1 AND fingerprint IS NOT NULL
                        AND (id > $2 OR state = 'Open' OR state = 'Dismissed' AND entity_id IS NOT NULL)";
        let rows = session.query(select, &[&kind.topic(), &self.last_letter_id]).await?;
        let ids: Vec<Option<i64>> = rows.iter().map(|row| row.get(0)).collect();
        Ok((ids.iter().flatten().copied().collect(), ids.contains(&None)))
    }
}

/// How many of one type's known records came again.
#[derive(Default)]
struct Turnout<'a> {
    seen: usize,
    /// One came with no newer version, which an ordinary change never does.
    has_repeat: bool,
    missing: Vec<&'a Record>,
}

impl Turnout<'_> {
    fn doubt(&self, trusts_few: bool) -> Option<&'static str> {
        let missing = self.missing.len();
        if self.seen == 0 {
            Some("none came again")
        } else if trusts_few || self.seen > missing {
            None
        } else if !self.has_repeat {
            Some("only a few changes came, and no re-emit (--trust-few reports the rest as gone)")
        } else {
            (missing > ALWAYS_CREDIBLE_GONE)
                .then_some("the re-emit seems cut short (--trust-few reports the rest as gone)")
        }
    }
}
