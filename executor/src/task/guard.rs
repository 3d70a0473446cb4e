//! Calling user code, which may fail or panic.

use std::backtrace::Backtrace;
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use squall_topology::Result;
use squall_topology::engine::{Fault, Severity};

thread_local! {
    static GUARDED: Cell<bool> = const { Cell::new(false) };
    static LAST_PANIC: Cell<Option<(String, Option<String>)>> = const { Cell::new(None) };
    /// Resolving a backtrace takes milliseconds, so each place in the code gets one.
    static TRACED: RefCell<BTreeSet<String>> = const { RefCell::new(BTreeSet::new()) };
}

pub struct Mishap {
    pub fault: Fault,
    pub panicked: bool,
}

pub fn guard<T>(call: impl FnOnce() -> Result<T>) -> Result<T, Box<Mishap>> {
    static HOOK: Once = Once::new();
    HOOK.call_once(install_hook);
    let outer = GUARDED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(call));
    GUARDED.set(outer);
    match outcome {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(error)) => {
            let mut fault = Fault::of_error(&error);
            fault.backtrace = fault.backtrace.as_deref().map(user_frames);
            Err(Box::new(Mishap { fault, panicked: false }))
        }
        Err(_) => {
            let (cause, backtrace) = LAST_PANIC.take().unwrap_or(("panicked".to_owned(), None));
            let fault = Fault {
                severity: Severity::Reported,
                roots: Vec::new(),
                cause,
                sample: None,
                backtrace,
            };
            Err(Box::new(Mishap { fault, panicked: true }))
        }
    }
}

fn install_hook() {
    let unguarded = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if !GUARDED.get() {
            return unguarded(panic);
        }
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        let cause = format!("panicked at {place}: {}", panic.payload_as_str().unwrap_or("?"));
        let first = TRACED.with_borrow_mut(|traced| traced.insert(place));
        let backtrace = first.then(|| user_frames(&Backtrace::force_capture().to_string()));
        LAST_PANIC.set(Some((cause, backtrace)));
    }));
}

/// Leaves out the panic machinery above the user's code, and the executor below it.
fn user_frames(backtrace: &str) -> String {
    let lines: Vec<_> = backtrace.lines().collect();
    let machinery = lines.iter().rposition(|line| line.contains("core::panicking::"));
    let below = lines[machinery.map_or(0, |line| line + 1)..].iter();
    let frames = below.skip_while(|line| line.trim_start().starts_with("at "));
    let user = frames.take_while(|line| !line.contains("squall_executor::task::"));
    user.copied().collect::<Vec<_>>().join("\n")
}
