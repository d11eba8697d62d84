//! Decides when a watched job is looked at, says what was seen, and stores it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::job::Job;
use super::output::Output;
use super::record::Record;
use crate::analysis::stacks::headline;
use crate::causes;
use crate::host::processes::descendants;
use crate::journal::run::{Ending, Entry};
use crate::model::exit::Status;
use crate::model::snapshot::{Snapshot, WatchedExit};
use crate::model::text::{seconds, shell_word};

/// A job that stays silent is looked at after this many times as long.
const BACK_OFF: u32 = 2;
/// The last look comes this long before the allocation ends, or a quarter of the job's time if that is less.
const BEFORE_THE_END: Duration = Duration::from_secs(120);
/// A launcher needs this long to end its ranks.
const BEFORE_SIGKILL: Duration = Duration::from_secs(30);

pub(crate) struct Options {
    pub stall: Duration,
    pub kills: bool,
    pub out: Option<PathBuf>,
    /// Writes a line to the job's log.
    pub say: fn(&str),
    /// The lines for a command that has failed.
    pub failure: fn(&WatchedExit) -> Vec<String>,
}

pub(super) struct Monitor {
    argv: Vec<OsString>,
    options: Options,
    pid: Pid,
    began: Instant,
    output: Arc<Output>,
    has_work: Arc<AtomicBool>,
    killed_at: Option<Instant>,
}

impl Monitor {
    pub fn new(argv: Vec<OsString>, options: Options, pid: Pid, began: Instant, output: Arc<Output>) -> Self {
        let has_work = Arc::new(options.out.is_some().into());
        Self { argv, options, pid, began, output, has_work, killed_at: None }
    }

    /// Tells, at any later time, whether there is a run to finish.
    pub fn has_work(&self) -> impl Fn() -> bool + use<> {
        let flag = Arc::clone(&self.has_work);
        move || flag.load(Ordering::Relaxed)
    }

    /// Until `ended` gives the command's status.
    pub fn run(mut self, ended: &Receiver<Status>) {
        let Ok(job) = Job::here(Some((self.pid.as_raw(), self.began))) else { return };
        let mut record = Record::new(&self.argv, job.allocation());
        if self.options.out.is_some() {
            self.store(&mut record, Vec::new(), false);
        }
        let left = job.allocation().and_then(|job| job.ends_at?.duration_since(SystemTime::now()).ok());
        let mut last_look = left.map(|left| Instant::now() + (left - BEFORE_THE_END.min(left / 4)));
        let Options { stall, .. } = self.options;
        let (mut mark, mut written, mut patience) = (self.output.mark(), self.began, stall);
        let status = loop {
            match ended.recv_timeout((stall / 4).clamp(Duration::from_millis(10), Duration::from_secs(1))) {
                Err(RecvTimeoutError::Timeout) => {}
                result => break result,
            }
            if std::mem::replace(&mut mark, self.output.mark()) != mark {
                (written, patience) = (Instant::now(), stall);
            }
            if let Some(killed_at) = self.killed_at {
                if killed_at.elapsed() > BEFORE_SIGKILL {
                    self.signal(Signal::SIGKILL);
                }
            } else if last_look.take_if(|at| *at <= Instant::now()).is_some() {
                self.look(&job, &mut record, "shortly before the allocation's end", &mut mark);
            } else if written.elapsed() >= patience {
                let reason = format!("after {} without output", seconds(written.elapsed().as_secs_f64()));
                let is_stuck = self.look(&job, &mut record, &reason, &mut mark);
                patience = written.elapsed().max(patience).saturating_mul(BACK_OFF);
                if is_stuck && self.options.kills {
                    (self.options.say)("No rank advances, so --kill-on-stall ends the command.");
                    self.killed_at = Some(Instant::now());
                    self.signal(Signal::SIGTERM);
                }
            }
        };
        status.into_iter().for_each(|status| self.finish(status, &mut record));
    }

    /// A shell passes no signal to the launcher that it waits for, so every process of the command gets it.
    fn signal(&self, signal: Signal) {
        for pid in [self.pid].into_iter().chain(descendants(self.pid)) {
            let _ = kill(pid, signal).and_then(|()| kill(pid, Signal::SIGCONT));
        }
    }

    /// Says whether the job is stuck. `mark` moves past launchprobe's own lines, unless the job has written too.
    fn look(&mut self, job: &Job, record: &mut Record, reason: &str, mark: &mut Vec<u64>) -> bool {
        let looked = job
            .look(reason)
            .and_then(|all| all.into_iter().map(|it| record.mask(Entry::Snapshot(Box::new(it)))).collect());
        let stayed_silent = self.output.mark() == *mark;
        let entries: Vec<Entry> = looked.unwrap_or_else(|error| {
            (self.options.say)(&format!("Cannot look at the job {reason}: {error:#}"));
            Vec::new()
        });
        let snapshots: Vec<&Snapshot> = entries
            .iter()
            .filter_map(|entry| if let Entry::Snapshot(it) = entry { Some(&**it) } else { None })
            .collect();
        for snapshot in &snapshots {
            (self.options.say)(&format!("Looked {reason}. {}", headline(snapshot)));
        }
        let is_stuck = |it: &&Snapshot| !it.suspects.is_empty() || it.groups.iter().all(|group| !group.position.moving);
        let is_stuck = stayed_silent && !snapshots.is_empty() && snapshots.iter().all(is_stuck);
        if !entries.is_empty() {
            self.store(record, entries, true);
        }
        if stayed_silent {
            *mark = self.output.mark();
        }
        is_stuck
    }

    fn finish(&mut self, status: Status, record: &mut Record) {
        let has_failed = status != Status::Code(0);
        if !has_failed && !self.has_work.load(Ordering::Relaxed) {
            return;
        }
        let output = has_failed.then(|| self.output.read_back()).flatten();
        let diagnosis = causes::scan(output.as_deref().unwrap_or_default());
        let (killed, output_read) = (self.killed_at.is_some(), output.is_some());
        let exit =
            WatchedExit { status, killed, causes: diagnosis.sightings(), errors: diagnosis.error_lines(), output_read };
        let Ok(Entry::Watched(exit)) = record.mask(Entry::Watched(exit)) else { return };
        (self.options.failure)(&exit).iter().for_each(|line| (self.options.say)(line));
        if self.store(record, vec![Entry::Watched(exit), Entry::Ended(Ending::Complete)], has_failed) {
            // The entries are what matters, and they are stored.
            let _ = record.save_output(&output.unwrap_or_default());
        }
    }

    /// Says whether that worked.
    fn store(&mut self, record: &mut Record, entries: Vec<Entry>, points_to_it: bool) -> bool {
        self.has_work.store(true, Ordering::Relaxed);
        let stored: Result<_> = (|| {
            entries.into_iter().try_for_each(|entry| record.add(entry))?;
            record.store_in(self.options.out.as_deref())
        })();
        match &stored {
            Ok(dir) if points_to_it => (self.options.say)(&format!("More: launchprobe report {}", shell_word(dir))),
            Ok(_) => {}
            Err(error) => (self.options.say)(&format!("The job goes on, but nothing is stored: {error:#}")),
        }
        stored.is_ok()
    }
}
