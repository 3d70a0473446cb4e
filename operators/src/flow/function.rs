use std::cell::Cell;
use std::rc::Rc;

use squall_topology::{Request, Requests, Source};

use super::{Flow, Stream};

/// A function that the topology serves. Its spout has the function's name.
pub struct Function {
    flow: Flow,
    name: String,
    rounds: Rc<Cell<u32>>,
}

impl Function {
    pub(super) fn new(flow: &Flow, name: &str) -> Self {
        let rounds = Rc::new(Cell::new(0));
        let (function, counted) = (name.to_owned(), rounds.clone());
        flow.defer(move |topology| {
            let (name, rounds) = (function.clone(), counted.get());
            topology.spout(&name, move || Requests::new(&function).rounds(rounds));
        });
        Self { flow: flow.clone(), name: name.to_owned(), rounds }
    }

    /// One tuple for each call.
    pub fn requests(&self) -> Stream<Request<'static>> {
        self.flow.read(&*self.name)
    }

    /// A stream is described from its source on, so each round comes after all that feed it.
    pub(super) fn next_round(&self) -> Source {
        self.rounds.update(|rounds| rounds + 1);
        (&*self.name, &*Requests::round(self.rounds.get())).into()
    }
}
