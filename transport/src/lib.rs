//! QUIC endpoints, identity, framing, typed calls and streams. There is no plaintext mode.
//!
//! An [`Authority`] issues certificates, each naming an [`Identity`](squall_protocol::access::Identity).
//! An [`Endpoint`] dials and accepts [`Connection`]s to holders of such certificates. On a
//! connection, either side can make calls, each on a stream of its own:
//!
//! ```no_run
//! use squall_protocol::manager::{ListNodes, ManagerCall};
//! use squall_transport::{Connection, Result};
//!
//! async fn count_nodes(connection: &Connection) -> Result<usize> {
//!     Ok(connection.call(ListNodes).await?.len())
//! }
//!
//! async fn serve_one(connection: &Connection) -> Result<()> {
//!     let incoming = connection.accept().await?;
//!     let (request, mut sender, _receiver) = incoming.request::<ManagerCall>().await?;
//!     if let ManagerCall::ListNodes(_) = request.call {
//!         sender.reply::<ListNodes>(&Vec::new()).await?;
//!     }
//!     Ok(())
//! }
//! ```

mod authority;
mod beat;
mod connection;
mod endpoint;
mod error;
mod frame;
mod profile;
mod socket;
mod tls;
mod token;

pub use authority::{Authority, Certificate, Key, to_pem};
pub use beat::beat_after;
pub use connection::{Connection, Incoming, Replies, new_request_id};
pub use endpoint::{Admit, Endpoint, bind};
pub use error::{Error, Result};
pub use frame::{PartialFrame, Receiver, Sender};
pub use profile::{Profile, SOCKET_BUFFER_BYTES};
pub use quinn::{self, RecvStream, SendStream};
pub use token::{decode_token, encode_token};
