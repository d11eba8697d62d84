//! `windows`: many small communicators on a node, which all make and use a window at the same moment.
//!
//! An MPI that names a window's shared memory after the communicator's number gives all these windows one name.

use std::time::Duration;

use rsmpi::topology::Color;
use rsmpi::traits::Communicator;

use crate::buffer::Buffer;
use crate::job::{Job, Pace};
use crate::pattern::Pattern;
use crate::window::{Access, Epoch, Memory, Window};

const SIZES: [usize; 1] = [4 << 10];
const PACE: Pace = Pace { iterations: 30, enough: Duration::from_secs(2) };

pub fn run(job: &Job) {
    if job.ranks < 4 {
        job.note("fewer than 4 ranks make one communicator, whose windows have none to collide with".to_owned());
    }
    // Neighbours pair up, and an odd rank joins the last pair.
    let pair = (job.rank / 2).min((job.ranks / 2 - 1).max(0));
    job.call("Comm_split", 0).show();
    let Some(communicator) = job.world.split_by_color(Color::with_value(pair)) else {
        job.reporter.refuse("MPI_Comm_split gave this rank no communicator".to_owned());
    };
    let (own, members) = (communicator.rank(), communicator.size());
    let (target, origin) = ((own + 1) % members, (own + members - 1) % members);

    let mut steps = Vec::new();
    for (memory, _, maker) in Memory::ALL.into_iter().filter(|kind| job.workload.includes(kind.1)) {
        steps.extend(job.sizes(&SIZES).into_iter().map(|size| (size, memory, maker, format!("Put (fence, {maker})"))));
    }
    job.repeat(&steps, PACE, |&(size, memory, maker, ref put)| {
        job.untimed_barrier();
        let mut window = job.time(&job.call(maker, size), || Window::new(&communicator, memory, size));
        let call = job.call(put, size);
        let sent = Pattern::message(job.rank, 2 * pair + target, call.salt).buffer(size);
        let mut content = Buffer::zeroed(size);
        job.time(&call, || window.exchange(Epoch::Fence, target, origin, Access::Put(&sent), &mut content));
        call.check(&content, Pattern::message(2 * pair + origin, job.rank, call.salt));
        job.time(&job.call("Win_free", size), || drop(window));
    });
}
