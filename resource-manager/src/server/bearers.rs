//! Calls that a manager passes on for the holder of an HTTP token.

use std::time::Duration;

use squall_protocol::Refusal;
use squall_protocol::access::{Hidden, Identity};
use squall_protocol::manager::{Bearer, ManagerCall};
use squall_protocol::{TokenId, UnixMillis};
use squall_transport::Connection;
use tokio::time::timeout;

use super::Server;
use super::authorize::authorize;
use crate::leader::Topic;
use crate::replica::now;

/// The wall clock may jump, so no wait on it is longer than this.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// A token that was good when its call arrived.
pub struct Borne {
    pub identity: Identity,
    token: TokenId,
    secret: Hidden,
    expires: UnixMillis,
}

impl Server {
    /// The call to authorise, and the token to judge it by if it came with one.
    pub(super) async fn unwrap_bearer(
        &self,
        connection: &Connection,
        call: ManagerCall,
    ) -> Result<(ManagerCall, Option<Borne>), Refusal> {
        if let ManagerCall::Bearer(_) = call {
            authorize(&self.replica.read().state, connection.peer(), &call)?;
        }
        let ManagerCall::Bearer(Bearer { token, secret, call }) = call else {
            return Ok((call, None));
        };
        let found = {
            let state = &self.replica.read().state;
            let identity = state.bearer(token, &secret.0, now().unix);
            identity.map(|identity| (identity, state.tokens[&token].expires))
        };
        if found.is_err() {
            // A leader that has been replaced would call a new token unknown.
            self.confirm_leadership().await?;
        }
        let (identity, expires) = found?;
        let call = postcard::from_bytes(&call.0)
            .map_err(|error| Refusal::Invalid(format!("the call is garbled: {error}")))?;
        Ok((call, Some(Borne { identity, token, secret, expires })))
    }

    /// Ends streams that were authorised once and would otherwise go on.
    pub(super) async fn token_lapses(&self, borne: Option<Borne>) -> Refusal {
        let Some(Borne { identity: Identity::Member { credential, .. }, token, secret, expires }) =
            borne
        else {
            return std::future::pending().await;
        };
        let mut revocation = self.replica.subscribe(Topic::Credential(credential));
        loop {
            let at = now().unix;
            if let Err(refusal) = self.replica.read().state.bearer(token, &secret.0, at) {
                return refusal;
            }
            let left = Duration::from_millis(expires.saturating_sub(at));
            timeout(left.min(LONGEST_WAIT), revocation.woken()).await.ok();
        }
    }
}
