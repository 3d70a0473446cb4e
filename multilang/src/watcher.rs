//! The thread that wakes a task when its child's pipes are ready, and logs the child's stderr.

use std::io;
use std::os::fd::AsFd;
use std::process::ChildStderr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use rustix::buffer::spare_capacity;
use squall_os::{Interest, Poller};
use squall_topology::TaskContext;

const PIPE: u64 = 1;
const STDERR: u64 = 2;
const EXIT: u64 = 4;

/// A longer line is logged in pieces.
const MAX_LINE_BYTES: usize = 16 << 10;
const PIPE_BYTES: usize = 64 << 10;
const LAST_WORDS_BYTES: usize = 4 << 10;

pub struct Watcher {
    shared: Arc<Shared>,
    thread: JoinHandle<Vec<u8>>,
}

struct Shared {
    poller: Poller,
    exited: AtomicBool,
}

impl Watcher {
    /// `process` polls as readable once the child has ended, and the thread then ends too.
    pub fn start(
        context: TaskContext,
        process: impl AsFd,
        stderr: ChildStderr,
    ) -> io::Result<Self> {
        let poller = Poller::new()?;
        poller.arm(process, Interest::Readable, EXIT)?;
        poller.arm(&stderr, Interest::Readable, STDERR)?;
        let shared = Arc::new(Shared { poller, exited: AtomicBool::new(false) });
        let theirs = shared.clone();
        let builder = thread::Builder::new().name("multilang".to_owned());
        let thread = builder.spawn(move || watch(&theirs, &context, &stderr))?;
        Ok(Self { shared, thread })
    }

    /// Has the task woken once, when the pipe is ready for that.
    pub fn arm(&self, pipe: impl AsFd, interest: Interest) -> io::Result<()> {
        self.shared.poller.arm(pipe, interest, PIPE)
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
    let (mut unlogged, mut last_words) = (Vec::new(), Vec::new());
    loop {
        let ready = match shared.poller.wait() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            waited => waited.unwrap_or(EXIT),
        };
        let saw = |bit: u64| ready & bit != 0;
        let exited = saw(EXIT);
        if saw(STDERR) || exited {
            unlogged.reserve(PIPE_BYTES);
            if rustix::io::read(stderr, spare_capacity(&mut unlogged)) != Ok(0) {
                shared.poller.arm(stderr, Interest::Readable, STDERR).ok();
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
