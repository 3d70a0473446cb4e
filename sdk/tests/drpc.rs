use std::collections::BTreeSet;
use std::time::Duration;

use squall::connectors::Generate;
use squall::flow::{count, fold};
use squall::prelude::*;
use squall::testing::TestRun;

#[derive(Tuple)]
struct Piece {
    request: i64,
    n: u64,
}

#[derive(Tuple)]
struct Number {
    n: u64,
}

/// `distinct` counts the different numbers of its request, in two rounds. It panics at 13.
fn distinct(guarantee: Guarantee) -> Topology {
    let flow = Flow::new(Topology::new("distinct"));
    flow.topology().guarantee(guarantee);
    let function = flow.function("distinct");
    let unlucky = fold::<Piece, ()>(|(), it| assert_ne!(it.n, 13, "unlucky"), |(), ()| {});
    function
        .requests()
        .try_flat_map::<Piece>(|it, out| {
            for word in words(it.args) {
                out.emit(Piece { request: it.request, n: word.parse()? });
            }
            Ok(())
        })
        .parallelism(2)
        .group_by(&["request", "n"])
        .parallelism(3)
        .gather::<Piece, _>(&function, "once", unlucky, |it, out| {
            out.emit(Piece { request: it.key_at(0)?, n: it.key_at(1)? });
            Ok(())
        })
        .group_by(&["request"])
        .gather::<Number, _>(&function, "total", count(), |it, out| {
            out.emit(Number { n: *it.value });
            Ok(())
        })
        .answer(|it| it.n.to_string());
    flow.into_topology()
}

#[test]
fn a_request_that_fans_out_is_answered_once_all_its_tuples_are_in() {
    let guarantees = [Guarantee::AtMostOnce, Guarantee::AtLeastOnce, Guarantee::ExactlyOnce];
    for (seed, guarantee) in (0..30).zip(guarantees.into_iter().cycle()) {
        let mut run = TestRun::with_seed(distinct(guarantee), seed).unwrap();
        for length in [0, 1, 2000] {
            let numbers = Vec::from_iter((0..length).map(|n| (100 + n * n % 97).to_string()));
            let wanted = BTreeSet::from_iter(&numbers).len().to_string();
            assert_eq!(run.call("distinct", &numbers.join(" ")).unwrap(), wanted);
        }
    }
}

#[test]
fn a_failed_request_tells_its_caller_and_neither_rolls_back_nor_holds_up_checkpoints() {
    let mut run = TestRun::new(distinct(Guarantee::ExactlyOnce)).unwrap();
    for (args, cause) in [("1 2 x", "invalid digit"), ("12 13 14", "unlucky")] {
        let error = run.call("distinct", args).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    run.checkpoint().unwrap();
    assert_eq!(run.call("distinct", "12 14 12").unwrap(), "2");
    assert_eq!(run.stats("distinct").failed, 2);
    assert!(run.call("other", "").is_err());
    run.set_active(false);
    assert!(run.call("distinct", "1").unwrap_err().to_string().contains("not active"));
    run.drain().unwrap();
}

#[test]
fn a_request_reads_live_state_and_each_answer_is_a_line() {
    let flow = Flow::new(Topology::new("seen"));
    let seen = flow
        .spout::<Number, _>("numbers", || Generate::per_second(1000.0).count(6))
        .map::<Number>(|it| Number { n: it.n / 4 })
        .group_by(&["n"])
        .aggregate("counts", count());
    flow.function("seen")
        .requests()
        .flat_map::<Number>(|it, out| {
            (0..it.args.len() as u64).for_each(|n| out.emit(Number { n }))
        })
        .group_by(&["n"])
        .query::<Number, _>(&seen, |it, count, out| {
            out.answer(format_args!("{} {count:?}", it.n));
            Ok(())
        })
        .end();
    let mut run = TestRun::new(flow.into_topology()).unwrap();
    run.advance(Duration::from_secs(5)).unwrap();
    run.crash();
    assert_eq!(run.call("seen", "...").unwrap(), "0 Some(4)\n1 Some(2)\n2 None");
    assert_eq!(run.call("seen", "").unwrap(), "");
    let error = run.call("seen", &".".repeat(200_000)).unwrap_err().to_string();
    assert!(error.contains("over the limit"), "{error}");
}
