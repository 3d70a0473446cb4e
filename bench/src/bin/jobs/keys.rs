//! A large state, driven by two functions: `add N` adds one to the keys below N, and `get N` reads.

use squall::flow::count;
use squall::prelude::*;

#[derive(Tuple)]
struct Keyed {
    key: u64,
}

pub fn job() -> Topology {
    let flow = Flow::new(Topology::new("keys"));
    flow.topology().guarantee(Guarantee::ExactlyOnce).resources(2.0, 4 << 30);
    let counts = (flow.function("add").requests())
        .try_flat_map::<Keyed>(|it, out| {
            (0..it.args.parse()?).for_each(|key| out.emit(Keyed { key }));
            Ok(())
        })
        .group_by(&["key"])
        .parallelism(2)
        .aggregate("counts", count());
    (flow.function("get").requests())
        .try_flat_map::<Keyed>(|it, out| {
            out.emit(Keyed { key: it.args.parse()? });
            Ok(())
        })
        .group_by(&["key"])
        .query::<Keyed, _>(&counts, |_, count, out| {
            out.answer(count.unwrap_or(&0));
            Ok(())
        })
        .end();
    flow.into_topology()
}
