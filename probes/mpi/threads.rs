//! `threads`: pairs of ranks exchange many messages at once, from several threads.

use std::collections::BTreeSet;
use std::time::Duration;
use std::{fs, thread};

use crate::buffer::Buffer;
use crate::job::{Call, Job, Pace};
use crate::pattern::Pattern;
use launchprobe::model::text::counted;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use rsmpi::topology::SimpleCommunicator;
use rsmpi::traits::{Communicator, Destination, Source};
use rsmpi::{Rank, Tag, Threading};

const SIZES: [usize; 4] = [1 << 10, 8 << 10, 64 << 10, 71_024];
const THREADS: [usize; 4] = [1, 2, 3, 4];
const IN_FLIGHT: usize = 128;
const PACE: Pace = Pace { iterations: 100, enough: Duration::from_secs(5) };

/// A communicator that threads may share.
struct Shared(SimpleCommunicator);

// SAFETY: `run` makes one only once MPI has granted MPI_THREAD_MULTIPLE.
unsafe impl Sync for Shared {}

/// One thread's messages.
struct Lane<'a> {
    communicator: &'a Shared,
    tag: Tag,
    sent: Vec<Buffer>,
    received: Vec<Buffer>,
}

pub fn run(job: &Job) {
    let granted = rsmpi::environment::threading_support();
    if granted != Threading::Multiple {
        let granted = format!("{granted:?}").to_uppercase();
        job.reporter.refuse(format!(
            "MPI grants only MPI_THREAD_{granted}, and the threads workload needs MPI_THREAD_MULTIPLE; \
             use an MPI that is built and set up for threads"
        ));
    }
    let counts = job.workload.threads.as_deref().unwrap_or(&THREADS);
    let most = counts.iter().copied().max().unwrap_or(1);
    warn_of_binding(job, most);
    job.call("Comm_dup", 0).show();
    let communicators: Vec<Shared> = (0..most).map(|_| Shared(job.world.duplicate())).collect();

    let mut steps = Vec::new();
    for &threads in counts {
        for (part, sharing) in [("shared", "one communicator"), ("separate", "a communicator each")] {
            // With one thread, "separate" and "shared" are the same.
            let repeats = threads == 1 && part == "separate" && job.workload.includes("shared");
            if job.workload.includes(part) && !repeats {
                let name = format!("Isend/Irecv ({}, {sharing})", counted(threads, "thread"));
                let used = &communicators[..if part == "shared" { 1 } else { threads }];
                steps.extend(job.sizes(&SIZES).into_iter().map(|size| (name.clone(), threads, used, size)));
            }
        }
    }
    if steps.iter().any(|&(_, threads, _, size)| in_flight(job, threads, size) < IN_FLIGHT) {
        job.note(format!("to bound memory, fewer than {IN_FLIGHT} of the largest messages are in flight"));
    }
    job.repeat(&steps, PACE, |(name, threads, used, size)| step(job, &job.call(name, *size), *threads, used));
}

/// Messages in flight in each direction, for each thread.
fn in_flight(job: &Job, threads: usize, size: usize) -> usize {
    (job.memory() / (threads * size).max(1)).clamp(1, IN_FLIGHT)
}

fn step(job: &Job, call: &Call, threads: usize, communicators: &[Shared]) {
    if threads * call.bytes > job.memory() {
        let asked = format!("{} with messages of {}", counted(threads, "thread"), counted(call.bytes, "byte"));
        job.reporter.refuse(format!("{asked} need too much memory; set fewer threads or smaller sizes"));
    }
    // Half the world away is on another node, if the job has several. An odd number of ranks makes a ring.
    let (to, from) = job.neighbours(job.ranks / 2);
    let messages = in_flight(job, threads, call.bytes);
    let pattern = |sender, receiver, tag: Tag, message| {
        Pattern::message(sender, receiver, call.salt).numbered(tag as usize * IN_FLIGHT + message)
    };
    let lane = |(tag, communicator)| Lane {
        communicator,
        tag,
        sent: (0..messages).map(|message| pattern(job.rank, to, tag, message).buffer(call.bytes)).collect(),
        received: (0..messages).map(|_| Buffer::zeroed(call.bytes)).collect(),
    };
    let mut lanes: Vec<Lane> = (0..).zip(communicators.iter().cycle()).take(threads).map(lane).collect();
    job.untimed_barrier();
    job.time(call, || {
        thread::scope(|scope| {
            for lane in &mut lanes {
                if let Err(error) = thread::Builder::new().spawn_scoped(scope, move || lane.exchange(call, to, from)) {
                    job.reporter.refuse(format!("cannot start a thread: {error}; see ulimit -u"));
                }
            }
        });
    });
    for lane in &lanes {
        for (message, buffer) in lane.received.iter().enumerate() {
            call.check(buffer, pattern(from, job.rank, lane.tag, message));
        }
    }
}

impl Lane<'_> {
    fn exchange(&mut self, call: &Call, to: Rank, from: Rank) {
        let (to, from) = (self.communicator.0.process_at_rank(to), self.communicator.0.process_at_rank(from));
        let Self { tag, sent, received, .. } = self;
        rsmpi::request::scope(|scope| {
            let receives =
                received.iter_mut().map(|into| from.immediate_receive_into_with_tag(scope, &mut **into, *tag));
            let mut requests: Vec<_> = receives.collect();
            requests.extend(sent.iter().map(|buffer| to.immediate_send_with_tag(scope, &**buffer, *tag)));
            for request in requests {
                request.wait_without_status();
                call.advance();
            }
        });
    }
}

/// Threads that take turns on one core seldom race, so a pass would say little.
fn warn_of_binding(job: &Job, threads: usize) {
    let bound = job.count(threads > 1 && cores() == Some(1));
    if bound > 0 {
        job.note(format!(
            "binding puts all {threads} threads on one core in {bound} of {}, where they take turns and seldom \
             race. Add --launcher-args='--bind-to none' for mpirun, or '--cpus-per-task {threads}' for srun",
            counted(job.ranks, "rank")
        ));
    }
}

/// How many cores this rank may run on. A core's hardware threads count once.
fn cores() -> Option<usize> {
    let allowed = sched_getaffinity(Pid::from_raw(0)).ok()?;
    let core = |cpu: usize| {
        fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"))
            .unwrap_or_else(|_| cpu.to_string())
    };
    let cpus = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu).unwrap_or(false));
    Some(cpus.map(core).collect::<BTreeSet<_>>().len())
}
