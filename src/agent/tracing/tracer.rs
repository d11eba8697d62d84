//! Attaches the tracer to a rank's program, and sends what it learns.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use memchr::memmem;

use super::event::Event;
use super::phases::Phases;
use super::shared::Shared;
use super::summary::Summary;
use super::{search, timeline, usage};
use crate::host::descriptors::inherit;
use crate::model::environment::{Edit, Environment};
use crate::model::phase::Timeline;
use crate::model::startup::LoadTotals;
use crate::model::text::OsText;
use crate::probes::trace::wire::{OWNER, is_tracer, kind};
use crate::protocol::record::Record;
use crate::protocol::sender::Sender;

/// With any auditor, glibc sizes static thread-local storage before it has seen the program's
/// libraries, which must then fit in the surplus that this tunable sets.
const TLS_TUNABLE: &str = "glibc.rtld.optional_static_tls";

pub struct Tracer {
    shared: Shared,
    events: Vec<Event>,
    phases: Phases,
    builtin: bool,
    /// The entries of `LD_LIBRARY_PATH` that the launcher or a copy put before the user's.
    added: Vec<PathBuf>,
    /// Whether the program ended by itself.
    ended: bool,
}

impl Tracer {
    /// Arranges for `command`, run with `env`, to be traced. The `builtin` program reports its own phases.
    pub fn attach(env: &mut Environment, command: &mut Command, builtin: bool) -> io::Result<Self> {
        let shared = Shared::create()?;
        let descriptor = shared.descriptor();
        inherit(command, descriptor);
        // Ours goes last, so that the tracer sees paths as the user's own auditors have rewritten them.
        let ours = format!("/proc/{:/<width$}//fd/{descriptor}", "self", width = OWNER.len());
        let theirs = env.get_os("LD_AUDIT").unwrap_or_default().as_bytes().split(|&byte| byte == b':');
        let auditors: Vec<_> =
            theirs.filter(|path| !path.is_empty() && !is_tracer(path)).chain([ours.as_bytes()]).collect();
        env.set("LD_AUDIT", OsString::from_vec(auditors.join(&b':')));
        let mut tracer =
            Self { shared, events: Vec::new(), phases: Phases::default(), builtin, added: Vec::new(), ended: false };
        tracer.follow(command.get_program());
        Ok(tracer)
    }

    /// Gives the program's libraries the room that they would have had untraced. It is taken from every thread's stack.
    pub(crate) fn make_tls_room(env: &mut Environment, bytes: u64) {
        let room = format!("{TLS_TUNABLE}={}", tls_asked_for(env).saturating_add(bytes));
        env.apply(&Edit::Append("GLIBC_TUNABLES".into(), OsText::new(room)));
    }

    /// Names the program, where the command is a wrapper. What runs earlier is not counted as the program's loading.
    pub fn follow(&mut self, program: &OsStr) {
        self.phases.program = Path::new(program).file_name().unwrap_or_default().as_bytes().to_vec();
    }

    /// Records how many entries of `LD_LIBRARY_PATH` are the user's, so that those entries keep their numbers.
    pub fn number_entries(&mut self, env: &Environment, users: usize) {
        let entries = search::split(env.get_os("LD_LIBRARY_PATH").unwrap_or_default().as_bytes());
        self.added = entries.iter().take(entries.len().saturating_sub(users)).map(PathBuf::from).collect();
    }

    /// Readable when [`Tracer::drain`] has something to send.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.shared.bell()
    }

    /// Sends the phases that the program has entered, and the size of its world.
    pub fn drain(&mut self, sender: &Sender) {
        for event in self.shared.read(self.ended) {
            let records = self.phases.follow(&event, |at_us| sender.since_exec(at_us));
            records.iter().filter(|_| !self.builtin).for_each(|record| sender.send(record));
            self.events.push(event);
        }
    }

    /// The phases of a program without MPI. `ended_us` is the time from its exec to its good end, if it had one.
    pub(crate) fn timeline(&self, sender: &Sender, ended_us: Option<u64>) -> Option<Timeline> {
        let exec_us = sender.exec_us();
        timeline::of(&self.of_program().collect::<Vec<_>>(), exec_us, ended_us.map(|us| exec_us + us))
    }

    /// Records that the program ended by itself, and so did not hang on a file that the summary will look at.
    pub fn program_ended(&mut self) {
        self.ended = true;
    }

    /// The programs, shared objects and Python modules loaded up to the last [`Tracer::drain`]. Empty if the tracer did
    /// not get into the program.
    pub fn loaded(&self) -> Vec<PathBuf> {
        let files = self.of_program().filter(|event| matches!(event.kind, kind::OPEN | kind::SOURCE));
        let mut files: Vec<&[u8]> = files.map(|event| &event.text[..]).collect();
        // Python asks about each module twice.
        files.dedup();
        files.into_iter().map(|path| OsStr::from_bytes(path).into()).collect()
    }

    /// Sends the rank's totals, and either the detail or only the slowest entries. Call after waiting for the program.
    pub fn finish(mut self, sender: &Sender, detail: bool) {
        self.report(sender, detail);
    }

    /// As [`Tracer::finish`], for a program that may still be running.
    pub(crate) fn report(&mut self, sender: &Sender, detail: bool) {
        self.drain(sender);
        let events: Vec<&Event> = self.of_program().collect();
        let at_init = events.iter().rfind(|event| event.kind == kind::USAGE && self.phases.is_of_mpi(event));
        let usage = at_init.map_or_else(usage::of_children, |event| usage::until_init(event));
        let summary = Summary::of(&events, &self.added, self.ended);
        let module_lookups = if events.is_empty() { 0 } else { self.shared.python_lookups() };
        sender.send(&Record::Totals(summary.totals(LoadTotals { module_lookups, ..usage })));
        if detail && !events.is_empty() {
            let main_us = self.phases.main_us().map(|at_us| sender.since_exec(at_us));
            sender.send(&Record::Startup(Box::new(summary.detail(main_us, self.shared.lost_events()))));
        } else if self.ended {
            summary.slowest().for_each(|slow| sender.send(&Record::Slow(slow)));
        }
    }

    fn of_program(&self) -> impl Iterator<Item = &Event> {
        self.events.iter().filter(|event| self.phases.covers(event))
    }
}

/// The user's own value of the tunable, or glibc's default. The last setting wins, so ours must include it.
fn tls_asked_for(env: &Environment) -> u64 {
    let value = |setting: &str| {
        let value = setting.strip_prefix(TLS_TUNABLE)?.strip_prefix('=')?;
        value.strip_prefix("0x").map_or_else(|| value.parse(), |hex| u64::from_str_radix(hex, 16)).ok()
    };
    env.get("GLIBC_TUNABLES").and_then(|settings| settings.rsplit(':').find_map(value)).unwrap_or(512)
}

/// Whether a line is the loader's warning that a process runs without the tracer, as in a container that keeps the
/// variable but not the descriptor. The warning is not the program's error.
pub fn is_loader_complaint(line: &[u8]) -> bool {
    const START: &[u8] = b"ERROR: ld.so: object '";
    line.ends_with(b"ignored.") && memmem::find(line, START).is_some_and(|at| is_tracer(&line[at + START.len()..]))
}
