//! A process's place on the network: it dials peers, and may accept them.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use quinn::crypto::{CryptoError, HmacKey};
use quinn::{EndpointConfig, Runtime, ServerConfig};
use quinn_proto::HashedConnectionIdGenerator;
use rustix::net::sockopt;
use squall_protocol::access::{Credentials, Hidden, Identity};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::beat::BeatRuntime;
use crate::profile::SOCKET_BUFFER_BYTES;
use crate::socket::Socket;
use crate::{Connection, Error, Profile, Result, tls};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Past this many handshakes at once, a peer must first prove that its address is its own.
const BUSY_HANDSHAKES: usize = 256;
const MAX_HANDSHAKES: usize = 4096;

/// Who may connect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admit {
    Certified,
    /// Also peers with no certificate, who come to redeem a token.
    Anyone,
}

/// Binds `HOST:PORT`, for [`Endpoint::listen`].
pub fn bind(address: &str) -> Result<UdpSocket> {
    UdpSocket::bind(address).map_err(|error| {
        let reason = match error.kind() {
            ErrorKind::AddrInUse => {
                "the port is in use; stop what uses it, or choose another".into()
            }
            ErrorKind::AddrNotAvailable => "this host has no such address".into(),
            ErrorKind::InvalidInput => "write HOST:PORT, such as 0.0.0.0:7600".into(),
            _ => error.to_string(),
        };
        Error::Unusable(format!("cannot listen on {address}: {reason}"))
    })
}

/// Cheap to clone. Make and use it inside a tokio runtime.
#[derive(Clone)]
pub struct Endpoint(Arc<Shared>);

struct Shared {
    profile: Profile,
    dialling: Mutex<quinn::ClientConfig>,
    listener: Option<Listener>,
    /// The listener's socket first, then those opened to dial where it cannot reach.
    sockets: Mutex<Vec<(IpAddr, quinn::Endpoint)>>,
}

struct Listener {
    quic: quinn::Endpoint,
    admit: Admit,
    handshakes: tokio::sync::Mutex<JoinSet<Option<Connection>>>,
}

impl Endpoint {
    /// Accepts and dials on a bound socket.
    pub fn listen(
        socket: UdpSocket,
        credentials: &Credentials,
        profile: Profile,
        admit: Admit,
    ) -> Result<Self> {
        Self::listen_as_heir(socket, credentials, &credentials.key, profile, admit)
    }

    /// As [`Self::listen`]. It can tell the peers of any earlier process that had this address and
    /// this `heirloom` that their connections are gone, so they need not wait for a timeout.
    pub fn listen_as_heir(
        socket: UdpSocket,
        credentials: &Credentials,
        heirloom: &Hidden,
        profile: Profile,
        admit: Admit,
    ) -> Result<Self> {
        let address = socket.local_addr().map_err(Error::unusable("cannot use the socket"))?;
        let mut config = profile.endpoint();
        ResetKey::derive(heirloom, address).install(&mut config);
        let quic = open(socket, config, Some(tls::server(credentials, profile, admit)?))?;
        Ok(Self(Arc::new(Shared {
            profile,
            dialling: Mutex::new(dialling(credentials, profile)?),
            sockets: Mutex::new(vec![(address.ip(), quic.clone())]),
            listener: Some(Listener { quic, admit, handshakes: Default::default() }),
        })))
    }

    /// Only dials.
    pub fn client(credentials: &Credentials) -> Result<Self> {
        dialling(credentials, Profile::Control).map(Self::dial_only)
    }

    /// Only dials, shows no certificate, and trusts the CA with this hash, as a token gives it.
    pub fn anonymous(authority: [u8; 32]) -> Result<Self> {
        tls::client(authority, None, Profile::Control).map(Self::dial_only)
    }

    fn dial_only(config: quinn::ClientConfig) -> Self {
        Self(Arc::new(Shared {
            profile: Profile::Control,
            dialling: Mutex::new(config),
            listener: None,
            sockets: Mutex::default(),
        }))
    }

    /// Applies to later handshakes. Open connections go on.
    pub fn set_credentials(&self, credentials: &Credentials) -> Result<()> {
        if let Some(Listener { quic, admit, .. }) = &self.0.listener {
            quic.set_server_config(Some(tls::server(credentials, self.0.profile, *admit)?));
        }
        *self.0.dialling.lock() = dialling(credentials, self.0.profile)?;
        Ok(())
    }

    /// Dials `HOST:PORT`, and requires an identity there that is `expected`. Of a name's several
    /// addresses, the first to answer wins.
    ///
    /// TLS lets the dialler finish first, so if the peer refuses our certificate, it is the first
    /// use of the connection that fails.
    pub async fn connect(
        &self,
        address: &str,
        expected: impl FnOnce(&Identity) -> bool,
    ) -> Result<Connection> {
        let unresolved = |reason: &str| Error::Lost(format!("cannot resolve {address}: {reason}"));
        let targets = tokio::net::lookup_host(address).await;
        let mut dials = JoinSet::new();
        for target in targets.map_err(|error| unresolved(&error.to_string()))? {
            dials.spawn(self.clone().dial(target));
        }
        let mut failure = unresolved("it has no address");
        while let Some(Ok(dialled)) = dials.join_next().await {
            match dialled {
                Ok(connection) => {
                    if connection.peer().is_some_and(expected) {
                        return Ok(connection);
                    }
                    return Err(Error::Untrusted(format!(
                        "{address} is another member of this cluster than the one expected there"
                    )));
                }
                Err(error @ Error::Lost(_)) => failure = error,
                Err(error) => return Err(error),
            }
        }
        Err(failure)
    }

    async fn dial(self, target: SocketAddr) -> Result<Connection> {
        let unreachable = |error: &dyn std::error::Error| Error::Lost(format!("{target}: {error}"));
        let config = self.0.dialling.lock().clone();
        let socket = self.socket_for(target.ip()).map_err(|error| unreachable(&error))?;
        let connecting = socket.connect_with(config, target, "squall");
        Connection::new(connecting.map_err(|error| unreachable(&error))?.await?)
    }

    /// A process that talks only to its own host never opens a port to the network.
    fn socket_for(&self, target: IpAddr) -> Result<quinn::Endpoint> {
        let reaches = |ours: IpAddr| {
            ours.is_ipv4() == target.is_ipv4()
                && (ours.is_unspecified() || ours.is_loopback() == target.is_loopback())
        };
        let mut sockets = self.0.sockets.lock();
        if let Some((_, quic)) = sockets.iter().find(|(ours, _)| reaches(*ours)) {
            return Ok(quic.clone());
        }
        let ours: IpAddr = match (target.is_ipv4(), target.is_loopback()) {
            (true, true) => Ipv4Addr::LOCALHOST.into(),
            (true, false) => Ipv4Addr::UNSPECIFIED.into(),
            (false, true) => Ipv6Addr::LOCALHOST.into(),
            (false, false) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let socket = UdpSocket::bind((ours, 0)).map_err(Error::unusable("cannot open a socket"))?;
        let quic = open(socket, self.0.profile.endpoint(), None)?;
        sockets.push((ours, quic.clone()));
        Ok(quic)
    }

    /// The next peer to complete a handshake, or `None` once closed. Handshakes run side by side,
    /// and those that fail are passed over. Cancel-safe.
    pub async fn accept(&self) -> Option<Connection> {
        let listener = self.0.listener.as_ref()?;
        let mut handshakes = listener.handshakes.lock().await;
        loop {
            tokio::select! {
                Some(done) = handshakes.join_next() => {
                    if let Ok(Some(connection)) = done {
                        return Some(connection);
                    }
                }
                incoming = listener.quic.accept(), if handshakes.len() < MAX_HANDSHAKES => {
                    let incoming = incoming?;
                    if handshakes.len() < BUSY_HANDSHAKES || incoming.remote_address_validated() {
                        handshakes.spawn(handshake(incoming));
                    } else {
                        incoming.retry().ok();
                    }
                }
            }
        }
    }

    /// Ends every connection, and lets the peers be told without waiting for their answer.
    pub async fn close(&self) {
        for (_, quic) in self.0.sockets.lock().iter() {
            quic.close(0u32.into(), b"the process is stopping");
        }
        tokio::task::yield_now().await;
    }
}

fn dialling(credentials: &Credentials, profile: Profile) -> Result<quinn::ClientConfig> {
    tls::client(blake3::hash(&credentials.authority).into(), Some(credentials), profile)
}

fn open(
    socket: UdpSocket,
    config: EndpointConfig,
    server: Option<ServerConfig>,
) -> Result<quinn::Endpoint> {
    sockopt::set_socket_recv_buffer_size(&socket, SOCKET_BUFFER_BYTES)
        .and_then(|()| sockopt::set_socket_send_buffer_size(&socket, SOCKET_BUFFER_BYTES))
        .map_err(Error::unusable("cannot size the socket's buffers"))?;
    let max_packet_bytes = config.get_max_udp_payload_size() as usize;
    let opened = BeatRuntime.wrap_udp_socket(socket).and_then(|plain| {
        let socket = Arc::new(Socket { plain, max_packet_bytes });
        quinn::Endpoint::new_with_abstract_socket(config, server, socket, Arc::new(BeatRuntime))
    });
    opened.map_err(Error::unusable("cannot use the socket"))
}

async fn handshake(incoming: quinn::Incoming) -> Option<Connection> {
    let from = incoming.remote_address();
    let quic = timeout(HANDSHAKE_TIMEOUT, incoming).await.ok()?;
    (quic.map_err(Error::from).and_then(Connection::new))
        .inspect_err(|error| tracing::debug!(%from, %error, "a handshake failed"))
        .ok()
}

/// Signs QUIC's stateless resets. A process that restarts with the same key on the same address
/// derives the same one, so its old peers hear at their next packet that they must dial again.
struct ResetKey([u8; 32]);

impl ResetKey {
    fn derive(secret: &Hidden, address: SocketAddr) -> Self {
        let material = [&secret.0, address.to_string().as_bytes()].concat();
        Self(blake3::derive_key("squall stateless reset 1", &material))
    }

    fn install(self, config: &mut EndpointConfig) {
        // quinn answers only for connection ids that it could have made, so those are keyed too.
        let hash = blake3::keyed_hash(&self.0, b"ids");
        let ids = u64::from_le_bytes(*hash.as_bytes().first_chunk().expect("a hash has 32 bytes"));
        config.cid_generator(move || Box::new(HashedConnectionIdGenerator::from_key(ids)));
        config.reset_key(Arc::new(self));
    }
}

impl HmacKey for ResetKey {
    fn sign(&self, data: &[u8], signature: &mut [u8]) {
        signature.copy_from_slice(blake3::keyed_hash(&self.0, data).as_bytes());
    }

    fn signature_len(&self) -> usize {
        blake3::OUT_LEN
    }

    fn verify(&self, data: &[u8], signature: &[u8]) -> Result<(), CryptoError> {
        (blake3::keyed_hash(&self.0, data) == *signature).then_some(()).ok_or(CryptoError)
    }
}
