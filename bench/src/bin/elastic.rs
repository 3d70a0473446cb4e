//! The job of `bench/run autoscale`. Its argument is the folder of its queue.

fn main() -> std::process::ExitCode {
    squall::run(squall_tests::elastic::topology(&std::env::args().nth(1).unwrap_or_default()))
}
