use std::time::Duration;

use squall_protocol::Resources;

use super::world::{Wish, World, capped, cores, guaranteed, size, tasks};
use crate::scheduler::preemption::GRACE;

const MOMENT: Duration = Duration::from_millis(200);

fn lender(nodes: &[Resources], guarantee: f64) -> World {
    let mut world = World::new(nodes);
    world.set_tenant("owner", guaranteed(cores(guarantee)));
    world
}

fn stubborn(wish: Wish) -> Wish {
    Wish { obliging: false, ..wish }
}

#[test]
fn a_guarantee_is_lent_and_won_back_promptly() {
    let mut world = lender(&[cores(4.0); 2], 5.0);
    let borrower = world.start(tasks("other", 100, cores(1.0)));
    assert_eq!(world.running(borrower), 8);
    let owner = world.submit(tasks("owner", 100, cores(1.0)));
    world.pass(MOMENT);
    assert_eq!((world.running(owner), world.running(borrower)), (5, 3));
    assert!(world.preempted.iter().all(|(_, reason)| reason.contains("guarantee")));

    // The borrower has been asking again all along.
    world.settle();
    assert_eq!(world.preempted.len(), 5);
}

#[test]
fn a_master_that_ignores_its_warning_loses_its_containers_after_the_grace() {
    let mut world = lender(&[cores(4.0)], 2.0);
    let borrower = world.start(stubborn(tasks("other", 100, cores(1.0))));
    let owner = world.submit(tasks("owner", 2, cores(1.0)).gang());
    world.pass(MOMENT);
    assert_eq!(world.scheduler.preemptions(borrower, world.now)[0].containers, 2);
    assert!(world.why(owner).contains("given back"));
    assert_eq!(world.running(borrower), 4);
    world.pass(GRACE);
    assert_eq!((world.running(owner), world.running(borrower)), (2, 2));
}

#[test]
fn room_that_is_given_up_bit_by_bit_is_kept_for_the_preemptor() {
    let mut world = lender(&[cores(4.0)], 3.0);
    let borrower = world.start(stubborn(tasks("other", 100, cores(1.0))));
    let owner = world.submit(tasks("owner", 1, cores(3.0)));
    for left in [3, 2, 1] {
        world.pass(MOMENT);
        let chosen = world.jobs[&borrower].seats.values().next().unwrap().grant;
        world.ask(borrower, &[chosen]);
        world.run();
        assert_eq!(world.running(borrower), left);
    }
    assert_eq!(world.running(owner), 1);
}

#[test]
fn nothing_is_preempted_for_an_ask_that_would_still_not_fit() {
    let mut world = lender(&[cores(2.0); 2], 4.0);
    world.start(tasks("other", 100, cores(1.0)));
    world.submit(tasks("owner", 1, cores(3.0)));
    world.settle();
    assert_eq!(world.preempted, []);
}

#[test]
fn nothing_is_taken_from_within_a_guarantee_or_for_more_than_one() {
    let mut world = lender(&[cores(4.0)], 2.0);
    world.set_tenant("other", guaranteed(cores(3.0)));
    let other = world.start(tasks("other", 100, cores(1.0)));
    let owner = world.submit(tasks("owner", 100, cores(1.0)));
    let newcomer = world.submit(tasks("newcomer", 100, cores(1.0)));
    world.settle();
    assert_eq!([other, owner, newcomer].map(|job| world.running(job)), [3, 1, 0]);
}

#[test]
fn warnings_are_withdrawn_when_the_preemptor_leaves() {
    let mut world = lender(&[cores(4.0)], 2.0);
    let borrower = world.start(stubborn(tasks("other", 4, cores(1.0))));
    let owner = world.submit(tasks("owner", 1, cores(2.0)));
    world.pass(MOMENT);
    world.kill(owner);
    assert_eq!(world.scheduler.preemptions(borrower, world.now), []);
    world.settle();
    assert_eq!(world.preempted, []);
}

#[test]
fn the_lowest_priority_is_preempted_first() {
    let mut world = lender(&[cores(4.0)], 2.0);
    let low = world.start(tasks("other", 2, cores(1.0)));
    let high = world.start(Wish { priority: 1, ..tasks("other", 2, cores(1.0)) });
    world.submit(tasks("owner", 2, cores(1.0)));
    world.settle();
    assert_eq!((world.running(low), world.running(high)), (0, 2));
}

#[test]
fn masters_are_preempted_only_when_nothing_else_will_do() {
    for (needed, masters_left) in [(3.7, 2), (3.8, 1), (3.9, 0)] {
        let mut world = lender(&[size(4.0, 64.0)], 4.0);
        let jobs = [(); 2].map(|()| world.start(tasks("other", 1, cores(1.0)).with_master()));
        let owner = world.submit(tasks("owner", 1, size(needed, 1.0)).with_master());
        world.settle();
        assert_eq!(world.running(owner), 1);
        let masters = jobs.iter().filter(|job| world.jobs[job].master.is_some());
        assert_eq!(masters.count(), masters_left, "for {needed} cores");

        world.kill(owner);
        world.settle();
        assert_eq!(jobs.map(|job| world.running(job)), [1, 1]);
    }
}

#[test]
fn a_child_wins_its_guarantee_from_a_sibling_under_their_parents_maximum() {
    let mut world = World::new(&[cores(100.0)]);
    world.set_tenant("p", capped(cores(4.0)));
    world.set_tenant("p/owner", guaranteed(cores(3.0)));
    let outsider = world.start(tasks("q", 10, cores(1.0)));
    let sibling = world.start(tasks("p/other", 10, cores(1.0)));
    let owner = world.submit(tasks("p/owner", 10, cores(1.0)));
    world.settle();
    assert_eq!([outsider, sibling, owner].map(|job| world.running(job)), [10, 1, 3]);
}

#[test]
fn a_guarantee_of_cpu_alone_under_a_parent_with_none_still_holds() {
    let mut world = World::new(&[size(4.0, 16.0)]);
    world.set_tenant("p/owner", guaranteed(size(2.0, 0.0)));
    world.start(tasks("other", 10, cores(1.0)));
    let owner = world.submit(tasks("p/owner", 10, cores(1.0)));
    world.settle();
    assert_eq!(world.running(owner), 2);
}

#[test]
fn a_lowered_maximum_is_enforced() {
    let mut world = World::new(&[cores(8.0)]);
    let job = world.start(stubborn(tasks("t", 6, cores(1.0)).with_master()));
    world.set_tenant("t", capped(cores(2.5)));
    world.pass(GRACE + MOMENT);
    assert_eq!(world.running(job), 2);
    assert_eq!(
        world.preempted[0].1,
        "preempted: tenant t is over its maximum of cpu=2.5,memory=2.5GiB"
    );

    world.set_tenant("t", capped(Resources::ZERO));
    world.settle();
    assert!(world.jobs[&job].master.is_none());
    assert!(world.why(job).contains("the maximum of tenant t is cpu=0"));
}
