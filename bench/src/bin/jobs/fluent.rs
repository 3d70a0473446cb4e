//! `examples/word-count` in the fluent API, with every count printed.

#[path = "../../../../examples/word-count/src/top.rs"]
mod top;

use squall::flow::count;
use squall::prelude::*;

#[derive(Tuple)]
struct Line<'a> {
    line: &'a str,
}

#[derive(Tuple)]
struct Word<'a> {
    word: &'a str,
}

#[derive(Tuple)]
struct Total<'a> {
    word: &'a str,
    count: u64,
}

pub fn job(path: &str) -> Topology {
    let (flow, path) = (Flow::new(Topology::new("fluent")), path.to_owned());
    flow.topology().guarantee(Guarantee::ExactlyOnce);
    flow.spout::<Line, _>("lines", move || FileSpout::new(&path))
        .flat_map::<Word>(|it, out| words(it.line).for_each(|word| out.emit(Word { word })))
        .parallelism(2)
        .group_by(&["word"])
        .aggregate("counts", count())
        .totals::<Total>(|it, out| {
            it.key_at(0).map(|word| out.emit(Total { word, count: *it.value }))
        })
        .repartition(Grouping::Global)
        .parallelism(1)
        .into_bolt("top", || top::Top::new(usize::MAX));
    flow.into_topology()
}
