//! What a master or worker is handed by its agent.

use std::net::UdpSocket;
use std::os::fd::{BorrowedFd, FromRawFd};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fs};

use rustix::fs::{FileType, fstat};
use rustix::io::{FdFlags, fcntl_setfd};
use squall_protocol::VERSION;
use squall_protocol::container::{CONTEXT_VARIABLE, Context, SOCKET_DESCRIPTOR};

use crate::{Error, Result};

/// `None` outside a master's or worker's container.
pub fn context() -> Result<Option<Context>> {
    let Some(path) = env::var_os(CONTEXT_VARIABLE) else { return Ok(None) };
    let path = Path::new(&path);
    let bytes = fs::read(path).map_err(Error::file("read", path))?;
    let damaged = |error| Error::Local(format!("{} is damaged: {error}", path.display()));
    match postcard::from_bytes::<u32>(&bytes).map_err(damaged)? {
        VERSION => postcard::from_bytes(&bytes).map(Some).map_err(damaged),
        theirs => Err(Error::Local(format!(
            "this job speaks version {VERSION} of Squall's protocol and its node version {theirs}: \
             build the job with the release that the cluster runs"
        ))),
    }
}

/// A worker's bound socket, which can be taken once. The worker's children do not inherit it.
pub fn inherited_socket() -> Result<UdpSocket> {
    static TAKEN: AtomicBool = AtomicBool::new(false);
    #[allow(unsafe_code)]
    // SAFETY: it is only looked at, which fails cleanly if it is not open.
    let found = fstat(unsafe { BorrowedFd::borrow_raw(SOCKET_DESCRIPTOR) });
    let is_socket = found.is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_socket());
    if !is_socket || TAKEN.swap(true, Ordering::Relaxed) {
        return Err(Error::Local("this process was not handed a worker's socket".into()));
    }
    #[allow(unsafe_code)]
    // SAFETY: the descriptor is open, the agent left it there for us alone, and this runs once.
    let socket = unsafe { UdpSocket::from_raw_fd(SOCKET_DESCRIPTOR) };
    fcntl_setfd(&socket, FdFlags::CLOEXEC)
        .map_err(|error| Error::Local(format!("cannot use the worker's socket: {error}")))?;
    Ok(socket)
}
