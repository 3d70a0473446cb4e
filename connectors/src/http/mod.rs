//! Takes records by HTTP, and answers each request once the topology has dealt with it.

mod gate;
mod server;
mod upload;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use foldhash::HashMap;
use squall_topology::{Failure, Next, Result, Spout, SpoutOutput, Streams, TaskContext};

use self::gate::{Answer, Gate, Request};
use self::server::Server;
use crate::records::{Encoding, Format, Reading, Scratch};
use crate::remote::Pem;
use crate::{OnFailure, Retries};

/// The most that [`HttpSpout::max_body`] may be.
pub const BODY_BYTES_CEILING: usize = 256 << 20;

/// Emits the records in the body of each `POST /`, and answers 200 once all of them are acked.
///
/// A client must send `Authorization: Bearer TOKEN`. After any other answer, or none, it is the
/// client that tries again, so records arrive at least once. Task `n` listens on the port plus `n`.
///
/// ```
/// use squall_connectors::file::Format;
/// use squall_connectors::http::HttpSpout;
///
/// // `Topology::secret("TOKEN", "ingest")` sets the variable.
/// let token = std::env::var("TOKEN").unwrap_or_default();
/// let spout = HttpSpout::new(([127, 0, 0, 1], 8080), token).format(Format::json_lines(["id"]));
/// ```
pub struct HttpSpout {
    settings: Settings,
    retries: Retries,
    scratch: Scratch,
    component: Arc<str>,
    /// By number. A message's id is that of its request, above its place there.
    requests: HashMap<u32, Taken>,
    /// The request whose records are being emitted, or the last that was.
    at_hand: u32,
    gate: Option<Arc<Gate>>,
    /// Last, so that the requests are answered before it stops.
    server: Option<Server>,
}

#[derive(Clone)]
struct Settings {
    listen: SocketAddr,
    token: String,
    tls: Option<(Pem, Pem)>,
    plaintext: bool,
    reading: Reading,
    on_failure: OnFailure,
    max_body: usize,
    max_requests: usize,
    timeout: Duration,
}

struct Taken {
    request: Request,
    /// The places of the records still to be emitted.
    unsent: std::ops::Range<u32>,
    /// Those, and the ones in flight.
    open: u32,
}

impl HttpSpout {
    pub fn new(listen: impl Into<SocketAddr>, token: impl Into<String>) -> Self {
        Self::with(Settings {
            listen: listen.into(),
            // A secret that was set from a file ends with a newline.
            token: token.into().trim().to_owned(),
            tls: None,
            plaintext: false,
            reading: Reading::default(),
            on_failure: OnFailure::default(),
            max_body: 1 << 20,
            max_requests: 1_024,
            timeout: Duration::from_secs(60),
        })
    }

    fn with(settings: Settings) -> Self {
        let (retries, scratch, component, requests, at_hand, gate, server) = Default::default();
        Self { settings, retries, scratch, component, requests, at_hand, gate, server }
    }

    /// Serves HTTPS, with this certificate chain and its key.
    pub fn tls(mut self, cert: Pem, key: Pem) -> Self {
        self.settings.tls = Some((cert, key));
        self
    }

    /// Lets it listen beyond loopback without TLS, as behind a proxy on a private network.
    pub fn plaintext(mut self) -> Self {
        self.settings.plaintext = true;
        self
    }

    pub fn format(mut self, format: Format) -> Self {
        self.settings.reading.format = format;
        self
    }

    /// Of the bodies that have no byte order mark. Default: UTF-8.
    pub fn encoding(mut self, encoding: Encoding) -> Self {
        self.settings.reading.encoding = Some(encoding);
        self
    }

    /// By default a failure is the client's to retry. Under another policy the spout retries, while
    /// the client waits.
    pub fn on_failure(mut self, policy: OnFailure) -> Self {
        self.settings.on_failure = policy;
        self
    }

    /// A larger body, before or after gzip, gets 413. Default: 1 MiB.
    pub fn max_body(mut self, bytes: usize) -> Self {
        self.settings.max_body = bytes;
        self
    }

    /// With this many unanswered, a task gives further ones 429. Default: 1,024.
    pub fn max_requests(mut self, requests: usize) -> Self {
        self.settings.max_requests = requests;
        self
    }

    /// A request that is not through by then gets 504. Default: a minute.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// Emits the next record of the request at hand. Returns whether it had one.
    #[inline]
    fn emit_next(&mut self, out: &mut SpoutOutput) -> Result<bool> {
        let Some(taken) = self.requests.get_mut(&self.at_hand) else { return Ok(false) };
        let Some(place) = taken.unsent.next() else { return Ok(false) };
        let (id, upload) =
            (u64::from(self.at_hand) << 32 | u64::from(place), &taken.request.upload);
        match upload.flaw(place) {
            None => upload.emit(id, place, &mut self.scratch, out),
            Some(cause) => {
                let failure = Failure { component: self.component.clone(), cause: cause.into() };
                self.retries.give_up(id, failure)?;
            }
        }
        Ok(true)
    }

    /// Notes that a record is through, and answers its request after the last.
    #[inline]
    fn settle(&mut self, number: u32, records: u32) {
        let Some(taken) = self.requests.get_mut(&number) else { return };
        taken.open -= records;
        if taken.open == 0 {
            let records = taken.request.upload.len();
            taken.request.answer(Answer::Acked(records));
            self.requests.remove(&number);
        }
    }
}

fn number_and_place(id: u64) -> (u32, u32) {
    ((id >> 32) as u32, id as u32)
}

/// A copy has no server yet.
impl Clone for HttpSpout {
    fn clone(&self) -> Self {
        Self::with(self.settings.clone())
    }
}

impl Spout for HttpSpout {
    fn declare(&self, streams: &mut Streams) -> Result<()> {
        let Settings { listen, tls, plaintext, max_body, max_requests, .. } = &self.settings;
        ensure!(
            listen.ip().is_loopback() || tls.is_some() || *plaintext,
            "the token would cross the network in the clear: give `tls`, or set `plaintext` behind \
             a proxy"
        );
        let last_port = u32::from(listen.port()) + streams.parallelism().saturating_sub(1);
        let has_ports = listen.port() > 0 && last_port <= u16::MAX.into();
        ensure!(has_ports, "each task needs a port from 1 to 65535, counting up from `listen`");
        ensure!((1..=BODY_BYTES_CEILING).contains(max_body), "`max_body` is 1B to 256MiB");
        ensure!((1..=1 << 20).contains(max_requests), "`max_requests` is 1 to 1048576");
        self.settings.reading.format.declare(streams, self.settings.on_failure)
    }

    fn open(&mut self, context: &TaskContext) -> Result<()> {
        ensure!(!self.settings.token.is_empty(), "the token is empty");
        self.settings.reading.fit(context);
        self.retries = Retries::new(self.settings.on_failure);
        self.component = context.component().name.as_str().into();
        let mut address = self.settings.listen;
        address.set_port(address.port() + context.index() as u16);
        let gate = Arc::new(Gate::new(&self.settings, context));
        let server = Server::start(address, self.settings.tls.as_ref(), Arc::clone(&gate));
        let server = server.with_context(|| format!("cannot listen on {address}"));
        self.server = Some(server.inspect_err(|error| context.set_trouble(error))?);
        self.gate = Some(gate);
        context.clear_trouble();
        let scheme = if self.settings.tls.is_some() { "https" } else { "http" };
        context.log(format_args!("listening on {scheme}://{address}"));
        Ok(())
    }

    fn next(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        if let Some(retry) = self.retries.due(out.now())? {
            let (number, place) = number_and_place(retry.id);
            let upload = &self.requests[&number].request.upload;
            upload.emit_again(retry, place, &mut self.scratch, out)?;
            return Ok(Next::More);
        }
        if self.retries.is_full() {
            return Ok(Next::Idle);
        }
        if self.emit_next(out)? {
            return Ok(Next::More);
        }
        let Some(request) = self.gate.as_ref().and_then(|gate| gate.take()) else {
            return Ok(self.retries.pause(Next::Waiting, out.now()));
        };
        while self.requests.contains_key(&self.at_hand) {
            self.at_hand = self.at_hand.wrapping_add(1);
        }
        let records = request.upload.len();
        self.requests.insert(self.at_hand, Taken { request, unsent: 0..records, open: records });
        self.emit_next(out).map(|_| Next::More)
    }

    #[inline]
    fn ack(&mut self, id: u64) {
        self.retries.ack(id);
        self.settle(number_and_place(id).0, 1);
    }

    fn fail(&mut self, id: u64, failure: &Failure) {
        if self.settings.on_failure != OnFailure::Retry {
            return self.retries.fail(id, failure);
        }
        let (number, place) = number_and_place(id);
        let Some(taken) = self.requests.get_mut(&number) else { return };
        taken.request.answer(Answer::Failed(format!("record {} failed in {failure}", place + 1)));
        let withheld = std::mem::take(&mut taken.unsent).len() as u32;
        self.settle(number, 1 + withheld);
    }

    fn activate(&mut self) {
        self.gate.iter().for_each(|gate| gate.set_open(true));
    }

    fn deactivate(&mut self) {
        self.gate.iter().for_each(|gate| gate.set_open(false));
    }
}
