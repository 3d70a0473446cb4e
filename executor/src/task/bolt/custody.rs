//! A bolt's managed state: restoring it, saving it, and keeping it while the bolt restarts.

use std::collections::BTreeMap;

use anyhow::Context;
use squall_state::{Chain, Changes, Entry, Unavailable};
use squall_topology::engine::{AnyBolt, Table};
use squall_topology::{Output, Result, States, fatal};

const TIMERS: &str = "$timers";

#[derive(Default)]
pub struct Custody {
    /// By name, while there is no bolt to hold them.
    shelf: BTreeMap<String, Box<dyn Table>>,
    restored: bool,
}

impl Custody {
    /// Gives a fresh bolt the state of the last, or else that of the checkpoint.
    pub fn furnish(
        &mut self,
        bolt: &mut dyn AnyBolt,
        out: &mut Output,
        chain: &mut Chain,
    ) -> Result<()> {
        if !self.restored {
            self.reclaim(bolt);
            self.restore(out, chain).map_err(|error| match error.is::<Unavailable>() {
                true => error.context("cannot restore its state yet"),
                false => fatal(format_args!("cannot restore its state: {error:#}")),
            })?;
            self.restored = true;
        }
        bolt.state(&mut States(&mut |name, table| {
            self.shelf.remove(name).into_iter().for_each(|shelved| table.replace(shelved));
        }));
        Ok(())
    }

    /// Takes the state out of a bolt that is to be dropped.
    pub fn reclaim(&mut self, bolt: &mut dyn AnyBolt) {
        bolt.state(&mut States(&mut |name, table| {
            self.shelf.entry(name.to_owned()).or_insert_with(|| table.take());
        }));
    }

    fn restore(&mut self, out: &mut Output, chain: &mut Chain) -> Result<()> {
        chain.read(|Entry { table: name, key, value, .. }| {
            let table = match self.shelf.get_mut(name) {
                Some(table) => &mut **table,
                None if name == TIMERS => out.timer_table(),
                // The master has seen to it that nothing of value is left behind.
                None => return Ok(()),
            };
            table.restore(key, value).with_context(|| format!("in `{name}`"))
        })?;
        out.timers_restored();
        Ok(())
    }
}

pub fn snapshot(bolt: &mut dyn AnyBolt, out: &mut Output) -> Result<Changes> {
    let (mut changes, mut failure) = (Changes::default(), None);
    let mut save = |name: &str, table: &mut dyn Table| {
        let mut write = |group, key: &[u8], value: Option<&[u8]>| {
            changes.push(Entry { table: name, group, key, value });
        };
        if let Err(error) = table.snapshot(&mut write) {
            failure = Some(fatal(format_args!("cannot save its state `{name}`: {error:#}")));
        }
    };
    save(TIMERS, out.timer_table());
    bolt.state(&mut States(&mut save));
    failure.map_or(Ok(changes), Err)
}
