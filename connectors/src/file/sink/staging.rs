//! One task's files, from their first byte until they are published.

use std::fs::File;
use std::io::Write;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use squall_topology::{OwnedKey, Result, State, TaskContext, fatal};

use super::folder::Folder;

/// Under the key of the task that wrote them.
pub type Ledger = State<Vec<Staged>>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Staged {
    name: String,
    /// What lies beyond this belongs to tuples that failed or were rolled back.
    length: u64,
    /// Whether all of that is on disk, and in the last checkpoint.
    sealed: bool,
    /// See [`Folder::mark`].
    mark: String,
}

pub struct Staging {
    folder: Folder,
    task: usize,
    current: Option<(String, File)>,
    /// The files that this value alone has written, without an error.
    whole: HashSet<String>,
    /// How much of each file a committed checkpoint holds.
    committed: HashMap<String, u64>,
    /// Found at the start, and perhaps left by a crash before their first checkpoint.
    leftovers: Vec<String>,
    /// Whether a checkpoint of this value's has yet to commit.
    awaiting: bool,
}

impl Staging {
    pub fn open(folder: Folder, ledger: &Ledger, context: &TaskContext) -> Result<Self> {
        for staged in entries(ledger) {
            if !folder.has(&staged.mark)? {
                return Err(fatal(format_args!(
                    "it is not the folder in which {} was committed: make that one reachable from \
                     every node, or submit the job with --fresh",
                    staged.name
                )));
            }
        }
        let (task, tasks) = (context.index(), context.parallelism());
        let own = folder.staged()?.into_iter().filter(|(_, writer)| writer % tasks == task);
        let leftovers = own.map(|(name, _)| name).collect();
        let (current, whole, committed, awaiting) = Default::default();
        Ok(Self { folder, task, current, whole, committed, leftovers, awaiting })
    }

    /// Begins a file with `header` if none is open. Returns the file's length.
    pub fn append(
        &mut self,
        own: &mut Vec<Staged>,
        (extension, header): (&str, &[u8]),
        records: &[u8],
    ) -> Result<u64> {
        let (name, mut file, header) = match self.current.take() {
            Some((name, file)) => (name, file, &[][..]),
            None => {
                let name = Folder::new_name(self.task, extension);
                (name.clone(), self.folder.create(&name)?, header)
            }
        };
        let known = own.iter().position(|staged| staged.name == name);
        if let Err(error) = file.write_all(header).and_then(|()| file.write_all(records)) {
            self.whole.remove(&name);
            if known.is_none() {
                self.folder.remove(&name)?;
            }
            return Err(error.into());
        }
        let staged = match known {
            Some(place) => &mut own[place],
            None => {
                self.whole.insert(name.clone());
                let mark = self.folder.mark.clone();
                own.push_mut(Staged { name: name.clone(), length: 0, sealed: false, mark })
            }
        };
        staged.length += (header.len() + records.len()) as u64;
        staged.sealed = false;
        self.current = Some((name, file));
        Ok(staged.length)
    }

    /// The next records go to a new file.
    pub fn roll(&mut self) {
        self.current = None;
    }

    /// Puts on disk all that the coming checkpoint will count.
    pub fn seal(&mut self, ledger: &mut Ledger) -> Result<()> {
        self.awaiting = true;
        for key in keys_with(ledger, |staged| !staged.sealed) {
            let files = key.with(|key| ledger.get_mut(key)).expect("just listed");
            for staged in files.iter_mut().filter(|staged| !staged.sealed) {
                self.folder.sync(&staged.name)?;
                staged.sealed = true;
            }
        }
        Ok(())
    }

    pub fn handle_commit(&mut self, ledger: &Ledger) -> Result<()> {
        let sealed = entries(ledger).filter(|staged| staged.sealed);
        self.committed.extend(sealed.map(|staged| (staged.name.clone(), staged.length)));
        // Every task has passed this checkpoint, and so has published what it was restored with.
        if std::mem::take(&mut self.awaiting) {
            for name in std::mem::take(&mut self.leftovers) {
                if !entries(ledger).any(|staged| name.starts_with(&staged.name)) {
                    self.folder.remove(&name)?;
                }
            }
        }
        Ok(())
    }

    /// Publishes each file that is closed, and all of which has committed.
    pub fn publish(&mut self, ledger: &mut Ledger) -> Result<()> {
        let current = self.current.as_ref().map(|(name, _)| name.clone());
        self.publish_where(ledger, |staged, committed| {
            staged.length == committed && Some(&staged.name) != current.as_ref()
        })
    }

    /// Publishes what has committed of any file, for a task that will take no more checkpoints.
    pub fn publish_last(&mut self, ledger: &mut Ledger) -> Result<()> {
        if self.awaiting { Ok(()) } else { self.publish_where(ledger, |_, _| true) }
    }

    fn publish_where(
        &mut self,
        ledger: &mut Ledger,
        is_due: impl Fn(&Staged, u64) -> bool,
    ) -> Result<()> {
        let due = ledger.iter().flat_map(|(key, files)| files.iter().map(move |it| (key, it)));
        let due = due.filter_map(|(key, staged)| {
            let length = *self.committed.get(&staged.name)?;
            is_due(staged, length).then(|| (key.clone(), staged.clone(), length))
        });
        for (key, Staged { name, length: written, .. }, length) in Vec::from_iter(due) {
            // After an error it may be published or not.
            let whole = self.whole.remove(&name);
            if !self.folder.publish(&name, length, whole && written == length)? && whole {
                return Err(fatal(format_args!("something else has removed the staged {name}")));
            }
            self.committed.remove(&name);
            key.with(|key| {
                let files = ledger.entry(key);
                files.retain(|staged| staged.name != name);
                if files.is_empty() {
                    ledger.remove(key);
                }
            });
        }
        Ok(())
    }
}

fn entries(ledger: &Ledger) -> impl Iterator<Item = &Staged> {
    ledger.iter().flat_map(|(_, files)| files)
}

fn keys_with(ledger: &Ledger, wanted: impl Fn(&Staged) -> bool) -> Vec<OwnedKey> {
    let found = ledger.iter().filter(|(_, files)| files.iter().any(&wanted));
    found.map(|(key, _)| key.clone()).collect()
}
