//! What an agent attaches to its program, and the records that result.

use std::io;
use std::os::fd::BorrowedFd;
use std::process::Command;
use std::time::Duration;

use nix::unistd::Pid;
use procfs::process::Process;

use super::compile_caches::{self, CacheDirs};
use super::mappings::Mappings;
use super::meet::Meeting;
use super::place::Place;
use super::stuck;
use crate::agent::tracing::Tracer;
use crate::host::processes::{READ_TIMEOUT, descendants};
use crate::host::progress::Page;
use crate::host::{counters, deadline};
use crate::model::environment::Environment;
use crate::model::exit::{Exit, Status, StoppedBy};
use crate::model::location::Counters;
use crate::model::stuck::Stuck;
use crate::protocol::order::{Order, Program};
use crate::protocol::record::Record;
use crate::protocol::sender::Sender;

/// Each instrument is optional: a rank runs without an unavailable instrument, and says so.
pub(crate) struct Instruments<'a> {
    program: &'a Program,
    place: Place,
    tracer: Option<Tracer>,
    page: Option<Page>,
    meeting: Option<Meeting>,
    mappings: Option<Mappings>,
    counters: Option<Counters>,
    progress: Progress,
    has_reported: bool,
    /// Where each compiler keeps its cache, as the program's variables have it.
    cache_dirs: CacheDirs,
}

/// Counts that grow while a rank makes progress. CPU time is left out, since a waiting rank spins.
#[derive(Default, PartialEq)]
struct Progress {
    steps: u64,
    objects: usize,
    bytes_read: u64,
}

impl<'a> Instruments<'a> {
    pub fn attach(
        order: &Order,
        program: &'a Program,
        place: Place,
        command: &mut Command,
        env: &mut Environment,
        sender: &Sender,
    ) -> Self {
        let page = program.built_in.then(Page::create).and_then(|page| or_note(page, "follow the workload", sender));
        if let Some(page) = &page {
            page.hand_to(command);
        }
        let meeting = program.built_in.then(|| Meeting::open(order.token, place.rank, place.local_size, command, env));
        let mut tracer = program.trace.then(|| Tracer::attach(env, command, program.built_in));
        if let (Some(Ok(tracer)), Some(executable)) = (&mut tracer, program.argv.first()) {
            Tracer::make_tls_room(env, program.tls_room);
            tracer.follow(executable);
            tracer.number_entries(env, program.library_entries);
        }
        Self {
            program,
            place,
            page,
            meeting: meeting.and_then(|meeting| or_note(meeting, "meet the node's other ranks", sender)),
            tracer: tracer.and_then(|tracer| or_note(tracer, "trace the program", sender)),
            mappings: (program.leaks.is_some() && place.is_sampled()).then(Mappings::default),
            counters: (place.local_rank == 0).then(counters::read),
            progress: Progress::default(),
            has_reported: false,
            cache_dirs: CacheDirs::of(env, program.cwd.path()),
        }
    }

    /// Readable when [`Instruments::look`] has something to do.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.tracer.as_ref().map(Tracer::fd)
    }

    /// Reports what has happened since the last look, and returns the time until the next look.
    pub fn look(&mut self, pid: Pid, sender: &Sender) -> Duration {
        if let Some(tracer) = &mut self.tracer {
            tracer.drain(sender);
            // The tracer gets into a wrapper's shell, but may not get into the program that the shell executes.
            if self.mappings.is_some()
                && self.program.leaks.as_ref().is_some_and(|rule| rule.shows_program(&tracer.loaded()))
            {
                self.mappings = None;
            }
        }
        self.mappings.as_mut().map_or(Duration::MAX, |mappings| mappings.sample(pid))
    }

    /// Notes how far the rank has come, for [`Instruments::report_stuck`] to compare with.
    pub fn mark_progress(&mut self, pid: Pid) {
        self.progress = self.progress_now(pid);
    }

    /// Whether the built-in program has taken a step since the mark.
    pub fn workload_advanced(&self) -> bool {
        self.page.as_ref().is_some_and(|page| page.read().1 != self.progress.steps)
    }

    /// Says where a rank is at its deadline.
    pub fn report_stuck(&self, pid: Pid, sender: &Sender) {
        let advancing = self.progress_now(pid) != self.progress;
        let stuck = Stuck { advancing, ..stuck::inspect(pid) };
        if let Some(tracer) = self.tracer.as_ref().filter(|_| compile_caches::waits_for_lock(&stuck)) {
            sender.send(&Record::Caches(self.cache_dirs.in_use(&tracer.loaded(), true)));
        }
        self.send_located(stuck, sender);
    }

    /// Sends the trace so far, while the launcher still reads.
    pub fn report_early(&mut self, sender: &Sender) {
        if let Some(tracer) = &mut self.tracer {
            tracer.report(sender, self.place.is_one_of(self.program.detail_ranks));
            tracer.timeline(sender, None).into_iter().for_each(|timeline| sender.send(&Record::Timeline(timeline)));
        }
        self.report_caches(sender);
        self.report_leaks(sender);
        sender.send(&Record::Reported);
        self.has_reported = true;
    }

    /// Sends the rank's last records.
    pub fn finish(&mut self, exit: &Exit, sender: &Sender) {
        let failed = exit.status != Status::Code(0);
        let failed_by_itself = failed && exit.stopped_by.is_none();
        if let Some(tracer) = &mut self.tracer {
            if exit.stopped_by.is_none() {
                tracer.program_ended();
            }
            tracer.drain(sender);
            let timeline = tracer.timeline(sender, (!failed && exit.stopped_by.is_none()).then_some(exit.at_us));
            timeline.into_iter().for_each(|timeline| sender.send(&Record::Timeline(timeline)));
        }
        if failed && self.page.is_some() && exit.stopped_by != Some(StoppedBy::Deadline) {
            self.send_located(Stuck::default(), sender);
        }
        // A launcher gives the victims of a failure little time, so what decides the outcome goes first.
        sender.send(&Record::Exit(*exit));
        self.report_caches(sender);
        self.report_leaks(sender);
        if let Some(change) = self.counters.take().map(|before| counters::change(&before, &counters::read())) {
            sender.send(&Record::Counters(change));
        }
        if let Some(tracer) =
            self.tracer.take().filter(|_| !self.has_reported || exit.stopped_by != Some(StoppedBy::Launcher))
        {
            tracer.finish(sender, self.place.is_one_of(self.program.detail_ranks) || failed_by_itself);
        }
        if failed_by_itself {
            sender.flush();
        }
        (self.meeting, self.mappings) = (None, None);
    }

    fn send_located(&self, mut stuck: Stuck, sender: &Sender) {
        if let Some(page) = &self.page {
            page.locate(&mut stuck);
        }
        sender.send(&Record::Stuck(Box::new(stuck)));
    }

    fn progress_now(&self, pid: Pid) -> Progress {
        let read = |pid: Pid| Some(Process::new(pid.as_raw()).ok()?.io().ok()?.read_bytes);
        let read_by_all = move || descendants(pid).into_iter().chain([pid]).filter_map(read).sum();
        Progress {
            steps: self.page.as_ref().map_or(0, |page| page.read().1),
            objects: self.tracer.as_ref().map_or(0, |tracer| tracer.loaded().len()),
            bytes_read: deadline::within(READ_TIMEOUT, read_by_all).unwrap_or(self.progress.bytes_read),
        }
    }

    fn report_caches(&self, sender: &Sender) {
        let Some(tracer) = self.tracer.as_ref().filter(|_| self.place.rank == 0) else { return };
        let caches = self.cache_dirs.in_use(&tracer.loaded(), false);
        if !caches.is_empty() {
            sender.send(&Record::Caches(caches));
        }
    }

    fn report_leaks(&self, sender: &Sender) {
        let Some(rule) = &self.program.leaks else { return };
        let mut loaded = self.tracer.as_ref().map(Tracer::loaded).unwrap_or_default();
        loaded.extend(self.mappings.iter().flat_map(Mappings::files));
        let leaks = rule.leaks(&loaded);
        if leaks.major || self.place.is_sampled() && rule.shows_program(&loaded) {
            sender.send(&Record::Leaks(leaks));
        }
    }
}

fn or_note<T>(result: io::Result<T>, task: &str, sender: &Sender) -> Option<T> {
    result.inspect_err(|error| sender.send(&Record::Note(format!("An agent could not {task}: {error}.")))).ok()
}
