//! Orders reach each worker in their own time, and markers between workers can overtake them.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use squall_topology::{Bolt, Failure, Guarantee, Next, Output, Result, Row, Spout, SpoutOutput};
use squall_topology::{State, States, Topology};

use super::TestRun;
use crate::control::{Mode, Orders};

struct Empty;

impl Spout for Empty {
    fn next(&mut self, _: &mut SpoutOutput) -> Result<Next> {
        Ok(Next::Done)
    }

    fn fail(&mut self, _: u64, _: &Failure) {}

    fn rewinds(&self) -> bool {
        true
    }
}

struct CountsCommits(State<u64>, Arc<AtomicU64>);

impl Bolt for CountsCommits {
    type Input<'a> = Row<'a>;

    fn state(&mut self, states: &mut States) {
        states.add("state", &mut self.0);
    }

    fn execute(&mut self, _: Row, _: &mut Output) -> Result<()> {
        Ok(())
    }

    fn committed(&mut self) -> Result<()> {
        self.1.fetch_add(1, Relaxed);
        Ok(())
    }
}

#[test]
fn a_bolt_whose_input_has_ended_waits_to_apply_the_last_checkpoint() -> Result<()> {
    let (mut job, commits) = (Topology::new("late"), Arc::new(AtomicU64::new(0)));
    let counted = Arc::clone(&commits);
    job.guarantee(Guarantee::ExactlyOnce);
    job.spout("empty", || Empty).stream_fields("default", &["n"]);
    job.bolt("store", move || CountsCommits(State::default(), Arc::clone(&counted)))
        .global("empty");
    let mut run = TestRun::new(job)?;
    run.run_until(|run| run.board.orders().mode == Mode::Draining)?;

    run.board.set_orders(Orders { committed: 0, ..run.board.orders() });
    while run.give_turn()? {}
    assert_eq!(commits.load(Relaxed), 0);

    run.finish()?;
    assert_eq!(commits.load(Relaxed), 1);
    Ok(())
}
