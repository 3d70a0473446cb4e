use anyhow::{Result, ensure};
use memcache::exp::{MetaCommand, MetaConnection, MetaOp};
use squall_tests::{MemcachedServer, Security};

use super::{STATE_BATCH, batches, beside_client, run_bolt, stored, timed};
use crate::Bench;
use crate::report::Row;

/// No key comes twice, so nothing is gained by adding up a checkpoint first.
pub fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let filling = |count: u64, fill: &dyn Fn(&MemcachedServer) -> Result<f64>| {
        let memcached = MemcachedServer::start(Security::Open);
        let seconds = fill(&memcached)?;
        ensure!(
            memcached.ask("stats").contains(&format!("STAT curr_items {count}")),
            "keys are missing"
        );
        Ok(seconds)
    };
    let ours = |count| {
        filling(count, &|memcached| {
            let with = format!("url: '{}', key: 'key:{{n}}', backup: false", memcached.url());
            run_bolt(bench, "exactly-once", count, ("memcached", &with))
        })
    };
    let theirs = |count| filling(count, &|memcached| Ok(timed(|| alone(memcached, count))?.1));
    let names = ("memcached state, each key once", "memcache");
    Ok(vec![beside_client(bench, names, 1_000_000, ours, theirs)?])
}

fn alone(memcached: &MemcachedServer, count: u64) -> Result<()> {
    let mut connection = MetaConnection::connect(memcached.server.place.address)?;
    for numbers in batches(count, STATE_BATCH) {
        let command = |op, n| MetaCommand::new(op, format!("key:{n}"));
        let gets = numbers.clone().map(|n| command(MetaOp::Get, n).flag("v").flag("c"));
        connection.execute_batch(&Vec::from_iter(gets))?;
        let adds = numbers.map(|n| command(MetaOp::Set, n).flag("ME").value(stored(n)));
        connection.execute_batch(&Vec::from_iter(adds))?;
    }
    Ok(())
}
