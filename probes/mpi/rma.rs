//! `rma`: each one-sided operation under each kind of synchronisation, to near and far ranks.

use std::time::Duration;

use rsmpi::Rank;

use crate::buffer::{Buffer, WORD};
use crate::job::{Call, Job, Pace};
use crate::pattern::Pattern;
use crate::window::{Access, Epoch, Memory, Swap, Window};

/// Multiples of 16: at other sizes MPICH 4.0 misplaces allocated windows, which would hide every other fault.
const SIZES: [usize; 4] = [16, 4 << 10, 71_024, 1 << 20];
const PACE: Pace = Pace { iterations: 10, enough: Duration::from_secs(1) };

/// Each epoch, with its name under `only` and its name in reports.
const EPOCHS: [(Epoch, &str, &str); 3] =
    [(Epoch::Pscw, "pscw", "post/start"), (Epoch::Fence, "fence", "fence"), (Epoch::Lock, "lock", "lock")];
/// Each operation, with its names under `only` and in reports, and its size if not the window's.
const OPERATIONS: [(Operation, &str, &str, Option<usize>); 5] = [
    (put, "put", "Put", None),
    (get, "get", "Get", None),
    (accumulate, "accumulate", "Accumulate", None),
    (compare_and_swap, "cas", "Compare_and_swap", Some(4)),
    (compare_and_swap, ON_REQUEST, "Compare_and_swap", Some(WORD)),
];
/// Run only on request: Open MPI 4.1 crashes in a 64-bit swap on any allocated window, hiding every other fault.
const ON_REQUEST: &str = "cas64";

type Operation = fn(Turn);

/// One epoch, in which every rank is the origin of one access and the target of another.
struct Turn<'a, 'w> {
    job: &'a Job<'a>,
    call: Call<'a>,
    window: &'a mut Window<'w>,
    epoch: Epoch,
    target: Rank,
    origin: Rank,
}

pub fn run(job: &Job) {
    let wanted = |part| if part == ON_REQUEST { job.workload.names(part) } else { job.workload.includes(part) };
    // Ranks fill nodes in order, so the next rank is mostly on this node, and the rank half the world away is not.
    let mut distances = vec![1, (job.ranks / 2).max(1)];
    distances.dedup();
    let mut steps = Vec::new();
    for size in job.sizes(&SIZES) {
        steps.extend(
            Memory::ALL.into_iter().filter(|kind| wanted(kind.1)).map(|(memory, _, maker)| (size, memory, maker)),
        );
    }
    job.repeat(&steps, PACE, |&(size, memory, maker)| {
        let mut window = job.time(&job.call(maker, size), || Window::new(&job.world, memory, size));
        for (epoch, _, under) in EPOCHS.into_iter().filter(|epoch| wanted(epoch.1)) {
            for (operate, _, operation, bytes) in OPERATIONS.into_iter().filter(|operation| wanted(operation.1)) {
                let name = format!("{operation} ({under}, {maker})");
                for (target, origin) in distances.iter().map(|&distance| job.neighbours(distance)) {
                    let call = job.call(&name, bytes.unwrap_or(size));
                    operate(Turn { job, call, window: &mut window, epoch, target, origin });
                }
            }
        }
        job.call("Win_free", size).show();
    });
}

impl Turn<'_, '_> {
    /// Returns what this rank's window holds the moment that the epoch ends, with no barrier
    /// between: data that arrives after its own completion is one of the faults looked for.
    fn take(&mut self, mut content: Buffer, access: Access) -> Buffer {
        self.job.time(&self.call, || self.window.exchange(self.epoch, self.target, self.origin, access, &mut content));
        content
    }

    fn outgoing(&self) -> Pattern {
        Pattern::message(self.job.rank, self.target, self.call.salt)
    }

    fn incoming(&self) -> Pattern {
        Pattern::message(self.origin, self.job.rank, self.call.salt)
    }

    /// What this rank's window holds for its origin to read.
    fn offered(&self) -> Pattern {
        Pattern::message(self.job.rank, self.origin, self.call.salt).numbered(1)
    }

    /// What the target's window holds for this rank to read.
    fn fetched(&self) -> Pattern {
        Pattern::message(self.target, self.job.rank, self.call.salt).numbered(1)
    }
}

fn put(mut turn: Turn) {
    let sent = turn.outgoing().buffer(turn.call.bytes);
    let window = turn.take(Buffer::zeroed(sent.len()), Access::Put(&sent));
    turn.call.check(&window, turn.incoming());
}

fn get(mut turn: Turn) {
    let mut received = Buffer::zeroed(turn.call.bytes);
    turn.take(turn.offered().buffer(received.len()), Access::Get(&mut received));
    turn.call.check(&received, turn.fetched());
}

fn accumulate(mut turn: Turn) {
    let (Call { bytes, salt, .. }, rank) = (turn.call, turn.job.rank);
    let term = Pattern::sum([rank], salt);
    let window = turn.take(term.buffer(bytes), Access::Accumulate(term.buffer(bytes).words()));
    turn.call.check(&window[..bytes / WORD * WORD], Pattern::sum([rank, turn.origin], salt).sent_by(turn.origin));
}

/// A swap that must not happen, then a swap that must. Both return the integer's old value.
fn compare_and_swap(mut turn: Turn) {
    let width = turn.call.bytes;
    let (held, new) = (turn.fetched().word(0), turn.outgoing().word(0));
    let swap = |compare: u64, new: u64| Swap { compare: compare.to_ne_bytes(), new: new.to_ne_bytes(), old: [0; WORD] };
    let mut swaps = [swap(!held, !new), swap(held, new)];
    let access = Access::CompareAndSwap { swaps: &mut swaps, wide: width == WORD };
    let window = turn.take(turn.offered().buffer(width), access);
    swaps.iter().for_each(|swap| turn.call.check(&swap.old[..width], turn.fetched()));
    turn.call.check(&window, turn.incoming());
}
