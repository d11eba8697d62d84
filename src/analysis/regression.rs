//! Whether a later run is worse than an earlier one, by tests that chance passes in at most one comparison of twenty.

use statrs::distribution::{DiscreteCDF, Hypergeometric};

use super::stats::Mean;
use super::timing::slowdown::WORTH_REPORTING;

/// Half of it is for failures and half for times, and each half is divided among its tests.
const LEVEL: f64 = 0.05;

/// One set-up's trials in one run.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sample {
    pub failures: u32,
    pub trials: u32,
    /// Of the trials that passed.
    pub startup_s: Vec<f64>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Worse {
    /// The set-up with this index fails more often, or else all do together.
    Failures(Option<usize>),
    /// The set-up with this index starts this many times as slowly.
    Startup(usize, f64),
}

/// Fisher's exact test, one-sided: the chance of so many failures in the later run, if nothing had changed.
fn chance_of_failures((old_failures, old_trials): (u32, u32), (failures, trials): (u32, u32)) -> f64 {
    let by_chance =
        Hypergeometric::new((old_trials + trials).into(), (old_failures + failures).into(), old_trials.into());
    by_chance.map_or(1.0, |by_chance| by_chance.cdf(old_failures.into()))
}

/// Welch's test on logarithms: the ratio, and its chance if the true one were only the least that is worth reporting.
/// Runs on different days differ by a few per cent, however steady each is.
fn slowness(old: &[f64], new: &[f64]) -> Option<(f64, f64)> {
    let mean = |times: &[f64]| Mean::of(&times.iter().map(|time| time.ln()).collect::<Vec<_>>());
    let (old, new) = (mean(old)?, mean(new)?);
    let error = old.error.hypot(new.error);
    let freedom = error.powi(4) / (old.error.powi(4) / old.freedom + new.error.powi(4) / new.freedom);
    let freedom = if freedom.is_finite() { freedom } else { old.freedom };
    let gap = new.value - old.value;
    Some((gap.exp(), Mean { value: gap - WORTH_REPORTING.ln(), error, freedom }.p_value()))
}

/// What is shown to be worse in the second of each pair. `None` if nothing is, and the trials are too few to show it.
pub(crate) fn worse(pairs: &[(Sample, Sample)]) -> Option<Vec<Worse>> {
    pairs.first()?;
    let count = |sample: &Sample| (sample.failures, sample.trials);
    let sum = |of: fn(&(Sample, Sample)) -> &Sample| {
        pairs.iter().map(of).fold((0, 0), |all, it| (all.0 + it.failures, all.1 + it.trials))
    };
    let (old, new) = (sum(|pair| &pair.0), sum(|pair| &pair.1));
    let tests = pairs.len() + usize::from(pairs.len() > 1);
    let (for_failures, for_times) = (LEVEL / 2.0 / tests as f64, LEVEL / 2.0 / pairs.len() as f64);
    let failing =
        (0..pairs.len()).filter(|&at| chance_of_failures(count(&pairs[at].0), count(&pairs[at].1)) <= for_failures);
    let mut worse: Vec<_> = failing.map(|at| Worse::Failures(Some(at))).collect();
    if worse.is_empty() && chance_of_failures(old, new) <= for_failures {
        worse.push(Worse::Failures(None));
    }
    for (at, (old, new)) in pairs.iter().enumerate() {
        let slow = slowness(&old.startup_s, &new.startup_s).filter(|(_, chance)| *chance <= for_times);
        worse.extend(slow.map(|(ratio, _)| Worse::Startup(at, ratio)));
    }
    // A pass means nothing where a set-up could go from always working to always failing, and pass too.
    let could_show =
        |(old, new): &(Sample, Sample)| chance_of_failures((0, old.trials), (new.trials, new.trials)) <= for_failures;
    (!worse.is_empty() || pairs.iter().all(could_show)).then_some(worse)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(failures: u32, times: &[f64]) -> Sample {
        Sample { failures, trials: failures + times.len() as u32, startup_s: times.to_vec() }
    }

    #[test]
    fn a_ratio_counts_only_where_the_spread_allows() {
        let (steady, noisy) = ([1.0, 1.02, 0.98, 1.01, 0.99], [0.4, 2.5, 1.0, 0.5, 2.0]);
        let against =
            |old: [f64; 5], ratio: f64| worse(&[(sample(0, &old), sample(0, &old.map(|time| time * ratio)))]).unwrap();
        assert!(matches!(against(steady, 1.3)[..], [Worse::Startup(0, ratio)] if (ratio - 1.3).abs() < 1e-9));
        assert_eq!([against(steady, 1.08), against(steady, 0.5), against(noisy, 1.5)], [[], [], []]);
    }

    #[test]
    fn failures_count_by_set_up_or_together_and_too_few_trials_are_no_pass() {
        let good = || sample(0, &[1.0; 5]);
        assert_eq!(worse(&[(good(), good()), (good(), sample(5, &[]))]), Some(vec![Worse::Failures(Some(1))]));
        assert_eq!(worse(&vec![(good(), sample(2, &[1.0; 3])); 4]), Some(vec![Worse::Failures(None)]));
        assert_eq!(worse(&[(good(), sample(1, &[1.0; 4]))]), Some(vec![]));
        assert_eq!([worse(&[(sample(0, &[1.0]), sample(1, &[]))]), worse(&[])], [None, None]);
    }

    #[test]
    fn chance_alone_is_seldom_worse() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut draw = || {
            let times: Vec<_> = (0..6)
                .map(|_| [(); 3].map(|()| random.f64()))
                .filter(|u| u[0] > 0.1)
                .map(|u| (u[1] + u[2]).exp())
                .collect();
            sample(6 - times.len() as u32, &times)
        };
        let is_worse = |_: &u32| !worse(&[(); 4].map(|()| (draw(), draw()))).unwrap().is_empty();
        assert!((0..400).filter(is_worse).count() <= 20);
    }
}
