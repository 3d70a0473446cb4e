use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::task::Waker;

use anyhow::Result;
use parking_lot::Mutex;
use squall_topology::{Bolt, BoltSettings, Failure, Next, Spout, SpoutOutput, TaskContext};
use squall_topology::{Topology, Tuple, Value};

use super::TestRun;

const NAME: &str = "bolt";

/// One task of a bolt, fed by hand. It is also a [`TestRun`], in which the bolt is called `bolt`.
pub struct BoltTest {
    run: TestRun,
    feed: Arc<Mutex<Queue>>,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<(u64, Vec<Value>)>,
    outcomes: Vec<Option<Result<(), Failure>>>,
    waker: Option<Waker>,
}

impl BoltTest {
    /// `fields` are those of the input. `settings` can declare streams and ticks.
    pub fn new<B: Bolt>(
        fields: &[&str],
        make: impl Fn() -> B + Send + Sync + 'static,
        settings: impl for<'s, 'b> FnOnce(&'s mut BoltSettings<'b>) -> &'s mut BoltSettings<'b>,
    ) -> Result<Self> {
        let feed = Arc::<Mutex<Queue>>::default();
        let mut topology = Topology::new("test");
        let queue = Arc::clone(&feed);
        topology.spout("input", move || Feed(Arc::clone(&queue))).stream_fields("default", fields);
        settings(topology.bolt(NAME, make).shuffle("input"));
        Ok(Self { run: TestRun::new(topology)?, feed })
    }

    /// Has the bolt execute a tuple. Returns the message's number, counting from 0.
    pub fn send(&mut self, tuple: impl Tuple) -> Result<usize> {
        let mut queue = self.feed.lock();
        let message = queue.outcomes.len();
        queue.outcomes.push(None);
        queue.waiting.push_back((message as u64, tuple.to_values()));
        queue.waker.iter().for_each(Waker::wake_by_ref);
        drop(queue);
        self.run.settle()?;
        Ok(message)
    }

    /// Whether the message was acked or failed, or `None` while it is pending.
    pub fn outcome(&self, message: usize) -> Option<Result<(), Failure>> {
        self.feed.lock().outcomes[message].clone()
    }

    /// All that the bolt has emitted on its default stream.
    pub fn output(&self) -> &[Vec<Value>] {
        self.run.emitted(NAME)
    }
}

impl Deref for BoltTest {
    type Target = TestRun;

    fn deref(&self) -> &TestRun {
        &self.run
    }
}

impl DerefMut for BoltTest {
    fn deref_mut(&mut self) -> &mut TestRun {
        &mut self.run
    }
}

struct Feed(Arc<Mutex<Queue>>);

impl Spout for Feed {
    fn open(&mut self, context: &TaskContext) -> Result<()> {
        self.0.lock().waker = Some(context.waker().clone());
        Ok(())
    }

    fn next(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        let Some((id, values)) = self.0.lock().waiting.pop_front() else {
            // Not `Waiting`, which would have the run wait for it in real time.
            return Ok(Next::After(std::time::Duration::from_secs(86_400)));
        };
        out.emit(id, values);
        Ok(Next::More)
    }

    fn ack(&mut self, id: u64) {
        self.0.lock().outcomes[id as usize] = Some(Ok(()));
    }

    fn fail(&mut self, id: u64, failure: &Failure) {
        self.0.lock().outcomes[id as usize] = Some(Err(failure.clone()));
    }
}
