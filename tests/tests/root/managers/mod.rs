//! Managers on a disk that fills up, and behind names that change.

#[allow(dead_code, reason = "the system tests use the rest")]
#[path = "../../system/managers/support.rs"]
mod support;

use std::fs::{self, File};
use std::io::{self, ErrorKind};

use rustix::mount::{
    MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_bind, mount_change, unmount,
};
use rustix::thread::{UnshareFlags, unshare_unsafe};
use squall_tests::{Cluster, squall, wait_until};

use self::support::*;

/// What this thread mounts from now on is seen by its children alone, and goes with it.
pub fn keep_mounts_private() {
    #[allow(unsafe_code)]
    // SAFETY: the table of descriptors stays shared.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.unwrap();
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
}

#[test]
fn a_full_disk_refuses_uploads_stops_the_manager_and_loses_nothing() {
    keep_mounts_private();
    let user = squall!();
    let (disk, address) = (user.path("disk"), Cluster::unused_address());
    fs::create_dir(&disk).unwrap();
    mount("tmpfs", &disk, "tmpfs", MountFlags::empty(), c"size=8m").unwrap();
    let data = disk.join("manager");
    let mut manager = start_manager(&user, &data, &address, &["--init"]);
    fs::copy(data.join("admin.yaml"), user.config()).unwrap();

    // The program alone is larger than the disk.
    let refusal = user.fails(&["submit", &job(&user, "j", "batch", "true")]);
    assert_says(&refusal, &["disk is too full", "disk/manager/blobs"]);
    user.ok(&["tenant", "set", "kept"]);

    let filled = io::copy(&mut io::repeat(1), &mut File::create(disk.join("filler")).unwrap());
    assert_eq!(filled.unwrap_err().kind(), ErrorKind::StorageFull);
    let set = |number: &usize| {
        user.run_with_input(&["secret", "set", &format!("s{number}")], [b'x'; 60_000]).code
    };
    let acknowledged = (0..200).take_while(|number| set(number) == Some(0)).count();
    let stopped = manager.wait();
    assert_eq!(stopped.code, Some(1));
    assert_says(&stopped.stderr, &["No space left on device", "free some space"]);

    fs::remove_file(disk.join("filler")).unwrap();
    let manager = start_manager(&user, &data, &address, &[]);
    assert_eq!(tenants(&user), ["default", "kept"]);
    assert!(user.json(&["secret", "list"]).as_array().unwrap().len() >= acknowledged);
    assert_eq!(set(&acknowledged), Some(0));
    drop(manager);
    unmount(&disk, UnmountFlags::DETACH).unwrap();
}

#[test]
fn daemons_known_by_name_are_found_again_when_every_name_points_elsewhere() {
    keep_mounts_private();
    let user = squall!();
    let hosts = user.write("hosts", "");
    mount_bind(&hosts, "/etc/hosts").unwrap();
    let addresses = [(); 4].map(|()| Cluster::unused_address());
    let ports = addresses.each_ref().map(|address| address.split_once(':').unwrap().1);
    let name = |index: usize| format!("host{index}.test:{}", ports[index]);
    let first_ip = addresses[0].split_once(':').unwrap().0;
    let second_ip = std::net::Ipv4Addr::from(0x7f40_0000 + std::process::id()).to_string();
    let point = |managers_ip: &str| {
        let lines =
            format!("{managers_ip} host0.test host1.test host2.test\n{first_ip} host3.test\n");
        fs::write(&hosts, lines).unwrap();
    };
    let start = |index: usize, ip: &str, flags: &[&str]| {
        let (data, listen) = (user.path(index.to_string()), format!("{ip}:{}", ports[index]));
        start_manager(&user, &data, &listen, &[&["--advertise", &name(index)], flags].concat())
    };

    point(first_ip);
    let mut running_managers = vec![start(0, first_ip, &["--init"])];
    fs::copy(user.path("0/admin.yaml"), user.config()).unwrap();
    let token = user.token(&["--for", "manager", "--uses", "2"]);
    running_managers.extend([1, 2].map(|index| start(index, first_ip, &["--join", &token])));
    let token = user.token(&["--for", "agent"]);
    let mut agent = user.spawn(&[
        "agent",
        "--data",
        "agent",
        "--listen",
        &addresses[3],
        "--advertise",
        &name(3),
        "--isolation",
        "none",
        "--cpu",
        "4",
        "--join",
        &token,
    ]);
    agent.wait_for_text("The agent is listening");
    run_a_job(&user, "before");
    assert!(managers(&user).iter().map(|it| it["address"].clone()).eq((0..3).map(name)));

    drop(running_managers);
    point(&second_ip);
    let _moved = [0, 1, 2].map(|index| start(index, &second_ip, &[]));
    run_a_job(&user, "after");
    wait_until("every manager", || managers(&user).iter().all(|it| it["reachable"] == true));
    drop(agent);
    user.ok(&["agent", "--data", "agent", "--end-containers"]);
}
