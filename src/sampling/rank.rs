//! One rank: a few looks at its threads, and the position that they add up to.

use std::fs::{self, File};
use std::hash::Hash;

use nix::errno::Errno;
use procfs::process::Process;

use super::blocked::{self, Blocked};
use super::capture::{Capture, SystemCall, capture};
use super::unwind::{Objects, Space};
use super::{calls, python};
use crate::model::snapshot::{Frame, Position};
use crate::model::stuck::state_name;

const MOST_THREADS: usize = 64;
/// Of a stack, the innermost frames that are kept, and those on each side of its call.
const KEPT_FRAMES: usize = 8;
const MOST_OPEN_FILES: usize = 8;
/// How much of the program's own frames is compared between looks. Loop counters lie there.
const COMPARED: usize = 4096;

#[derive(Clone, Debug)]
pub(super) struct Subject {
    pub pid: i32,
    /// The descendant for which it may be waiting.
    pub child: Option<i32>,
}

#[derive(Clone, Debug)]
struct Thread {
    tid: i32,
    state: char,
    wait_channel: Option<String>,
    blocked: Option<Blocked>,
    waits_for_child: bool,
    capture: Result<Capture, Errno>,
}

/// A process at one moment.
#[derive(Clone, Debug)]
pub(super) struct Look {
    /// The main thread first.
    threads: Vec<Thread>,
    /// Bytes that it has read and written, and pages that it has waited for.
    traffic: (u64, u64),
    child: Option<(String, Box<Look>)>,
}

impl Look {
    pub fn at(subject: &Subject) -> Option<Self> {
        let (pid, process) = (subject.pid, Process::new(subject.pid).ok()?);
        let memory = File::open(format!("/proc/{pid}/mem"));
        let thread = |task: procfs::process::Task| {
            let (tid, state) = (task.tid, task.stat().ok()?.state);
            let channel = fs::read_to_string(format!("/proc/{pid}/task/{tid}/wchan")).ok();
            let call = SystemCall::of(pid, tid);
            let blocked = call.as_ref().and_then(|call| blocked::on_path(pid, call));
            let is_in = |numbers: &[i64]| call.as_ref().is_some_and(|call| numbers.contains(&call.number));
            Some(Thread {
                tid,
                state,
                wait_channel: channel.filter(|name| !name.is_empty() && name != "0"),
                waits_for_child: is_in(&[libc::SYS_wait4, libc::SYS_waitid])
                    || is_in(&[libc::SYS_read]) && blocked.is_none(),
                blocked,
                capture: memory
                    .as_ref()
                    .or(Err(Errno::EPERM))
                    .and_then(|memory| capture(memory, tid, state, call.as_ref())),
            })
        };
        let threads: Vec<_> = process.tasks().ok()?.flatten().take(MOST_THREADS).filter_map(thread).collect();
        let child =
            subject.child.filter(|_| threads.first().is_some_and(|main| main.waits_for_child)).and_then(|pid| {
                Some((Process::new(pid).ok()?.stat().ok()?.comm, Box::new(Self::at(&Subject { pid, child: None })?)))
            });
        // Of the main thread alone: MPI's own threads chatter with their launcher.
        let main = process.task_main_thread().ok()?;
        let traffic = (main.io().map_or(0, |io| io.rchar.wrapping_add(io.wchar)), main.stat().ok()?.majflt);
        (!threads.is_empty()).then_some(Self { threads, traffic, child })
    }
}

/// What the kernel says of a thread.
fn without_stack(look: &Look, thread: &Thread) -> Position {
    let of_child = look.child.as_ref().and_then(|(_, child)| child.threads[0].blocked.as_ref());
    let blocked = thread.blocked.as_ref().or(of_child);
    Position {
        blocked_on: blocked.map(|it| it.path.display().to_string()),
        system_call: blocked.map(|it| it.call.into()),
        filesystem: blocked.map(|it| it.filesystem.clone()),
        child: look.child.as_ref().map(|(name, _)| name.clone()),
        state: Some(state_name(thread.state).into()),
        wait_channel: thread.wait_channel.clone(),
        ..Position::default()
    }
}

/// The position of a rank whose stack cannot be read.
pub(super) fn unread(subject: &Subject, looks: &[Look]) -> Position {
    let reason = match looks.last().map(|look| &look.threads[0].capture) {
        None => "the process has ended, or its files in /proc do not answer",
        Some(Err(Errno::EPERM)) => "ptrace is not permitted, or a debugger is attached",
        Some(Err(_)) => "the process was ending",
        Some(Ok(_)) => "its libraries could not be read in time",
    };
    let open = fs::read_dir(format!("/proc/{}/fd", subject.pid)).into_iter().flatten().flatten();
    let is_file =
        |path: &String| path.starts_with('/') && !["/dev/", "/proc/", "/sys/"].iter().any(|it| path.starts_with(it));
    let open = open.filter_map(|entry| Some(entry.path().read_link().ok()?.display().to_string())).filter(is_file);
    Position {
        no_stack: Some(reason.into()),
        open_files: open.take(MOST_OPEN_FILES).collect(),
        ..looks.last().map(|look| without_stack(look, &look.threads[0])).unwrap_or_default()
    }
}

/// A thread's native stack.
struct Walked<'a> {
    thread: &'a Thread,
    frames: Vec<Frame>,
    call: Option<(String, usize)>,
    /// A checksum of where it is in the program, and of the program's variables there.
    progress: u32,
}

fn walk<'a>(space: &mut Space, thread: &'a Thread) -> Option<Walked<'a>> {
    let capture = thread.capture.as_ref().ok()?;
    let steps = space.walk(capture);
    let named = |(address, sp)| space.frames(address).into_iter().map(move |frame| (frame, (address, sp)));
    let (frames, steps): (Vec<_>, Vec<_>) = steps.into_iter().flat_map(named).unzip();
    let call = calls::communication(&frames);
    let own = steps.get(call.as_ref().map_or(0, |(_, outermost)| outermost + 1)..).unwrap_or_default();
    let mut checksum = crc32fast::Hasher::new();
    // A thread that sleeps in a loop is in no other place, whatever it counts.
    if let Some(&(_, sp)) = own.first().filter(|_| call.is_some()) {
        let variables = capture.stack.get(sp.saturating_sub(capture.registers.sp) as usize..).unwrap_or_default();
        checksum.update(&variables[..variables.len().min(COMPARED)]);
    }
    own.iter().for_each(|(address, _)| address.hash(&mut checksum));
    thread.blocked.hash(&mut checksum);
    (!frames.is_empty()).then(|| Walked { thread, frames, call, progress: checksum.finalize() })
}

/// The thread that tells most: the first in a communication call, or else one that waits for a file, or the main one.
/// Also says whether any thread computes.
fn telling_thread<'a>(space: &mut Space, look: &'a Look) -> Option<(Walked<'a>, bool)> {
    let mut threads: Vec<_> = look.threads.iter().filter_map(|thread| walk(space, thread)).collect();
    // MPI's own progress threads lie wholly within its library, and have no named call.
    let is_in_call = |one: &Walked| {
        one.call.as_ref().is_some_and(|(name, _)| name != "MPI" || one.thread.tid == look.threads[0].tid)
    };
    let in_call = threads.iter().position(is_in_call);
    let at = in_call.or_else(|| threads.iter().position(|one| one.thread.blocked.is_some())).unwrap_or(0);
    // Idle OpenMP threads spin.
    let is_idle =
        |one: &Walked| one.frames[0].object.as_ref().is_some_and(|it| it.contains("omp") || it.contains("/libc"));
    let runs = |one: &Walked| one.thread.state == 'R' && one.call.is_none() && (in_call.is_none() || !is_idle(one));
    let computes =
        threads.iter().any(runs) || look.child.as_ref().is_some_and(|(_, child)| child.threads[0].state == 'R');
    (at < threads.len()).then(|| (threads.swap_remove(at), computes))
}

/// A rank's position, and a checksum that differs once it has advanced.
pub(super) fn locate(subject: &Subject, looks: &[Look], objects: &mut Objects) -> (Position, u32) {
    let Some(mut space) = Space::of(subject.pid, objects) else { return (unread(subject, looks), 0) };
    let mut seen: Vec<_> = looks.iter().filter_map(|look| Some((look, telling_thread(&mut space, look)?))).collect();
    // A rank that waits for its peers may read and write sockets as it polls.
    let progress = |(look, (walked, _)): &(&Look, (Walked, bool))| {
        let mut checksum = crc32fast::Hasher::new_with_initial(walked.progress);
        let child = look.child.as_ref().map(|(_, child)| child.traffic);
        (walked.call.is_none().then_some(look.traffic), child).hash(&mut checksum);
        checksum.finalize()
    };
    let checksums: Vec<u32> = seen.iter().map(progress).collect();
    let computing = seen.iter().filter(|(_, (_, computes))| *computes).count();
    let moving = 2 * computing > seen.len() || checksums.windows(2).any(|pair| pair[0] != pair[1]);
    let Some((look, (Walked { thread, mut frames, .. }, _))) = seen.pop() else { return (unread(subject, looks), 0) };

    let sp = thread.capture.as_ref().map_or(0, |capture| capture.registers.sp);
    let is_python = space.paths().any(|path| python::is_interpreter(&path.to_string_lossy()));
    let (python_frames, importing) = is_python.then(|| python::stack(subject.pid, thread.tid, sp)).flatten().unzip();
    if let Some(python_frames) = python_frames.filter(|frames| !frames.is_empty()) {
        let in_interpreter =
            frames.iter().position(|frame| frame.object.as_deref().is_some_and(python::is_interpreter));
        frames.splice(in_interpreter.unwrap_or(frames.len()).., python_frames);
    }
    frames.dedup();
    let (call, outermost) = calls::communication(&frames).unzip();
    let own = outermost.map_or(0, |at| at + 1);
    let caller = calls::caller(&frames[own..]).cloned();
    frames.truncate(own.max(KEPT_FRAMES) + KEPT_FRAMES);
    if own > 2 * KEPT_FRAMES {
        frames.splice(KEPT_FRAMES..own - KEPT_FRAMES / 2, [Frame { function: "...".into(), ..Frame::default() }]);
    }
    let position =
        Position { moving, call, caller, importing: importing.flatten(), frames, ..without_stack(look, thread) };
    (position, checksums.last().copied().unwrap_or(0))
}
