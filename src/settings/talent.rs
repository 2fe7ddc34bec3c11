//! Settings of the commands that call Talent's API.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};
use talent_sync_clients::secret::Secret;
use talent_sync_sources::talent::{Access, Client, Patience};

use super::parse_deadline;

const URL_VARIABLE: &str = "TALENT_SYNC_TALENT_URL";
/// It has no flag, as other users of a machine can see flags.
const TOKEN_VARIABLE: &str = "TALENT_SYNC_TALENT_TOKEN";

#[derive(Args)]
#[command(next_help_heading = "Talent's API")]
pub struct TalentApi {
    /// Where Talent's API is, as https://host/path
    #[arg(long, env = URL_VARIABLE, hide_env_values = true, value_name = "URL")]
    talent_url: Option<String>,

    /// A file with the bearer token [default: the token in TALENT_SYNC_TALENT_TOKEN]
    #[arg(long, env = "TALENT_SYNC_TALENT_TOKEN_FILE", hide_env_values = true, value_name = "FILE")]
    talent_token_file: Option<PathBuf>,

    /// Send the token over plain HTTP even beyond loopback
    #[arg(long, env = "TALENT_SYNC_TALENT_ALLOW_HTTP")]
    talent_allow_http: bool,

    /// Items to ask for in one request
    #[arg(long, env = "TALENT_SYNC_TALENT_PAGE_SIZE", default_value_t = 1_000, value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..=10_000))]
    pub talent_page_size: u32,

    /// How long one answer may take
    #[arg(long, env = "TALENT_SYNC_TALENT_TIMEOUT", default_value = "1m", value_name = "DURATION")]
    #[arg(value_parser = parse_deadline)]
    talent_timeout: Duration,

    /// How often to repeat a request after a 5xx, a timeout or a dropped connection
    #[arg(long, env = "TALENT_SYNC_TALENT_RETRIES", default_value_t = 8, value_name = "N")]
    talent_retries: u32,

    /// How long to keep trying one request, 429s included
    #[arg(long, env = "TALENT_SYNC_TALENT_MAX_WAIT", default_value = "15m", value_name = "DURATION")]
    #[arg(value_parser = parse_deadline)]
    talent_max_wait: Duration,
}

impl TalentApi {
    /// Whether the URL was typed, rather than left in the environment for other commands.
    pub fn has_url_flag(&self) -> bool {
        self.talent_url != std::env::var(URL_VARIABLE).ok()
    }

    /// `None` when no URL is set.
    pub fn client(&self) -> Result<Option<Client>> {
        let Some(url) = self.talent_url.clone().filter(|url| !url.is_empty()) else { return Ok(None) };
        let access = Access { url, token: self.token()?, allows_http: self.talent_allow_http };
        let patience =
            Patience { timeout: self.talent_timeout, retries: self.talent_retries, max_wait: self.talent_max_wait };
        Client::new(access, patience).map(Some)
    }

    fn token(&self) -> Result<Option<String>> {
        let variable = std::env::var(TOKEN_VARIABLE).ok();
        let token = Secret::read("--talent-token", variable.as_deref(), self.talent_token_file.as_deref())?;
        Ok(token.map(|token| token.expose().trim().trim_start_matches("Bearer ").to_owned()))
    }
}
