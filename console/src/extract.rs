//! The parts of a request. Whatever is wrong with one is told as a [`Failure`].

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{self, FromRequest, FromRequestParts, Request};
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use futures::StreamExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use squall_client::Client;
use squall_protocol::job::JobRef;
use squall_protocol::limits::MAX_SPEC_BYTES;
use squall_protocol::units::{format_size, parse_duration};
use squall_protocol::{Refusal, TenantName};
use tokio::time::timeout;
use utoipa::IntoParams;

use crate::Shared;
use crate::failure::{Failure, Result};

/// How long a body may pause.
const BODY_PATIENCE: Duration = Duration::from_secs(30);

/// A client with the rights of the request's token.
pub struct Caller(pub Client);

impl FromRequestParts<Arc<Shared>> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Result<Self> {
        let header = parts.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        match header.and_then(|header| header.split_once(' ')) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
                shared.callers.client_of(token).await.map(Self)
            }
            _ => {
                let text = "send `Authorization: Bearer TOKEN`, with a token from \
                            `squall token create --for http`";
                Err(Refusal::BadToken(text.to_owned()).into())
            }
        }
    }
}

macro_rules! told_as_failure {
    ($($name:ident),*) => {$(
        pub struct $name<T>(pub T);

        impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for $name<T> {
            type Rejection = Failure;

            async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
                match extract::$name::from_request_parts(parts, state).await {
                    Ok(extract::$name(value)) => Ok(Self(value)),
                    Err(rejection) => Err(Failure::invalid(rejection.body_text())),
                }
            }
        }
    )*};
}
told_as_failure!(Path, Query);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Scope {
    /// By default the token's own. For a token of all tenants it is `default`, or in a list all.
    #[param(value_type = Option<String>)]
    pub tenant: Option<TenantName>,
}

/// The job that the path and the [`Scope`] name.
pub struct Named(pub JobRef);

impl<S: Send + Sync> FromRequestParts<S> for Named {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let Path(name) = Path::from_request_parts(parts, state).await?;
        let Query(Scope { tenant }) = Query::from_request_parts(parts, state).await?;
        Ok(Self(JobRef { tenant, name }))
    }
}

/// A JSON body, whatever its content type. No body is an empty object.
pub struct Input<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Input<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let bytes = whole(request.into_body(), MAX_SPEC_BYTES).await?;
        serde_json::from_slice(if bytes.is_empty() { b"{}" } else { &bytes }).map(Self).map_err(
            |error| {
                let wanted =
                    if error.is_data() { "as /api/openapi.json describes" } else { "JSON" };
                Failure::invalid(format_args!(
                    "cannot use the body, which must be {wanted}: {error}"
                ))
            },
        )
    }
}

/// A duration as people write it, such as `30s`.
#[derive(Clone, Copy)]
pub struct Written(pub Duration);

impl<'de> Deserialize<'de> for Written {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        parse_duration(&String::deserialize(from)?).map(Self).map_err(serde::de::Error::custom)
    }
}

/// Reads a body piece by piece, up to a limit.
pub struct Pieces {
    stream: axum::body::BodyDataStream,
    limit: u64,
    read: u64,
}

impl Pieces {
    pub fn new(body: Body, limit: u64) -> Self {
        Self { stream: body.into_data_stream(), limit, read: 0 }
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        let piece = timeout(BODY_PATIENCE, self.stream.next()).await;
        let piece = piece.map_err(|_| Failure::invalid("the body did not arrive in time"))?;
        let piece = piece.transpose().map_err(Failure::invalid)?;
        self.read += piece.as_ref().map_or(0, |piece| piece.len() as u64);
        if self.read > self.limit {
            let limit = format_size(self.limit);
            return Err(Failure::too_large(format_args!("the body may be at most {limit}")));
        }
        Ok(piece)
    }
}

pub async fn whole(body: Body, limit: usize) -> Result<Vec<u8>> {
    let (mut pieces, mut bytes) = (Pieces::new(body, limit as u64), Vec::new());
    while let Some(piece) = pieces.next().await? {
        bytes.extend(piece);
    }
    Ok(bytes)
}
