//! Takes a thread's registers and a copy of its stack, with as little effect on the thread as there can be.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use nix::sys::ptrace;
use nix::unistd::Pid;

/// How much of a stack is copied. Fortran keeps large arrays there, so the rest is read later if it is needed.
const COPIED: usize = 64 << 10;

/// The kernel takes these up again unseen after a stop. Others may return early or fail with EINTR, and a network
/// filesystem may cancel its request.
const RESUMABLE: &[i64] = &[
    libc::SYS_futex,
    libc::SYS_nanosleep,
    libc::SYS_clock_nanosleep,
    libc::SYS_wait4,
    libc::SYS_waitid,
    libc::SYS_ppoll,
    libc::SYS_pselect6,
    libc::SYS_sched_yield,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_poll,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_select,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_pause,
];

#[derive(Clone, Copy, Debug)]
pub(super) struct Registers {
    pub pc: u64,
    pub sp: u64,
    /// The frame pointer and the link register. `None` for a thread that was not stopped.
    pub frame: Option<(u64, u64)>,
}

#[derive(Clone, Debug)]
pub(super) struct Capture {
    pub registers: Registers,
    /// From the stack pointer up.
    pub stack: Vec<u8>,
}

/// The system call in which a thread waits.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct SystemCall {
    pub number: i64,
    pub arguments: Vec<u64>,
    sp: u64,
    pc: u64,
}

impl SystemCall {
    /// `None` for a thread that runs. The number is -1 for one that waits outside any call.
    pub fn of(pid: i32, tid: i32) -> Option<Self> {
        let text = fs::read_to_string(format!("/proc/{pid}/task/{tid}/syscall")).ok()?;
        let mut words = text.split_whitespace();
        let number = words.next()?.parse().ok()?;
        let mut arguments: Vec<u64> =
            words.map(|word| u64::from_str_radix(word.get(2..)?, 16).ok()).collect::<Option<_>>()?;
        let (pc, sp) = (arguments.pop()?, arguments.pop()?);
        Some(Self { number, arguments, sp, pc })
    }
}

/// Call it on a thread that ends soon after: that thread's end lets go of a tracee that never stopped.
pub(super) fn capture(memory: &File, tid: i32, state: char, call: Option<&SystemCall>) -> Result<Capture, Errno> {
    let copy = |registers: Registers| {
        let mut stack = vec![0; COPIED];
        let length = memory.read_at(&mut stack, registers.sp).unwrap_or(0);
        stack.truncate(length);
        Capture { registers, stack }
    };
    let unstopped = call.map(|call| Registers { pc: call.pc, sp: call.sp, frame: None });
    if let Some(registers) =
        unstopped.filter(|_| state != 'S' || call.is_some_and(|it| !RESUMABLE.contains(&it.number)))
    {
        return Ok(copy(registers));
    }
    // Unlike an attach, this sends no signal, so nothing is left pending if launchprobe is killed.
    let tid = Pid::from_raw(tid);
    if let Err(error) = ptrace::seize(tid, ptrace::Options::empty()) {
        return unstopped.map(copy).ok_or(error);
    }
    ptrace::interrupt(tid)?;
    // Without waitpid's own decoding, which knows no real-time signal.
    let mut status = 0;
    // SAFETY: `status` is the one int that the call writes.
    Errno::result(unsafe { libc::waitpid(tid.as_raw(), &raw mut status, libc::__WALL) })?;
    let captured = registers(tid).map(copy);
    // A signal that arrived first is the thread's own, and goes back to it.
    let signal = if libc::WIFSTOPPED(status) && status >> 16 == 0 { libc::WSTOPSIG(status) } else { 0 };
    // SAFETY: PTRACE_DETACH takes a signal's number, and touches no memory.
    unsafe { libc::ptrace(libc::PTRACE_DETACH, tid.as_raw(), 0usize, signal as usize) };
    captured
}

#[cfg(target_arch = "x86_64")]
fn registers(tid: Pid) -> Result<Registers, Errno> {
    ptrace::getregs(tid).map(|all| Registers { pc: all.rip, sp: all.rsp, frame: Some((all.rbp, 0)) })
}

#[cfg(target_arch = "aarch64")]
fn registers(tid: Pid) -> Result<Registers, Errno> {
    ptrace::getregs(tid).map(|all| Registers { pc: all.pc, sp: all.sp, frame: Some((all.regs[29], all.regs[30])) })
}
