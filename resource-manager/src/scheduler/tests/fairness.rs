use squall_protocol::tenant::Quota;

use super::world::{Wish, World, capped, cores, guaranteed, size, tasks};

fn share_out<const N: usize>(world: &mut World, wishes: [Wish; N]) -> [usize; N] {
    let jobs = wishes.map(|wish| world.submit(wish));
    world.settle();
    jobs.map(|job| world.running(job))
}

#[test]
fn the_drf_papers_example_gives_three_tasks_and_two() {
    for (a, b) in [("a", "b"), ("b", "a"), ("p/a", "p/b"), ("same", "same")] {
        let mut world = World::new(&[size(9.0, 18.0)]);
        let wishes = [tasks(a, 100, size(1.0, 4.0)), tasks(b, 100, size(3.0, 1.0))];
        assert_eq!(share_out(&mut world, wishes), [3, 2], "in tenants {a} and {b}");
    }
}

#[test]
fn weights_divide_the_cluster() {
    let mut world = World::new(&[cores(6.0); 2]);
    world.set_tenant("heavy", Quota { weight_milli: 3000, ..Quota::default() });
    let wishes = ["heavy", "light"].map(|tenant| tasks(tenant, 100, cores(1.0)));
    assert_eq!(share_out(&mut world, wishes), [9, 3]);
}

#[test]
fn a_tenant_gains_nothing_by_having_more_children_or_jobs() {
    let mut world = World::new(&[cores(12.0)]);
    let wishes = ["a/x", "a/y", "a", "b", "b"].map(|tenant| tasks(tenant, 100, cores(1.0)));
    assert_eq!(share_out(&mut world, wishes), [2, 2, 2, 3, 3]);
}

#[test]
fn a_greedy_child_does_not_starve_its_sibling() {
    let mut world = World::new(&[cores(12.0)]);
    let jobs =
        ["p/greedy", "p/modest", "q"].map(|tenant| world.start(tasks(tenant, 100, cores(1.0))));
    for _ in 0..2 {
        world.add_node(cores(1.0), |_| {});
        world.settle();
    }
    assert_eq!(jobs.map(|job| world.running(job)), [12, 1, 1]);
    // By a plain sum, all of this would go to q.
    world.add_node(cores(6.0), |_| {});
    world.settle();
    assert_eq!(jobs.map(|job| world.running(job)), [12, 3, 5]);
}

#[test]
fn guarantees_are_met_before_the_rest_is_shared() {
    let mut world = World::new(&[cores(10.0)]);
    world.set_tenant("owner", guaranteed(cores(8.0)));
    let wishes = ["other", "owner"].map(|tenant| tasks(tenant, 100, cores(1.0)));
    assert_eq!(share_out(&mut world, wishes), [2, 8]);
    assert!(world.preempted.is_empty());
}

#[test]
fn a_parents_maximum_binds_its_children_and_can_be_raised_live() {
    let mut world = World::new(&[cores(100.0)]);
    world.set_tenant("p", capped(size(100.0, 4.0)));
    let jobs = ["p/a", "p/b"].map(|tenant| world.submit(tasks(tenant, 100, cores(1.0))));
    world.settle();
    assert_eq!(jobs.map(|job| world.running(job)), [2, 2]);
    assert_eq!(
        world.why(jobs[0]),
        "waiting for quota: tenant p has taken memory=4GiB of its maximum of memory=4GiB, and the \
         job needs a container of memory=1GiB"
    );
    world.set_tenant("p", capped(cores(10.0)));
    world.run();
    assert_eq!(jobs.map(|job| world.running(job)), [5, 5]);
}

#[test]
fn freed_room_goes_to_the_higher_priority() {
    let mut world = World::new(&[cores(4.0)]);
    let first = world.start(tasks("t", 4, cores(1.0)));
    let low = world.start(tasks("t", 10, cores(1.0)));
    let high = world.start(Wish { priority: 1, ..tasks("t", 3, cores(1.0)) });
    world.kill(first);
    world.settle();
    assert_eq!((world.running(high), world.running(low)), (3, 1));
}

#[test]
fn priority_does_not_reach_across_tenants() {
    let mut world = World::new(&[cores(4.0)]);
    let pushy = Wish { priority: i32::MAX, ..tasks("a", 10, cores(1.0)) };
    assert_eq!(share_out(&mut world, [pushy, tasks("b", 10, cores(1.0))]), [2, 2]);
}
