//! Hosts as network namespaces, joined by a bridge that can be told to drop packets. Needs root.
//!
//! The namespaces have no names and no link to the real network. Each lasts only as long as a
//! descriptor or a process holds it, so there is nothing to clean up.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{Arc, Mutex};

use rustix::thread::{UnshareFlags, move_into_link_name_space};

/// Jumbo frames, since a debug build spends much on each packet of an upload.
const MTU: u32 = 9000;

#[derive(Clone)]
struct Namespace(Arc<File>);

impl Namespace {
    fn new() -> Self {
        let make = || {
            #[allow(unsafe_code)]
            // SAFETY: only unsharing the descriptor table can break Rust's assumptions.
            unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }
                .expect("making a network namespace needs root");
            File::open("/proc/thread-self/ns/net").unwrap()
        };
        Self(Arc::new(std::thread::spawn(make).join().unwrap()))
    }

    fn confine(&self, command: &mut Command) {
        let file = self.0.clone();
        #[allow(unsafe_code)]
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe {
            command.pre_exec(move || Ok(move_into_link_name_space(file.as_fd(), None)?));
        }
    }

    fn run(&self, script: &str) {
        let mut command = Command::new("sh");
        self.confine(command.args(["-ec", script]));
        let output = command.output().unwrap();
        assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
    }
}

#[derive(Clone)]
pub struct Host {
    pub ip: Ipv4Addr,
    namespace: Namespace,
}

impl Host {
    /// Has the command run on this host.
    pub fn confine(&self, command: &mut Command) {
        self.namespace.confine(command);
    }

    /// The pids of all that runs on it.
    pub fn processes(&self) -> Vec<u32> {
        let ours = self.namespace.0.metadata().unwrap().ino();
        let entries = fs::read_dir("/proc").unwrap().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.filter(|pid| {
            fs::metadata(format!("/proc/{pid}/ns/net")).is_ok_and(|it| it.ino() == ours)
        })
        .collect()
    }
}

pub struct Network {
    switch: Namespace,
    hosts: Mutex<BTreeMap<String, Host>>,
}

impl Default for Network {
    fn default() -> Self {
        let switch = Namespace::new();
        switch.run(
            "ip link add switch up type bridge
             nft 'add table bridge chaos
                  add chain bridge chaos faults { type filter hook forward priority 0; }'",
        );
        Self { switch, hosts: Mutex::default() }
    }
}

impl Network {
    /// The host of that name, which is made when first asked for.
    pub fn host(&self, name: &str) -> Host {
        let mut hosts = self.hosts.lock().unwrap();
        let number = u8::try_from(hosts.len() + 1).unwrap();
        hosts.entry(name.to_owned()).or_insert_with(|| self.plug_in(number)).clone()
    }

    fn plug_in(&self, number: u8) -> Host {
        let (ip, namespace) = (Ipv4Addr::new(10, 0, 0, number), Namespace::new());
        let path = format!("/proc/{}/fd/{}", std::process::id(), namespace.0.as_raw_fd());
        self.switch.run(&format!(
            "ip link add port{number} master switch mtu {MTU} up \
             type veth peer name eth0 mtu {MTU} netns {path}"
        ));
        namespace.run(&format!(
            "ip address add {ip}/24 dev eth0; ip link set eth0 up; ip link set lo up"
        ));
        Host { ip, namespace }
    }

    /// Drops what `from` sends to `to`, and not the answers. An empty list stands for every host.
    pub fn block(&self, from: &[&str], to: &[&str]) {
        let matching = |field: &str, names: &[&str]| {
            let hosts = self.hosts.lock().unwrap();
            let ips = Vec::from_iter(names.iter().map(|&name| hosts[name].ip.to_string()));
            if ips.is_empty() {
                String::new()
            } else {
                format!("ip {field} {{ {} }}", ips.join(","))
            }
        };
        self.drop_packets(&format!("{} {}", matching("saddr", from), matching("daddr", to)));
    }

    /// Blocks both ways.
    pub fn part(&self, these: &[&str], those: &[&str]) {
        self.block(these, those);
        self.block(those, these);
    }

    pub fn cut_off(&self, host: &str) {
        self.part(&[host], &[]);
    }

    /// Drops that share of all packets, at random.
    pub fn lose(&self, percent: u32) {
        self.drop_packets(&format!("numgen random mod 100 < {percent}"));
    }

    pub fn heal(&self) {
        self.switch.run("nft flush chain bridge chaos faults");
    }

    /// ARP always passes, so that a fault is silence and never an error from the kernel.
    fn drop_packets(&self, condition: &str) {
        self.switch
            .run(&format!("nft 'add rule bridge chaos faults ether type ip {condition} drop'"));
    }
}
