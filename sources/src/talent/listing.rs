//! The walk through Talent's lists, parents first, and the bookmark from which it resumes.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use talent_sync_clients::postgres::Session;
use talent_sync_model::kind::{Domain, Kind};

use super::client::Client;
use super::page::{Page, hash};

/// A filtered list may have empty pages, but not without end.
const MAX_EMPTY_PAGES_IN_A_ROW: u32 = 1_000;

/// Names one page.
#[derive(Clone)]
pub struct Place {
    pub kind: Kind,
    pub cursor: Option<String>,
}

impl Place {
    pub const FIRST: Self = Self { kind: Kind::Developer, cursor: None };
}

pub struct Listing<'a> {
    client: &'a Client,
    page_size: u32,
    next: Option<Place>,
    /// The hashes of this list's cursors and pages so far. A loop repeats one or the other.
    seen: HashSet<u64>,
    empty_pages_in_a_row: u32,
}

impl<'a> Listing<'a> {
    pub fn new(client: &'a Client, page_size: u32, from: Place) -> Self {
        let seen = from.cursor.as_deref().map(hash).into_iter().collect();
        Self { client, page_size, next: Some(from), seen, empty_pages_in_a_row: 0 }
    }

    /// The page that comes next, if any does.
    pub fn place(&self) -> Option<&Place> {
        self.next.as_ref()
    }

    pub async fn next_page(&mut self) -> Result<Option<(Kind, Page)>> {
        let Some(Place { kind, cursor }) = self.next.clone() else { return Ok(None) };
        let page = self.client.list(kind, cursor.as_deref(), self.page_size).await?;
        let name = kind.plural();
        self.empty_pages_in_a_row = if page.events.is_empty() { self.empty_pages_in_a_row + 1 } else { 0 };
        self.next = match &page.next_cursor {
            Some(cursor) => {
                let is_new =
                    self.seen.insert(hash(cursor)) && (page.events.is_empty() || self.seen.insert(page.items_hash));
                ensure!(is_new, "Talent's list of {name} loops: it repeats a cursor or a page");
                ensure!(
                    self.empty_pages_in_a_row <= MAX_EMPTY_PAGES_IN_A_ROW,
                    "Talent's list of {name} loops: over {MAX_EMPTY_PAGES_IN_A_ROW} pages in a row are empty"
                );
                Some(Place { kind, cursor: Some(cursor.clone()) })
            }
            None => {
                if !page.names_cursor && page.events.len() >= self.page_size as usize {
                    tracing::warn!("a full page of {name} has no nextCursor, and is taken for the last");
                }
                (self.seen, self.empty_pages_in_a_row) = Default::default();
                let later = Domain::Chessboard.kinds().find(|later| *later > kind);
                later.map(|kind| Place { kind, cursor: None })
            }
        };
        Ok(Some((kind, page)))
    }
}

/// Where the unfinished import from one URL stands.
pub struct Bookmark<'a> {
    pub session: &'a Session,
    pub url: &'a str,
}

impl Bookmark<'_> {
    pub async fn read(&self) -> Result<Option<Place>> {
        let rows =
            self.session.query("SELECT kind, cursor FROM sync.talent_imports WHERE url = $1", &[&self.url]).await?;
        Ok(rows.first().map(|row| Place { kind: row.get(0), cursor: row.get(1) }))
    }

    /// Every page before `place` must be in Postgres already.
    pub async fn set(&self, place: &Place) -> Result<()> {
        let upsert = "INSERT INTO sync.talent_imports VALUES ($1, $2, $3, now())
                      ON CONFLICT (url) DO UPDATE SET kind = $2, cursor = $3, moved_at = now()";
        self.session.execute(upsert, &[&self.url, &place.kind, &place.cursor]).await.map(drop)
    }

    pub async fn clear(&self) -> Result<()> {
        self.session.execute("DELETE FROM sync.talent_imports WHERE url = $1", &[&self.url]).await.map(drop)
    }
}
