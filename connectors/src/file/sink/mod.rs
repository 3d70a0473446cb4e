mod encoder;
mod folder;
mod staging;

use std::env;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use squall_topology::{Bolt, Output, OwnedKey, Result, Row, States, Streams, TaskContext, fatal};

use self::encoder::Encoder;
pub use self::encoder::SinkFormat;
use self::folder::Folder;
use self::staging::{Ledger, Staging};
use crate::columns::Columns;
use crate::records::check_separator;
use crate::source::identity;

const PUBLISH_RETRY: Duration = Duration::from_secs(1);

/// Writes tuples to a series of files in a folder, which every node must share.
///
/// A file appears, whole, once it has been rolled and a committed checkpoint holds all of it. So
/// under exactly-once each tuple is in one file, once.
///
/// ```
/// use squall_connectors::file::{FileSink, SinkFormat};
///
/// let sink = FileSink::new("/srv/out").format(SinkFormat::Csv { separator: b',' }).gzip();
/// ```
pub struct FileSink {
    settings: Settings,
    ledger: Ledger,
    /// `None` until it is prepared.
    task: Option<Task>,
}

#[derive(Clone, Debug)]
struct Settings {
    folder: PathBuf,
    label: String,
    format: SinkFormat,
    fields: Option<Vec<String>>,
    gzip: bool,
    roll_size: u64,
    roll_after: Duration,
}

struct Task {
    context: TaskContext,
    staging: Staging,
    columns: Columns,
    extension: String,
    header: Vec<u8>,
    batch: Encoder,
    key: Option<OwnedKey>,
    /// When the open file is rolled, unless it fills first.
    roll_at: Option<Instant>,
    finished: bool,
}

impl FileSink {
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        let folder = folder.into();
        let settings = Settings {
            label: format!("{folder:?}"),
            folder,
            format: SinkFormat::default(),
            fields: None,
            gzip: false,
            roll_size: 128 << 20,
            roll_after: Duration::from_secs(60),
        };
        Self { settings, ledger: Ledger::default(), task: None }
    }

    pub fn format(mut self, format: SinkFormat) -> Self {
        self.settings.format = format;
        self
    }

    /// The fields to write, in order. Default: all.
    pub fn fields(mut self, fields: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.settings.fields = Some(fields.into_iter().map(Into::into).collect());
        self
    }

    pub fn gzip(mut self) -> Self {
        self.settings.gzip = true;
        self
    }

    /// Begins another file once one has this much, before compression. Default: 128 MiB.
    pub fn roll_size(mut self, bytes: u64) -> Self {
        self.settings.roll_size = bytes;
        self
    }

    /// Begins another file once one is this old. Default: a minute.
    pub fn roll_after(mut self, age: Duration) -> Self {
        self.settings.roll_after = age;
        self
    }

    /// Names the folder so in errors, in place of a path that must not be shown.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.settings.label = label.into();
        self
    }

    fn with_task(&mut self, work: impl FnOnce(&mut Task, &mut Ledger) -> Result<()>) -> Result<()> {
        let Some(task) = &mut self.task else { return Ok(()) };
        let label = &self.settings.label;
        let done = work(task, &mut self.ledger).with_context(|| format!("cannot write to {label}"));
        match &done {
            Ok(()) => task.context.clear_trouble(),
            Err(error) => task.context.set_trouble(error),
        }
        done
    }
}

/// A copy has written nothing.
impl Clone for FileSink {
    fn clone(&self) -> Self {
        Self { settings: self.settings.clone(), ledger: Ledger::default(), task: None }
    }
}

impl Bolt for FileSink {
    type Input<'a> = Row<'a>;

    fn declare(&self, streams: &mut Streams) -> Result<()> {
        let Settings { format, fields, .. } = &self.settings;
        let Some(first) = streams.inputs().first() else { return Ok(()) };
        let alike = fields.is_some() || streams.common_fields().is_some();
        ensure!(alike, "its inputs have different fields: name those to write in `fields`");
        let fields = fields.as_ref().unwrap_or(first);
        ensure!(!fields.is_empty(), "there is no field to write");
        match format {
            SinkFormat::Lines => {
                ensure!(fields.len() == 1, "a line is one field: name it in `fields`");
            }
            SinkFormat::Csv { separator } => check_separator(*separator)?,
            SinkFormat::JsonLines => {}
        }
        Columns::new(fields).check(streams)
    }

    fn state(&mut self, states: &mut States) {
        states.add("$staged", &mut self.ledger);
    }

    fn prepare(&mut self, context: &TaskContext) -> Result<()> {
        let Settings { folder, label, format, fields, gzip, .. } = &self.settings;
        if ends_with_container(folder) {
            return Err(fatal(format_args!(
                "{label} is removed with the container: write to a volume or a shared folder"
            )));
        }
        let opened = Folder::open(folder, &identity(context)).map_err(Into::into);
        let staging = opened.and_then(|folder| Staging::open(folder, &self.ledger, context));
        let first_input = context.plan().source(&context.component().inputs[0]).1;
        let fields = fields.as_ref().unwrap_or(&first_input.fields);
        self.task = Some(Task {
            context: context.clone(),
            staging: staging.with_context(|| format!("cannot write to {label}"))?,
            columns: Columns::new(fields),
            extension: format!("{}{}", format.extension(), if *gzip { ".gz" } else { "" }),
            header: Encoder::header(*format, fields)?,
            batch: Encoder::new(*format),
            key: None,
            roll_at: None,
            finished: false,
        });
        Ok(())
    }

    #[inline]
    fn execute(&mut self, row: Row, out: &mut Output) -> Result<()> {
        let task = self.task.as_mut().expect("it is prepared");
        if task.roll_at.is_none() {
            task.key = Some(out.task_key().to_owned());
            task.roll_at = out.now().checked_add(self.settings.roll_after);
            out.wake_after(self.settings.roll_after);
        }
        task.batch.add(row, task.columns.of(row, out)?)
    }

    fn end_batch(&mut self) -> Result<()> {
        let roll_size = self.settings.roll_size;
        self.with_task(|task, ledger| {
            let records = task.batch.bytes();
            let Some(key) = task.key.as_ref().filter(|_| !records.is_empty()) else {
                return Ok(());
            };
            let own = key.with(|key| ledger.entry(key));
            let size = task.staging.append(own, (&task.extension, &task.header), records);
            records.clear();
            if size? >= roll_size {
                task.roll();
            }
            Ok(())
        })
    }

    /// An idle job takes no checkpoints, but then all that it wrote has committed.
    fn wake(&mut self, out: &mut Output) -> Result<()> {
        let published = self.with_task(|task, ledger| {
            match task.roll_at.and_then(|due| due.checked_duration_since(out.now())) {
                Some(left) if !left.is_zero() => out.wake_after(left),
                _ => task.roll(),
            }
            task.staging.publish(ledger)
        });
        match published {
            // An error from here would roll the job back, which does not help.
            Err(error) if !error.is::<squall_topology::Fatal>() => {
                out.report(format_args!("{error:#}"), None);
                out.wake_after(PUBLISH_RETRY);
                Ok(())
            }
            published => published,
        }
    }

    fn checkpoint(&mut self, _: u64, _: &mut Output) -> Result<()> {
        self.with_task(|task, ledger| task.staging.seal(ledger))
    }

    fn committed(&mut self) -> Result<()> {
        self.with_task(|task, ledger| {
            task.staging.handle_commit(ledger)?;
            task.staging.publish(ledger)
        })
    }

    fn finish(&mut self, _: &mut Output) -> Result<()> {
        self.with_task(|task, ledger| {
            task.roll();
            task.finished = true;
            task.staging.publish(ledger)
        })
    }

    /// When a job is killed, what bolts emit from `finish` comes after the last checkpoint.
    fn cleanup(&mut self) {
        // The error is logged, and the job's next run publishes the files.
        _ = self.with_task(|task, ledger| match task.finished {
            true => task.staging.publish_last(ledger),
            false => Ok(()),
        });
    }
}

impl Task {
    fn roll(&mut self) {
        self.staging.roll();
        self.roll_at = None;
    }
}

/// Only `squall run`, which works among the user's own files, gives a container a `PWD`.
fn ends_with_container(folder: &Path) -> bool {
    let on_cluster = env::var_os("SQUALL_JOB").is_some() && env::var_os("PWD").is_none();
    on_cluster && (folder.is_relative() || folder.starts_with(env::temp_dir()))
}
