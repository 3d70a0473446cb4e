//! Writes to outside stores that take effect exactly once.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Bolt, FromRow, Output, Result, State, States, Streams, TaskContext};

/// An outside store that is written a transaction at a time. Add it with [`Transactional`].
///
/// What it stages is stored with the job's next checkpoint, and applied only once that has
/// committed. A crash can have a transaction applied again, always with the same writes, so the
/// store must remember numbers and skip what it has seen: either for each value, as in Trident, or
/// for each [`Transaction::writer`] in the same atomic write.
#[allow(unused_variables)]
pub trait TransactionalStore: 'static {
    type Input<'a>: FromRow<'a>;
    /// One task's part of one transaction.
    type Writes: Default + Serialize + DeserializeOwned + 'static;

    /// Checks the inputs' fields. A store emits nothing.
    fn declare(&self, streams: &mut Streams) -> Result<()> {
        Ok(())
    }

    /// Runs first, and again on a fresh value after `apply` fails.
    fn open(&mut self, context: &TaskContext) -> Result<()> {
        Ok(())
    }

    /// Must not touch the store.
    fn stage(&mut self, input: Self::Input<'_>, writes: &mut Self::Writes) -> Result<()>;

    /// After an error it is tried again, with backoff, and no later transaction commits meanwhile.
    fn apply(&mut self, transaction: Transaction, writes: &Self::Writes) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Transaction {
    /// Rises with each transaction of the job, with gaps, and also across `--fresh`.
    pub number: u64,
    /// The index of the task that staged it. With the number, it names these writes for good.
    pub writer: u32,
}

/// The bolt that runs a [`TransactionalStore`].
pub struct Transactional<S: TransactionalStore> {
    store: S,
    writer: u32,
    /// Under the task's own key: what has been staged since the last checkpoint. It is state so
    /// that it outlives a panic, and it is always empty in a checkpoint.
    open: State<S::Writes>,
    sealed: State<(Transaction, S::Writes)>,
}

impl<S: TransactionalStore> Transactional<S> {
    pub fn new(store: S) -> Self {
        Self { store, writer: 0, open: State::default(), sealed: State::default() }
    }
}

impl<S: TransactionalStore> Bolt for Transactional<S> {
    type Input<'a> = S::Input<'a>;

    fn declare(&self, streams: &mut Streams) -> Result<()> {
        self.store.declare(streams)
    }

    fn state(&mut self, states: &mut States) {
        states.add("$open", &mut self.open).add("$sealed", &mut self.sealed);
    }

    fn prepare(&mut self, context: &TaskContext) -> Result<()> {
        self.writer = context.index() as u32;
        self.store.open(context)
    }

    fn execute(&mut self, input: S::Input<'_>, out: &mut Output) -> Result<()> {
        self.store.stage(input, self.open.entry(out.task_key()))
    }

    fn checkpoint(&mut self, number: u64, out: &mut Output) -> Result<()> {
        if let Some(writes) = self.open.remove(out.task_key()) {
            self.sealed.set(out.task_key(), (Transaction { number, writer: self.writer }, writes));
        }
        Ok(())
    }

    /// A task passes no checkpoint until it has applied the last, so all that is sealed is due.
    fn committed(&mut self) -> Result<()> {
        for key in Vec::from_iter(self.sealed.iter().map(|(key, _)| key.clone())) {
            key.with(|key| {
                let (transaction, writes) = self.sealed.get(key).expect("just listed");
                self.store.apply(*transaction, writes).map(|()| drop(self.sealed.remove(key)))
            })?;
        }
        Ok(())
    }
}
