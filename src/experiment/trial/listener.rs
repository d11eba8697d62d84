//! Sorts a launcher's output into records and the program's own lines, and says when to end the launch.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use memchr::memmem::Finder;
use memchr::{memchr, memrchr};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::launched::{Launched, Stop};
use super::program_output::ProgramOutput;
use super::rank_records::RankRecords;
use crate::agent::tracing::is_loader_complaint;
use crate::experiment::plan::patterns::Patterns;
use crate::experiment::plan::site::Site;
use crate::launch::supervise::{Ended, Stream, Watcher};
use crate::launch::{self, Ending};
use crate::model::exit::{Exit, Status};
use crate::protocol::frame::{self, Line, Reader};
use crate::protocol::record::Record;

/// Beyond their deadline, or once asked to end, agents need time to say where their ranks are.
pub(crate) const SLACK: Duration = Duration::from_secs(5);
/// How long a scheduler may take to start the first rank, whatever the ranks' own deadline.
const SCHEDULING: Duration = Duration::from_secs(120);
/// A failed rank's last output, and that of others which fail with it, arrives within this time.
const AFTER_FAILURE: Duration = Duration::from_secs(1);
/// A line without any of these is the program's, and is not looked at by itself.
const SIGNS: [&str; 4] = [frame::MARK, "srun: ", "ld.so: ", "jobid: "];

/// What can end a launch before its launcher does.
pub(crate) struct Limits<'a> {
    pub site: &'a Site,
    pub deadline: Duration,
    /// The deadline and any overtime.
    pub longest: Duration,
    pub patterns: Option<&'a Patterns>,
    pub interruptible: bool,
    pub is_in_vain: Option<&'a AtomicBool>,
    pub ending: Ending,
    pub launcher: &'a Path,
}

pub(crate) struct Listener<'a> {
    limits: Limits<'a>,
    token: u32,
    launcher: Option<Pid>,
    signs: [Finder<'static>; SIGNS.len()],
    reader: Reader,
    tally: RankRecords,
    output: ProgramOutput<'a>,
    stop: Option<Stop>,
    /// When the ranks were asked to end, ahead of their launcher.
    asked_to_end: Option<Instant>,
    failed_at: Option<Instant>,
    began: Instant,
    last_start: Instant,
    last_phase: Instant,
    /// When the scheduler let the step start. The wait before that is not the launch's time.
    granted: Instant,
}

impl<'a> Listener<'a> {
    /// For a launch that starts now.
    pub fn new(token: u32, tally: RankRecords, limits: Limits<'a>) -> Self {
        let now = Instant::now();
        limits.site.was_continued.store(false, Ordering::Relaxed);
        Self {
            token,
            launcher: None,
            signs: SIGNS.map(Finder::new),
            reader: Reader::new(token),
            tally,
            output: ProgramOutput::new(limits.patterns),
            limits,
            stop: None,
            asked_to_end: None,
            failed_at: None,
            began: now,
            last_start: now,
            last_phase: now,
            granted: now,
        }
    }

    pub fn finish(mut self, mut ended: Ended) -> Launched {
        let diagnosis = self.output.finish();
        self.stop = self.stop.or(self.output.matched.take().map(Stop::Matched));
        self.recover_crash();
        let Limits { site, deadline, longest, interruptible, .. } = self.limits;
        ended.wall =
            self.asked_to_end.map_or(ended.wall, |at| at - self.began).saturating_sub(self.granted - self.began);
        let ran = self.tally.ranks.iter().filter_map(|heard| Some(Duration::from_micros(heard.exit?.at_us))).max();
        let late = self.last_start + ran.unwrap_or_default().max(deadline).min(longest) - deadline / 3;
        Launched {
            late_phase: self.last_phase > late,
            late_output: self.output.last_new_line > late,
            lost: self.reader.lost(),
            diagnosis,
            // Where the launcher got the signal too, it may have ended before the driver looked.
            stop: if interruptible && site.is_cancelled() { Some(Stop::Cancelled) } else { self.stop },
            was_suspended: self.tally.suspended || ended.was_stopped || site.was_continued.load(Ordering::Relaxed),
            tally: self.tally,
            output: self.output.kept,
            ended,
            token: self.token,
            began: self.began,
        }
    }

    /// As it ends a step, srun may drop the last record of the rank that it ends it for. It names that rank itself.
    fn recover_crash(&mut self) {
        let tally = &mut self.tally;
        if tally.ended < tally.ranks.len()
            && (tally.first_failure, tally.overdue, &self.stop) == (None, false, &None)
            && let Some((rank, signal)) = launch::first_crash(&self.output.kept.text())
            && tally.ranks.get(rank as usize).is_some_and(|heard| heard.node.is_some() && heard.exit.is_none())
        {
            tally.add(rank, Record::Exit(Exit { at_us: 0, status: Status::Signal(signal), stopped_by: None }));
        }
    }

    /// Takes a line, with its newline, that may not be the program's.
    fn sort(&mut self, stream: Stream, whole: &[u8]) {
        let line = &whole[..whole.len() - 1];
        let (before, record) = match self.reader.read(line) {
            Line::Frame { before, record } => (before, record),
            Line::Output => {
                let text = String::from_utf8_lossy(line);
                let awaits_id = self.limits.ending == Ending::FluxJob && self.tally.step.is_none();
                if let Some(id) = launch::job_id_in(&text).filter(|_| awaits_id) {
                    self.tally.step = Some(id.into());
                } else if self.tally.started == 0 && launch::is_grant(&text) {
                    (self.granted, self.last_start) = (Instant::now(), Instant::now());
                } else if !launch::is_delay(&text) && !is_loader_complaint(line) && !frame::has_mark(line) {
                    return self.output.lines(stream, whole);
                } else if let Some(cut_frame) = frame::start_in(line) {
                    return self.output.lines(stream, &[&line[..cut_frame], b"\n"].concat());
                }
                return self.output.kept.push(whole);
            }
        };
        let before = &before[..frame::start_in(before).unwrap_or(before.len())];
        if !is_label(before) {
            self.output.interrupted(stream, before);
        }
        let Some((rank, record)) = record else { return };
        match record {
            Record::Start(_) => self.last_start = Instant::now(),
            Record::Phase(..) => self.last_phase = Instant::now(),
            _ => {}
        }
        self.tally.add(rank, record);
        self.failed_at = self.failed_at.or(self.tally.first_failure.map(|_| Instant::now()));
        self.output.counts &= !self.tally.overdue;
        // A rank that has failed is not redeemed by another's reaching the line of `--pass-on`.
        self.output.may_pass = self.tally.first_failure.is_none();
    }

    fn is_overdue(&self) -> bool {
        let is_queued = self.tally.started == 0 && self.limits.site.allocation.is_some();
        let limit = (self.limits.longest + SLACK).max(if is_queued { SCHEDULING } else { Duration::ZERO });
        self.tally.overdue && self.tally.done >= self.tally.ranks.len()
            || self.last_start.elapsed() > limit
            || self.limits.is_in_vain.is_some_and(|flag| flag.load(Ordering::Relaxed))
    }

    /// Has the ranks signalled where ending the launcher would lose their last records. Says whether that was done.
    fn ask_ranks_to_end(&self) -> bool {
        match self.limits.ending {
            Ending::FluxJob => {
                let Limits { launcher, site, .. } = self.limits;
                self.tally.step.as_ref().is_some_and(|id| launch::cancel_job(launcher, id, &site.env))
            }
            _ if self.tally.done >= self.tally.started => false,
            Ending::Signal => false,
            Ending::ReportFirst => {
                matches!(self.stop, Some(Stop::Matched(_)))
                    && self.launcher.is_some_and(|pid| kill(pid, Signal::SIGCONT).is_ok())
            }
            Ending::SignalTwice => self.launcher.is_some_and(|pid| kill(pid, Signal::SIGTERM).is_ok()),
            Ending::SlurmStep => {
                self.tally.step.as_ref().is_some_and(|step| launch::signal_step(step, &self.limits.site.env))
            }
        }
    }
}

impl Watcher for Listener<'_> {
    fn started(&mut self, launcher: Pid) {
        self.launcher = Some(launcher);
    }

    fn line(&mut self, line: &[u8]) {
        self.lines(Stream::Stderr, &[line, b"\n"].concat());
    }

    fn lines(&mut self, stream: Stream, lines: &[u8]) {
        let mut signs: Vec<usize> = self.signs.iter().flat_map(|sign| sign.find_iter(lines)).collect();
        signs.sort_unstable();
        let mut read = 0;
        for at in signs {
            let Some(before) = lines.get(read..at) else { continue };
            let start = read + memrchr(b'\n', before).map_or(0, |end| end + 1);
            let end = memchr(b'\n', &lines[at..]).map_or(lines.len(), |end| at + end + 1);
            self.output.lines(stream, &lines[read..start]);
            self.sort(stream, &lines[start..end]);
            read = end;
        }
        self.output.lines(stream, &lines[read..]);
    }

    fn piece(&mut self, piece: &[u8]) {
        self.output.piece(piece);
    }

    fn unfinished(&mut self, start: &[u8]) {
        self.output.unfinished(&start[..frame::start_in(start).unwrap_or(start.len())]);
    }

    fn check(&mut self) -> ControlFlow<()> {
        let site = self.limits.site;
        if self.stop.is_none() {
            self.stop = self.output.matched.take().map(Stop::Matched).or_else(|| match self.limits.interruptible {
                true if site.is_cancelled() => Some(Stop::Cancelled),
                true if site.time_left().is_zero() => Some(Stop::OutOfTime),
                _ if self.limits.ending == Ending::FluxJob
                    && self.failed_at.is_some_and(|at| at.elapsed() > AFTER_FAILURE) =>
                {
                    Some(Stop::RankFailed)
                }
                _ => self.is_overdue().then_some(Stop::Deadline),
            });
            if self.stop.is_none() {
                return ControlFlow::Continue(());
            }
            // The teardown's noise is not the program's.
            self.output.counts = false;
            self.asked_to_end = Some(Instant::now()).filter(|_| self.ask_ranks_to_end());
        }
        let answered =
            self.tally.done + if self.limits.ending == Ending::ReportFirst { self.tally.reported } else { 0 };
        let is_waiting = self.asked_to_end.is_some_and(|at| at.elapsed() < SLACK) && answered < self.tally.started;
        if is_waiting { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }
}

/// Whether this is only what a launcher puts before each line: `3: `, `host 3: `, `[3] ` or `[1,3]<stderr>:`.
fn is_label(text: &[u8]) -> bool {
    let text = text.trim_ascii();
    let text = text.strip_suffix(b"<stderr>:").or(text.strip_suffix(b"<stdout>:")).unwrap_or(text);
    let is_host = |name: &[u8]| name.iter().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(byte));
    let is_rank = text.strip_suffix(b":").is_some_and(|label| {
        let (host, rank) = label.split_at(memrchr(b' ', label).map_or(0, |space| space + 1));
        // A word and a number are a label only where the word has a digit, as a node's name has and "step" has not.
        rank.iter().all(u8::is_ascii_digit)
            && (host.is_empty() || is_host(host.trim_ascii()) && host.iter().any(u8::is_ascii_digit))
    });
    text.is_empty() || is_rank || text.starts_with(b"[") && text.ends_with(b"]")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::experiment::plan::patterns::Match;
    use crate::experiment::trial::scripted::{Ranks, experiment};

    fn listen(options: &str, script: fn(&mut Ranks) -> i32) -> Launched {
        let (experiment, _dir) = experiment(&format!("-n 2 --only {options}"), script);
        let (design, setup) = (&experiment.cx.design, &experiment.cx.design.setups[0]);
        let program = design.program(setup, &design.stacks[0].argv, None, "/".as_ref());
        design.step(&design.stacks[0], setup, program, Duration::from_secs(60)).run().unwrap()
    }

    #[test]
    fn a_record_after_an_unfinished_line_or_a_label_is_heard_and_is_not_output() {
        let launched = listen("", |ranks| {
            for (rank, before) in [(0, "progress: 10%"), (1, "[1,1]<stderr>:")] {
                let frame = ranks.frames(rank, Record::Start("n1".into())).concat();
                ranks.print(&format!("{before}{frame}"));
            }
            0
        });
        assert_eq!((launched.tally.started, launched.lost, &*launched.output.text()), (2, 0, "progress: 10%\n"));
    }

    #[test]
    fn a_line_that_a_frame_interrupts_is_matched_whole() {
        let script = |ranks: &mut Ranks| {
            let frame = ranks.frames(0, Record::Start("n1".into())).concat();
            ranks.print(&format!("step 1{frame}"));
            ranks.print("0");
            0
        };
        assert_eq!(listen("--pass-on '^step 1$'", script).stop, None);
        assert_eq!(listen("--pass-on '^step 10$'", script).stop, Some(Stop::Matched(Match::Pass)));
    }

    #[test]
    fn a_frame_that_was_cut_is_no_output_and_a_line_that_only_has_its_mark_is() {
        let cut = listen("--fail-on fault", |ranks| {
            ranks.print(r#"@lp 0 a.1 {"note":"a fault"#);
            0
        });
        let marked = listen("--fail-on ERROR", |ranks| {
            ranks.print("ERROR: cannot reach me@lp on port 1");
            0
        });
        assert!(matches!((cut.stop, marked.stop), (None, Some(Stop::Matched(Match::Fail(_))))));
    }

    #[test]
    fn a_record_that_never_arrives_is_counted() {
        let launched = listen("", |ranks| {
            ranks.frames(0, Record::World(2));
            ranks.run(false)
        });
        assert_eq!((launched.tally.ended, launched.lost), (2, 1));
    }

    #[test]
    fn what_is_printed_during_the_teardown_is_kept_and_decides_nothing() {
        let launched = listen("--pass-on ready --fail-on fault", |ranks| {
            ["ready", "Segmentation fault"].into_iter().for_each(|line| ranks.print(line));
            1
        });
        assert_eq!(launched.stop, Some(Stop::Matched(Match::Pass)));
        assert!(launched.diagnosis.error_lines().is_empty() && launched.output.text().contains("Segmentation"));
    }

    #[test]
    fn a_crash_whose_record_srun_dropped_is_taken_from_its_message() {
        let launched = listen("", |ranks| {
            ranks.start();
            ranks.print("srun: error: n1: task 1: Segmentation fault");
            139
        });
        assert_eq!(launched.tally.first_failure, Some(1));
    }
}
