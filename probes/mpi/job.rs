//! What every workload works with: the world, its limits, and calls that are shown, timed and checked.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use crate::pattern::Pattern;
use crate::reporter::Reporter;
use crate::stopwatch::Stopwatch;
use launchprobe::model::built_in::WrongData;
use launchprobe::model::text::{counted, seconds};
use launchprobe::model::workload::Workload;
use rsmpi::Rank;
use rsmpi::collective::SystemOperation;
use rsmpi::topology::SimpleCommunicator;
use rsmpi::traits::{Communicator, CommunicatorCollectives};

/// The bytes that a rank may send, and receive, at once, unless `sizes` asks for larger messages.
const MEMORY: usize = 64 << 20;

/// How long a workload goes on when nothing is set.
pub struct Pace {
    pub iterations: usize,
    /// No further iteration starts after this.
    pub enough: Duration,
}

/// One call of an operation, as reports name it.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    reporter: &'a Reporter,
    rank: Rank,
    operation: &'a str,
    pub bytes: usize,
    iteration: usize,
    /// Differs from call to call and agrees between ranks, so that stale data is wrong data.
    pub salt: u64,
}

impl Call<'_> {
    /// Shows the agent that the rank is in this call.
    pub fn show(&self) {
        self.reporter.progress.enter(self.operation, self.bytes, self.iteration);
    }

    /// Shows the agent that a long call is getting somewhere.
    pub fn advance(&self) {
        self.reporter.progress.advance();
    }

    /// Ends the rank unless `received` holds `pattern`.
    pub fn check(&self, received: &[u8], pattern: Pattern) {
        if let Some(difference) = pattern.difference(received) {
            self.reporter.wrong_data(WrongData {
                operation: self.operation.to_owned(),
                bytes: received.len() as u64,
                iteration: self.iteration as u64,
                sender: pattern.sender.map(Rank::unsigned_abs),
                receiver: self.rank.unsigned_abs(),
                offset: difference.offset as u64,
                expected: difference.expected,
                found: difference.found,
                wrong: difference.wrong as u64,
            });
        }
    }
}

/// One rank's part in a workload. All ranks must make the same calls, in the same order.
pub struct Job<'a> {
    pub world: SimpleCommunicator,
    pub rank: Rank,
    pub ranks: Rank,
    pub workload: &'a Workload,
    pub reporter: &'a Reporter,
    iteration: Cell<usize>,
    calls: Cell<u64>,
    stopwatch: RefCell<Stopwatch>,
}

impl<'a> Job<'a> {
    pub fn new(world: SimpleCommunicator, workload: &'a Workload, reporter: &'a Reporter) -> Self {
        let (rank, ranks) = (world.rank(), world.size());
        let (iteration, calls, stopwatch) = Default::default();
        Self { world, rank, ranks, workload, reporter, iteration, calls, stopwatch }
    }

    pub fn sizes(&self, default: &[usize]) -> Vec<usize> {
        self.workload.sizes.as_deref().unwrap_or(default).to_vec()
    }

    /// The most bytes that a rank sends, or receives, at once.
    pub fn memory(&self) -> usize {
        self.workload.sizes.iter().flatten().fold(MEMORY, |memory, size| memory.max(4 * size))
    }

    /// The ranks `distance` after and before this one, in a ring.
    pub fn neighbours(&self, distance: Rank) -> (Rank, Rank) {
        ((self.rank + distance).rem_euclid(self.ranks), (self.rank - distance).rem_euclid(self.ranks))
    }

    pub fn call<'b>(&'b self, operation: &'b str, bytes: usize) -> Call<'b> {
        let salt = self.calls.replace(self.calls.get() + 1);
        Call { reporter: self.reporter, rank: self.rank, operation, bytes, iteration: self.iteration.get(), salt }
    }

    /// Shows the call to the agent, and times only `communicate`.
    pub fn time<T>(&self, call: &Call, communicate: impl FnOnce() -> T) -> T {
        call.show();
        let start = Instant::now();
        let result = communicate();
        let time = start.elapsed();
        self.stopwatch.borrow_mut().add(call.operation, call.bytes, time);
        result
    }

    /// Lets all ranks start together, so that no rank is timed while another still fills or checks a buffer.
    pub fn untimed_barrier(&self) {
        self.call("Barrier", 0).show();
        self.world.barrier();
    }

    /// On how many ranks `condition` holds.
    pub fn count(&self, condition: bool) -> Rank {
        let mut count = 0;
        self.call("Allreduce (between steps)", 0).show();
        self.world.all_reduce_into(&Rank::from(condition), &mut count, SystemOperation::sum());
        count
    }

    /// A warning that all ranks share, given once.
    pub fn note(&self, note: String) {
        if self.rank == 0 {
            self.reporter.note(format!("Workload {}: {note}.", self.workload));
        }
    }

    /// Goes through `steps`, again and again. The ranks agree on when to stop, since their clocks do not.
    pub fn repeat<S>(&self, steps: &[S], pace: Pace, mut take: impl FnMut(&S)) {
        let Workload { iterations: asked, time, .. } = *self.workload;
        let limit = self.workload.time_limit();
        let enough = if asked.is_some() || time.is_some() { limit } else { pace.enough };
        let iterations = asked.unwrap_or(if time.is_some() { usize::MAX } else { pace.iterations });
        let start = Instant::now();
        for iteration in 1..=iterations {
            self.iteration.set(iteration);
            for (done, step) in steps.iter().enumerate() {
                let first = iteration == 1 && done == 0;
                if !first && self.count(start.elapsed() >= if done == 0 { enough } else { limit }) != 0 {
                    let short = match asked {
                        _ if iteration == 1 => "before it had tried every size".to_owned(),
                        Some(asked) => format!("short of {}", counted(asked, "iteration")),
                        None => return,
                    };
                    let limit = seconds(limit.as_secs_f64());
                    return self.note(format!(
                        "stopped at its limit of {limit}, {short}. Raise the limit with :time=DURATION"
                    ));
                }
                take(step);
            }
        }
    }

    /// Reports each operation's time on the rank that was slowest in it.
    pub fn report_timings(self) {
        let mut timings = self.stopwatch.take().timings();
        if timings.is_empty() {
            return;
        }
        let own: Vec<f64> = timings.iter().flat_map(|timing| [timing.first_s, timing.rest_s.unwrap_or(0.0)]).collect();
        let mut slowest = vec![0.0; own.len()];
        self.call("Allreduce (of the times)", 0).show();
        self.world.all_reduce_into(&own[..], &mut slowest[..], SystemOperation::max());
        for (timing, times) in timings.iter_mut().zip(slowest.chunks_exact(2)) {
            (timing.first_s, timing.rest_s) = (times[0], timing.rest_s.and(Some(times[1])));
        }
        if self.rank == 0 {
            self.reporter.timings(timings);
        }
    }
}
