//! One task's listener, on a thread of its own.

use std::future::{Ready, ready};
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum_server::Handle;
use axum_server::accept::Accept;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use squall_topology::{Result, Value};
use tokio::net::TcpStream;

use super::gate::{Answer, Gate};
use crate::remote::{Pem, Tls};

const MAX_CONNECTIONS: usize = 4_096;
const MAX_BUFFER_BYTES: usize = 64 << 10;
/// For a request's headers, and so also for an idle connection.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
/// For the last answers to be written.
const GRACE: Duration = Duration::from_secs(2);

/// It stops when it is dropped.
pub struct Server {
    gate: Arc<Gate>,
    handle: Handle<SocketAddr>,
    thread: Option<JoinHandle<io::Result<()>>>,
}

impl Server {
    pub fn start(address: SocketAddr, tls: Option<&(Pem, Pem)>, gate: Arc<Gate>) -> Result<Self> {
        let tls = tls.map(tls_config).transpose()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (listener, handle) = (TcpListener::bind(address)?, Handle::new());
        let server = {
            let _inside = runtime.enter();
            axum_server::from_tcp(listener)?
        };
        let mut server = server.http1_only().handle(handle.clone());
        let mut http = server.http_builder().http1();
        http.header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_BUFFER_BYTES);
        let routes = Router::new()
            .route("/", post(ingest))
            .route("/health", get(health))
            .fallback(async || Answer::Misdirected(StatusCode::NOT_FOUND))
            .method_not_allowed_fallback(async || {
                Answer::Misdirected(StatusCode::METHOD_NOT_ALLOWED)
            });
        let service = routes.with_state(Arc::clone(&gate)).into_make_service();
        let door = Door(handle.clone());
        let serve = move || match tls {
            Some(tls) => runtime
                .block_on(server.acceptor(RustlsAcceptor::new(tls).acceptor(door)).serve(service)),
            None => runtime.block_on(server.acceptor(door).serve(service)),
        };
        let thread = thread::Builder::new().name("http".into()).spawn(serve)?;
        Ok(Self { gate, handle, thread: Some(thread) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.gate.set_open(false);
        self.handle.graceful_shutdown(Some(GRACE));
        _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Closes the connections beyond the limit.
#[derive(Clone)]
struct Door(Handle<SocketAddr>);

impl<S> Accept<TcpStream, S> for Door {
    type Stream = TcpStream;
    type Service = S;
    type Future = Ready<io::Result<(TcpStream, S)>>;

    fn accept(&self, stream: TcpStream, service: S) -> Self::Future {
        ready(match self.0.connection_count() > MAX_CONNECTIONS {
            true => Err(io::Error::other("too many connections")),
            false => stream.set_nodelay(true).map(|()| (stream, service)),
        })
    }
}

fn tls_config((cert, key): &(Pem, Pem)) -> Result<RustlsConfig> {
    let provider = Tls::provider().into();
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(cert.certificates("tls.cert")?, key.key()?)
        .context("`tls.key` does not go with `tls.cert`")?;
    Ok(RustlsConfig::from_config(Arc::new(config)))
}

async fn ingest(State(gate): State<Arc<Gate>>, request: Request) -> Answer {
    let (head, body) = request.into_parts();
    gate.ingest(&head.headers, body).await
}

async fn health(State(gate): State<Arc<Gate>>) -> StatusCode {
    if gate.is_open() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
}

impl IntoResponse for Answer {
    fn into_response(self) -> Response {
        let error = |cause: &str| format!("{{\"error\":{}}}\n", Value::from(cause));
        let (status, json) = match self {
            Self::Acked(records) => (StatusCode::OK, format!("{{\"records\":{records}}}\n")),
            Self::Unreadable(cause) => (StatusCode::BAD_REQUEST, error(&cause)),
            Self::Unauthorized => {
                (StatusCode::UNAUTHORIZED, error("send the token in `Authorization: Bearer TOKEN`"))
            }
            Self::Misdirected(status) => (status, error("to send records, POST to /")),
            Self::Multipart => (
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                error("send the records as the body, not as a form: with curl, use --data-binary"),
            ),
            Self::TooLarge(limit) => (
                StatusCode::PAYLOAD_TOO_LARGE,
                error(&format!("a body may be {limit} bytes: send less, or raise `max_body`")),
            ),
            Self::Busy => {
                (StatusCode::TOO_MANY_REQUESTS, error("the job is behind: send it again"))
            }
            Self::Failed(cause) => (StatusCode::INTERNAL_SERVER_ERROR, error(&cause)),
            Self::Closed => {
                (StatusCode::SERVICE_UNAVAILABLE, error("the job is inactive: send it again"))
            }
            Self::TimedOut => {
                (StatusCode::GATEWAY_TIMEOUT, error("it was not through in time: send it again"))
            }
        };
        let mut response = (status, json).into_response();
        let mut set =
            |name, value| response.headers_mut().insert(name, HeaderValue::from_static(value));
        set(header::CONTENT_TYPE, "application/json");
        match status {
            StatusCode::UNAUTHORIZED => set(header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                set(header::RETRY_AFTER, "1")
            }
            _ => None,
        };
        response
    }
}
