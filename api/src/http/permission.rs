//! The extractor that protects a route. Put it first, so that a stranger learns nothing else.

use std::marker::PhantomData;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};

use super::Api;
use super::problem::Problem;
use crate::access::{Claims, Refusal};

pub trait Permission {
    /// As the `permissions` claim has it.
    const NAME: &str;
}

pub struct Granted<P> {
    pub claims: Arc<Claims>,
    permission: PhantomData<fn() -> P>,
}

impl<P: Permission> FromRequestParts<Arc<Api>> for Granted<P> {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, api: &Arc<Api>) -> Result<Self, Problem> {
        let unauthorized = |detail: &str| Problem::new(StatusCode::UNAUTHORIZED, detail);
        let access = api.access.as_ref();
        let access = access.ok_or_else(|| unauthorized("This server has no key to check tokens with."))?;
        let token = bearer_token(request);
        let token = token.ok_or_else(|| unauthorized("This route needs the header `Authorization: Bearer <JWT>`."))?;
        let claims = access.verify(token).await.map_err(|refusal| match refusal {
            Refusal::BadToken(fault) => unauthorized(&format!("The token {fault}.")),
            Refusal::KeysUnavailable => Problem::unavailable("The issuer's keys cannot be read to check the token."),
        })?;
        if !claims.permits(P::NAME) {
            return Err(Problem::new(StatusCode::FORBIDDEN, format!("The token lacks the permission {}.", P::NAME)));
        }
        Ok(Self { claims, permission: PhantomData })
    }
}

fn bearer_token(request: &Parts) -> Option<&str> {
    let (scheme, token) = request.headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
