//! Local steps, each of which calls the next, and the bolt that they are fused into.

use std::fmt::Display;
use std::sync::Arc;

use squall_topology::{Bolt, FromRow, Output, Record, Result, Row, Tuple};

/// What follows a step: another, or `None` for the bolt's stream.
pub struct Next<T: Record> {
    pub step: Option<Box<dyn Step<T>>>,
    /// `None` for the default stream.
    pub stream: Option<Arc<str>>,
}

pub(super) type MakeNext<T> = Arc<dyn Fn() -> Next<T> + Send + Sync>;

pub trait Step<T: Record> {
    fn push(&mut self, item: &T::At<'_>, out: &mut Output) -> Result<()>;
}

impl<T: Record> Next<T> {
    #[inline(always)]
    pub fn push(&mut self, item: &T::At<'_>, out: &mut Output) -> Result<()> {
        match (&mut self.step, &self.stream) {
            (None, None) => out.emit(item),
            (Some(step), _) => return step.push(item, out),
            (None, Some(stream)) => emit_on(stream, item, out),
        }
        Ok(())
    }

    /// Lends a step the way on. The first error of either comes back.
    #[inline(always)]
    pub fn lend(
        &mut self,
        out: &mut Output,
        step: impl FnOnce(&mut Out<T>) -> Result<()>,
    ) -> Result<()> {
        let mut lent = Out { next: self, out, outcome: Ok(()) };
        let own = step(&mut lent);
        lent.outcome.and(own)
    }
}

/// Out of line, so that a step's loop holds one copy of emitting and not two.
#[inline(never)]
fn emit_on(stream: &str, item: &impl Tuple, out: &mut Output) {
    out.stream(stream).emit(item);
}

/// Where a step emits.
pub struct Out<'a, T: Record> {
    next: &'a mut Next<T>,
    out: &'a mut Output,
    outcome: Result<()>,
}

impl<T: Record> Out<'_, T> {
    #[inline(always)]
    pub fn emit(&mut self, item: T::At<'_>) {
        self.forward(&item);
    }

    /// Adds a line to the answer of the request that the step's input came of.
    pub fn answer(&mut self, line: impl Display) {
        self.out.answer(line);
    }

    /// After a later step has failed, the rest is dropped, and the input fails.
    #[inline(always)]
    pub fn forward(&mut self, item: &T::At<'_>) {
        if self.outcome.is_ok()
            && let Err(error) = self.next.push(item, self.out)
        {
            self.outcome = Err(error);
        }
    }
}

pub(super) struct Then<U: Record, F>(pub Arc<F>, pub Next<U>);

impl<T: Record, U: Record, F> Step<T> for Then<U, F>
where
    F: Fn(&T::At<'_>, &mut Out<U>) -> Result<()>,
{
    #[inline]
    fn push(&mut self, item: &T::At<'_>, out: &mut Output) -> Result<()> {
        self.1.lend(out, |out| (self.0)(item, out))
    }
}

pub(super) struct Fused<T: Record>(pub Next<T>);

impl<T: Record> Bolt for Fused<T> {
    type Input<'a> = T::At<'a>;

    #[inline]
    fn execute(&mut self, input: T::At<'_>, out: &mut Output) -> Result<()> {
        self.0.push(&input, out)
    }
}

pub(super) fn fields<T: Record>() -> &'static [&'static str] {
    <T::At<'static>>::READS
}

/// Reads one input's rows as a `T`, in a bolt whose inputs differ.
#[derive(Default)]
pub(super) struct Parser(Option<Vec<usize>>);

impl Parser {
    #[inline(always)]
    pub fn parse<'a, T: Record>(&mut self, row: Row<'a>) -> Result<T::At<'a>> {
        let columns = match &mut self.0 {
            Some(columns) => columns,
            unknown => unknown.insert(row.columns(fields::<T>())?),
        };
        Ok(FromRow::from_row(row, columns)?)
    }
}
