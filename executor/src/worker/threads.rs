//! A thread for each task, so that user code may block. They belong to the process, and end with
//! it: a thread inside user code cannot be stopped.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{Builder, available_parallelism};
use std::time::Instant;

use anyhow::{Context, Result};
use squall_os::cpu_time;
use squall_topology::engine::{Factory, Program};

use super::rota::Rota;
use crate::meter::Wait;
use crate::switchboard::{Halt, Switchboard};
use crate::task::{Station, Task, Turn};

/// As much as a main thread has. Only what is touched takes memory.
const STACK_BYTES: usize = 8 << 20;

pub fn spawn(board: &Arc<Switchboard>, program: &Program) -> Result<()> {
    let pulse = Arc::clone(board);
    Builder::new().name("pulse".to_owned()).spawn(move || beat(&pulse))?;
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

fn beat(board: &Switchboard) -> ! {
    let stations = Vec::from_iter(board.stations());
    let cores = available_parallelism().map_or(1, usize::from);
    let mut rota = Rota::new(stations.len(), cores, Instant::now(), cpu_time());
    board.metronome.run(|| {
        if rota.rations(Instant::now(), cpu_time) {
            // This also keeps the beats coming, for the tasks that are left waiting.
            board.metronome.note_crowding();
        }
        rota.beat(|place| stations[place].inbox.announce());
    })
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
