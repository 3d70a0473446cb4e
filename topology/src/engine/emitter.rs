//! A task's way out: from a tuple to the outbox of its stream.

use std::fmt::Display;
use std::time::Instant;

use squall_protocol::drpc::MAX_ANSWER_BYTES;
use squall_protocol::units::format_size;

use super::column::TOO_DEEP;
use super::event_times::EventTimes;
use super::outbox::Outbox;
use super::router::{Outlet, Route};
use super::{Anchor, Channel, Credit, Marker, Root, Sample};
use crate::plan::{ChannelId, Plan};
use crate::requests::too_long;
use crate::value::MAX_DEPTH;
use crate::{DEFAULT_STREAM, Error, Fatal, TaskId, Tuple, Value};

/// Something for `squall errors`.
#[derive(Clone, Debug)]
pub struct Fault {
    pub severity: Severity,
    /// The messages that it fails.
    pub roots: Vec<Root>,
    pub cause: String,
    pub sample: Option<String>,
    pub backtrace: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Reported,
    /// An input failed.
    FailsTuple,
    /// A tuple could not be emitted.
    Unsent,
    FailsJob,
}

impl Fault {
    pub fn of_tuple(roots: Vec<Root>, cause: String, sample: Option<String>) -> Self {
        Self { severity: Severity::FailsTuple, roots, cause, sample, backtrace: None }
    }

    pub fn of_error(error: &Error) -> Self {
        let severity = if error.is::<Fatal>() { Severity::FailsJob } else { Severity::Reported };
        let captured = error.backtrace().status() == std::backtrace::BacktraceStatus::Captured;
        let backtrace = captured.then(|| error.backtrace().to_string());
        Self { severity, backtrace, ..Self::of_tuple(Vec::new(), format!("{error:#}"), None) }
    }

    pub(crate) fn raise_to_tuple(&mut self) {
        if self.severity == Severity::Reported {
            self.severity = Severity::FailsTuple;
        }
    }
}

/// Which emitted tuples to keep a copy of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Watch {
    #[default]
    Nothing,
    NextOfEachStream,
    Everything,
}

#[derive(Clone, Debug)]
pub struct Observed {
    pub stream: String,
    pub values: Vec<Value>,
}

/// What an emit says about its receivers, beyond their groupings.
#[derive(Default)]
pub(crate) struct Target<'a> {
    pub direct: Option<TaskId>,
    pub chosen: Option<&'a mut Vec<TaskId>>,
}

/// Tells tuple types apart cheaply: the address of a struct's names, and the width.
type Shape = (usize, usize);
const UNCHECKED: Shape = (0, usize::MAX);

struct OutStream {
    name: String,
    /// `None` for a default stream that was not declared.
    fields: Option<Vec<String>>,
    /// The shape that last passed the check.
    shape: Shape,
    /// That too, unless the stream's tuples each need more than to be put in its outbox.
    plain_shape: Shape,
    direct: bool,
    outbox: Outbox,
}

pub struct Emitter {
    /// The default stream is first.
    streams: Vec<OutStream>,
    /// Incomplete until every outbox has been sent.
    pub(crate) credits: Vec<Credit>,
    pub(crate) faults: Vec<Fault>,
    pub(super) answers: Vec<(Root, String)>,
    pub(crate) now: Instant,
    pub(super) emitted: u64,
    pub(super) observed: Vec<Observed>,
    watch: Watch,
    max_tuple_bytes: usize,
}

impl Emitter {
    pub fn new(
        plan: &Plan,
        task: TaskId,
        now: Instant,
        mut open: impl FnMut(ChannelId) -> Box<dyn Channel>,
    ) -> Self {
        let component = plan.component_index(task);
        let mut streams = vec![OutStream::new(DEFAULT_STREAM, None, Vec::new())];
        for (index, declared) in plan.components[component].streams.iter().enumerate() {
            let routes = plan.readers(component, index).map(|(bolt, input)| {
                let outlets = bolt.tasks.clone().map(|to| {
                    let channel = open(ChannelId { from: task, to, input });
                    Outlet { task: to, channel, rows: Vec::new() }
                });
                Route::new(&bolt.inputs[input].grouping, &declared.fields, outlets.collect(), task)
            });
            let stream =
                OutStream::new(&declared.name, Some(declared.fields.clone()), routes.collect());
            match &*declared.name {
                DEFAULT_STREAM => streams[0] = stream,
                _ => streams.push(stream),
            }
        }
        let time = plan.components[component].event_time.as_ref();
        streams[0].outbox.times = time.and_then(|time| {
            let column = streams[0].fields.as_ref()?.iter().position(|it| *it == time.field)?;
            Some(EventTimes::new(time.field.clone(), column, time.max_ahead))
        });
        let (credits, faults, answers, emitted, observed, watch) = Default::default();
        let max_tuple_bytes = plan.settings.max_tuple_bytes;
        Self { streams, credits, faults, answers, now, emitted, observed, watch, max_tuple_bytes }
    }

    pub fn set_now(&mut self, now: Instant) {
        self.now = now;
    }

    pub fn fault(&mut self, fault: Fault) {
        self.faults.push(fault);
    }

    /// Watching rides on the check of a new shape, so it costs nothing when unused.
    pub fn watch(&mut self, watch: Watch) {
        self.watch = watch;
        self.streams.iter_mut().for_each(|stream| stream.set_shape(UNCHECKED));
    }

    /// Call after a flush, so that it follows every tuple.
    pub fn mark(&mut self, marker: Marker) {
        self.routes()
            .flat_map(|route| &mut route.outlets)
            .for_each(|outlet| outlet.channel.mark(marker));
    }

    /// The latest event time among the tuples emitted since the last call. This sends them.
    pub fn take_latest_time(&mut self) -> Option<i64> {
        let outbox = &mut self.streams[0].outbox;
        outbox.times.as_ref()?;
        outbox.send(&mut self.credits);
        outbox.times.as_mut()?.latest.take()
    }

    /// Call after a panic in user code.
    pub fn repair(&mut self) {
        self.streams.iter_mut().for_each(|stream| stream.outbox.repair());
    }

    /// Steers shuffles by the backlogs as they are now.
    pub fn observe_load(&mut self) {
        self.routes().for_each(Route::observe_load);
    }

    pub(super) fn send_all(&mut self) {
        self.streams.iter_mut().for_each(|stream| stream.outbox.send(&mut self.credits));
        if let Some(times) = &mut self.streams[0].outbox.times {
            Vec::from_iter(times.take_doubts()).iter().for_each(|it| self.report(it, None));
        }
    }

    #[inline(always)]
    pub(crate) fn anchor(&mut self, roots: &[Root]) -> Anchor {
        let first = self.credits.len();
        self.credits.extend(roots.iter().map(|&root| Credit { root, xor: 0 }));
        Anchor::new(first, roots.len())
    }

    pub(crate) fn answer(&mut self, anchor: Anchor, line: String) {
        if line.len() > MAX_ANSWER_BYTES {
            return self.refuse(anchor, too_long(), None);
        }
        self.answers.extend(self.credits[anchor.range()].iter().map(|it| (it.root, line.clone())));
    }

    pub(crate) fn report(&mut self, cause: impl Display, sample: Option<String>) {
        let fault = Fault::of_tuple(Vec::new(), format!("{cause:#}"), sample);
        self.faults.push(Fault { severity: Severity::Reported, ..fault });
    }

    #[inline]
    pub(crate) fn find_stream(&mut self, name: &str, anchor: Anchor) -> Option<usize> {
        let found = self.streams.iter().position(|stream| stream.name == name);
        if found.is_none() {
            self.refuse(anchor, undeclared(name), None);
        }
        found
    }

    #[inline(always)]
    pub(crate) fn emit<T: Tuple>(&mut self, index: usize, anchor: Anchor, to: Target, tuple: T) {
        let shape = (T::NAMES.map_or(0, |names| names.as_ptr().addr()), tuple.width());
        let OutStream { plain_shape, outbox, .. } = &mut self.streams[index];
        if *plain_shape != shape || to.direct.is_some() || to.chosen.is_some() {
            std::hint::cold_path();
            return self.emit_with_care(index, anchor, shape, to.direct, to.chosen, tuple);
        }
        self.emitted += 1;
        match outbox.push(&tuple, anchor, self.max_tuple_bytes) {
            Ok(()) => outbox.send_if_full(&mut self.credits),
            Err(bytes) => self.refuse_size(index, anchor, bytes, tuple),
        }
    }

    #[inline(never)]
    fn emit_with_care<T: Tuple>(
        &mut self,
        index: usize,
        anchor: Anchor,
        shape: Shape,
        direct: Option<TaskId>,
        chosen: Option<&mut Vec<TaskId>>,
        tuple: T,
    ) {
        if !self.admit(index, anchor, shape, direct, &tuple) {
            return;
        }
        self.emitted += 1;
        let OutStream { outbox, fields, .. } = &mut self.streams[index];
        if outbox.routes.is_empty() {
            return;
        }
        if let Err(bytes) = outbox.push(&tuple, anchor, self.max_tuple_bytes) {
            return self.refuse_size(index, anchor, bytes, tuple);
        }
        let names = fields.as_deref().unwrap_or_default();
        if let Err(task) = outbox.route_last(names, Target { direct, chosen }) {
            let cause = format!("a custom grouping chose task {task}, which is not the bolt's");
            return self.refuse_tuple(index, anchor, cause, &tuple);
        }
        outbox.send_if_full(&mut self.credits);
    }

    /// Checks a tuple against its stream.
    #[inline(always)]
    fn admit<T: Tuple>(
        &mut self,
        index: usize,
        anchor: Anchor,
        shape: Shape,
        direct: Option<TaskId>,
        tuple: &T,
    ) -> bool {
        let stream = &mut self.streams[index];
        let new_shape = stream.shape != shape;
        let problem = new_shape.then(|| stream.check_shape(T::NAMES, tuple.width())).flatten();
        if let Some(cause) = problem.or_else(|| stream.check_target(direct)) {
            self.refuse_tuple(index, anchor, cause, tuple);
            return false;
        }
        if stream.shape == UNCHECKED && self.watch != Watch::Nothing {
            self.observed.push(Observed { stream: stream.name.clone(), values: tuple.to_values() });
        }
        if new_shape {
            stream.set_shape(if self.watch == Watch::Everything { UNCHECKED } else { shape });
        }
        true
    }

    #[cold]
    #[inline(never)]
    fn refuse_size(&mut self, index: usize, anchor: Anchor, bytes: usize, tuple: impl Tuple) {
        let cause = if bytes >= TOO_DEEP {
            format!("a value is nested more than the limit of {MAX_DEPTH} deep")
        } else {
            let (size, limit) =
                (format_size(bytes as u64), format_size(self.max_tuple_bytes as u64));
            format!("a tuple of {size} is over the limit of {limit}")
        };
        self.refuse_tuple(index, anchor, cause, &tuple);
    }

    #[cold]
    fn refuse_tuple(&mut self, index: usize, anchor: Anchor, cause: String, tuple: &impl Tuple) {
        let fields = self.streams[index].fields.as_deref().unwrap_or_default();
        self.refuse(anchor, cause, Some(Sample::json_of(tuple, fields)));
    }

    #[cold]
    fn refuse(&mut self, anchor: Anchor, cause: String, sample: Option<String>) {
        let roots = self.credits[anchor.range()].iter().map(|credit| credit.root).collect();
        self.faults
            .push(Fault { severity: Severity::Unsent, ..Fault::of_tuple(roots, cause, sample) });
    }

    fn routes(&mut self) -> impl Iterator<Item = &mut Route> {
        self.streams.iter_mut().flat_map(|stream| &mut stream.outbox.routes)
    }
}

impl OutStream {
    fn new(name: &str, fields: Option<Vec<String>>, routes: Vec<Route>) -> Self {
        let (shape, direct) = (UNCHECKED, routes.iter().any(Route::is_direct));
        let outbox = Outbox::new(fields.as_ref().map_or(0, Vec::len), routes);
        Self { name: name.to_owned(), fields, shape, plain_shape: shape, direct, outbox }
    }

    fn set_shape(&mut self, shape: Shape) {
        let routes = &self.outbox.routes;
        let is_plain = !routes.is_empty() && !routes.iter().any(Route::is_by_hand);
        (self.shape, self.plain_shape) = (shape, if is_plain { shape } else { UNCHECKED });
    }

    fn check_shape(&self, names: Option<&[&str]>, width: usize) -> Option<String> {
        let Some(fields) = &self.fields else { return Some(undeclared(&self.name)) };
        let emitted = match names {
            Some(names) if names != fields => format!("({})", names.join(", ")),
            None if width != fields.len() => format!("{width} values"),
            _ => return None,
        };
        let (name, fields) = (&self.name, fields.join(", "));
        Some(format!("emitted {emitted} on stream `{name}`, whose fields are ({fields})"))
    }

    fn check_target(&self, direct: Option<TaskId>) -> Option<String> {
        let name = &self.name;
        let reads = |task| self.outbox.routes.iter().any(|route| route.leads_to(task));
        match direct {
            None if self.direct => Some(format!("stream `{name}` is direct: name the task")),
            Some(task) if !self.direct || !reads(task) => {
                Some(format!("task {task} does not read stream `{name}` with the direct grouping"))
            }
            _ => None,
        }
    }
}

fn undeclared(stream: &str) -> String {
    format!("emitted on stream `{stream}`, which it does not declare")
}
