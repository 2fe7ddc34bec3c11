//! `resync project` and `resync handbook`

mod census;
mod handbook;
mod project;
mod topics;

use anyhow::Result;
use clap::Subcommand;

use crate::settings::Settings;

#[derive(Subcommand)]
pub enum Resync {
    /// Accept Talent's newest status for a project's objects, even where that undoes a sale
    Project(project::ResyncProject),
    /// Ask Talent to re-emit the handbook, republish it, and report the records that Talent no longer has
    Handbook(handbook::ResyncHandbook),
}

impl Resync {
    pub async fn run(self, settings: Settings) -> Result<()> {
        match self {
            Self::Project(project) => project.run(settings).await,
            Self::Handbook(handbook) => handbook.run(settings).await,
        }
    }
}
