//! Random histories. The world checks the invariants at every decision; these check what must hold
//! once things are quiet.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};
use squall_protocol::master::Placement;
use squall_protocol::tenant::Quota;
use squall_protocol::{JobId, Resources};

use super::world::{Node, Wish, World, cores, guaranteed, has_labels, size, tasks};
use crate::scheduler::tenants::{ROOT, Tally};

const TENANTS: [&str; 6] = ["a", "a/x", "a/y", "a/y/z", "b", "c"];

/// `SQUALL_SEEDS` asks for more.
fn for_each_seed(test: impl Fn(&mut StdRng)) {
    struct Announce(u64);
    impl Drop for Announce {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("the failing seed is {}", self.0);
            }
        }
    }
    for seed in 0..std::env::var("SQUALL_SEEDS").map_or(300, |seeds| seeds.parse().unwrap()) {
        let _announce = Announce(seed);
        test(&mut StdRng::seed_from_u64(seed));
    }
}

fn amount(rng: &mut StdRng, halves: std::ops::RangeInclusive<u32>) -> Resources {
    let mut half = || f64::from(rng.random_range(halves.clone())) / 2.0;
    size(half(), half())
}

fn add_node(world: &mut World, rng: &mut StdRng) {
    world.add_node(amount(rng, 4..=16), |node| {
        node.labels.insert("zone".into(), rng.random_range(0..2).to_string());
        node.isolates = rng.random_ratio(9, 10);
    });
}

fn set_quota(world: &mut World, rng: &mut StdRng, tenant: &str) {
    let guarantee = if rng.random() { amount(rng, 0..=12) } else { Resources::ZERO };
    let max = if rng.random() { guarantee + amount(rng, 1..=24) } else { Resources::UNLIMITED };
    let weight_milli = *[1, 500, 1000, 3000, u32::MAX].choose(rng).unwrap();
    world.set_tenant(tenant, Quota { guarantee, max, weight_milli, ..Quota::default() });
}

fn wish(rng: &mut StdRng) -> Wish {
    let gang = rng.random_ratio(1, 3);
    let count = rng.random_range(1..=if gang { 4 } else { 12 });
    let zone = ("zone".to_owned(), rng.random_range(0..2).to_string());
    Wish {
        priority: rng.random_range(0..3),
        gang,
        obliging: rng.random_ratio(3, 4),
        placement: Placement {
            labels: rng.random_ratio(1, 4).then_some(zone).into_iter().collect(),
            spread: [None, Some("node"), Some("zone")].choose(rng).unwrap().map(Into::into),
        },
        ..tasks(TENANTS.choose(rng).unwrap(), count, amount(rng, 1..=6)).with_master()
    }
}

fn disturb(world: &mut World, rng: &mut StdRng) {
    let job = world.jobs.keys().copied().choose(rng);
    let node = world.nodes.keys().copied().choose(rng);
    match (rng.random_range(0..24), job, node) {
        (0..6, ..) => drop(world.submit(wish(rng))),
        (6..14, Some(job), _) => world.finish_one(job),
        (14, Some(job), _) => world.kill(job),
        (15, Some(job), _) => world.ask(job, &[]),
        (16 | 17, ..) => {
            let tenant = TENANTS.choose(rng).unwrap();
            set_quota(world, rng, tenant);
        }
        (18, ..) => add_node(world, rng),
        (19, _, Some(node)) => world.remove_node(node),
        (20, _, Some(node)) => world.set_open(node, rng.random()),
        (21, ..) => world.change_leader(),
        _ => world.pass(Duration::from_millis(rng.random_range(0..3000))),
    }
    if rng.random_ratio(3, 4) {
        world.run();
    }
}

/// By brute force, on the world's own books and the room that claims hold.
fn could_be_served(world: &World, id: JobId) -> bool {
    let (job, scheduler) = (&world.jobs[&id], &world.scheduler);
    let wish = &job.wish;
    let missing = (job.unfinished.len() - job.seats.len()) as u64;
    let count = match job.master {
        Some(_) if missing == 0 => return false,
        Some(_) if wish.gang => missing,
        None if !job.seats.is_empty() => 0,
        None if wish.gang => wish.count.into(),
        _ => 1,
    };
    let master = wish.master * job.master.is_none().into();

    let mut quotas = world.quotas.iter().filter(|(name, _)| name.contains(&wish.tenant));
    let within_quota = quotas.all(|(name, quota)| {
        let held = scheduler.tenants[scheduler.tenants.find(name).unwrap()].tally.held;
        (world.used_by(name) + held + master + wish.each * count).fits_in(quota.max)
    });
    let usable = |node: &Node, held: Resources| {
        let is_ours = node.owner.as_ref().map_or(held == Resources::ZERO, |it| *it == wish.tenant);
        node.open && (node.spec.isolates || is_ours)
    };
    let rooms: Vec<_> = (world.nodes.iter().map(|(&id, node)| (node, scheduler.nodes[id].held)))
        .filter(|&(node, held)| usable(node, held))
        .map(|(node, held)| {
            (node.spec.capacity - node.used - held, has_labels(&node.spec, &wish.placement))
        })
        .collect();
    let fits_with_master_on = |host: usize| {
        let copies = rooms.iter().enumerate().map(|(at, &(room, suits))| {
            wish.each.copies_in(room - master * (at == host).into()) * u64::from(suits)
        });
        master.fits_in(rooms[host].0) && copies.sum::<u64>() >= count
    };
    within_quota && (0..rooms.len()).any(fits_with_master_on)
}

fn assert_no_usable_room_is_idle(world: &World) {
    let scheduler = &world.scheduler;
    for (id, job) in &world.jobs {
        let is_busy = scheduler.claims.contains_key(id) || scheduler.jobs[id].master_is_leaving;
        assert!(is_busy || !could_be_served(world, *id), "{:?} could run", job.wish);
        let waits = job.master.is_none() || job.seats.len() < job.unfinished.len();
        assert!(
            is_busy || scheduler.why_waiting(*id).is_some() == waits,
            "every wait has a reason"
        );
    }
}

pub fn assert_empty(world: &World) {
    let scheduler = &world.scheduler;
    assert_eq!(scheduler.tenants[ROOT].tally, Tally::default());
    for node in scheduler.nodes.iter() {
        assert_eq!((node.used + node.held + node.leaving, node.jobs.len()), (Resources::ZERO, 0));
    }
    assert!(scheduler.grants.is_empty() && scheduler.jobs.is_empty());
    assert!(scheduler.waiting.is_empty() && scheduler.parked.is_empty());
    assert!(scheduler.claims.is_empty() && scheduler.warnings.is_empty());
}

#[test]
fn any_history_keeps_the_invariants_wastes_no_room_and_settles() {
    for_each_seed(|rng| {
        let mut world = World::new(&[]);
        (0..rng.random_range(1..6)).for_each(|_| add_node(&mut world, rng));
        TENANTS.iter().for_each(|tenant| set_quota(&mut world, rng, tenant));
        for _ in 0..4 {
            for _ in 0..25 {
                disturb(&mut world, rng);
            }
            world.run();
            assert_no_usable_room_is_idle(&world);
            world.settle();
            assert!(world.scheduler.claims.is_empty() && world.scheduler.warnings.is_empty());
            assert_no_usable_room_is_idle(&world);
            for (name, quota) in &world.quotas {
                assert!(world.used_by(name).fits_in(quota.max), "{name} stays over its maximum");
            }
        }
        world.jobs.keys().copied().collect::<Vec<_>>().into_iter().for_each(|job| world.kill(job));
        assert_empty(&world);
    });
}

#[test]
fn every_job_that_fits_an_empty_cluster_runs_to_its_end() {
    for_each_seed(|rng| {
        let mut world = World::new(&[]);
        for _ in 0..rng.random_range(1..4) {
            world.add_node(amount(rng, 4..=16), |_| {});
        }
        TENANTS.iter().for_each(|tenant| set_quota(&mut world, rng, tenant));
        for _ in 0..12 {
            let job = world.submit(Wish { placement: Placement::default(), ..wish(rng) });
            if !could_be_served(&world, job) {
                world.kill(job);
            }
        }
        while !world.jobs.is_empty() {
            world.settle();
            // A gang gets nowhere with members missing.
            let working = world.jobs.iter().filter(|(_, job)| {
                !job.seats.is_empty() && (!job.wish.gang || job.seats.len() == job.unfinished.len())
            });
            let Some((&id, job)) = working.choose(rng) else {
                panic!(
                    "deadlock: {:#?}",
                    Vec::from_iter(world.jobs.keys().map(|&it| world.why(it)))
                );
            };
            if job.wish.gang { world.kill(id) } else { world.finish_one(id) }
        }
    });
}

#[test]
fn guarantees_that_the_cluster_can_honour_are_restored_within_three_seconds() {
    for_each_seed(|rng| {
        let nodes = rng.random_range(1..6);
        let mut world = World::new(&vec![cores(8.0); nodes]);
        let mut unpromised = 8 * nodes;
        let guarantees = ["a/x", "a/y", "b", "c"].map(|tenant| {
            let guarantee = rng.random_range(0..=unpromised);
            unpromised -= guarantee;
            world.set_tenant(tenant, guaranteed(cores(guarantee as f64)));
            (tenant, guarantee)
        });
        let mut jobs = Vec::new();
        for (tenant, guarantee) in guarantees {
            jobs.push((world.submit(tasks(tenant, 50, cores(1.0))), guarantee));
            world.pass(Duration::from_secs(3));
            assert!(jobs.iter().all(|&(job, guarantee)| world.running(job) >= guarantee));
        }
    });
}
