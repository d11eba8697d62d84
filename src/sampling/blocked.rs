//! The path for which a system call waits.

use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::capture::SystemCall;
use crate::host::mounts::Mounts;

/// How a call names its file.
#[derive(Clone, Copy)]
enum Operand {
    Descriptor,
    Path,
    /// A directory's descriptor, and a path from there.
    At,
}
use Operand::{At, Descriptor, Path};

const CALLS: &[(i64, &str, Operand)] = &[
    (libc::SYS_openat, "open", At),
    (libc::SYS_openat2, "open", At),
    (libc::SYS_newfstatat, "stat", At),
    (libc::SYS_statx, "stat", At),
    (libc::SYS_faccessat, "access", At),
    (libc::SYS_faccessat2, "access", At),
    (libc::SYS_readlinkat, "readlink", At),
    (libc::SYS_mkdirat, "mkdir", At),
    (libc::SYS_unlinkat, "unlink", At),
    (libc::SYS_renameat2, "rename", At),
    (libc::SYS_execve, "exec", Path),
    (libc::SYS_chdir, "chdir", Path),
    (libc::SYS_statfs, "statfs", Path),
    (libc::SYS_read, "read", Descriptor),
    (libc::SYS_readv, "read", Descriptor),
    (libc::SYS_pread64, "read", Descriptor),
    (libc::SYS_write, "write", Descriptor),
    (libc::SYS_writev, "write", Descriptor),
    (libc::SYS_pwrite64, "write", Descriptor),
    (libc::SYS_fstat, "stat", Descriptor),
    (libc::SYS_getdents64, "readdir", Descriptor),
    (libc::SYS_flock, "flock", Descriptor),
    (libc::SYS_fcntl, "fcntl", Descriptor),
    (libc::SYS_fsync, "fsync", Descriptor),
    (libc::SYS_fdatasync, "fsync", Descriptor),
    (libc::SYS_ftruncate, "truncate", Descriptor),
    (libc::SYS_fallocate, "fallocate", Descriptor),
];
#[cfg(target_arch = "x86_64")]
const OLDER_CALLS: &[(i64, &str, Operand)] = &[
    (libc::SYS_open, "open", Path),
    (libc::SYS_creat, "open", Path),
    (libc::SYS_stat, "stat", Path),
    (libc::SYS_lstat, "stat", Path),
    (libc::SYS_access, "access", Path),
    (libc::SYS_readlink, "readlink", Path),
    (libc::SYS_mkdir, "mkdir", Path),
    (libc::SYS_unlink, "unlink", Path),
    (libc::SYS_rename, "rename", Path),
];
#[cfg(not(target_arch = "x86_64"))]
const OLDER_CALLS: &[(i64, &str, Operand)] = &[];

#[derive(Clone, Debug, PartialEq, Hash)]
pub(super) struct Blocked {
    pub call: &'static str,
    pub path: PathBuf,
    pub filesystem: String,
}

/// Touches only `/proc`, and never the path.
pub(super) fn on_path(pid: i32, call: &SystemCall) -> Option<Blocked> {
    let &(_, name, operand) = CALLS.iter().chain(OLDER_CALLS).find(|(number, ..)| *number == call.number)?;
    let open = |descriptor: u64| match descriptor as i32 {
        libc::AT_FDCWD => fs::read_link(format!("/proc/{pid}/cwd")).ok(),
        descriptor => fs::read_link(format!("/proc/{pid}/fd/{descriptor}")).ok(),
    };
    let text = |address: u64| {
        let mut bytes = [0; libc::PATH_MAX as usize];
        File::open(format!("/proc/{pid}/mem")).ok()?.read_at(&mut bytes, address).ok()?;
        Some(OsStr::from_bytes(CStr::from_bytes_until_nul(&bytes).ok()?.to_bytes()).to_owned())
    };
    let [first, second, ..] = call.arguments[..] else { return None };
    let path = match operand {
        Descriptor => open(first)?,
        Path => open(libc::AT_FDCWD as u64)?.join(text(first)?),
        At => open(first)?.join(text(second)?),
    };
    // Pipes and sockets have no path, and a device is no filesystem's fault.
    let is_file = path.is_absolute() && (!path.starts_with("/dev") || path.starts_with("/dev/shm"));
    let path: PathBuf = is_file.then(|| path.components().collect())?;
    Some(Blocked { call: name, filesystem: Mounts::of(pid).kind_of(&path).to_owned(), path })
}
