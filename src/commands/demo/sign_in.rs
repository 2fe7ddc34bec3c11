//! The demo's way into the console.

use std::net::SocketAddr;

use anyhow::Result;
use chrono::{TimeDelta, Utc};
use jsonwebtoken::{EncodingKey, Header};
use serde_json::json;
use talent_sync_api::http::CONSOLE_PERMISSION;
use uuid::Uuid;

use crate::settings::access::AccessSettings;

const PARTY: &str = "demo";
/// The key goes with the process, which is what really ends the token.
const VALID_FOR: TimeDelta = TimeDelta::days(30);

/// Unless the user has set a key, makes one for this run and puts a token in the link's fragment,
/// which a browser sends to no server.
pub async fn link(address: SocketAddr, access: &mut AccessSettings) -> Result<String> {
    let host =
        if address.ip().is_unspecified() { format!("localhost:{}", address.port()) } else { address.to_string() };
    if access.access().await?.is_some() {
        return Ok(format!("http://{host}/console"));
    }
    let secret = format!("{}{}", Uuid::new_v4(), Uuid::new_v4());
    access.trust_secret(&secret, PARTY, PARTY);
    let expiry = (Utc::now() + VALID_FOR).timestamp();
    let claims = json!({"iss": PARTY, "aud": PARTY, "exp": expiry, "permissions": CONSOLE_PERMISSION});
    let token = jsonwebtoken::encode(&Header::default(), &claims, &EncodingKey::from_secret(secret.as_bytes())?)?;
    Ok(format!("http://{host}/console#token={token}"))
}
