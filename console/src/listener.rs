//! Accepting connections, with TLS and within bounds.

use std::future::{Ready, ready};
use std::io;
use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::middleware::AddExtension;
use axum::{Extension, Router};
use axum_server::Handle;
use axum_server::accept::Accept;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use rustix::net::sockopt::set_socket_keepalive;
use rustix::process::{Resource, getrlimit};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use squall_protocol::access::Credentials;
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tower_layer::Layer;

const MAX_CONNECTIONS: u64 = 4096;
const MAX_HEAD_BYTES: usize = 128 << 10;
/// For a request's head, and so for an idle connection too.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);

/// A certificate chain and its key.
pub struct Tls(RustlsConfig);

impl Tls {
    pub fn from_files(chain: &Path, key: &Path) -> Result<Self> {
        let unreadable = |what, file: &Path| format!("cannot read {what} in PEM from {file:?}");
        let certificates = CertificateDer::pem_file_iter(chain)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .with_context(|| unreadable("certificates", chain))?;
        ensure!(!certificates.is_empty(), unreadable("certificates", chain));
        let secret = PrivateKeyDer::from_pem_file(key).with_context(|| unreadable("a key", key))?;
        Self::new(certificates, secret)
            .with_context(|| format!("cannot use the certificate {chain:?} with the key {key:?}"))
    }

    pub fn from_credentials(credentials: Credentials) -> Result<Self> {
        let key = PrivateKeyDer::Pkcs8(credentials.key.0.into());
        Self::new(vec![credentials.certificate.into()], key)
    }

    fn new(chain: Vec<CertificateDer<'static>>, key: PrivateKeyDer<'static>) -> Result<Self> {
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange")]
        let provider = rustls::crypto::ring::default_provider();
        let config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?;
        Ok(Self(RustlsConfig::from_config(config.into())))
    }
}

/// Dropping the future closes every connection.
pub fn serve(
    listener: TcpListener,
    tls: Option<Tls>,
    router: Router,
) -> Result<impl Future<Output = ()>> {
    let is_private = tls.is_some() || listener.local_addr()?.ip().is_loopback();
    ensure!(is_private, "plain HTTP is served on loopback only");
    let closer = Closer(Handle::new());
    let mut server = axum_server::from_tcp(listener)?
        .handle(closer.0.clone())
        .http1_only()
        .first_request_timeout(HEAD_TIMEOUT);
    server.http_builder().http1().header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    // The manager beside us must never run out of descriptors.
    let spare = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 2;
    let door = Door(Arc::new(Semaphore::new(spare.min(MAX_CONNECTIONS) as usize)));
    Ok(async move {
        let (_closer, service) = (closer, router.into_make_service());
        let served = match tls {
            Some(Tls(config)) => {
                server.acceptor(RustlsAcceptor::new(config).acceptor(door)).serve(service).await
            }
            None => server.acceptor(door).serve(service).await,
        };
        if let Err(error) = served {
            tracing::error!("HTTP is no longer served: {error}");
        }
    })
}

struct Closer(Handle<std::net::SocketAddr>);

impl Drop for Closer {
    fn drop(&mut self) {
        self.0.shutdown();
    }
}

/// Closes the connections for which it has no place.
#[derive(Clone)]
struct Door(Arc<Semaphore>);

impl<S> Accept<TcpStream, S> for Door {
    type Stream = TcpStream;
    type Service = AddExtension<S, Arc<OwnedSemaphorePermit>>;
    type Future = Ready<io::Result<(Self::Stream, Self::Service)>>;

    fn accept(&self, stream: TcpStream, service: S) -> Self::Future {
        let place = self.0.clone().try_acquire_owned().map_err(io::Error::other);
        ready(place.and_then(|place| {
            stream.set_nodelay(true)?;
            set_socket_keepalive(&stream, true)?;
            Ok((stream, Extension(Arc::new(place)).layer(service)))
        }))
    }
}
