//! `resync project` and `resync handbook`

mod project;

use anyhow::Result;
use clap::Subcommand;

use crate::settings::Settings;

#[derive(Subcommand)]
pub enum Resync {
    /// Accept Talent's newest status for a project's objects, even where that undoes a sale
    Project(project::ResyncProject),
}

impl Resync {
    pub async fn run(self, settings: Settings) -> Result<()> {
        match self {
            Self::Project(project) => project.run(settings).await,
        }
    }
}
