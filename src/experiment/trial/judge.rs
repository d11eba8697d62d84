//! Tells the outcomes apart.

use std::collections::BTreeSet;

use super::aborts::aborted_by;
use super::groups::{groups, whereabouts};
use super::launched::{Launched, Stop};
use super::rank_records::{RankMessages, RankRecords};
use crate::experiment::plan::patterns::Match;
use crate::model::exit::Status;
use crate::model::hostlist;
use crate::model::outcome::Outcome;
use crate::model::phase::Phase;
use crate::model::text::{counted, printable};

/// Faults that a shell or a container runtime reports as 128 and the signal.
const FAULTS: [i32; 5] = [libc::SIGILL, libc::SIGABRT, libc::SIGBUS, libc::SIGFPE, libc::SIGSEGV];

/// What the judge must know of the program.
#[derive(Clone, Copy)]
pub(crate) struct Rules {
    /// Its output is no sign of progress: it prints nothing of its own.
    pub built_in: bool,
    /// It must match `--pass-on` to pass.
    pub awaits_pass: bool,
}

/// The outcome of a launch and, for a failure, what went wrong. The most specific evidence wins.
pub(crate) fn judge(launched: &Launched, rules: Rules) -> (Outcome, Option<String>) {
    let tally = &launched.tally;
    let failure = not_started(tally)
        .or_else(|| wrong_size(tally, rules))
        .or_else(|| tally.wrong_data.as_ref().map(|wrong| (Outcome::WrongData, wrong.to_string())))
        .or_else(|| tally.refusal.clone().map(|reason| (Outcome::Failed, reason)))
        .or_else(|| match &launched.stop {
            Some(Stop::Matched(Match::Fail(line))) => {
                Some((Outcome::Failed, format!("the output matched --fail-on: {line}")))
            }
            // Ranks die in all manner of ways once the launch is ended under them.
            Some(Stop::Matched(Match::Pass)) => None,
            _ => died(tally).or_else(|| overdue(launched, rules)).or_else(|| ended_badly(launched, rules)),
        });
    match failure {
        Some((outcome, summary)) => (outcome, Some(printable(&summary))),
        None if launched.diagnosis.error_lines().is_empty() => (Outcome::Pass, None),
        None => (Outcome::Noisy, None),
    }
}

type Failure = Option<(Outcome, String)>;

fn not_started(tally: &RankRecords) -> Failure {
    let summary = match &tally.not_started {
        Some((ranks, reason)) => {
            format!("on {}: {reason}", hostlist::fold(ranks.iter().filter_map(|&rank| tally.node_of(rank))))
        }
        None if tally.started == 0 => "the launcher started no rank".into(),
        None => return None,
    };
    Some((Outcome::NotStarted, summary))
}

fn wrong_size(tally: &RankRecords, rules: Rules) -> Failure {
    let launched = tally.ranks.len();
    let world = tally.ranks.iter().filter_map(|heard| heard.world).find(|&world| world as usize != launched)?;
    let fix = if rules.built_in {
        "Build a probe for the launcher's MPI: in launchprobe's source, 'env/build-probe /path/to/mpicc NAME' links \
         against that mpicc, keeps its rpath, and installs launchprobe-mpi-NAME where launchprobe finds it. Or choose \
         the probe's own launcher with --launcher"
    } else {
        "Choose the program's own with --launcher or --launcher-path, or under srun another --mpi with --launcher-args"
    };
    let summary = format!(
        "{} were launched, and MPI's world had {world}. The launcher does not match the program's MPI. {fix}",
        counted(launched, "rank")
    );
    Some((Outcome::WrongSize, summary))
}

fn died(tally: &RankRecords) -> Failure {
    let rank = tally.first_failure?;
    let heard = tally.ranks.get(rank as usize)?;
    let status = heard.exit?.status;
    let outcome = match status {
        Status::Code(code) if !FAULTS.contains(&(code - 128)) => Outcome::Failed,
        _ => Outcome::Crashed,
    };
    Some((outcome, format!("rank {rank} on {} ended with {status}", tally.node_of(rank).unwrap_or("an unknown node"))))
}

fn overdue(launched: &Launched, rules: Rules) -> Failure {
    let tally = &launched.tally;
    if !tally.overdue && launched.stop != Some(Stop::Deadline) {
        return None;
    }
    let a_rank_advances = tally.ranks.iter().any(|heard| heard.stuck.as_ref().is_some_and(|stuck| stuck.advancing));
    let all_finished = tally
        .ranks
        .iter()
        .all(|heard| heard.exit.is_some_and(|exit| exit.status == Status::Code(0) && exit.stopped_by.is_none()));
    Some(if all_finished {
        (Outcome::Hung, "every rank finished, and the launcher did not".into())
    } else if a_rank_advances || launched.late_phase || launched.late_output && !rules.built_in {
        (Outcome::TimedOut, format!("it was still advancing at its deadline: {}", whereabouts(&groups(tally, None))))
    } else {
        let (places, why) = (whereabouts(&groups(tally, None)), awaited(tally).map(|why| format!(". {why}")));
        (Outcome::Hung, format!("it had stopped advancing at its deadline: {places}{}", why.unwrap_or_default()))
    })
}

/// What the ranks of a job without MPI wait for: a stale lock, or ranks that have not come to where the others meet.
fn awaited(tally: &RankRecords) -> Option<String> {
    if let Some(lock) = tally.compile_caches.values().find_map(|cache| cache.stale_lock.as_ref()) {
        return Some(format!("A rank waits for the lock {lock}, which is older than this launch"));
    }
    let is_in = |phase| tally.ranks.iter().any(|heard| heard.timeline.is_some() && heard.phase() == Some(phase));
    let meeting = [Phase::Rendezvous, Phase::FirstCollective].into_iter().find(|&phase| is_in(phase))?;
    let has_come = |heard: &RankMessages| heard.phase() == Some(meeting) || heard.phase_times().contains_key(&meeting);
    let absent: Vec<_> = tally.numbered().filter(|(_, heard)| !has_come(heard)).map(|(rank, _)| rank).collect();
    let nodes = hostlist::fold(absent.iter().filter_map(|&rank| tally.node_of(rank)).collect::<BTreeSet<_>>());
    let on = if nodes.is_empty() { nodes } else { format!(" on {nodes}") };
    Some(match absent[..] {
        [] => format!("Every rank came to the {meeting}, so check that the ranks can reach each other"),
        [rank] => format!("Rank {rank}{on} never came to the {meeting}"),
        _ => format!("Ranks {}{on} never came to the {meeting}", hostlist::ranges(absent)),
    })
}

fn ended_badly(launched: &Launched, rules: Rules) -> Failure {
    let tally = &launched.tally;
    let heard_from = tally.ranks.iter().filter(|heard| heard.node.is_some() || heard.exit.is_some()).count();
    match launched.ended.status {
        Some(Status::Code(0)) if heard_from < tally.ranks.len() && launched.lost == 0 => {
            Some((Outcome::WrongSize, format!("only {heard_from} of {} started", counted(tally.ranks.len(), "rank"))))
        }
        Some(Status::Code(0)) => {
            rules.awaits_pass.then(|| (Outcome::Failed, "it ended without matching --pass-on".into()))
        }
        Some(status) => {
            let abort = aborted_by(launched).map(|rank| format!("rank {rank} made MPI abort the job, and "));
            Some((Outcome::Failed, format!("{}the launcher ended with {status}", abort.unwrap_or_default())))
        }
        None => Some((Outcome::Hung, "the launcher could not be ended".into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::experiment::trial::scripted::{Ranks, experiment};
    use crate::model::exit::{Exit, StoppedBy};
    use crate::model::stuck::Stuck;
    use crate::protocol::record::Record;

    /// Judges a launch of two ranks that have started.
    #[track_caller]
    fn check(options: &str, script: fn(&mut Ranks) -> i32, outcome: Outcome, summary: &str) {
        let (mut experiment, _dir) = experiment(&format!("-n 2 --only {options}"), move |ranks| {
            ranks.start();
            script(ranks)
        });
        let trial = experiment.measure(&experiment.cx.design.setups[0].clone()).unwrap().unwrap();
        let said = trial.seen.summary.unwrap_or_default();
        assert!(trial.outcome == outcome && said.contains(summary), "{}: {said}", trial.outcome);
    }

    fn end(ranks: &mut Ranks, ends: [(Status, Option<StoppedBy>); 2]) -> i32 {
        // Rank 1 is heard first.
        for (rank, (status, stopped_by)) in [1, 0].into_iter().zip(ends) {
            ranks.send(rank, Record::Exit(Exit { at_us: 1, status, stopped_by }));
        }
        1
    }

    const VICTIM: (Status, Option<StoppedBy>) = (Status::Signal(libc::SIGTERM), Some(StoppedBy::Launcher));
    const LATE: (Status, Option<StoppedBy>) = (Status::Signal(libc::SIGKILL), Some(StoppedBy::Deadline));

    #[test]
    fn the_first_rank_to_fail_by_itself_decides() {
        check("", |ranks| ranks.run(false), Outcome::Pass, "");
        check("", |ranks| end(ranks, [VICTIM, (Status::Code(3), None)]), Outcome::Failed, "rank 0 on n1");
        check("", |ranks| end(ranks, [(Status::Signal(libc::SIGSEGV), None), VICTIM]), Outcome::Crashed, "rank 1");
        check("", |ranks| end(ranks, [(Status::Code(128 + libc::SIGABRT), None), VICTIM]), Outcome::Crashed, "rank 1");
        check("", |ranks| ranks.run(false) + 7, Outcome::Failed, "the launcher ended with exit code 7");
    }

    #[test]
    fn at_the_deadline_a_rank_that_advances_is_slow_and_not_hung() {
        check("", |ranks| end(ranks, [LATE, LATE]), Outcome::Hung, "stopped advancing");
        check("", |ranks| end(ranks, [LATE, (Status::Code(1), None)]), Outcome::Hung, "stopped advancing");
        let advancing = |ranks: &mut Ranks| {
            ranks.send(0, Record::Stuck(Box::new(Stuck { advancing: true, ..Stuck::default() })));
            end(ranks, [LATE, LATE])
        };
        check("", advancing, Outcome::TimedOut, "still advancing");
    }

    #[test]
    fn a_launch_that_was_not_the_planned_one_outranks_its_exit() {
        let alone = |ranks: &mut Ranks| {
            ranks.send(0, Record::World(1));
            ranks.run(true)
        };
        check("", alone, Outcome::WrongSize, "MPI's world had 1");
        let missing = |ranks: &mut Ranks| {
            ranks.send(1, Record::NotStarted("cannot execute it".into()));
            127
        };
        check("", missing, Outcome::NotStarted, "on n1: cannot execute it");
    }

    #[test]
    fn a_pattern_decides_unless_a_rank_has_already_failed() {
        let says_ready = |ranks: &mut Ranks| {
            ranks.print("ready");
            end(ranks, [(Status::Code(1), None), VICTIM])
        };
        check("--pass-on ready", says_ready, Outcome::Pass, "");
        check("--fail-on ready", says_ready, Outcome::Failed, "matched --fail-on: ready");
        check("--pass-on ready", |ranks| ranks.run(false), Outcome::Failed, "without matching --pass-on");
        let too_late = |ranks: &mut Ranks| {
            let code = ranks.run(true);
            ranks.print("ready");
            code
        };
        check("--pass-on ready", too_late, Outcome::Failed, "rank 0");
    }
}
