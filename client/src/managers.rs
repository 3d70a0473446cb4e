//! The managers that a client knows of, its connections to them, and its best guess at the leader.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::{BoxFuture, Shared};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use squall_protocol::Address;
use squall_protocol::access::{Identity, Role};
use squall_protocol::cluster::WatchManagers;
use squall_protocol::manager::DescribeCluster;
use squall_transport::{Connection, Endpoint, Error, Result, beat_after};
use tokio::time::{sleep, sleep_until, timeout};

/// The head start of each guess over the next: enough for a healthy handshake on a local network.
const STAGGER: Duration = Duration::from_millis(10);
/// QUIC's retransmissions back off, so a fresh dial finds a manager that has come back sooner.
const DIAL_TIMEOUT: Duration = Duration::from_secs(3);
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
/// How often to look for a new leader while the old one is silent.
pub(crate) const PROBE_INTERVAL: Duration = Duration::from_millis(50);

/// A connection that has said nothing for this long is looked at only after each keep-alive.
const QUIET_AFTER: Duration = Duration::from_secs(3);
/// By then a keep-alive has been answered, or sent again.
const ECHO_TIME: Duration = Duration::from_millis(150);

/// Callers share one dial, and it outlasts a caller who gives up on it.
type Dial = Shared<BoxFuture<'static, Result<Connection>>>;

#[derive(Clone)]
pub(crate) struct Managers {
    pub endpoint: Endpoint,
    known: Arc<Mutex<Known>>,
}

#[derive(Default)]
struct Known {
    /// The likeliest leader first.
    addresses: Vec<Address>,
    dials: HashMap<Address, Dial>,
}

impl Managers {
    pub fn new(endpoint: Endpoint, addresses: Vec<Address>) -> Self {
        Self { endpoint, known: Arc::new(Mutex::new(Known { addresses, ..Known::default() })) }
    }

    pub fn addresses(&self) -> Vec<Address> {
        self.known.lock().addresses.clone()
    }

    /// Keeps the order of those already known.
    pub fn replace(&self, mut current: Vec<Address>) {
        let known = &mut self.known.lock().addresses;
        if !current.is_empty() {
            current
                .sort_by_key(|new| known.iter().position(|old| old == new).unwrap_or(usize::MAX));
            *known = current;
        }
    }

    pub fn try_first(&self, address: &Address) {
        let known = &mut self.known.lock().addresses;
        known.retain(|other| other != address);
        known.insert(0, address.clone());
    }

    pub fn try_last(&self, address: &Address) {
        self.known.lock().addresses.sort_by_key(|other| other == address);
    }

    /// This one has served a call, so connections to the others need not be kept alive.
    pub fn settle_on(&self, address: &Address) {
        self.try_first(address);
        self.known.lock().dials.retain(|other, _| other == address);
    }

    /// Later calls dial afresh. Those under way keep their connections.
    pub fn forget_connections(&self) {
        self.known.lock().dials.clear();
    }

    fn dial(&self, address: &Address) -> Dial {
        let dials = &mut self.known.lock().dials;
        let usable = |dial: &&Dial| match dial.peek() {
            Some(dialled) => dialled.as_ref().is_ok_and(|connection| !connection.is_closed()),
            None => true,
        };
        if let Some(dial) = dials.get(address).filter(usable) {
            return dial.clone();
        }
        let dial = dial(self.endpoint.clone(), address.clone()).boxed().shared();
        dials.insert(address.clone(), dial.clone());
        dial
    }

    /// The first manager to answer. The error is `Lost` if any of them might answer later.
    pub async fn connect(&self) -> Result<(Address, Connection)> {
        let mut dials: FuturesUnordered<_> = (self.addresses().into_iter().zip(0..))
            .map(async |(address, rank)| {
                if rank > 0 {
                    sleep(STAGGER * rank).await;
                }
                self.dial(&address).await.map(|connection| (address, connection))
            })
            .collect();
        let mut failure = None;
        while let Some(dialled) = dials.next().await {
            match dialled {
                Ok(found) => return Ok(found),
                Err(_) if matches!(failure, Some(Error::Lost(_))) => {}
                Err(error) => failure = Some(error),
            }
        }
        Err(failure.unwrap_or_else(|| Error::Unusable("no manager's address is known".into())))
    }

    /// Takes each new list from the leader, until the connection closes. A process that is done
    /// within `delay` is spared the call.
    pub async fn follow(&self, connection: &Connection, delay: Duration) {
        while timeout(delay, connection.closed()).await.is_err() {
            let Ok((_, mut lists)) = connection.open(WatchManagers).await else { continue };
            while let Ok(current) = lists.expect().await {
                self.replace(current);
            }
        }
    }

    /// Closes `connection` and resolves, once its manager has fallen silent and another leads.
    /// That is seconds before it would time out. Silence is looked for once in each `period`.
    pub async fn superseded(&self, address: &Address, connection: &Connection, period: Duration) {
        let counts = || {
            let stats = connection.quic().stats();
            (stats.udp_tx.datagrams, stats.udp_rx.datagrams, stats.frame_tx.stream)
        };
        let (mut sent, mut heard, mut said) = counts();
        let (mut silent, mut last_said) = (false, Instant::now());
        loop {
            match (silent, last_said.elapsed() > QUIET_AFTER) {
                (true, _) => sleep(PROBE_INTERVAL).await,
                (false, false) => sleep(period).await,
                (false, true) => sleep_until((beat_after(Duration::ZERO) + ECHO_TIME).into()).await,
            }
            let now = counts();
            if std::mem::replace(&mut said, now.2) != now.2 {
                last_said = Instant::now();
            }
            if now.1 != heard {
                (sent, heard) = (now.0, now.1);
            }
            // One packet may be an acknowledgement, which needs no answer.
            silent = now.0 > sent + 1;
            if silent && let Some(leader) = self.leader_other_than(address).await {
                self.try_first(&leader);
                return connection.close("another manager leads");
            }
        }
    }

    async fn confirm_leader(&self, address: &Address) -> Result<()> {
        self.dial(address).await?.call(DescribeCluster).await.map(drop)
    }

    /// Asks each of the others again and again, so that one that is dead too delays nothing.
    async fn leader_other_than(&self, silent: &Address) -> Option<Address> {
        let mut probes: FuturesUnordered<_> = (self.addresses().into_iter())
            .filter(|address| address != silent)
            .map(async |address| {
                while self.confirm_leader(&address).await.is_err() {
                    sleep(PROBE_INTERVAL).await;
                }
                address
            })
            .collect();
        timeout(PROBE_TIMEOUT, probes.next()).await.ok()?
    }
}

async fn dial(endpoint: Endpoint, address: Address) -> Result<Connection> {
    let is_manager =
        |peer: &Identity| matches!(peer, Identity::Member { role: Role::Manager(_), .. });
    (timeout(DIAL_TIMEOUT, endpoint.connect(&address, is_manager)).await)
        .unwrap_or_else(|_| Err(Error::Lost("no manager answers".into())))
}
