//! Turns a child of the shim into an isolated container.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{CWD, Mode};
use rustix::mount::{MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags};
use rustix::process::{Gid, Pid, Resource, Rlimit, Uid};

use crate::checked;
use crate::sandbox::{Overlay, Sandbox};

const CLONE_INTO_CGROUP: u64 = 1 << 33;

enum Mount {
    Tree(OwnedFd),
    Empty,
}

impl Sandbox {
    /// Like [`crate::process::fork`], into new mount and IPC namespaces. The child must then call
    /// [`Self::enter`].
    ///
    /// # Safety
    /// The process must have one thread.
    pub unsafe fn fork(&self) -> io::Result<Option<Pid>> {
        let birthplace = self.cgroup.birthplace()?;
        // `struct clone_args`, of which we set the flags, the exit signal and the cgroup.
        let mut args = [0_u64; 11];
        args[0] = (libc::CLONE_NEWNS | libc::CLONE_NEWIPC) as u64;
        args[4] = libc::SIGCHLD as u64;
        if let Some(directory) = &birthplace {
            args[0] |= CLONE_INTO_CGROUP;
            args[10] = directory.as_raw_fd() as u64;
        }
        // SAFETY: without CLONE_VM this is a fork, and no other thread can hold a lock.
        let pid = unsafe { libc::syscall(libc::SYS_clone3, args.as_ptr(), size_of_val(&args)) };
        Ok(Pid::from_raw(checked(pid)? as i32))
    }

    pub fn enter(&self) -> Result<()> {
        // When the host itself runs short, containers go before the daemons.
        fs::write("/proc/self/oom_score_adj", "500")?;
        self.cgroup.join_after_birth()?;
        rustix::process::umask(Mode::from_raw_mode(0o022));
        self.arrange_mounts()?;
        self.drop_privileges().context("cannot become the tenant's user")
    }

    fn arrange_mounts(&self) -> Result<()> {
        let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
        rustix::mount::mount_change("/", private).context("cannot make mounts private")?;
        if let Some(overlay) = &self.overlay {
            std::env::set_current_dir(&self.data)?;
            overlay.mount().context("cannot mount an overlay on the data directory")?;
        }

        // Trees are copied first: their sources are about to be read-only or hidden.
        let mut mounts = vec![("/run".into(), Mount::Empty), (self.data.clone(), Mount::Empty)];
        for (target, source) in &self.mounts {
            let mount = source.as_deref().map_or(Ok(Mount::Empty), copy_tree)?;
            mounts.push((target.clone(), mount));
        }
        if let Ok(resolver) = fs::canonicalize("/etc/resolv.conf")
            && resolver.starts_with("/run")
        {
            mounts.push((resolver.clone(), copy_tree(&resolver)?));
        }
        make_all_read_only().context("cannot make the system read-only (needs Linux 5.12)")?;

        let plain = MountFlags::NOSUID | MountFlags::NODEV;
        // The shim, as root's, is hidden too.
        rustix::mount::mount("proc", "/proc", "proc", plain | MountFlags::NOEXEC, c"hidepid=2")
            .context("cannot mount /proc")?;
        for (target, kind) in [("/dev/shm", "tmpfs"), ("/dev/mqueue", "mqueue")] {
            if Path::new(target).exists() {
                rustix::mount::mount(kind, target, kind, plain, None)
                    .with_context(|| format!("cannot mount {target}"))?;
            }
        }
        // Parents first, so that no mount covers a deeper one.
        mounts.sort_by(|(left, _), (right, _)| left.cmp(right));
        for (target, mount) in mounts {
            mount.attach(&target).with_context(|| format!("cannot mount {}", target.display()))?;
        }
        Ok(())
    }

    fn drop_privileges(&self) -> io::Result<()> {
        let limit = |resource, value| {
            let maximum = rustix::process::getrlimit(resource).maximum.unwrap_or(value).min(value);
            let both = Rlimit { current: Some(maximum), maximum: Some(maximum) };
            rustix::process::setrlimit(resource, both)
        };
        limit(Resource::Nproc, self.tenant_processes)?;
        limit(Resource::Core, 0)?;
        // SAFETY: this closes nothing now. It marks what the agent inherited, to close on `exec`.
        checked(unsafe {
            libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC)
        })?;
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.uid));
        rustix::thread::set_thread_groups(&[])?;
        rustix::thread::set_thread_res_gid(gid, gid, gid)?;
        rustix::thread::set_thread_res_uid(uid, uid, uid)?;
        Ok(rustix::thread::set_no_new_privs(true)?)
    }
}

impl Overlay {
    fn mount(&self) -> io::Result<()> {
        // Without `volatile`, each container's exit would sync the whole file system.
        let options = CString::new(format!(
            "lowerdir={},upperdir={},workdir={},redirect_dir=on,volatile",
            self.files.display(),
            self.directory.display(),
            self.staging.display()
        ))?;
        let flags = MountFlags::NOSUID | MountFlags::NODEV;
        Ok(rustix::mount::mount("overlay", &self.directory, "overlay", flags, options.as_c_str())?)
    }
}

impl Mount {
    fn attach(self, target: &Path) -> io::Result<()> {
        match self {
            Self::Empty if !target.exists() => {}
            Self::Empty => {
                let flags = MountFlags::NOSUID | MountFlags::NODEV;
                rustix::mount::mount("tmpfs", target, "tmpfs", flags, c"mode=755")?;
            }
            Self::Tree(tree) => {
                let tree = File::from(tree);
                if tree.metadata()?.is_dir() {
                    fs::create_dir_all(target)?;
                } else if !target.exists() {
                    fs::create_dir_all(target.parent().unwrap_or(target))?;
                    File::create(target)?;
                }
                let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
                rustix::mount::move_mount(&tree, "", CWD, target, flags)?;
            }
        }
        Ok(())
    }
}

fn copy_tree(source: &Path) -> Result<Mount> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE;
    let tree = rustix::mount::open_tree(CWD, source, flags);
    Ok(Mount::Tree(tree.with_context(|| format!("cannot mount {}", source.display()))?))
}

fn make_all_read_only() -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    // SAFETY: the path and the attributes outlive the call, which only reads them.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            libc::AT_FDCWD,
            c"/".as_ptr(),
            libc::AT_RECURSIVE,
            &raw const attributes,
            size_of_val(&attributes),
        )
    };
    checked(result).map(drop)
}
