//! Outside servers on loopback, to be killed and restarted.

use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;

use crate::{Certificates, Cluster, Running, wait_until};

/// A restart can find the old server's children still holding its port or memory.
const MAX_STARTS: u32 = 30;

/// Where a server listens and keeps its files. Its folder starts with `certificates` in it.
pub struct Place {
    pub address: SocketAddr,
    pub certificates: Certificates,
    folder: TempDir,
}

impl Place {
    pub fn unused() -> Self {
        let address: SocketAddr = Cluster::unused_address().parse().unwrap();
        let folder = tempfile::Builder::new().prefix("squall-server-").tempdir().unwrap();
        let certificates = Certificates::new(&address.ip().to_string());
        certificates.write_to(folder.path());
        Self { address, certificates, folder }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    pub fn accepts(&self) -> bool {
        TcpStream::connect(self.address).is_ok()
    }
}

/// It ends when this is dropped, or when the thread that last started it ends.
pub struct Server {
    running: Option<Running>,
    command: Box<dyn Fn(&Place) -> Command>,
    ready: Box<dyn Fn(&Place) -> bool>,
    pub place: Place,
}

impl Server {
    /// Runs `command` in the place's folder, and waits until it is `ready`. It must stay in the
    /// foreground.
    #[track_caller]
    pub fn start(
        place: Place,
        command: impl Fn(&Place) -> Command + 'static,
        ready: impl Fn(&Place) -> bool + 'static,
    ) -> Self {
        let (command, ready) = (Box::new(command), Box::new(ready));
        let mut server = Self { running: None, command, ready, place };
        server.restart();
        server
    }

    /// As a crash would: its whole process group, with no warning.
    pub fn kill(&mut self) {
        if let Some(mut running) = self.running.take()
            && !running.has_exited()
        {
            kill_process_group(Pid::from_raw(running.pid() as i32).unwrap(), Signal::KILL).ok();
        }
    }

    /// Asks it to end, and waits until it has.
    #[track_caller]
    pub fn stop(&mut self, signal: Signal) {
        if let Some(mut running) = self.running.take() {
            running.signal(signal);
            running.wait();
        }
    }

    /// Kills it if it runs, and starts it on the same files and address.
    #[track_caller]
    pub fn restart(&mut self) {
        self.kill();
        let mut starts = 0;
        wait_until("the server to be ready", || {
            if self.running.as_mut().is_none_or(Running::has_exited) {
                starts += 1;
                assert!(starts <= MAX_STARTS, "the server keeps ending");
                let mut command = (self.command)(&self.place);
                command.current_dir(self.place.folder());
                self.running = Some(Running::start(command));
            }
            (self.ready)(&self.place)
        });
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
