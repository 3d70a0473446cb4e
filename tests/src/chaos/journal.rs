//! What the job and the test share, in a folder that every node mounts: one file to which all
//! tasks append what they do, and files by which the test holds them up.

use std::fs::{self, File, Permissions};
use std::io::{BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// The spout's input has this many parts, each numbered from 0, as a topic has partitions.
pub const LANES: usize = 2;
/// A message reaches the sink as this many tuples.
pub const PARTS: u32 = 2;
/// Divides a page, so that SIGKILL cannot cut a write short.
const ENTRY_BYTES: usize = 64;

/// One try at delivering a number. A replay has another id.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Message {
    pub lane: usize,
    pub n: u64,
    pub id: u64,
}

/// Where the job's code can be held up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    /// A master or a worker, before it has done anything.
    Start,
    Open,
    Activate,
    /// The sink, before it acks what it keeps.
    Deliver,
    Deactivate,
    /// A spout that has been deactivated, before it gives its positions.
    Save,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Event {
    /// `overlaps`: another live spout has the lane.
    Opened {
        lane: usize,
        position: u64,
        overlaps: bool,
    },
    Emitted {
        message: Message,
        build: u32,
    },
    Arrived {
        id: u64,
        part: u32,
        build: u32,
    },
    Acked {
        id: u64,
    },
    Failed {
        id: u64,
    },
    HeldAt(Step),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Since 1970. It is for measuring: the order of events is that of the file.
    pub at: Duration,
    pub event: Event,
}

#[derive(Clone)]
pub struct Journal {
    folder: PathBuf,
    file: Arc<File>,
}

impl Journal {
    /// Lets any tenant's uid write to it.
    pub fn create(folder: &Path) -> Self {
        fs::create_dir(folder).unwrap();
        fs::set_permissions(folder, Permissions::from_mode(0o777)).unwrap();
        let file = File::create(folder.join("journal")).unwrap();
        file.set_permissions(Permissions::from_mode(0o666)).unwrap();
        Self::open(folder)
    }

    pub fn open(folder: &Path) -> Self {
        let file = File::options().append(true).open(folder.join("journal")).unwrap();
        Self { folder: folder.to_owned(), file: Arc::new(file) }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn record(&self, event: Event) {
        let entry = Entry { at: SystemTime::UNIX_EPOCH.elapsed().unwrap(), event };
        let mut bytes = [0; ENTRY_BYTES];
        postcard::to_slice(&entry, &mut bytes).unwrap();
        (&*self.file).write_all(&bytes).unwrap();
    }

    /// From the first entry. When it has run out, it goes on with those written since.
    pub fn entries(&self) -> impl Iterator<Item = Entry> + use<> {
        let mut file = BufReader::new(File::open(self.folder.join("journal")).unwrap());
        std::iter::from_fn(move || {
            let mut bytes = [0; ENTRY_BYTES];
            file.read_exact(&mut bytes).ok()?;
            Some(postcard::from_bytes(&bytes).unwrap())
        })
    }

    /// The file that holds up whatever comes to `step`, for as long as it exists.
    pub fn gate(&self, step: Step) -> PathBuf {
        self.folder.join(format!("{step:?}"))
    }

    pub fn pass(&self, step: Step) {
        let gate = self.gate(step);
        if gate.exists() {
            self.record(Event::HeldAt(step));
            while gate.exists() {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }

    /// The file that makes a worker exit as soon as it has a sink.
    pub fn poison(&self) -> PathBuf {
        self.folder.join("poison")
    }

    /// The file that makes tuples so large that a few use up a channel's credit.
    pub fn ballast(&self) -> PathBuf {
        self.folder.join("ballast")
    }

    /// Locks a lane until the file is dropped or its process dies. `None` if another has it.
    pub fn claim(&self, lane: usize) -> Option<File> {
        let file = File::create(self.folder.join(format!("lane-{lane}"))).unwrap();
        file.try_lock().ok().map(|()| file)
    }
}
