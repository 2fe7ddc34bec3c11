//! One table in memory: every record by id, and for each filter the unarchived ones by name.
//!
//! The order is that of the folded names' code points, then of ids. It is the Russian alphabet's,
//! and it makes the names with one prefix a range, so a total or a deep page costs two binary searches.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use unicode_normalization::UnicodeNormalization;

use super::records::Record;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Scope {
    pub country_id: Option<i16>,
    pub region_id: Option<i64>,
}

pub struct Entry<R> {
    id: i64,
    folded_name: Box<str>,
    pub record: R,
}

impl<R: Record> Entry<R> {
    /// The filters that list it.
    fn scopes(&self) -> impl Iterator<Item = Scope> {
        let Scope { country_id, region_id } = self.record.scope();
        let with_and_without = move |country_id| {
            std::iter::once(None).chain(region_id.map(Some)).map(move |region_id| Scope { country_id, region_id })
        };
        let countries = std::iter::once(None).chain(country_id.map(Some));
        countries.flat_map(with_and_without).filter(|_| !self.record.is_archived())
    }
}

pub struct Table<R> {
    by_id: HashMap<i64, Arc<Entry<R>>>,
    by_name: HashMap<Scope, Arc<[Arc<Entry<R>>]>>,
}

impl<R> Default for Table<R> {
    fn default() -> Self {
        Self { by_id: HashMap::default(), by_name: HashMap::default() }
    }
}

impl<R: Record> Table<R> {
    pub fn get(&self, id: i64) -> Option<&R> {
        self.by_id.get(&id).map(|entry| &entry.record)
    }

    pub fn starting_with(&self, scope: Scope, prefix: &str) -> &[Arc<Entry<R>>] {
        let (all, prefix) = (self.by_name.get(&scope).map_or(&[][..], |all| all), fold(prefix));
        let rest = &all[all.partition_point(|entry| *entry.folded_name < *prefix)..];
        &rest[..rest.partition_point(|entry| entry.folded_name.starts_with(&*prefix))]
    }

    /// A table with these ids replaced, or removed where they have no record. It shares the rest with this one.
    pub fn with(&self, changes: impl Iterator<Item = (i64, Option<R>)>) -> Self {
        let (mut by_id, mut by_name) = (self.by_id.clone(), self.by_name.clone());
        let (mut replaced, mut added) = (HashSet::default(), HashMap::<Scope, Vec<_>>::default());
        for (id, record) in changes {
            if let Some(old) = by_id.remove(&id) {
                replaced.insert(Arc::as_ptr(&old));
                old.scopes().for_each(|scope| _ = added.entry(scope).or_default());
            }
            if let Some(record) = record {
                let new = Arc::new(Entry { id, folded_name: fold(record.name()), record });
                new.scopes().for_each(|scope| added.entry(scope).or_default().push(new.clone()));
                by_id.insert(id, new);
            }
        }
        for (scope, added) in added {
            let old = by_name.remove(&scope).unwrap_or_default();
            let kept = old.iter().filter(|entry| !replaced.contains(&Arc::as_ptr(entry)));
            let mut list: Vec<_> = kept.cloned().chain(added).collect();
            // The stable sort takes the kept entries as one run, and only merges.
            list.sort_by(|a, b| (&a.folded_name, a.id).cmp(&(&b.folded_name, b.id)));
            if !list.is_empty() {
                by_name.insert(scope, list.into());
            }
        }
        Self { by_id, by_name }
    }
}

/// What search compares. Composing first keeps й apart from и, however it was typed.
fn fold(name: &str) -> Box<str> {
    // A stress mark, and the dot that İ leaves in lower case.
    const UNSPOKEN: [char; 2] = ['\u{301}', '\u{307}'];
    let letters = name.nfkc().flat_map(char::to_lowercase).filter(|letter| !UNSPOKEN.contains(letter));
    let plain = |letter| match letter {
        'ё' => 'е',
        'ς' => 'σ',
        'ı' => 'i',
        '\u{2010}'..='\u{2015}' | '\u{2212}' => '-',
        other => other,
    };
    letters.map(plain).collect::<String>().split_whitespace().collect::<Vec<_>>().join(" ").into()
}
