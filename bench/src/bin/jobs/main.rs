//! The topologies that the benchmarks run, written as a user would write them.

mod ends;
mod fluent;
mod keys;
mod latency;
mod records;
mod stall;
mod styles;
mod windows;

use squall::prelude::*;
use squall_tests::chaos;

fn main() -> Result<ExitCode> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    let job = match args[..] {
        ["pass-through", bytes, workers, tuples] => {
            styles::pass_through(bytes.parse()?, workers.parse()?, tuples.parse()?)
        }
        ["style", style, tuples] => styles::styled(style, tuples.parse()?),
        ["latency", rate, tuples] => latency::job(rate.parse()?, tuples.parse()?),
        ["fluent", path] => fluent::job(path),
        ["windows", shape, tuples] => windows::job(shape, tuples.parse()?),
        ["chain", bolts, tuples] => styles::chain(bolts.parse()?, tuples.parse()?),
        ["keys"] => keys::job(),
        ["stall", path] => stall::job(path),
        ["read-csv", path] => records::read_csv(path),
        ["write-csv", folder, rows, time, user, page, note] => {
            records::write_csv(folder, rows.parse()?, [time, user, page, note])
        }
        ["ingest", address, token] => records::ingest(address.parse()?, token),
        [chaos::JOB, ref args @ ..] => chaos::topology(args)?,
        _ => squall::bail!("no such job: {args:?}"),
    };
    Ok(squall::run(job))
}
