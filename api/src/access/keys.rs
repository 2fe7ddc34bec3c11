//! The keys that tokens may be signed with. A key decides its algorithms; a token never does.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Header, Validation, decode};

use super::Claims;

/// RFC 7518's least for HS256. A shorter secret can be guessed from one token.
const MIN_SECRET_BYTES: usize = 32;
const MAX_REMEMBERED_TOKENS: usize = 1_000;

pub struct Key {
    id: Option<String>,
    algorithms: Vec<Algorithm>,
    key: DecodingKey,
}

impl Key {
    fn new(key: DecodingKey) -> Self {
        Self { id: None, algorithms: key.family().algorithms().to_vec(), key }
    }

    pub fn secret(secret: &[u8]) -> Result<Self> {
        // Anyone who knows a public key could sign with it as a secret.
        ensure!(!contains(secret, "-----BEGIN"), "this is a PEM key, not a shared secret");
        ensure!(secret.len() >= MIN_SECRET_BYTES, "a secret needs at least {MIN_SECRET_BYTES} bytes");
        Ok(Self::new(DecodingKey::from_secret(secret)?))
    }

    pub fn public(pem: &[u8]) -> Result<Self> {
        ensure!(!contains(pem, "PRIVATE KEY"), "this is a private key; give its public key");
        let readers = [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem];
        let key = readers.iter().find_map(|read| read(pem).ok());
        key.map(Self::new).context("this is not an RSA, EC or Ed25519 public key in PEM")
    }

    /// `None` for anything but a public key for signatures.
    pub fn published(jwk: Jwk) -> Option<Self> {
        let key = DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
        let mut key = Self { id: jwk.common.key_id, ..Self::new(key) };
        if let Some(only) = jwk.common.key_algorithm {
            key.algorithms.retain(|algorithm| only == (*algorithm).into());
        }
        let is_for_signatures = jwk.common.public_key_use.is_none_or(|purpose| purpose == PublicKeyUse::Signature);
        (is_for_signatures && !key.algorithms.is_empty()).then_some(key)
    }

    fn fits(&self, header: &Header) -> bool {
        self.algorithms.contains(&header.alg) && (self.id.is_none() || header.kid.is_none() || self.id == header.kid)
    }
}

fn contains(bytes: &[u8], text: &str) -> bool {
    String::from_utf8_lossy(bytes).contains(text)
}

pub struct Keys {
    keys: Vec<Key>,
    /// A service sends one token many times, and its signature costs more than a resolve.
    verified: Mutex<HashMap<String, Arc<Claims>>>,
}

impl Keys {
    pub fn new(keys: Vec<Key>) -> Arc<Self> {
        Arc::new(Self { keys, verified: Mutex::default() })
    }

    pub fn has_one_for(&self, header: &Header) -> bool {
        self.keys.iter().any(|key| key.fits(header))
    }

    pub fn verify(&self, token: &str, header: &Header, validation: &Validation) -> Result<Arc<Claims>, ErrorKind> {
        let verified = || self.verified.lock().expect("no panic while remembering a token");
        if let Some(claims) = verified().get(token).filter(|claims| !claims.is_expired()) {
            return Ok(claims.clone());
        }
        let validation = Validation { algorithms: vec![header.alg], ..validation.clone() };
        let attempts = self.keys.iter().filter(|key| key.fits(header)).map(|key| decode(token, &key.key, &validation));
        let signed = attempts
            .map(|attempt| attempt.map_err(|error| error.into_kind()))
            .find(|attempt| !matches!(attempt, Err(ErrorKind::InvalidSignature | ErrorKind::InvalidEcdsaKey)));
        let claims = Arc::<Claims>::new(signed.ok_or(ErrorKind::InvalidSignature)??.claims);

        let mut verified = verified();
        if verified.len() >= MAX_REMEMBERED_TOKENS {
            verified.clear();
        }
        verified.insert(token.to_owned(), claims.clone());
        Ok(claims)
    }
}
