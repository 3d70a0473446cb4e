use squall_protocol::master::Placement;
use squall_protocol::{JobId, Resources};

use super::world::{PLATFORM, Wish, World, capped, cores, size, tasks};

fn placed(wish: Wish, labels: &[(&str, &str)], spread: Option<&str>) -> Wish {
    let labels = labels.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    Wish { placement: Placement { labels, spread: spread.map(Into::into) }, ..wish }
}

fn zoned(zones: &[(&str, f64)]) -> World {
    let mut world = World::new(&[]);
    for &(zone, capacity) in zones {
        world.add_node(cores(capacity), |node| node.labels = [("zone".into(), zone.into())].into());
    }
    world
}

fn per_node(world: &World, job: JobId) -> Vec<usize> {
    let seats = world.jobs[&job].seats.values();
    world.nodes.keys().map(|&node| seats.clone().filter(|seat| seat.node == node).count()).collect()
}

#[test]
fn labels_select_nodes() {
    let mut world = zoned(&[("a", 2.0), ("b", 8.0)]);
    let job = world.start(placed(tasks("t", 5, cores(1.0)), &[("zone", "a")], None));
    assert_eq!(per_node(&world, job), [2, 0]);
    let homeless = world.start(placed(tasks("t", 1, cores(1.0)), &[("zone", "c")], None));
    assert_eq!(world.why(homeless), "no node has the labels zone=c");
    assert!(world.jobs[&homeless].master.is_none());

    world.add_node(cores(1.0), |node| node.labels = [("zone".into(), "c".into())].into());
    world.run();
    assert_eq!(per_node(&world, homeless), [0, 0, 1]);
}

#[test]
fn spreading_evens_out_over_nodes_while_they_have_room() {
    for gang in [false, true] {
        let mut world = zoned(&[("a", 64.0), ("a", 4.0), ("b", 1.0)]);
        let wish = Wish { gang, ..tasks("t", 7, cores(1.0)) };
        let job = world.start(placed(wish, &[], Some("node")));
        assert_eq!(per_node(&world, job), [3, 3, 1]);
    }
}

#[test]
fn spreading_evens_out_over_a_label() {
    let mut world = zoned(&[("a", 8.0), ("a", 8.0), ("a", 8.0), ("b", 4.0)]);
    let job = world.start(placed(tasks("t", 6, cores(1.0)), &[], Some("zone")));
    assert_eq!(per_node(&world, job), [1, 1, 1, 3]);
}

#[test]
fn a_gang_starts_whole_or_not_at_all() {
    let mut world = World::new(&[cores(2.0); 2]);
    let blocker = world.start(tasks("t", 1, cores(1.0)));
    let gang = world.start(tasks("t", 4, cores(1.0)).gang());
    assert_eq!(world.running(gang), 0);
    assert!(world.why(gang).ends_with("and only cpu=3 is free in all"), "{}", world.why(gang));
    world.kill(blocker);
    world.run();
    assert_eq!(world.running(gang), 4);
}

#[test]
fn a_job_runs_only_on_its_platform() {
    let mut world = World::new(&[]);
    let job = world.start(tasks("t", 1, cores(1.0)));
    assert_eq!(world.why(job), "no node is ready; start an agent, or undrain a node");
    world.add_node(cores(8.0), |node| node.platform = "aarch64-linux".into());
    world.run();
    assert_eq!(world.why(job), format!("no node runs {PLATFORM}, which the job was built for"));
}

#[test]
fn a_node_without_isolation_serves_one_tenant_even_once_empty() {
    let mut world = World::new(&[]);
    world.add_node(cores(8.0), |node| node.isolates = false);
    let [first, second] = ["a", "b"].map(|tenant| world.submit(tasks(tenant, 1, cores(1.0))));
    world.settle();
    world.kill(first);
    world.change_leader();
    world.settle();
    assert!(world.why(second).contains("serves another tenant"));
}

#[test]
fn a_job_that_cannot_be_placed_is_told_which_limit_and_resource() {
    let mut world = World::new(&[size(4.0, 2.0), size(2.0, 3.0)]);
    let huge = world.start(tasks("t", 1, size(1.0, 8.0)));
    assert_eq!(
        world.why(huge),
        "no node is large enough: a container needs memory=8GiB, and the largest node has memory=3GiB"
    );
    let crowd = world.start(tasks("t", 5, cores(1.0)).gang());
    assert!(world.why(crowd).ends_with("at once, and even empty they hold 4"));
    let many = world.start(tasks("t", 9, size(1.5, 0.1)));
    assert!(world.why(many).ends_with("no node has more than cpu=1 free"), "{}", world.why(many));
}

#[test]
fn a_unit_that_can_never_fit_a_maximum_is_explained_with_numbers() {
    let mut world = World::new(&[]);
    world.set_tenant("p", capped(size(4.0, 100.0)));
    world.set_tenant("p/a", capped(Resources::UNLIMITED));
    let why = |wish: Wish| world.scheduler.why_never_fits(&wish.tenant, &wish.spec());
    assert_eq!(why(tasks("p/a", 100, cores(2.0)).with_master()), None);
    assert_eq!(
        why(tasks("p/a", 2, cores(2.0)).with_master().gang()).unwrap(),
        "the job needs cpu=4.1 for its master (cpu=0.1) and 2 containers of cpu=2 together, but \
         the maximum of tenant p is cpu=4; ask for less, or have the maximum raised"
    );
}

#[test]
fn a_repeated_ask_brings_no_surplus() {
    let mut world = World::new(&[cores(100.0)]);
    let job = world.start(tasks("t", 3, cores(1.0)));
    let before = world.jobs[&job].seats.clone();
    world.ask(job, &[]);
    world.change_leader();
    world.settle();
    assert_eq!(world.jobs[&job].seats, before);
}

#[test]
fn a_refused_placement_is_undone_and_made_again() {
    let mut world = World::new(&[cores(1.0)]);
    let job = world.submit(tasks("t", 1, cores(1.0)));
    let refused = world.scheduler.schedule(world.now, 10).placed;
    world.scheduler.grant_ended(refused[0].seats[0].grant);
    world.run();
    assert_eq!(world.running(job), 1);
}

#[test]
fn ended_containers_and_jobs_leave_nothing_behind() {
    let mut world = World::new(&[cores(4.0); 2]);
    for _ in 0..200 {
        let job = world.start(placed(tasks("t", 20, cores(1.0)).with_master(), &[], Some("node")));
        while world.jobs.contains_key(&job) {
            world.finish_one(job);
            world.run();
        }
    }
    super::properties::assert_empty(&world);
}

#[test]
fn a_large_cluster_is_filled_evenly() {
    let mut world = World::new(&[cores(21.0); 5000]);
    for job in 0..1000 {
        world.submit(tasks(&format!("t{}", job % 20), 100, cores(1.0)).with_master());
    }
    world.settle();
    assert!(world.jobs.values().all(|job| job.seats.len() == 100));
    assert!(world.nodes.values().all(|node| cores(18.0).fits_in(node.used)));
}
