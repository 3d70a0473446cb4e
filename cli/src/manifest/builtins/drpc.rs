//! The two ends of a function that a topology serves.

use squall_connectors::Answer;
use squall_topology::Requests;

use super::{Builtin, Role, Section, Slot};

pub const BUILTINS: &[Builtin] = &[
    Builtin {
        name: "drpc",
        role: Role::Spout,
        about: "Receives the calls of a function",
        emits: "request (an id), args",
        settings: &[("function", "Its name. Required")],
        add: requests,
    },
    Builtin {
        name: "answer",
        role: Role::Bolt,
        about: "Adds a line to the answer of the request that each tuple came of",
        emits: "nothing",
        settings: &[("field", "What to answer with: text as it is, the rest as JSON. Required")],
        add: answer,
    },
];

fn requests(with: &Section, slot: &mut Slot) -> Option<()> {
    let function = with.require("function")?.word()?.to_owned();
    slot.spout(move || Requests::new(&function));
    Some(())
}

fn answer(with: &Section, slot: &mut Slot) -> Option<()> {
    let answer = Answer(with.require("field")?.word()?.to_owned());
    slot.bolt(move || answer.clone());
    Some(())
}
