//! `import --talent-url URL`
//!
//! One page is fetched while the one before goes into the inbox and the writer commits earlier
//! ones. The inbox is a table, so a page that is there will be committed whatever becomes of this
//! process, and the bookmark may pass it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use talent_sync_clients::postgres::Session;
use talent_sync_model::change::Tally;
use talent_sync_model::chunk::Chunk;
use talent_sync_sources::command::Command;
use talent_sync_sources::talent::{Bookmark, Client, Listing, Place, entries};
use tokio::sync::oneshot;

use crate::commands::submit::submit;
use crate::settings::Settings;

const PROGRESS_LINE_EVERY: Duration = Duration::from_secs(5);
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// The counts of what was committed, and whether Talent gave all that it has.
pub async fn import(settings: Settings, client: Client, page_size: u32, restart: bool) -> Result<(Tally, Result<()>)> {
    let database = settings.migrated_database().await?;
    let (session, url) = (database.connect().await?, client.url().to_owned());
    let (tell, told) = oneshot::channel();
    let send = async move |command: &mut Command| {
        command.hold_deadlines().await?;
        let bookmark = Bookmark { session: &session, url: client.url() };
        if restart {
            bookmark.clear().await?;
        }
        let from = bookmark.read().await?;
        if let Some(place) = &from {
            tracing::info!("resuming an unfinished import at {}; --restart begins anew", place.kind.plural());
            wait_for_inbox(&session).await?;
        }
        let listing = Listing::new(&client, page_size, from.unwrap_or(Place::FIRST));
        // A failure here must not abandon the pages before it, which are yet to be committed.
        _ = tell.send(queue_pages(listing, &bookmark, command).await);
        Ok(())
    };
    let tally = submit(settings, database.clone(), send).await?;
    let outcome = told.await?;
    if outcome.is_ok() {
        Bookmark { session: &database.connect().await?, url: &url }.clear().await?;
    }
    let advice = "the import is unfinished (the same command resumes it, and --restart begins anew)";
    Ok((tally, outcome.context(advice)))
}

async fn queue_pages(mut listing: Listing<'_>, bookmark: &Bookmark<'_>, command: &mut Command) -> Result<()> {
    let (started, mut reported) = (Instant::now(), Instant::now());
    let (mut items, mut items_of_kind) = (0, 0);
    let mut fetched = listing.next_page().await?;
    while let Some((kind, page)) = fetched {
        let after = listing.place().cloned();
        let queue = async {
            command.send_all(Chunk::split(entries(kind, &page.events))).await?;
            if let Some(place) = &after {
                bookmark.set(place).await?;
            }
            // Talent tells no total, so there is nothing to draw a bar against.
            (items, items_of_kind) = (items + page.events.len(), items_of_kind + page.events.len());
            if page.next_cursor.is_none() {
                tracing::info!(items = std::mem::take(&mut items_of_kind), "fetched all {}", kind.plural());
            } else if reported.elapsed() >= PROGRESS_LINE_EVERY {
                reported = Instant::now();
                let per_second = (items as f64 / started.elapsed().as_secs_f64()) as u64;
                tracing::info!(items = items_of_kind, per_second, "importing {}", kind.plural());
            }
            Ok(())
        };
        // Only a failure to queue cuts the other short.
        fetched = tokio::try_join!(queue, async { anyhow::Ok(listing.next_page().await) })?.1?;
    }
    Ok(())
}

/// A killed import may have left pages there, and this one must not end before they are committed.
async fn wait_for_inbox(session: &Session) -> Result<()> {
    let last_id: Option<i64> = session.query_one("SELECT max(id) FROM sync.inbox", &[]).await?.get(0);
    while session.execute("SELECT FROM sync.inbox WHERE id <= $1 LIMIT 1", &[&last_id]).await? > 0 {
        tokio::time::sleep(LOOK_EVERY).await;
    }
    Ok(())
}
