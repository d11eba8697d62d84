//! What schedulers and launchers print when they refuse a step, or hold it back.

use crate::launch::launchers::{Description, TABLE};
use crate::model::text::printable;

/// The line of `output` in which a step was refused.
pub(crate) fn refusal(output: &str) -> Option<String> {
    // Any launcher's words count: under Slurm, the others pass on srun's.
    let held = || output.lines().map(str::trim).rfind(|line| is_delay(line)).filter(|_| !output.lines().any(is_grant));
    line_with(output, |launcher| launcher.refusals).or_else(|| node_refusal(output)).or_else(|| held().map(printable))
}

/// The line of `output` in which the network turned a node of the step away.
pub(crate) fn node_refusal(output: &str) -> Option<String> {
    line_with(output, |launcher| launcher.node_refusals)
}

fn line_with(output: &str, of: fn(&Description) -> &'static [(&'static str, &'static str)]) -> Option<String> {
    let refusals = || TABLE.into_iter().flat_map(of);
    let refuses = |line: &&str| refusals().any(|(start, words)| line.starts_with(start) && line.contains(words));
    output.lines().map(str::trim).find(refuses).map(printable)
}

/// Whether `line` says that a step that was held back may start.
pub fn is_grant(line: &str) -> bool {
    line.starts_with("srun: Step created for")
}

/// Whether `line` says that the scheduler is holding the step back.
pub fn is_delay(line: &str) -> bool {
    line.starts_with("srun: ") && line.contains("step creation") && line.contains("retrying")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_rank_is_no_refusal() {
        let refused = "srun: error: Unable to create step for job 4: More processors requested than permitted";
        assert_eq!(refusal(&format!("hello\n{refused}\n")).as_deref(), Some(refused));
        assert!(refusal("0.02s: job.exception ƒ2 type=alloc severity=0 unsatisfiable request").is_some());
        assert_eq!(refusal("0.1s: job.exception type=exec severity=0 rank 3 failed and exit-on-error is set"), None);
        assert_eq!(refusal("srun: error: n2: task 3: Segmentation fault\napp: Unable to create step for job"), None);
    }

    #[test]
    fn a_step_that_never_started_was_refused() {
        let waiting = "srun: Job 4 step creation temporarily disabled, retrying (Requested nodes are busy)\n";
        assert!(refusal(waiting).is_some());
        assert_eq!(refusal(&format!("{waiting}srun: Step created for job 4\n")), None);
    }
}
