//! A thread for each task, so that user code may block. They belong to the process, and end with
//! it: a thread inside user code cannot be stopped.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::Builder;
use std::time::Instant;

use anyhow::{Context, Result};
use squall_topology::engine::{Factory, Program};

use crate::meter::Wait;
use crate::switchboard::{Halt, Switchboard};
use crate::task::{Station, Task, Turn};

/// As much as a main thread has. Only what is touched takes memory.
const STACK_BYTES: usize = 8 << 20;

pub fn spawn(board: &Arc<Switchboard>, program: &Program) -> Result<()> {
    let pulse = Arc::clone(board);
    Builder::new().name("pulse".to_owned()).spawn(move || {
        pulse.metronome.run(|| pulse.stations().for_each(|station| station.inbox.announce()))
    })?;
    for station in board.stations() {
        let task = station.context.task();
        let name = format!("{}:{task}", station.context.component().name);
        let factory = program.factories[board.plan.component_index(task)].clone();
        let (board, station) = (Arc::clone(board), Arc::clone(station));
        let thread = Builder::new().name(name.clone()).stack_size(STACK_BYTES);
        let body = move || {
            if catch_unwind(AssertUnwindSafe(|| drive(&board, &station, factory))).is_err() {
                board.halt(Halt::Restart(format!("the thread of task {task} panicked")));
            }
        };
        thread.spawn(body).with_context(|| format!("cannot start a thread for {name}"))?;
    }
    Ok(())
}

fn drive(board: &Arc<Switchboard>, station: &Arc<Station>, factory: Factory) {
    let mut task = Task::new(board, station, factory, Instant::now());
    while board.halted().is_none() {
        match task.turn(Instant::now(), board.metronome.turn()) {
            Turn::Busy => board.metronome.keep_beating(),
            Turn::Sleep(sleep) if sleep.occupied => station.inbox.wait(sleep),
            Turn::Sleep(sleep) => {
                station.tally.waiting(Wait::ForWork, || station.inbox.wait(sleep))
            }
            Turn::Ended => break,
        }
    }
    station.tally.begin_wait(Wait::ForWork);
}
