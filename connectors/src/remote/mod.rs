//! What the connectors to servers share: logins, TLS, reconnecting and batching.

mod batched;
mod link;
mod login;

pub use batched::{Batched, Limits, Outcome, Sink};
pub use link::{Link, Server, TIMEOUT};
pub use login::{Endpoint, Login, Pem, Tls};
