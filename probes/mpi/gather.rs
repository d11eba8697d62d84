//! `gather`: what a Python analysis job does through mpi4py.
//!
//! Each rank's small pickled result goes to the root as a Gather of lengths and then a Gatherv,
//! between barriers, broadcasts and reductions that keep growing. Every buffer is freshly
//! allocated, as Python's are, which is what strains a registration cache.

use std::time::Duration;

use rsmpi::Rank;
use rsmpi::collective::SystemOperation;
use rsmpi::datatype::PartitionMut;
use rsmpi::traits::{Communicator, CommunicatorCollectives, Root};

use crate::buffer::{Blocks, Buffer, WORD};
use crate::job::{Job, Pace};
use crate::pattern::{EVERYONE, Pattern};

const ROOT: Rank = 0;
const RESULT_BYTES: usize = 88;
/// The sizes of broadcasts and reductions. The largest fills Open MPI's shared segment, which hangs Open MPI where
/// ranks cannot read each other's memory; 2 MiB passes there.
const SIZES: [usize; 3] = [1 << 10, 96 << 10, 4 << 20];
const PACE: Pace = Pace { iterations: 2, enough: Duration::from_millis(50) };

pub fn run(job: &Job) {
    job.repeat(&job.sizes(&SIZES), PACE, |&size| {
        job.time(&job.call("Barrier", 0), || job.world.barrier());
        gather_lengths(job);
        gather_results(job);
        broadcast(job, size);
        reduce(job, size.next_multiple_of(WORD));
    });
}

/// Pickles of like objects differ by a few bytes.
fn result_bytes(rank: Rank) -> usize {
    RESULT_BYTES - 2 + rank as usize % 5
}

fn gather_lengths(job: &Job) {
    const INT: usize = size_of::<u32>();
    let (call, root) = (job.call("Gather", INT), job.world.process_at_rank(ROOT));
    // The root knows the lengths, so a pattern travels in their place: a stale length would look right.
    let pattern = |rank| Pattern::message(rank, ROOT, call.salt);
    let mut own = [0; INT];
    pattern(job.rank).fill(&mut own);
    let own = u32::from_ne_bytes(own);
    if job.rank != ROOT {
        return job.time(&call, || root.gather_into(&own));
    }
    let mut all = vec![0u32; job.ranks as usize];
    job.time(&call, || root.gather_into_root(&own, &mut all[..]));
    (0..).zip(all).for_each(|(rank, length)| call.check(&length.to_ne_bytes(), pattern(rank)));
}

fn gather_results(job: &Job) {
    let (call, root) = (job.call("Gatherv", RESULT_BYTES), job.world.process_at_rank(ROOT));
    let pattern = |rank| Pattern::message(rank, ROOT, call.salt);
    let own = pattern(job.rank).buffer(result_bytes(job.rank));
    if job.rank != ROOT {
        return job.time(&call, || root.gather_varcount_into(&*own));
    }
    let Some(blocks) = Blocks::new((0..job.ranks).map(result_bytes), usize::MAX) else {
        job.reporter.refuse(format!("the results of {} ranks do not fit one Gatherv", job.ranks));
    };
    let mut all = Buffer::zeroed(blocks.total);
    let mut parts = PartitionMut::new(&mut *all, &blocks.counts[..], &blocks.starts[..]);
    job.time(&call, || root.gather_varcount_into_root(&*own, &mut parts));
    blocks.ranges().for_each(|(rank, range)| call.check(&all[range], pattern(rank)));
}

fn broadcast(job: &Job, size: usize) {
    let (call, root) = (job.call("Bcast", size), job.world.process_at_rank(ROOT));
    let pattern = Pattern::message(ROOT, EVERYONE, call.salt);
    let mut buffer = if job.rank == ROOT { pattern.buffer(size) } else { Buffer::zeroed(size) };
    job.time(&call, || root.broadcast_into(&mut *buffer));
    call.check(&buffer, pattern);
}

fn reduce(job: &Job, size: usize) {
    let (call, root) = (job.call("Reduce", size), job.world.process_at_rank(ROOT));
    let term = Pattern::sum([job.rank], call.salt).buffer(size);
    if job.rank != ROOT {
        return job.time(&call, || root.reduce_into(term.words(), SystemOperation::sum()));
    }
    let mut sum = Buffer::zeroed(size);
    job.time(&call, || root.reduce_into_root(term.words(), sum.words_mut(), SystemOperation::sum()));
    call.check(&sum, Pattern::sum(0..job.ranks, call.salt));
}
