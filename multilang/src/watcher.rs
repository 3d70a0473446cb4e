//! The thread that wakes a task when its child's pipes are ready, and logs the child's stderr.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::ChildStderr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use squall_topology::TaskContext;

const PIPE: EventData = EventData::new_u64(0);
const STDERR: EventData = EventData::new_u64(1);
const EXIT: EventData = EventData::new_u64(2);

/// A longer line is logged in pieces.
const MAX_LINE_BYTES: usize = 16 << 10;
const PIPE_BYTES: usize = 64 << 10;
const LAST_WORDS_BYTES: usize = 4 << 10;

pub struct Watcher {
    shared: Arc<Shared>,
    thread: JoinHandle<Vec<u8>>,
}

struct Shared {
    epoll: OwnedFd,
    exited: AtomicBool,
}

impl Watcher {
    /// `process` is the child's pidfd. The thread ends when the child does.
    pub fn start(
        context: TaskContext,
        process: impl AsFd,
        pipes: [impl AsFd; 2],
        stderr: ChildStderr,
    ) -> io::Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, process, EXIT, EventFlags::IN)?;
        epoll::add(&epoll, &stderr, STDERR, EventFlags::IN)?;
        for pipe in pipes {
            epoll::add(&epoll, pipe, PIPE, EventFlags::ONESHOT)?;
        }
        let shared = Arc::new(Shared { epoll, exited: AtomicBool::new(false) });
        let theirs = shared.clone();
        let builder = thread::Builder::new().name("multilang".to_owned());
        let thread = builder.spawn(move || watch(&theirs, &context, &stderr))?;
        Ok(Self { shared, thread })
    }

    /// Has the task woken once, when the pipe is ready for that.
    pub fn arm(&self, pipe: impl AsFd, interest: EventFlags) -> io::Result<()> {
        Ok(epoll::modify(&self.shared.epoll, pipe, PIPE, interest | EventFlags::ONESHOT)?)
    }

    pub fn has_exited(&self) -> bool {
        self.shared.exited.load(Ordering::Acquire)
    }

    /// Waits for the child's exit, and returns the end of its stderr.
    pub fn join(self) -> String {
        String::from_utf8_lossy(&self.thread.join().unwrap_or_default()).into_owned()
    }
}

fn watch(shared: &Shared, context: &TaskContext, stderr: &ChildStderr) -> Vec<u8> {
    let (mut events, mut unlogged, mut last_words) =
        (Vec::with_capacity(4), Vec::new(), Vec::new());
    loop {
        events.clear();
        let waited = epoll::wait(&shared.epoll, spare_capacity(&mut events), None);
        let saw = |data: EventData| events.iter().any(|event| ({ event.data }) == data);
        let exited = saw(EXIT) || waited.is_err_and(|error| error != Errno::INTR);
        if saw(STDERR) || exited {
            unlogged.reserve(PIPE_BYTES);
            if rustix::io::read(stderr, spare_capacity(&mut unlogged)) == Ok(0) {
                epoll::delete(&shared.epoll, stderr).ok();
            }
            let whole_lines = memchr::memrchr(b'\n', &unlogged).map_or(0, |last| last + 1);
            let overdue = exited || unlogged.len() - whole_lines > MAX_LINE_BYTES;
            let ready = if overdue { unlogged.len() } else { whole_lines };
            context.log(String::from_utf8_lossy(&unlogged[..ready]));
            last_words.extend(unlogged.drain(..ready));
            last_words.drain(..last_words.len().saturating_sub(LAST_WORDS_BYTES));
        }
        if exited {
            shared.exited.store(true, Ordering::Release);
            context.waker().wake_by_ref();
            return last_words;
        }
        if saw(PIPE) {
            context.waker().wake_by_ref();
        }
    }
}
