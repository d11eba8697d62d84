//! `fork`: starts a child while buffers are in use, as Python's `subprocess` does.
//!
//! After a fork, a page that the parent writes is copied. A network card that had the page registered goes on using the
//! old page, so later messages carry stale data or go astray.

use std::ffi::CStr;
use std::os::fd::AsRawFd;
use std::ptr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork, pipe2};
use rsmpi::traits::{Communicator, Destination, Source};

use crate::buffer::Buffer;
use crate::job::{Call, Job, Pace};
use crate::pattern::Pattern;

const SIZES: [usize; 3] = [1 << 10, 71_024, 4 << 20];
const PACE: Pace = Pace { iterations: 5, enough: Duration::from_secs(1) };
const SHELL: &CStr = c"/bin/sh";

/// One message to the rank half the world ahead, and one message from the rank as far behind.
struct Exchange<'a> {
    job: &'a Job<'a>,
    sent: Buffer,
    received: Buffer,
}

pub fn run(job: &Job) {
    job.repeat(&job.sizes(&SIZES), PACE, |&size| {
        let [mut idle, mut busy] =
            [(); 2].map(|()| Exchange { job, sent: Buffer::zeroed(size), received: Buffer::zeroed(size) });
        // A first use gets the buffers registered.
        for exchange in [&mut idle, &mut busy] {
            let before = job.call("Isend/Irecv (before fork)", size);
            exchange.write(&before);
            exchange.make(&before, || {});
        }
        let during = job.call("Isend/Irecv (during fork)", size);
        let after = job.call("Isend/Irecv (after fork)", size);
        busy.write(&during);
        busy.make(&during, || {
            if let Err(error) = job.time(&job.call("fork", size), || with_child(|| idle.write(&after))) {
                job.reporter.refuse(format!("{error:#}"));
            }
            during.show();
        });
        idle.make(&after, || {});
    });
}

impl Exchange<'_> {
    fn write(&mut self, call: &Call) {
        let (to, _) = self.job.neighbours(self.job.ranks / 2);
        Pattern::message(self.job.rank, to, call.salt).fill(&mut self.sent);
        self.received.fill(0);
    }

    /// Does `meanwhile` with both messages in flight, and checks both buffers afterwards.
    fn make(&mut self, call: &Call, meanwhile: impl FnOnce()) {
        let Self { job, sent, received } = self;
        let (to, from) = job.neighbours(job.ranks / 2);
        job.time(call, || {
            rsmpi::request::scope(|scope| {
                let receive = job.world.process_at_rank(from).immediate_receive_into(scope, &mut **received);
                let send = job.world.process_at_rank(to).immediate_send(scope, &**sent);
                meanwhile();
                receive.wait_without_status();
                send.wait_without_status();
            });
        });
        call.check(received, Pattern::message(from, job.rank, call.salt));
        call.check(sent, Pattern::message(job.rank, to, call.salt));
    }
}

/// Forks, and does `meanwhile` while the child still shares this process's pages. The child then executes a shell that
/// does nothing. `Command` would not do, since it avoids `fork` where possible.
fn with_child(meanwhile: impl FnOnce()) -> Result<()> {
    let (hold, release) = pipe2(OFlag::O_CLOEXEC).context("cannot make a pipe")?;
    let argv = [SHELL.as_ptr(), c"-c".as_ptr(), c":".as_ptr(), ptr::null()];
    // SAFETY: the child makes only async-signal-safe calls.
    let ForkResult::Parent { child } = unsafe { fork() }.context("cannot fork")? else {
        // SAFETY: the descriptors are open, the byte is writable, and both lists end with a null pointer.
        unsafe {
            libc::close(release.as_raw_fd());
            libc::read(hold.as_raw_fd(), [0u8].as_mut_ptr().cast(), 1);
            libc::execve(SHELL.as_ptr(), argv.as_ptr(), [ptr::null()].as_ptr());
            libc::_exit(127)
        }
    };
    meanwhile();
    drop(release);
    loop {
        match waitpid(child, None) {
            Err(Errno::EINTR) => {}
            Ok(WaitStatus::Exited(_, 0)) => return Ok(()),
            Ok(WaitStatus::Signaled(_, signal, _)) => bail!("a forked child died of {signal}"),
            Ok(_) => bail!("a forked child could not execute /bin/sh, which the fork workload needs"),
            Err(error) => bail!("cannot wait for a forked child: {error}"),
        }
    }
}
