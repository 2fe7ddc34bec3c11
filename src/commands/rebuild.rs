//! `rebuild`

use anyhow::Result;

use super::verify::Listing;
use crate::job::seize;
use crate::replay::{Replay, begin_snapshot, stored_projector};
use crate::settings::Settings;
use crate::terminal::say;

pub async fn run(settings: Settings, listing: Listing) -> Result<()> {
    let database = settings.migrated_database().await?;
    let (session, mut replay) = (database.connect().await?, Replay::start(settings.workers())?);
    // The long part runs beside the job, which steps aside only for the rest.
    begin_snapshot(&session).await?;
    stored_projector(&session).await?;
    replay.catch_up(&session).await?;
    drop(session);

    let findings = replay.repair(&mut seize(&settings, &database).await?).await?;
    listing.print(&findings, "The tables match the log, so no row was changed.")?;
    if listing.is_for_people() && !findings.is_empty() {
        say!("Rows repaired: {}.", findings.len())?;
    }
    Ok(())
}
