//! Runs the target named by `FUZZ_TARGET` under libFuzzer, with its seeds added to `FUZZ_CORPUS`.

#![no_main]

use std::alloc::{GlobalAlloc, Layout, System};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, fs};

use squall_fuzz::{TARGETS, Target};

/// Inputs are a few kilobytes, so holding this much means that a length was trusted, or a leak.
const MAX_HELD_BYTES: usize = 16 << 20;

/// libFuzzer's own limit on `malloc` needs a sanitizer, which stable Rust lacks. An allocation
/// that fails aborts the process, and libFuzzer keeps the input.
struct Limited(AtomicUsize);

#[global_allocator]
static HEAP: Limited = Limited(AtomicUsize::new(0));

#[allow(unsafe_code)]
// SAFETY: every block comes from the system's allocator, and goes back to it.
unsafe impl GlobalAlloc for Limited {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if self.0.fetch_add(layout.size(), Relaxed) + layout.size() > MAX_HELD_BYTES {
            self.0.fetch_sub(layout.size(), Relaxed);
            return std::ptr::null_mut();
        }
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.0.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(block, layout) }
    }
}

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| {
        let names = TARGETS.each_ref().map(|target| target.name).join(", ");
        eprintln!("there is no target {name:?}: try one of {names}");
        std::process::exit(2)
    })
});

fn write_seeds() {
    let seeds = (TARGET.seeds)();
    let corpus = PathBuf::from(env::var_os("FUZZ_CORPUS").expect("FUZZ_CORPUS names a directory"));
    fs::create_dir_all(&corpus).expect("making the corpus");
    for (index, seed) in seeds.iter().enumerate() {
        fs::write(corpus.join(format!("seed-{index}")), seed).expect("writing a seed");
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| {
    (TARGET.run)(input);
});
