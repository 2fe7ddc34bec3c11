//! A JSON Web Key Set that follows its issuer's rotations.
//!
//! It is read again every minute, and sooner for a token whose key it lacks. While it cannot be
//! read, the last keys serve for an hour.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jsonwebtoken::Header;
use reqwest::{Client, Url};
use serde::Deserialize;
use talent_sync_clients::http::client_for;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::keys::{Key, Keys};

const READ_EVERY: Duration = Duration::from_secs(60);
/// Anyone can send a token with an unknown key, and must not flood the issuer that way.
const READ_AT_MOST_EVERY: Duration = Duration::from_secs(2);
const READ_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_AGE: Duration = Duration::from_secs(3_600);
const MAX_BYTES: usize = 1 << 20;

pub enum JwksSource {
    Url(Url),
    File(PathBuf),
}

enum Reader {
    Url(Client, Url),
    File(PathBuf),
}

#[derive(Default)]
struct Known {
    keys: Option<(Arc<Keys>, Instant)>,
    /// When the last attempt that has ended began.
    tried_at: Option<Instant>,
    is_failing: bool,
}

pub struct Jwks {
    known: watch::Receiver<Known>,
    wanted: Arc<Notify>,
}

impl Jwks {
    /// A file must be right now. An issuer that is down keeps neither the job nor lookup from starting.
    pub async fn start(source: JwksSource) -> Result<Self> {
        let reader = match source {
            JwksSource::Url(url) => Reader::Url(client_for(&url).timeout(READ_TIMEOUT).build()?, url),
            JwksSource::File(path) => Reader::File(path),
        };
        if let Reader::File(_) = reader {
            reader.read().await?;
        }
        let ((sender, known), wanted) = (watch::channel(Known::default()), Arc::new(Notify::new()));
        tokio::spawn(reader.keep_reading(sender, wanted.clone()));
        Ok(Self { known, wanted })
    }

    /// `None` when the issuer may have the token's key, but cannot be asked.
    pub async fn keys_for(&self, header: &Header) -> Option<Arc<Keys>> {
        let recent = |known: &Known| known.keys.clone().filter(|(_, at)| at.elapsed() < MAX_AGE).map(|(keys, _)| keys);
        if let Some(keys) = recent(&self.known.borrow()).filter(|keys| keys.has_one_for(header)) {
            return Some(keys);
        }
        let (now, mut known) = (Instant::now(), self.known.clone());
        self.wanted.notify_one();
        let known = known.wait_for(|known| known.tried_at >= Some(now)).await.ok()?;
        recent(&known).filter(|_| !known.is_failing)
    }
}

impl Reader {
    async fn keep_reading(self, known: watch::Sender<Known>, wanted: Arc<Notify>) {
        while !known.is_closed() {
            let (tried_at, read) = (Instant::now(), self.read().await);
            known.send_modify(|known| {
                let was_failing = std::mem::replace(&mut known.is_failing, read.is_err());
                known.tried_at = Some(tried_at);
                match read {
                    Ok(keys) => known.keys = Some((keys, tried_at)),
                    Err(error) if !was_failing => tracing::warn!("cannot read the JWKS: {error:#}; trying again"),
                    Err(_) => {}
                }
            });
            sleep(READ_AT_MOST_EVERY).await;
            _ = timeout(READ_EVERY - READ_AT_MOST_EVERY, wanted.notified()).await;
        }
    }

    async fn read(&self) -> Result<Arc<Keys>> {
        #[derive(Deserialize)]
        struct KeySet {
            keys: Vec<serde_json::Value>,
        }
        let bytes = match self {
            Self::Url(client, url) => download(client, url).await?,
            Self::File(path) => {
                tokio::fs::read(path).await.with_context(|| format!("cannot read {}", path.display()))?
            }
        };
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let set: KeySet = serde_json::from_slice(json).ok().context(r#"it is not JSON of the form {"keys": [...]}"#)?;
        // One key of a kind that is unknown here must not spoil the others.
        let keys: Vec<_> =
            set.keys.into_iter().filter_map(|jwk| Key::published(serde_json::from_value(jwk).ok()?)).collect();
        // It still counts: an issuer that withdraws its last key means it.
        if keys.is_empty() {
            tracing::warn!("the JWKS has no RSA, EC or Ed25519 key for signatures, so every token is refused");
        }
        Ok(Keys::new(keys))
    }
}

async fn download(client: &Client, url: &Url) -> Result<Vec<u8>> {
    // A URL can hold a password.
    let mut response = client.get(url.clone()).send().await.map_err(reqwest::Error::without_url)?;
    ensure!(response.status().is_success(), "the server answered {}", response.status());
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        bytes.extend_from_slice(&chunk);
        ensure!(bytes.len() <= MAX_BYTES, "it is over {MAX_BYTES} bytes");
    }
    Ok(bytes)
}
