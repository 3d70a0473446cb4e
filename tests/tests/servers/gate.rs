//! A bolt that fails the tuples that a test tells it to.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use squall::ensure;
use squall::prelude::*;
use squall::testing::TestRun;
use squall_tests::wait_until;

/// Its copies are one gate. It goes by the field `value`.
#[derive(Clone, Default)]
pub struct Gate(Arc<Mutex<Log>>);

#[derive(Default)]
struct Log {
    barred: Option<String>,
    refusals: usize,
    passed: Vec<String>,
}

impl Gate {
    pub fn barring(value: &str) -> Self {
        Self(Arc::new(Mutex::new(Log { barred: Some(value.into()), ..Log::default() })))
    }

    pub fn open(&self) {
        self.0.lock().unwrap().barred = None;
    }

    pub fn refusals(&self) -> usize {
        self.0.lock().unwrap().refusals
    }

    pub fn passed(&self) -> Vec<String> {
        self.0.lock().unwrap().passed.clone()
    }
}

impl Bolt for Gate {
    type Input<'a> = Row<'a>;

    fn execute(&mut self, row: Row, _: &mut Output) -> Result<()> {
        let (value, mut log) = (row.field::<String>("value")?, self.0.lock().unwrap());
        let is_barred = log.barred.as_ref() == Some(&value);
        log.refusals += usize::from(is_barred);
        ensure!(!is_barred, "it is barred");
        log.passed.push(value);
        Ok(())
    }
}

/// Runs the job, on its fake clock, until something outside it has had time to happen.
#[track_caller]
pub fn drive(run: &mut TestRun, what: &str, mut holds: impl FnMut(&TestRun) -> bool) {
    wait_until(what, || {
        run.advance(Duration::from_millis(500)).unwrap();
        holds(run)
    });
}
