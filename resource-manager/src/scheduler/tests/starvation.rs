use std::time::Duration;

use squall_protocol::{JobId, Resources};

use super::world::{World, capped, cores, guaranteed, tasks};
use crate::scheduler::tenants::ROOT;

const TICK: Duration = Duration::from_millis(200);

/// Ends a task of `churner` at each tick, and returns how many ended before `waiter` ran.
fn churn_until_running(world: &mut World, churner: JobId, waiter: JobId) -> usize {
    let ran = (1..1000).find(|_| {
        world.finish_one(churner);
        world.pass(TICK);
        world.running(waiter) > 0
    });
    ran.unwrap_or_else(|| panic!("starved: {}", world.why(waiter)))
}

fn run_to_the_end(world: &mut World) {
    while !world.jobs.is_empty() {
        world.settle();
        let running = world.jobs.keys().copied().find(|&job| world.running(job) > 0);
        world.finish_one(running.expect("masters alone fill the room"));
    }
}

#[test]
fn masters_cannot_fill_a_quota_or_the_cluster() {
    for (capacity, max) in [(100.0, 4.0), (4.0, 100.0)] {
        let mut world = World::new(&[cores(capacity)]);
        world.set_tenant("t", capped(cores(max)));
        for _ in 0..50 {
            world.submit(tasks("t", 2, cores(1.0)).with_master());
        }
        world.settle();
        assert_eq!(world.jobs.values().filter(|job| job.master.is_some()).count(), 3);
        run_to_the_end(&mut world);
    }
}

#[test]
fn masters_left_alone_by_a_lowered_maximum_make_way_for_each_other() {
    let mut world = World::new(&[cores(100.0)]);
    for _ in 0..12 {
        world.start(tasks("t", 1, cores(1.0)).with_master());
    }
    world.set_tenant("t", capped(cores(1.5)));
    run_to_the_end(&mut world);
}

#[test]
fn a_neighbour_of_5000_tasks_does_not_starve_a_new_job() {
    for tenant in ["same", "other"] {
        let mut world = World::new(&[cores(8.1)]);
        let neighbour = world.start(tasks("same", 5000, cores(1.0)).with_master());
        let job = world.start(tasks(tenant, 1, cores(1.0)).with_master());
        assert!(churn_until_running(&mut world, neighbour, job) <= 3);
    }
}

#[test]
fn a_large_ask_starts_among_endless_small_tasks() {
    for (capacity, max) in [(8.0, 100.0), (100.0, 8.0)] {
        let mut world = World::new(&[cores(capacity)]);
        world.set_tenant("t", capped(cores(max)));
        let small = world.start(tasks("t", 2000, cores(1.0)));
        let large = world.start(tasks("t", 3, cores(2.0)).gang());
        assert!(churn_until_running(&mut world, small, large) <= 8);
        assert_eq!(world.preempted, []);
    }
}

#[test]
fn a_large_ask_starts_among_endless_small_jobs() {
    let mut world = World::new(&[cores(8.0)]);
    let small = || tasks("t", 1, cores(1.0)).with_master();
    let mut jobs: Vec<_> = (0..7).map(|_| world.start(small())).collect();
    let large = world.start(tasks("t", 1, cores(7.9)).with_master());
    for turn in 0.. {
        assert!(turn < 30, "starved: {}", world.why(large));
        jobs.push(world.submit(small()));
        world.finish_one(jobs[turn]);
        world.pass(TICK);
        if world.running(large) == 1 {
            break;
        }
    }
}

#[test]
fn a_large_ask_outlasts_tasks_that_are_longer_than_its_first_reservation() {
    let mut world = World::new(&[cores(4.0)]);
    let small = world.start(tasks("t", 500, cores(1.0)));
    let large = world.start(tasks("t", 1, cores(4.0)));
    for turn in 0.. {
        assert!(turn < 100, "starved: {}", world.why(large));
        world.finish_one(small);
        world.pass(Duration::from_secs(60));
        if world.running(large) == 1 {
            break;
        }
    }
}

#[test]
fn the_room_kept_for_large_asks_is_capped() {
    let mut world = World::new(&[cores(4.0); 20]);
    let small = world.start(tasks("small", 2000, cores(1.0)));
    let large: Vec<_> = (0..10).map(|_| world.submit(tasks("large", 1, cores(4.0)))).collect();
    for _ in 0..1000 {
        world.finish_one(small);
        world.pass(TICK);
        assert!(world.scheduler.tenants[ROOT].tally.held.fits_in(cores(8.0)));
    }
    assert!(large.iter().all(|&job| world.running(job) == 1));
}

#[test]
fn no_room_is_kept_for_an_ask_that_waits_on_a_service() {
    let mut world = World::new(&[cores(8.0)]);
    world.start(tasks("t", 4, cores(1.0)));
    world.start(tasks("t", 1, cores(6.0)));
    let small = world.start(tasks("t", 500, cores(1.0)));
    for _ in 0..100 {
        world.finish_one(small);
        world.pass(TICK);
        assert_eq!(world.running(small), 4);
    }
    assert_eq!(world.scheduler.tenants[ROOT].tally.held, Resources::ZERO);
}

#[test]
fn a_guarantee_outranks_a_reservation() {
    let mut world = World::new(&[cores(4.0)]);
    world.set_tenant("owner", guaranteed(cores(1.0)));
    let small = world.start(tasks("t", 500, cores(1.0)));
    let large = world.start(tasks("t", 1, cores(4.0)));
    for _ in 0..3 {
        world.finish_one(small);
        world.pass(TICK);
    }
    assert!(world.why(large).contains("room is being kept"));
    let owner = world.submit(tasks("owner", 1, cores(1.0)));
    world.pass(TICK);
    assert_eq!((world.running(owner), world.preempted.len()), (1, 0));
}
