//! The mechanisms that every Linux has: how to offer a secret through each, and how to read a secret.

use std::fs::{self, File, OpenOptions};
use std::io::{self, IoSliceMut, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::ptr;

use memmap2::MmapMut;
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::mman::{shm_open, shm_unlink};
use nix::sys::stat::Mode;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork, getpid};
use rustix::fs::{MemfdFlags, memfd_create};

/// What a rank offers, and its neighbour must read.
pub type Secret = [u8; 8];

/// The bytes read, or `None` when what was reached cannot be a peer's offer.
pub type Reading = Result<Option<Secret>, Errno>;

pub fn errno(error: io::Error) -> Errno {
    Errno::from_raw(error.raw_os_error().unwrap_or(libc::EIO))
}

/// A file in `/dev/shm`, removed on drop.
pub struct Named(String);

impl Named {
    pub fn new(name: &str, secret: Secret) -> Result<Self, Errno> {
        let flags = OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_RDWR;
        let mut file = File::from(shm_open(name, flags, Mode::S_IRUSR | Mode::S_IWUSR)?);
        let named = Self(name.to_owned());
        // Written and not stored through a mapping, so that a full /dev/shm is ENOSPC and not SIGBUS.
        file.write_all(&secret).map_err(errno)?;
        Ok(named)
    }
}

impl Drop for Named {
    fn drop(&mut self) {
        let _ = shm_unlink(self.0.as_str());
    }
}

pub fn read_named(name: &str) -> Reading {
    read_mapped(&shm_open(name, OFlag::O_RDWR, Mode::empty())?.into())
}

/// A file that has no name, and so can be reached only through `/proc/PID/fd`.
pub fn nameless(secret: Secret) -> Result<File, Errno> {
    let mut file = File::from(
        memfd_create("launchprobe", MemfdFlags::CLOEXEC).map_err(|error| Errno::from_raw(error.raw_os_error()))?,
    );
    file.write_all(&secret).map_err(errno)?;
    Ok(file)
}

pub fn read_descriptor(pid: i32, fd: u64) -> Reading {
    let path = format!("/proc/{pid}/fd/{fd}");
    // In another PID namespace this is a stranger's descriptor, and opening a device has effects.
    let found = fs::metadata(&path).map_err(errno)?;
    if !found.is_file() || found.len() != size_of::<Secret>() as u64 {
        return Ok(None);
    }
    // For writing too, as UCX opens it.
    read_mapped(&OpenOptions::new().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path).map_err(errno)?)
}

fn read_mapped(file: &File) -> Reading {
    // SAFETY: the file's owner neither writes nor shortens it while it is on offer.
    let map = unsafe { MmapMut::map_mut(file) }.map_err(errno)?;
    Ok(map.first_chunk().copied())
}

/// An attached System V segment.
pub struct Segment {
    pub id: i32,
    address: *mut Secret,
}

impl Segment {
    pub fn new(secret: Secret) -> Result<Self, Errno> {
        // SAFETY: shmget takes no pointer.
        let id = Errno::result(unsafe { libc::shmget(libc::IPC_PRIVATE, secret.len(), libc::IPC_CREAT | 0o600) })?;
        let attached = Self::attach(id, 0);
        // Linux lets others attach a removed segment while it is in use, so a kill leaks nothing.
        // SAFETY: IPC_RMID ignores the buffer.
        unsafe { libc::shmctl(id, libc::IPC_RMID, ptr::null_mut()) };
        // SAFETY: the mapping is writable, and at least a page long.
        attached.inspect(|segment| unsafe { segment.address.write(secret) })
    }

    fn attach(id: i32, flags: i32) -> Result<Self, Errno> {
        // SAFETY: the kernel chooses an unused address.
        let address = Errno::result(unsafe { libc::shmat(id, ptr::null(), flags) })?;
        Ok(Self { id, address: address.cast() })
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: the address came from shmat, and nothing borrows from it.
        unsafe { libc::shmdt(self.address.cast()) };
    }
}

pub fn read_segment(id: u64) -> Reading {
    let segment = Segment::attach(id as i32, libc::SHM_RDONLY)?;
    // SAFETY: the mapping is readable, and at least a page long.
    Ok(Some(unsafe { segment.address.read_volatile() }))
}

pub fn read_process(pid: i32, address: u64) -> Reading {
    let mut secret = Secret::default();
    let remote = RemoteIoVec { base: address as usize, len: secret.len() };
    process_vm_readv(Pid::from_raw(pid), &mut [IoSliceMut::new(&mut secret)], &[remote])?;
    Ok(Some(secret))
}

/// Reads this process's own memory, which only a seccomp filter or a lacking kernel refuses.
pub fn read_own_process() -> Reading {
    static OWN: Secret = [0; 8];
    read_process(getpid().as_raw(), OWN.as_ptr() as u64)
}

/// Whether a seccomp filter kills the caller of `process_vm_readv`. A child process takes the risk.
pub fn reading_is_fatal() -> bool {
    // SAFETY: the child makes only system calls, and allocates nothing.
    match unsafe { fork() } {
        Ok(ForkResult::Child) => {
            // So that the child leaves no core file.
            let _ = nix::sys::prctl::set_dumpable(false);
            let _ = read_own_process();
            // SAFETY: _exit runs none of the parent's handlers.
            unsafe { libc::_exit(0) }
        }
        Ok(ForkResult::Parent { child }) => matches!(waitpid(child, None), Ok(WaitStatus::Signaled(..))),
        Err(_) => false,
    }
}

/// While this guard lives, Yama's scope 1 lets siblings read this process. UCX and Open MPI ask for the same.
pub struct OpenToSiblings(());

impl OpenToSiblings {
    pub fn new() -> Self {
        set_ptracer(libc::PR_SET_PTRACER_ANY);
        Self(())
    }
}

impl Drop for OpenToSiblings {
    fn drop(&mut self) {
        // Left on, the permission would hide the failure of an MPI library that does not ask for it.
        set_ptracer(0);
    }
}

fn set_ptracer(who: libc::c_ulong) {
    // SAFETY: this prctl takes no pointer. Without Yama it fails, and nothing was needed.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, who, 0, 0, 0) };
}
