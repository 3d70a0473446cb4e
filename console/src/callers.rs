//! A client for each token in use. A connection carries only so many calls at once, so each token
//! has its own, and none is kept open while nobody calls.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use squall_client::Client;
use squall_protocol::manager::WhoAmI;
use squall_protocol::{Refusal, TokenId};
use squall_transport::decode_token;
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::failure::Result;

/// A connection is closed after one to two of these without a request.
const IDLE: Duration = Duration::from_secs(10);

pub struct Callers {
    lines: Mutex<Lines>,
    opened: Notify,
    /// The hash of a personal console's key, which is then the only token.
    key: Option<blake3::Hash>,
}

struct Lines {
    /// For tokens that have yet to prove good.
    shared: Line,
    /// With the token's secret, as a hash that compares in constant time.
    by_token: HashMap<TokenId, (blake3::Hash, Line)>,
}

struct Line {
    client: Client,
    is_used: bool,
}

impl Line {
    /// Connects when first called.
    fn beside(other: &Client) -> Self {
        Self { client: Client::new(other.endpoint().clone(), other.managers()), is_used: false }
    }

    fn take(&mut self) -> Client {
        self.is_used = true;
        self.client.clone()
    }
}

impl Callers {
    pub fn new(client: Client, key: Option<&str>) -> Self {
        let lines = Lines { shared: Line::beside(&client), by_token: HashMap::new() };
        let key = key.map(|key| blake3::hash(key.as_bytes()));
        Self { lines: Mutex::new(lines), opened: Notify::new(), key }
    }

    /// Has the console's own rights.
    pub fn own(&self) -> Client {
        let client = self.lines.lock().shared.take();
        self.opened.notify_one();
        client
    }

    /// The token has been good. The leader judges it again with each call.
    pub async fn client_of(&self, token: &str) -> Result<Client> {
        if let Some(key) = self.key {
            let text = "this is not the key of this `squall ui`: open the link that it printed";
            let is_right = blake3::hash(token.as_bytes()) == key;
            return is_right.then(|| self.own()).ok_or(Refusal::BadToken(text.to_owned()).into());
        }
        let token = decode_token(token).map_err(|error| Refusal::BadToken(error.to_string()))?;
        let (id, secret) = (token.id, blake3::hash(&token.secret.0));
        if let Some((known, line)) = self.lines.lock().by_token.get_mut(&id)
            && *known == secret
        {
            return Ok(line.take());
        }
        let shared = self.own().bearing(token.clone());
        shared.call(WhoAmI).await?;
        let line = Line { client: Line::beside(&shared).client.bearing(token), is_used: true };
        let client = self.lines.lock().by_token.entry(id).or_insert((secret, line)).1.take();
        self.opened.notify_one();
        Ok(client)
    }

    /// Requests under way keep their connections.
    pub async fn hang_up_when_idle(&self) {
        loop {
            self.opened.notified().await;
            let mut is_open = true;
            while is_open {
                sleep(IDLE).await;
                let Lines { shared, by_token } = &mut *self.lines.lock();
                by_token.retain(|_, (_, line)| std::mem::take(&mut line.is_used));
                let is_used = std::mem::take(&mut shared.is_used);
                if !is_used {
                    *shared = Line::beside(&shared.client);
                }
                is_open = is_used || !by_token.is_empty();
            }
        }
    }
}
