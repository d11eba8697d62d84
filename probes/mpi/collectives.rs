//! `collectives`: each common collective, on both sides of the sizes at which MPIs change protocol.

use std::time::Duration;

use crate::buffer::{Blocks, Buffer, WORD};
use crate::job::{Call, Job, Pace};
use crate::pattern::{EVERYONE, Pattern};
use launchprobe::model::text::counted;
use rsmpi::Rank;
use rsmpi::collective::SystemOperation;
use rsmpi::datatype::{Partition, PartitionMut};
use rsmpi::traits::{Communicator, CommunicatorCollectives, Root};

const ROOT: Rank = 0;
const PACE: Pace = Pace { iterations: 10, enough: Duration::from_secs(1) };
/// The usual inline, eager and rendezvous limits.
const LIMITS: [usize; 9] = [256, 4 << 10, 8 << 10, 12 << 10, 16 << 10, 32 << 10, 64 << 10, 128 << 10, 256 << 10];
/// Some limits count the message's header, so a size must clear a limit by this much.
const HEADER: usize = 128;

/// A collective's name, the function that calls it, and the layout of a rank's buffer.
type Collective = (&'static str, fn(Turn), Layout);

/// One call. All calls share two buffers, so that the allocator and page faults stay out of the times.
struct Turn<'a> {
    job: &'a Job<'a>,
    call: Call<'a>,
    layout: Layout,
    sent: &'a mut Buffer,
    received: &'a mut Buffer,
}

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    Nothing,
    Bytes,
    Words,
    /// A block for every rank, all of one length.
    Even,
    /// A block for every rank, some a little short.
    Uneven,
}

const COLLECTIVES: [Collective; 12] = [
    ("Barrier", barrier, Layout::Nothing),
    ("Bcast", bcast, Layout::Bytes),
    ("Reduce", reduce, Layout::Words),
    ("Allreduce", allreduce, Layout::Words),
    ("Gather", gather, Layout::Even),
    ("Gatherv", gather, Layout::Uneven),
    ("Scatter", scatter, Layout::Even),
    ("Scatterv", scatter, Layout::Uneven),
    ("Allgather", allgather, Layout::Even),
    ("Allgatherv", allgather, Layout::Uneven),
    ("Alltoall", alltoall, Layout::Even),
    ("Alltoallv", alltoall, Layout::Uneven),
];

pub fn run(job: &Job) {
    let around_limits = LIMITS.into_iter().flat_map(|limit| [limit - HEADER, limit + HEADER]);
    let sizes = job.sizes(&[0, 1, 8].into_iter().chain(around_limits).chain([1 << 20, 4 << 20]).collect::<Vec<_>>());
    let chosen: Vec<_> = COLLECTIVES.iter().filter(|(name, ..)| job.workload.includes(&name.to_lowercase())).collect();
    let largest_block = job.memory() / job.ranks as usize;
    let fits = |layout, size| size <= largest_block || !matches!(layout, Layout::Even | Layout::Uneven);
    let fitting = || chosen.iter().flat_map(|&&(.., layout)| sizes.iter().map(move |&size| fits(layout, size)));
    if !fitting().all(|fits| fits) {
        let skipped = format!(
            "to bound memory at {}, gathers, scatters and all-to-alls above {} a rank are skipped",
            counted(job.ranks, "rank"),
            counted(largest_block, "byte")
        );
        if !fitting().any(|fits| fits) {
            job.reporter.refuse(format!("{skipped}, which leaves nothing to do; set smaller sizes"));
        }
        job.note(skipped);
    }
    let (mut sent, mut received) = (Buffer::zeroed(0), Buffer::zeroed(0));
    job.repeat(&sizes, PACE, |&size| {
        for &&(name, run, layout) in chosen.iter().filter(|(.., layout)| fits(*layout, size)) {
            let bytes = match layout {
                Layout::Nothing => 0,
                Layout::Words => size.next_multiple_of(WORD),
                _ => size,
            };
            run(Turn { job, call: job.call(name, bytes), layout, sent: &mut sent, received: &mut received });
        }
    });
}

impl Layout {
    /// The length of the block between two ranks, in either direction.
    fn length(self, call: &Call, one: Rank, other: Rank) -> usize {
        let short = if self == Self::Uneven { (one as usize + other as usize) % 3 } else { 0 };
        call.bytes.saturating_sub(short)
    }

    /// The blocks between `rank` and each rank.
    fn blocks(self, job: &Job, call: &Call, rank: Rank) -> Blocks {
        Blocks::new((0..job.ranks).map(|other| self.length(call, rank, other)), job.memory())
            .unwrap_or_else(|| job.reporter.refuse(format!("blocks of {} bytes do not fit a buffer", call.bytes)))
    }
}

fn timed(job: &Job, call: &Call, communicate: impl FnOnce()) {
    job.untimed_barrier();
    job.time(call, communicate);
}

fn blank(buffer: &mut Buffer, len: usize) -> &mut Buffer {
    buffer.resize(len).fill(0);
    buffer
}

fn filled(buffer: &mut Buffer, len: usize, pattern: Pattern) -> &mut Buffer {
    pattern.fill(buffer.resize(len));
    buffer
}

/// Fills a block from `sender` to each rank.
fn outgoing<'a>(buffer: &'a mut Buffer, call: &Call, blocks: &Blocks, sender: Rank) -> &'a [u8] {
    buffer.resize(blocks.total);
    blocks.ranges().for_each(|(rank, range)| Pattern::message(sender, rank, call.salt).fill(&mut buffer[range]));
    buffer
}

/// Checks a block from each rank to `receiver`.
fn check_incoming(buffer: &[u8], call: &Call, blocks: &Blocks, receiver: Rank) {
    blocks.ranges().for_each(|(rank, range)| call.check(&buffer[range], Pattern::message(rank, receiver, call.salt)));
}

fn barrier(Turn { job, call, .. }: Turn) {
    timed(job, &call, || job.world.barrier());
}

fn bcast(Turn { job, call, sent, received, .. }: Turn) {
    let (root, pattern) = (job.world.process_at_rank(ROOT), Pattern::message(ROOT, EVERYONE, call.salt));
    let buffer: &mut [u8] =
        if job.rank == ROOT { filled(sent, call.bytes, pattern) } else { blank(received, call.bytes) };
    timed(job, &call, || root.broadcast_into(buffer));
    call.check(buffer, pattern);
}

fn reduce(Turn { job, call, sent, received, .. }: Turn) {
    let root = job.world.process_at_rank(ROOT);
    let term = filled(sent, call.bytes, Pattern::sum([job.rank], call.salt)).words();
    if job.rank != ROOT {
        return timed(job, &call, || root.reduce_into(term, SystemOperation::sum()));
    }
    let sum = blank(received, call.bytes).words_mut();
    timed(job, &call, || root.reduce_into_root(term, sum, SystemOperation::sum()));
    call.check(received, Pattern::sum(0..job.ranks, call.salt));
}

fn allreduce(Turn { job, call, sent, received, .. }: Turn) {
    let term = filled(sent, call.bytes, Pattern::sum([job.rank], call.salt)).words();
    let sum = blank(received, call.bytes).words_mut();
    timed(job, &call, || job.world.all_reduce_into(term, sum, SystemOperation::sum()));
    call.check(received, Pattern::sum(0..job.ranks, call.salt));
}

fn gather(Turn { job, call, layout, sent, received }: Turn) {
    let root = job.world.process_at_rank(ROOT);
    let own: &[u8] = filled(sent, layout.length(&call, job.rank, ROOT), Pattern::message(job.rank, ROOT, call.salt));
    if job.rank != ROOT {
        return match layout {
            Layout::Uneven => timed(job, &call, || root.gather_varcount_into(own)),
            _ => timed(job, &call, || root.gather_into(own)),
        };
    }
    let blocks = layout.blocks(job, &call, ROOT);
    let all: &mut [u8] = blank(received, blocks.total);
    if layout == Layout::Uneven {
        let mut parts = PartitionMut::new(all, &blocks.counts[..], &blocks.starts[..]);
        timed(job, &call, || root.gather_varcount_into_root(own, &mut parts));
    } else {
        timed(job, &call, || root.gather_into_root(own, all));
    }
    check_incoming(all, &call, &blocks, ROOT);
}

fn scatter(Turn { job, call, layout, sent, received }: Turn) {
    let root = job.world.process_at_rank(ROOT);
    let own: &mut [u8] = blank(received, layout.length(&call, job.rank, ROOT));
    if job.rank == ROOT {
        let blocks = layout.blocks(job, &call, ROOT);
        let all = outgoing(sent, &call, &blocks, ROOT);
        let parts = Partition::new(all, &blocks.counts[..], &blocks.starts[..]);
        match layout {
            Layout::Uneven => timed(job, &call, || root.scatter_varcount_into_root(&parts, own)),
            _ => timed(job, &call, || root.scatter_into_root(all, own)),
        }
    } else {
        match layout {
            Layout::Uneven => timed(job, &call, || root.scatter_varcount_into(own)),
            _ => timed(job, &call, || root.scatter_into(own)),
        }
    }
    call.check(own, Pattern::message(ROOT, job.rank, call.salt));
}

fn allgather(Turn { job, call, layout, sent, received }: Turn) {
    let pattern = Pattern::message(job.rank, EVERYONE, call.salt);
    let own: &[u8] = filled(sent, layout.length(&call, job.rank, ROOT), pattern);
    let blocks = layout.blocks(job, &call, ROOT);
    let all: &mut [u8] = blank(received, blocks.total);
    if layout == Layout::Uneven {
        let mut parts = PartitionMut::new(all, &blocks.counts[..], &blocks.starts[..]);
        timed(job, &call, || job.world.all_gather_varcount_into(own, &mut parts));
    } else {
        timed(job, &call, || job.world.all_gather_into(own, all));
    }
    check_incoming(all, &call, &blocks, EVERYONE);
}

fn alltoall(Turn { job, call, layout, sent, received }: Turn) {
    let blocks = layout.blocks(job, &call, job.rank);
    let sent = outgoing(sent, &call, &blocks, job.rank);
    let received: &mut [u8] = blank(received, blocks.total);
    if layout == Layout::Uneven {
        let from = Partition::new(sent, &blocks.counts[..], &blocks.starts[..]);
        let mut into = PartitionMut::new(received, &blocks.counts[..], &blocks.starts[..]);
        timed(job, &call, || job.world.all_to_all_varcount_into(&from, &mut into));
    } else {
        timed(job, &call, || job.world.all_to_all_into(sent, received));
    }
    check_incoming(received, &call, &blocks, job.rank);
}
