//! Which requests are let in, and the queue in which they wait for the spout.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use futures::StreamExt;
use parking_lot::Mutex;
use squall_topology::{Counter, TaskContext};
use subtle::ConstantTimeEq;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::Settings;
use super::upload::{Rules, Upload};
use crate::OnFailure;

/// What a task's unanswered requests may hold, unless a few of the largest need more.
const MAX_HELD_BYTES: usize = 32 << 20;
/// A request that has been in the queue for this long shows that the topology is behind.
const MAX_QUEUE_TIME: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub enum Answer {
    /// This many records.
    Acked(u32),
    Unreadable(String),
    Unauthorized,
    /// With the status that says whether its path or its method is wrong.
    Misdirected(StatusCode),
    Multipart,
    /// Than this many bytes.
    TooLarge(usize),
    Busy,
    Failed(String),
    Closed,
    TimedOut,
}

/// It holds its share of the limits until it is dropped, even if its client has gone.
pub struct Request {
    pub upload: Upload,
    reply: Option<oneshot::Sender<Answer>>,
    permits: Option<[OwnedSemaphorePermit; 2]>,
}

impl Request {
    /// The first answer counts.
    pub fn answer(&mut self, answer: Answer) {
        if let Answer::Acked(_) = answer {
            // Before the client can send its next.
            self.permits = None;
        }
        if let Some(reply) = self.reply.take() {
            _ = reply.send(answer);
        }
    }
}

pub struct Gate {
    token: String,
    rules: Rules,
    timeout: Duration,
    requests: Arc<Semaphore>,
    bytes: Arc<Semaphore>,
    /// `None` while the spout is inactive.
    queue: Mutex<Option<VecDeque<(Instant, Request)>>>,
    context: TaskContext,
    turned_away: Counter,
    refused: Counter,
}

impl Gate {
    pub fn new(settings: &Settings, context: &TaskContext) -> Self {
        let mut reading = settings.reading.clone();
        reading.max_record_bytes = reading.max_record_bytes.min(settings.max_body + 1);
        let rules = Rules {
            reading,
            max_body: settings.max_body,
            max_weight: MAX_HELD_BYTES.max(4 * settings.max_body),
            takes_flawed: matches!(settings.on_failure, OnFailure::DeadLetter { .. }),
        };
        Self {
            token: settings.token.clone(),
            timeout: settings.timeout,
            requests: Arc::new(Semaphore::new(settings.max_requests)),
            bytes: Arc::new(Semaphore::new(rules.max_weight)),
            rules,
            queue: Mutex::default(),
            context: context.clone(),
            turned_away: context.counter("busy_requests"),
            refused: context.counter("refused_requests"),
        }
    }

    /// Closing it answers the requests in the queue.
    pub fn set_open(&self, open: bool) {
        *self.queue.lock() = open.then(VecDeque::new);
    }

    pub fn is_open(&self) -> bool {
        self.queue.lock().is_some()
    }

    /// The next request whose client still waits.
    pub fn take(&self) -> Option<Request> {
        let mut queue = self.queue.lock();
        let mut requests = std::iter::from_fn(|| Some(queue.as_mut()?.pop_front()?.1));
        requests.find(|request| request.reply.as_ref().is_some_and(|reply| !reply.is_closed()))
    }

    pub async fn ingest(&self, headers: &HeaderMap, body: Body) -> Answer {
        let answered = tokio::time::timeout(self.timeout, self.admit(headers, body)).await;
        let (Ok(answer) | Err(answer)) = answered.unwrap_or(Err(Answer::TimedOut));
        match answer {
            Answer::Busy => self.turned_away.add(1),
            Answer::Unreadable(_)
            | Answer::Unauthorized
            | Answer::Multipart
            | Answer::TooLarge(_) => self.refused.add(1),
            _ => {}
        }
        answer
    }

    async fn admit(&self, headers: &HeaderMap, body: Body) -> Result<Answer, Answer> {
        self.authenticate(headers).ok_or(Answer::Unauthorized)?;
        let kind = headers.get(header::CONTENT_TYPE).and_then(|kind| kind.as_bytes().get(..10));
        if kind.is_some_and(|kind| kind.eq_ignore_ascii_case(b"multipart/")) {
            return Err(Answer::Multipart);
        }
        let max_body = self.rules.max_body;
        let announced = headers.get(header::CONTENT_LENGTH);
        let announced = announced.and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
        if announced > Some(max_body) {
            return Err(Answer::TooLarge(max_body));
        }
        let front = self.queue.lock().as_ref().ok_or(Answer::Closed)?.front().map(|it| it.0);
        if front.is_some_and(|since| since.elapsed() > MAX_QUEUE_TIME) {
            return Err(Answer::Busy);
        }
        let slot = reserve(&self.requests, 1)?;
        let mut share = reserve(&self.bytes, announced.unwrap_or(0))?;

        let mut bytes = Vec::with_capacity(announced.unwrap_or(0));
        let mut chunks = body.into_data_stream();
        while let Some(chunk) = chunks.next().await {
            let chunk =
                chunk.map_err(|why| Answer::Unreadable(format!("the body broke off: {why}")))?;
            if bytes.len() + chunk.len() > max_body {
                return Err(Answer::TooLarge(max_body));
            }
            self.enlarge(&mut share, bytes.len() + chunk.len())?;
            bytes.extend_from_slice(&chunk);
        }
        let upload = Upload::read(bytes, &self.rules)?;
        if upload.len() == 0 {
            return Ok(Answer::Acked(0));
        }
        self.enlarge(&mut share, upload.weight().min(self.rules.max_weight))?;

        let (reply, answer) = oneshot::channel();
        if self.enqueue(Request { upload, reply: Some(reply), permits: Some([slot, share]) })? {
            // Other requests that have arrived join the queue first, and share the wake-up.
            let _wakes = WakeOnDrop(self.context.waker());
            tokio::task::yield_now().await;
        }
        answer.await.map_err(|_| Answer::Closed)
    }

    fn authenticate(&self, headers: &HeaderMap) -> Option<()> {
        let (scheme, token) = headers.get(header::AUTHORIZATION)?.as_bytes().split_at_checked(7)?;
        let is_right = token.trim_ascii().ct_eq(self.token.as_bytes());
        (scheme.eq_ignore_ascii_case(b"Bearer ") && bool::from(is_right)).then_some(())
    }

    fn enlarge(&self, share: &mut OwnedSemaphorePermit, bytes: usize) -> Result<(), Answer> {
        if let Some(more) = bytes.checked_sub(share.num_permits()).filter(|&more| more > 0) {
            share.merge(reserve(&self.bytes, more)?);
        }
        Ok(())
    }

    /// Returns whether it is first in the queue, so that the spout may be asleep.
    fn enqueue(&self, request: Request) -> Result<bool, Answer> {
        let mut guard = self.queue.lock();
        let queue = guard.as_mut().ok_or(Answer::Closed)?;
        queue.push_back((Instant::now(), request));
        Ok(queue.len() == 1)
    }
}

/// The requests behind one must not be left waiting when its client hangs up.
struct WakeOnDrop<'a>(&'a Waker);

impl Drop for WakeOnDrop<'_> {
    fn drop(&mut self) {
        self.0.wake_by_ref();
    }
}

fn reserve(limit: &Arc<Semaphore>, amount: usize) -> Result<OwnedSemaphorePermit, Answer> {
    Arc::clone(limit).try_acquire_many_owned(amount as u32).map_err(|_| Answer::Busy)
}
