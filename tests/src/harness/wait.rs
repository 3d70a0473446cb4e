use std::thread::sleep;
use std::time::{Duration, Instant};

/// Far longer than anything should take, even in a debug build on a busy host.
const DEADLINE: Duration = Duration::from_secs(90);

/// Polls until `find` gives a value. Panics, naming `what`, if it never does.
#[track_caller]
pub fn wait_for<T>(what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = find() {
            return found;
        }
        assert!(started.elapsed() < DEADLINE, "gave up waiting for: {what}");
        sleep((started.elapsed() / 4).clamp(Duration::from_millis(2), Duration::from_millis(200)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
