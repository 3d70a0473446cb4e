//! What the connectors to servers share: logins, TLS, reconnecting, batching, lookups and
//! persistent aggregates.

mod batched;
mod cache;
mod courier;
mod link;
mod login;
mod lookup;
mod persistent;
mod stamped;
mod template;
mod waiting;

pub use batched::{Batched, Limits, Outcome, Refused, Sink};
pub use cache::Caching;
pub use link::{Link, Server, TIMEOUT};
pub use login::{Endpoint, Login, Pem, Tls};
pub use lookup::{Answer, Directory, Lookup, Missing};
pub use persistent::{Fold, Held, KeyValueStore, Persistent, Swap};
pub use template::Template;
