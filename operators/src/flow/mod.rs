//! A typed, fluent way to describe a topology. It adds ordinary bolts to a [`Topology`], and
//! neighbouring local steps become one bolt.
//!
//! ```
//! use squall_operators::flow::{Flow, count};
//! use squall_topology::{Topology, Tuple};
//!
//! #[derive(Tuple)]
//! # #[tuple(crate = squall_topology)]
//! struct Word<'a> {
//!     word: &'a str,
//! }
//!
//! let flow = Flow::new(Topology::new("words"));
//! flow.read::<Word>("words")
//!     .filter(|it| it.word.len() > 3)
//!     .group_by(&["word"])
//!     .aggregate("counts", count())
//!     .updates::<Word>(|group, out| group.key_at(0).map(|word| out.emit(Word { word })))
//!     .end();
//! let topology = flow.into_topology();
//! ```

mod aggregator;
mod combine;
mod function;
mod gather;
mod grouped;
mod step;
mod stream;
mod table;

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;

use squall_topology::{Record, Source, Spout, Topology};

pub use self::aggregator::{Aggregator, count, fold};
pub use self::function::Function;
pub use self::grouped::Grouped;
pub use self::step::Out;
pub use self::stream::Stream;
pub use self::table::Table;

type Deferred = Box<dyn FnOnce(&mut Topology)>;

/// A topology that streams are being added to.
#[derive(Clone)]
pub struct Flow(Rc<Draft>);

struct Draft {
    topology: RefCell<Topology>,
    /// Components that later calls may still add to.
    deferred: RefCell<Vec<Deferred>>,
    stages: Cell<u32>,
}

impl Flow {
    pub fn new(topology: Topology) -> Self {
        let (deferred, stages) = Default::default();
        Self(Rc::new(Draft { topology: RefCell::new(topology), deferred, stages }))
    }

    /// For settings, and for components that are written by hand. Let go of it before the next call.
    pub fn topology(&self) -> RefMut<'_, Topology> {
        self.0.topology.borrow_mut()
    }

    /// Adds a spout of one task, whose default stream has the fields of `T` among its own.
    pub fn spout<T: Record, S: Spout>(
        &self,
        name: &str,
        make: impl Fn() -> S + Send + Sync + 'static,
    ) -> Stream<T> {
        self.topology().spout(name, make);
        self.read(name)
    }

    /// A stream of any component. `T` picks the fields that it needs by name.
    pub fn read<T: Record>(&self, source: impl Into<Source>) -> Stream<T> {
        Stream::reading(self.clone(), vec![source.into()])
    }

    /// Serves a function by DRPC.
    pub fn function(&self, name: &str) -> Function {
        Function::new(self, name)
    }

    pub fn into_topology(self) -> Topology {
        let mut topology = self.topology().clone();
        self.0.deferred.take().into_iter().for_each(|add| add(&mut topology));
        topology
    }

    fn defer(&self, add: impl FnOnce(&mut Topology) + 'static) {
        self.0.deferred.borrow_mut().push(Box::new(add));
    }

    fn next_name(&self) -> String {
        self.0.stages.update(|stages| stages + 1);
        format!("stage-{}", self.0.stages.get())
    }
}
