//! What a rank could reach of another rank on the same node.

use std::fmt;

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

/// A way for one rank to reach another's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mechanism {
    /// A named file in `/dev/shm`.
    Posix,
    /// A System V segment.
    Sysv,
    /// A peer's open file, through `/proc/PID/fd/N`.
    ProcFd,
    /// Cross-memory attach: `process_vm_readv`.
    Cma,
    /// The XPMEM kernel module.
    Xpmem,
    /// The KNEM kernel module.
    Knem,
}

/// A kind of namespace that decides whether ranks can reach each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Namespace {
    User,
    Pid,
    Ipc,
    /// Mounts, `/dev/shm` among them.
    Mount,
}

/// Something observed that makes the kernel refuse a mechanism.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    /// The rank could not make its own segment, so no peer was involved.
    CannotOffer,
    /// The two ranks are in different namespaces of this kind.
    Namespace(Namespace),
    /// The peer is not dumpable.
    NotDumpable,
    /// The two ranks' user or group ids differ.
    Ids,
    /// The peer holds capabilities that the rank lacks.
    Capabilities,
    /// Yama's `ptrace_scope` has this value.
    Yama(u8),
    /// `/proc` is mounted with `hidepid`.
    Hidepid,
    /// `/proc` is missing, or belongs to another PID namespace.
    ForeignProc,
    /// A seccomp filter refuses the call.
    Seccomp,
    /// The kernel lacks the call.
    Unsupported,
}

/// A mechanism that did not work.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Denial {
    pub mechanism: Mechanism,
    /// `None` when the call reached something other than the peer, or killed the caller.
    pub errno: Option<i32>,
    /// Empty when no reason is known.
    pub reasons: Vec<Reason>,
}

/// The result of trying each mechanism on one neighbour. The default is that all of them worked.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct PeerAccess {
    /// Why nothing was tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped: Option<String>,
    /// Mechanisms that were not tried, since the rank or its neighbour has nothing to offer.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub absent: Vec<Mechanism>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub denied: Vec<Denial>,
}

impl PeerAccess {
    pub fn skipped(why: impl Into<String>) -> Self {
        Self { skipped: Some(why.into()), ..Self::default() }
    }

    /// One line for each mechanism that did not work.
    pub fn problems(&self) -> Vec<String> {
        self.denied.iter().map(Denial::to_string).collect()
    }

    /// The causes that the denials point to, each once.
    pub fn cause_ids(&self) -> Vec<&'static str> {
        let mut ids: Vec<_> = self.denied.iter().map(Denial::cause_id).collect();
        ids.dedup();
        ids
    }
}

impl Mechanism {
    pub const ALL: [Self; 6] = [Self::Posix, Self::Sysv, Self::ProcFd, Self::Cma, Self::Xpmem, Self::Knem];

    /// `None` unless the mechanism needs a kernel module.
    pub fn device(self) -> Option<&'static str> {
        match self {
            Self::Xpmem => Some("/dev/xpmem"),
            Self::Knem => Some("/dev/knem"),
            _ => None,
        }
    }

    /// The cause that a denial of this mechanism points to.
    pub fn cause_id(self) -> &'static str {
        match self {
            Self::Posix => "shm-isolated",
            Self::Sysv => "sysv-ipc",
            Self::ProcFd => "proc-fd-access",
            Self::Cma => "cma-denied",
            Self::Xpmem => "xpmem",
            Self::Knem => "knem",
        }
    }
}

impl Denial {
    pub fn cause_id(&self) -> &'static str {
        match (self.mechanism, self.errno) {
            (Mechanism::Posix, Some(libc::ENOSPC)) => "shm-space",
            (_, Some(libc::EMFILE | libc::ENFILE)) => "open-files",
            (mechanism, _) => mechanism.cause_id(),
        }
    }
}

impl fmt::Display for Mechanism {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Posix => "POSIX shared memory",
            Self::Sysv => "SysV shared memory",
            Self::ProcFd => "/proc/PID/fd/N",
            Self::Cma => "process_vm_readv",
            Self::Xpmem => "XPMEM",
            Self::Knem => "KNEM",
        })
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::CannotOffer => "a rank cannot make its own segment",
            Self::Namespace(Namespace::User) => "the ranks are in different user namespaces",
            Self::Namespace(Namespace::Pid) => "the ranks are in different PID namespaces",
            Self::Namespace(Namespace::Ipc) => "the ranks are in different IPC namespaces",
            Self::Namespace(Namespace::Mount) => "the ranks' mount namespaces hold different /dev/shm",
            Self::NotDumpable => "the peer is not dumpable",
            Self::Ids => "the ranks' user or group ids differ",
            Self::Capabilities => "the peer holds capabilities that the rank lacks",
            Self::Yama(scope) => return write!(f, "Yama's ptrace_scope is {scope}"),
            Self::Hidepid => "/proc is mounted with hidepid, which hides the peer",
            Self::ForeignProc => "/proc is not mounted for the ranks' PID namespace",
            Self::Seccomp => "a seccomp filter refuses the call",
            Self::Unsupported => "the kernel was built without the call",
        })
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.errno.map(Errno::from_raw) {
            Some(errno) => write!(f, "{} fails with {errno:?} ({})", self.mechanism, errno.desc())?,
            None if self.reasons.contains(&Reason::Seccomp) => write!(f, "{} kills the caller", self.mechanism)?,
            None => write!(f, "{} does not reach the other rank's memory", self.mechanism)?,
        }
        let reasons: Vec<String> = self.reasons.iter().map(Reason::to_string).collect();
        if reasons.is_empty() {
            return f.write_str(", for no reason that a rank can see");
        }
        write!(f, ": {}", reasons.join(", and "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_healthy_result_is_two_bytes() {
        assert_eq!(serde_json::to_string(&PeerAccess::default()).unwrap(), "{}");
    }
}
