//! Buying a certificate with a token, and renewing it.

use std::fmt::Display;
use std::time::Duration;

use squall_protocol::Address;
use squall_protocol::access::{Credentials, Issued, Token};
use squall_protocol::manager::{Purpose, Redeem, Renew};
use squall_transport::{Certificate, Endpoint, Key};
use tokio::time::sleep;

use crate::{Client, Result};

/// The wall clock may jump, as when a host is suspended, so no wait on it is longer than this.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
const SHORTEST_WAIT: Duration = Duration::from_millis(500);

/// Spends one use of `token` on credentials for `key`, and learns the current managers. Redeeming
/// again with the same key is free, so a daemon stores its key first.
pub async fn redeem(
    token: &Token,
    key: &Key,
    purpose: Purpose,
) -> Result<(Credentials, Vec<Address>)> {
    let client = Client::new(Endpoint::anonymous(token.authority)?, token.managers.clone());
    let (secret, public_key) = (token.secret.clone(), key.public());
    let issued = client.call(Redeem { token: token.id, secret, public_key, purpose }).await?;
    Ok((client.adopt(issued, key), client.managers()))
}

impl Client {
    fn adopt(&self, issued: Issued, key: &Key) -> Credentials {
        self.set_managers(issued.managers);
        Credentials {
            authority: issued.authority,
            certificate: issued.certificate,
            key: key.to_der(),
        }
    }

    /// Gets a fresh certificate for the key in `credentials`, and has the endpoint use it.
    pub async fn renew(&self, credentials: &Credentials) -> Result<Credentials> {
        let key = Key::from_der(&credentials.key)?;
        let renewed = self.adopt(self.call(Renew { public_key: key.public() }).await?, &key);
        self.endpoint().set_credentials(&renewed)?;
        self.managers.forget_connections();
        Ok(renewed)
    }

    /// Renews `credentials` whenever they are due, and hands each result to `save`. Failures are
    /// logged and tried again.
    pub async fn keep_renewed<E: Display>(
        &self,
        mut credentials: Credentials,
        mut save: impl FnMut(&Credentials) -> Result<(), E>,
    ) -> ! {
        let mut backoff = SHORTEST_WAIT;
        loop {
            let due_in = (Certificate::read(&credentials.certificate))
                .map_or(Duration::ZERO, |certificate| certificate.renew_in());
            if !due_in.is_zero() {
                backoff = SHORTEST_WAIT;
                sleep(due_in.min(LONGEST_WAIT)).await;
                continue;
            }
            match self.renew(&credentials).await {
                Ok(renewed) => match save(&renewed) {
                    Ok(()) => credentials = renewed,
                    Err(error) => tracing::warn!("cannot save the renewed certificate: {error}"),
                },
                Err(error) => tracing::warn!("cannot renew the certificate: {error}"),
            }
            // Also after a success: to a clock that runs far ahead, every certificate is due.
            sleep(backoff).await;
            backoff = (backoff * 2).min(LONGEST_WAIT);
        }
    }
}
