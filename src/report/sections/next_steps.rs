//! What to do when a log does not settle the cause.

use crate::causes::Diagnosis;

/// The steps that need no setting, the cheapest first.
pub fn general(diagnosis: &Diagnosis) -> Vec<&'static str> {
    let is_killed = |text: &str| ["Killed", "signal 9", "SIGNAL: 9", "SIGKILL"].iter().any(|word| text.contains(word));
    let mut failures = diagnosis.cascade.iter().chain(&diagnosis.unknown);
    let was_killed = failures.any(|evidence| is_killed(&evidence.first.text))
        || diagnosis.decoded.iter().any(|code| is_killed(&code.meaning));
    let is_silent = diagnosis.first_error().is_none();
    let steps = [
        (is_silent, "If the job failed, explain its other files too, and look at its exit code."),
        (is_silent, "If it hangs now, `launchprobe stacks --job ID` shows where each rank is."),
        (
            true,
            "Next time, start it as `launchprobe watch -- COMMAND`, which looks at the ranks if the job stalls or runs out of time.",
        ),
        (
            was_killed,
            "If nothing else killed the rank, memory may have run out: see `dmesg` on its node, or MaxRSS in `sacct`.",
        ),
        (diagnosis.program.is_some(), "Check the program's arguments and input, and run it with one rank."),
        (
            !is_silent && diagnosis.stack.may_use_mpi(),
            "`launchprobe run` starts the built-in MPI program under the same launcher. If that fails too, \
             your program is not to blame.",
        ),
        (!is_silent, "`launchprobe doctor -- PROGRAM` checks the nodes' limits, shared memory, names and libraries."),
    ];
    steps.into_iter().filter_map(|(applies, step)| applies.then_some(step)).collect()
}
