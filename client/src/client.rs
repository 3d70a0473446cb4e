//! Calls that find the leader, and are tried again until one answers.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use squall_protocol::access::{Credentials, Token};
use squall_protocol::job::{JobRef, JobStatus};
use squall_protocol::manager::{DescribeCluster, ManagerCall, Status};
use squall_protocol::{Address, Call, Refusal};
use squall_transport::{Connection, Endpoint, Replies, Sender, new_request_id};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use crate::blobs::Progress;
use crate::managers::{Managers, PROBE_INTERVAL};
use crate::{Error, Result};

const DEFAULT_PATIENCE: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// How often an open session checks that its manager still answers.
const SESSION_CHECK: Duration = Duration::from_millis(500);

/// Cheap to clone. Clones share one connection to the leader, made when first needed.
#[derive(Clone)]
pub struct Client {
    pub(crate) managers: Managers,
    /// As they were given, unless the endpoint was made elsewhere.
    pub(crate) credentials: Option<Arc<Credentials>>,
    pub(crate) bearer: Option<Arc<Token>>,
    pub(crate) progress: Option<Progress>,
    patience: Duration,
    watchdog: Arc<Mutex<Option<Watchdog>>>,
}

/// Ends the sessions on a connection once its manager has been replaced, and meanwhile keeps the
/// list of managers current.
struct Watchdog {
    connection: usize,
    _task: AbortOnDropHandle<()>,
}

/// A streaming call that the leader has accepted. When it breaks, open another.
pub struct Session<R> {
    /// The manager may make calls of its own here.
    pub connection: Connection,
    pub sender: Sender,
    pub replies: Replies<R>,
}

impl Client {
    /// Dials from `endpoint`, which the process may also listen on.
    pub fn new(endpoint: Endpoint, managers: Vec<Address>) -> Self {
        let managers = Managers::new(endpoint, managers);
        Self {
            managers,
            credentials: None,
            bearer: None,
            progress: None,
            patience: DEFAULT_PATIENCE,
            watchdog: Arc::default(),
        }
    }

    /// For a process that only dials.
    pub fn with_credentials(credentials: &Credentials, managers: Vec<Address>) -> Result<Self> {
        let client = Self::new(Endpoint::client(credentials)?, managers);
        Ok(Self { credentials: Some(Arc::new(credentials.clone())), ..client })
    }

    /// How long a call looks for a leader before it fails. The default is 10 s.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.managers.endpoint
    }

    /// The last known leader comes first.
    pub fn managers(&self) -> Vec<Address> {
        self.managers.addresses()
    }

    pub fn set_managers(&self, managers: Vec<Address>) {
        self.managers.replace(managers);
    }

    /// Asks the cluster who its managers are now.
    pub async fn refresh_managers(&self) -> Result<()> {
        let cluster = self.call(DescribeCluster).await?;
        self.set_managers(cluster.managers.into_iter().map(|manager| manager.address).collect());
        Ok(())
    }

    /// Makes a call that has one reply. All tries share a request id, so a write applies once.
    pub async fn call<C: Call<Service = ManagerCall>>(&self, call: C) -> Result<C::Reply> {
        let id = new_request_id();
        self.on_leader(move |connection| {
            let call = call.clone();
            async move { Ok(self.start(&connection, id, call).await?.1.expect().await?) }
        })
        .await
    }

    /// Starts a streaming call. Only the first reply shows that the manager leads, so this waits
    /// for it, and leaves it in [`Session::replies`].
    pub async fn open<C: Call<Service = ManagerCall>>(&self, call: C) -> Result<Session<C::Reply>> {
        let id = new_request_id();
        self.on_leader(move |connection| {
            let call = call.clone();
            async move {
                let (sender, mut replies) = self.start(&connection, id, call).await?;
                replies.ready().await?;
                Ok(Session { connection, sender, replies })
            }
        })
        .await
    }

    /// Follows a job's status, across changes of leader.
    pub fn watch(&self, job: JobRef) -> Watch {
        Watch { client: self.clone(), job, replies: None }
    }

    pub(crate) async fn on_leader<T, F: Future<Output = Result<T>>>(
        &self,
        mut attempt: impl FnMut(Connection) -> F,
    ) -> Result<T> {
        let mut deadline = Instant::now() + self.patience;
        let (mut pause, mut longest_try) = (Duration::ZERO, Duration::ZERO);
        let mut failure = self.unreachable("no manager answers".into());
        while let Ok(connected) = timeout_at(deadline, self.managers.connect()).await {
            let started = Instant::now();
            let outcome = match connected {
                Ok((address, connection)) => {
                    self.try_at(&address, &connection, attempt(connection.clone())).await
                }
                Err(error) => Err(error.into()),
            };
            failure = match outcome {
                Err(Error::Refused(Refusal::NotLeader { .. })) => {
                    Error::Refused(Refusal::Unavailable(format!(
                        "the cluster has no leader that we can reach: \
                         check that most of its managers ({}) are running",
                        self.managers().join(", ")
                    )))
                }
                Err(Error::Transport(squall_transport::Error::Lost(why))) => self.unreachable(why),
                Err(error) if error.is_transient() => error,
                settled => return settled,
            };
            // A long upload that breaks still deserves its retries, whichever try it was.
            let took = started.elapsed();
            deadline += took.saturating_sub(longest_try);
            longest_try = longest_try.max(took);
            if Instant::now() + pause >= deadline {
                break;
            } else if !pause.is_zero() {
                sleep(pause).await;
            }
            pause = (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        }
        Err(failure)
    }

    /// Runs one attempt, and learns from its outcome where to go next.
    async fn try_at<T>(
        &self,
        address: &Address,
        connection: &Connection,
        attempt: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let outcome = tokio::select! {
            outcome = attempt => outcome,
            () = self.managers.superseded(address, connection, PROBE_INTERVAL) => {
                Err(connection.closed().await.into())
            }
        };
        match &outcome {
            Ok(_) => self.settle_on(address, connection),
            Err(Error::Refused(Refusal::NotLeader { leader: Some(leader) })) => {
                self.managers.try_first(leader);
            }
            Err(error) if error.is_transient() => self.managers.try_last(address),
            Err(_) => {}
        }
        outcome
    }

    fn settle_on(&self, address: &Address, connection: &Connection) {
        self.managers.settle_on(address);
        let id = connection.quic().stable_id();
        let mut watchdog = self.watchdog.lock();
        if watchdog.as_ref().is_some_and(|watchdog| watchdog.connection == id) {
            return;
        }
        let (managers, address, connection) =
            (self.managers.clone(), address.clone(), connection.clone());
        let task = tokio::spawn(async move {
            tokio::select! {
                () = managers.superseded(&address, &connection, SESSION_CHECK) => {}
                () = managers.follow(&connection, SESSION_CHECK) => {}
            }
        });
        *watchdog = Some(Watchdog { connection: id, _task: AbortOnDropHandle::new(task) });
    }

    fn unreachable(&self, reason: String) -> Error {
        Error::Unreachable { managers: self.managers(), reason }
    }
}

/// A job's status now, and after each change.
pub struct Watch {
    client: Client,
    job: JobRef,
    replies: Option<Replies<JobStatus>>,
}

impl Watch {
    /// A status may repeat, as the last does once the job has ended. Cancel-safe.
    pub async fn next(&mut self) -> Result<JobStatus> {
        loop {
            if let Some(replies) = &mut self.replies {
                match replies.expect().await.map_err(Error::from) {
                    Err(error) if error.is_transient() => self.replies = None,
                    settled => return settled,
                }
                sleep(FIRST_PAUSE).await;
            }
            let call = Status { job: self.job.clone(), watch: true };
            self.replies = Some(self.client.open(call).await?.replies);
        }
    }
}
