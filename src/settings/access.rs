//! Who may call the protected routes, and how long any client may take.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use reqwest::Url;
use talent_sync_api::access::{Access, JwksSource, KeySource};
use talent_sync_clients::secret::Secret;

#[derive(Args, Clone)]
#[command(next_help_heading = "HTTP access")]
pub struct AccessSettings {
    /// The issuer's JSON Web Key Set. With no key of any kind, protected routes refuse everyone
    #[arg(long, global = true, env = "TALENT_SYNC_JWKS_URL", hide_env_values = true, value_name = "URL")]
    jwks_url: Option<String>,

    /// Take a --jwks-url in plain HTTP from a host other than this one
    #[arg(long, global = true, env = "TALENT_SYNC_JWKS_ALLOW_HTTP")]
    jwks_allow_http: bool,

    /// A JSON Web Key Set in a file, which may change while the job runs
    #[arg(long, global = true, env = "TALENT_SYNC_JWKS_FILE", value_name = "FILE")]
    jwks_file: Option<String>,

    /// The issuer's RSA, EC or Ed25519 public key
    #[arg(long, global = true, env = "TALENT_SYNC_JWT_PUBLIC_KEY", hide_env_values = true, value_name = "PEM")]
    #[arg(allow_hyphen_values = true)]
    jwt_public_key: Option<String>,

    /// The same, from a file
    #[arg(long, global = true, env = "TALENT_SYNC_JWT_PUBLIC_KEY_FILE", value_name = "FILE")]
    jwt_public_key_file: Option<String>,

    /// A secret of 32 bytes or more that is shared with the issuer; prefer the variable to the flag
    #[arg(long, global = true, env = "TALENT_SYNC_JWT_SECRET", hide_env_values = true, value_name = "SECRET")]
    #[arg(allow_hyphen_values = true)]
    jwt_secret: Option<String>,

    /// The same, from a file
    #[arg(long, global = true, env = "TALENT_SYNC_JWT_SECRET_FILE", hide_env_values = true, value_name = "FILE")]
    jwt_secret_file: Option<String>,

    /// The `iss` that a token must have; needed with any key
    #[arg(long, global = true, env = "TALENT_SYNC_JWT_ISSUER", value_name = "ISSUER")]
    jwt_issuer: Option<String>,

    /// The `aud` that a token must have; needed with any key
    #[arg(long, global = true, env = "TALENT_SYNC_JWT_AUDIENCE", value_name = "AUDIENCE")]
    jwt_audience: Option<String>,

    /// How long an HTTP client may idle, or take over a request's head, its body or a part of the answer
    #[arg(long, global = true, env = "TALENT_SYNC_HTTP_TIMEOUT", default_value = "30s", value_name = "DURATION")]
    #[arg(value_parser = parse_timeout)]
    pub http_timeout: Duration,
}

fn parse_timeout(text: &str) -> Result<Duration> {
    let timeout = humantime::parse_duration(text)?;
    ensure!((Duration::from_secs(1)..=Duration::from_secs(3_600)).contains(&timeout), "from 1s to 1h");
    Ok(timeout)
}

/// Deployment templates leave unused variables empty.
fn given(setting: &Option<String>) -> Option<&str> {
    setting.as_deref().filter(|value| !value.is_empty())
}

impl AccessSettings {
    pub fn trust_secret(&mut self, secret: &str, issuer: &str, audience: &str) {
        [self.jwt_secret, self.jwt_issuer, self.jwt_audience] =
            [secret, issuer, audience].map(|text| Some(text.into()));
    }

    /// `None` when no key is set.
    pub async fn access(&self) -> Result<Option<Access>> {
        let url = |url| self.checked_url(url).map(JwksSource::Url).map(KeySource::Jwks);
        let text = |flag, value, file| {
            let text = Secret::read(flag, given(value), given(file).map(Path::new))?;
            anyhow::Ok(text.map(|text| Vec::from(text.expose())))
        };
        let public_key = text("--jwt-public-key", &self.jwt_public_key, &self.jwt_public_key_file)?;
        let secret = text("--jwt-secret", &self.jwt_secret, &self.jwt_secret_file)?;
        let sources = [
            ("--jwks-url", given(&self.jwks_url).map(url)),
            ("--jwks-file", given(&self.jwks_file).map(|path| Ok(KeySource::Jwks(JwksSource::File(path.into()))))),
            ("--jwt-public-key", public_key.map(KeySource::PublicKey).map(Ok)),
            ("--jwt-secret", secret.map(KeySource::Secret).map(Ok)),
        ];
        let mut sources = sources.into_iter().filter_map(|(flag, source)| Some((flag, source?)));
        let Some((flag, source)) = sources.next() else { return Ok(None) };
        if let Some((other, _)) = sources.next() {
            bail!("{flag} and {other} are both set; tokens are checked against one of them");
        }
        // An issuer signs tokens for many services with one key, and some hosts share one between issuers.
        let (Some(issuer), Some(audience)) = (given(&self.jwt_issuer), given(&self.jwt_audience)) else {
            bail!("{flag} needs --jwt-issuer (TALENT_SYNC_JWT_ISSUER) and --jwt-audience (TALENT_SYNC_JWT_AUDIENCE)");
        };
        let access = async { Access::new(source?, issuer, audience).await };
        access.await.map(Some).with_context(|| format!("cannot use {flag}"))
    }

    /// Whoever can change the keys on their way can sign any token.
    fn checked_url(&self, url: &str) -> Result<Url> {
        let url = Url::parse(url).context("it is not a URL")?;
        ensure!(
            url.scheme() == "https"
                || url.scheme() == "http" && (talent_sync_clients::http::is_loopback(&url) || self.jwks_allow_http),
            "it must start with https://; on a network that you trust, --jwks-allow-http permits http://"
        );
        Ok(url)
    }
}

#[cfg(test)]
mod tests {
    use clap::{Command, FromArgMatches};

    use super::*;

    #[test]
    fn keys_come_over_plain_http_only_from_this_host_or_when_allowed() {
        let takes = |url, flags: &[&str]| {
            let matches =
                AccessSettings::augment_args(Command::new("run").no_binary_name(true)).get_matches_from(flags);
            AccessSettings::from_arg_matches(&matches).unwrap().checked_url(url).is_ok()
        };
        for url in ["https://id.pin.test/jwks", "http://localhost/jwks", "http://127.0.0.1:81/", "http://[::1]/"] {
            assert!(takes(url, &[]), "{url}");
        }
        for url in ["http://id.pin.test/jwks", "http://localhost.pin.test/", "http://localhost@pin.test/"] {
            assert!(!takes(url, &[]) && takes(url, &["--jwks-allow-http"]), "{url}");
        }
    }
}
