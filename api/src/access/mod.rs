//! Who may call a protected route: the bearer of a JWT that has the route's permission.

mod jwks;
mod keys;

use std::sync::Arc;

use anyhow::Result;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Validation, decode_header};
use serde::Deserialize;

use self::jwks::Jwks;
pub use self::jwks::JwksSource;
use self::keys::{Key, Keys};

/// For clocks that differ.
const LEEWAY_SECONDS: u64 = 5;

pub enum KeySource {
    Secret(Vec<u8>),
    PublicKey(Vec<u8>),
    Jwks(JwksSource),
}

enum Trust {
    Fixed(Arc<Keys>),
    Rotating(Jwks),
}

pub struct Access {
    trust: Trust,
    validation: Validation,
}

#[derive(Deserialize)]
pub struct Claims {
    pub sub: Option<String>,
    permissions: Option<Permissions>,
    exp: Option<f64>,
}

/// .NET writes a claim that has one value as a string.
#[derive(Deserialize)]
#[serde(untagged)]
enum Permissions {
    One(String),
    Many(Vec<String>),
}

impl Claims {
    pub fn permits(&self, permission: &str) -> bool {
        match &self.permissions {
            Some(Permissions::One(held)) => held == permission,
            Some(Permissions::Many(held)) => held.iter().any(|held| held == permission),
            None => false,
        }
    }

    fn is_expired(&self) -> bool {
        self.exp.is_none_or(|exp| exp < jsonwebtoken::get_current_timestamp() as f64)
    }
}

pub enum Refusal {
    /// Completes "The token ...", and quotes nothing from it.
    BadToken(String),
    KeysUnavailable,
}

impl From<ErrorKind> for Refusal {
    fn from(error: ErrorKind) -> Self {
        Self::BadToken(match error {
            ErrorKind::ExpiredSignature => "has expired".into(),
            ErrorKind::ImmatureSignature => "is not valid yet".into(),
            ErrorKind::InvalidIssuer => "is from another issuer".into(),
            ErrorKind::InvalidAudience => "is for another audience".into(),
            ErrorKind::MissingRequiredClaim(claim) | ErrorKind::InvalidClaimFormat(claim) => {
                format!("has no valid `{claim}` claim")
            }
            ErrorKind::InvalidToken | ErrorKind::Base64(_) | ErrorKind::Json(_) | ErrorKind::Utf8(_) => {
                "is not a well-formed, signed JWT".into()
            }
            _ => "is not signed by a trusted key".into(),
        })
    }
}

impl Access {
    pub async fn new(source: KeySource, issuer: &str, audience: &str) -> Result<Self> {
        let trust = match source {
            KeySource::Secret(secret) => Trust::Fixed(Keys::new(vec![Key::secret(&secret)?])),
            KeySource::PublicKey(pem) => Trust::Fixed(Keys::new(vec![Key::public(&pem)?])),
            KeySource::Jwks(source) => Trust::Rotating(Jwks::start(source).await?),
        };
        let mut validation = Validation { leeway: LEEWAY_SECONDS, validate_nbf: true, ..Validation::default() };
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.set_issuer(&[issuer]);
        validation.set_audience(&[audience]);
        Ok(Self { trust, validation })
    }

    pub async fn verify(&self, token: &str) -> Result<Arc<Claims>, Refusal> {
        let header = decode_header(token).map_err(|error| error.into_kind())?;
        let keys = match &self.trust {
            Trust::Fixed(keys) => keys.clone(),
            Trust::Rotating(jwks) => jwks.keys_for(&header).await.ok_or(Refusal::KeysUnavailable)?,
        };
        Ok(keys.verify(token, &header, &self.validation)?)
    }
}
