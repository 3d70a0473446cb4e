//! An agent on a disk that fills up.

use std::fs::{self, File};
use std::io::{self, ErrorKind};

use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use squall_tests::{containers, squall, wait_until};

use crate::managers::keep_mounts_private;

#[test]
fn a_full_disk_fails_new_containers_with_the_cause_and_spares_running_ones() {
    keep_mounts_private();
    let mut cluster = squall!().cluster().agents(0).start();
    let disk = cluster.path("agent-0");
    fs::create_dir(&disk).unwrap();
    let room = fs::metadata(cluster.command(&[]).get_program()).unwrap().len() + (16 << 20);
    let size = std::ffi::CString::new(format!("size={room}")).unwrap();
    mount("tmpfs", &disk, "tmpfs", MountFlags::empty(), &*size).unwrap();
    cluster.add_agent(&[]);
    let submit = |name: &str, script: &str| {
        let job = format!("name: {name}\nkind: batch\nattempts: 1\ncommand: [sh, -c, {script:?}]");
        cluster.ok(&["submit", &cluster.write(&format!("{name}/job.yaml"), job)]);
    };
    let gate = cluster.path("gate");
    submit("old", &format!("until [ -e {} ]; do echo waiting; sleep 0.05; done", gate.display()));
    cluster.wait_for_status("old", "its task", |status| containers(status, "task").len() == 1);

    let filled = io::copy(&mut io::repeat(1), &mut File::create(disk.join("filler")).unwrap());
    assert_eq!(filled.unwrap_err().kind(), ErrorKind::StorageFull);
    submit("new", "true");
    wait_until("the cause", || {
        cluster.status("new").to_string().contains("the node's disk is full")
    });
    cluster.write("gate", "");
    cluster.wait_for_state("old", "succeeded");

    fs::remove_file(disk.join("filler")).unwrap();
    submit("later", "true");
    cluster.wait_for_state("later", "succeeded");
    cluster.agents.clear();
    unmount(&disk, UnmountFlags::DETACH).unwrap();
}
