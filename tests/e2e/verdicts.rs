//! The analysis, on simulated runs. `benches/calibration` does the same at length.

#[path = "../../benches/calibration/simulation.rs"]
mod simulation;

use std::collections::BTreeMap;

use launchprobe::analysis::{Analysis, Finding, NodeSearch, Verdict, analyse};
use launchprobe::experiment::run::draw;
use launchprobe::model::factor::Cell;
use launchprobe::model::outcome::Outcome;
use launchprobe::model::phase::Phase;
use launchprobe::model::trial::{Node, Trial};
use serde_json::json;
use simulation::{World, at, cold, crash, design, from_ranks, normal, run, score, score_nodes, trials};

fn certain(levels: &[usize], rounds: Option<u32>, outcome: impl Fn(&Cell, &Trial) -> Option<Outcome>) -> Analysis {
    run(&design(levels), &|cell, trial, _| trial.outcome = outcome(cell, trial).unwrap_or(Outcome::Pass), rounds, 1)
}

fn crashes(levels: &[usize], rounds: Option<u32>, fails: impl Fn(&Cell, &Trial) -> bool) -> Analysis {
    certain(levels, rounds, |cell, trial| fails(cell, trial).then_some(Outcome::Crashed))
}

#[track_caller]
fn says(analysis: &Analysis, start: &str) {
    let text = analysis.sentences(&BTreeMap::new()).join(" ");
    assert!(text.starts_with(start), "{text}");
}

fn with_nodes(trial: &mut Trial, nodes: impl IntoIterator<Item = usize>, failed: Option<usize>) {
    let node = |n| Node { name: format!("n{n}"), ranks: 1, failed: u32::from(failed == Some(n)), ..Node::default() };
    trial.seen.nodes = nodes.into_iter().map(node).collect();
}

#[test]
fn chance_is_seldom_taken_for_a_finding() {
    let mut wrong = 0.0;
    for (levels, rate) in [(&[2][..], 0.5), (&[3], 0.1), (&[2, 2], 0.8), (&[2, 2, 2], 0.3)] {
        wrong += score(&design(levels), &|_, trial, rng| crash(trial, rate, rng), &[], 40).wrong / 4.0;
    }
    assert!(wrong <= 0.05, "{wrong}");
}

#[test]
fn a_fault_that_trips_half_the_time_is_found_in_few_launches() {
    let world: World = &|cell, trial, rng| crash(trial, if at(cell, "a") { 0.5 } else { 0.0 }, rng);
    let score = score(&design(&[3]), world, &[|cell| at(cell, "a")], 1000);
    assert!(score.right >= 0.95 && score.median_launches <= 33, "{score:?}");
}

#[test]
fn placed_jobs_tell_a_bad_node_from_its_ranks() {
    let cells = design(&[3]);
    let (named, other, launches) =
        score_nodes(&cells, &|job, rng| (job.contains(&2) && rng.bool()).then_some(Some(2)), 100);
    assert!(named >= 0.9 && other == 0.0 && launches <= 25, "{named} {other} {launches}");
    let (named, other, _) = score_nodes(&cells, &|job, rng| job.get(2).filter(|_| rng.bool()).map(|&it| Some(it)), 30);
    assert_eq!(named + other, 0.0);
}

#[test]
fn a_conjunction_among_16_cells_is_seldom_misnamed() {
    let fault = |cell: &Cell| at(cell, "b") && from_ranks(cell, 6);
    let world: World = &|cell, trial, rng| crash(trial, if fault(cell) { 0.5 } else { 0.0 }, rng);
    let score = score(&design(&[2, 4, 2]), world, &[fault], 60);
    assert!(score.wrong <= 0.05 && score.right >= 0.9, "{score:?}");
}

#[test]
fn skewed_and_drifting_times_are_seldom_taken_for_a_slowdown() {
    let world: World = &|_, trial, rng| trial.wall_s = (0.5 * normal(rng)).exp() * f64::from(10 + trial.number);
    let two_modes: World = &|_, trial, rng| trial.wall_s = f64::from(rng.u8(1..=2)) + 0.02 * rng.f64();
    for score in [score(&design(&[3, 1, 2]), world, &[], 200), score(&design(&[16]), two_modes, &[], 100)] {
        assert!(score.slowdown <= 0.05, "{score:?}");
    }
}

#[test]
fn a_certain_fault_is_named_at_once() {
    let on_a = |cell: &Cell, _: &Trial| at(cell, "a");
    says(&crashes(&[2], None, on_a), "Fails only when installed on a: 6 of 6, against 0 of 6 elsewhere.");
    says(&crashes(&[3], None, on_a), "Fails only when installed on a: 5 of 5, against 0 of 10 elsewhere.");
    says(&crashes(&[2], Some(4), on_a), "Fails only when installed on a: 4 of 4");
    says(&crashes(&[3], Some(3), on_a), "Fails only when installed on a: 3 of 3");
}

#[test]
fn names_a_conjunction_with_a_threshold_and_no_other_factor() {
    let analysis = crashes(&[3, 4, 2], None, |cell, _| at(cell, "b") && from_ranks(cell, 6));
    says(&analysis, "Fails only when installed on b and at 6 ranks or more: 20 of 20, against 0 of 100 elsewhere.");
    let finding = &serde_json::to_value(&analysis).unwrap()["findings"][0];
    assert_eq!((&finding["kind"], &finding["when"]), (&json!("failure"), &json!({"location": ["b"], "ranks": [6, 8]})));
}

#[test]
fn two_faults_are_two_findings() {
    let analysis =
        crashes(&[3, 2, 2], None, |cell, _| at(cell, "a") && cold(cell) || at(cell, "b") && from_ranks(cell, 4));
    let text = analysis.sentences(&BTreeMap::new()).join(" ");
    assert_eq!(analysis.findings.len(), 2, "{text}");
    assert!(text.contains("on a and with a cold cache:") && text.contains("on b and at 4 ranks:"), "{text}");
}

#[test]
fn hangs_and_crashes_are_counted_apart() {
    let apart = certain(&[3], None, |cell, _| {
        at(cell, "a").then_some(Outcome::Crashed).or(at(cell, "b").then_some(Outcome::Hung))
    });
    says(&apart, "Fails when installed on a: 6 of 6, against 0 of 12 elsewhere. Hangs when installed on b: 6 of 6");
    let mixed = certain(&[3], None, |cell, trial| {
        at(cell, "a").then_some([Outcome::Hung, Outcome::Crashed][trial.round as usize % 2])
    });
    says(&mixed, "Fails only when installed on a: 5 of 5 (3 crashed, 2 hung)");
}

#[test]
fn a_run_in_which_everything_fails_stops_early_and_names_no_factor() {
    let analysis = crashes(&[2, 2], None, |_, _| true);
    says(&analysis, "Fails in every set-up alike: 20 of 20.");
    assert_eq!(serde_json::to_value(&analysis).unwrap()["findings"][0]["when"], json!({}));
}

#[test]
fn the_smallest_runs_claim_no_more_than_they_show() {
    says(&crashes(&[1], Some(1), |_, _| false), "No failure in 1 trial. One trial shows that it can work");
    says(&crashes(&[1], Some(1), |_, _| true), "Fails in the only trial.");
    says(&crashes(&[1], None, |_, _| false), "No failure in 5 trials. A fault in fewer than 52%");
    says(&crashes(&[1], None, |_, trial| trial.number % 2 == 0), "Fails in 2 of 5 trials, a rate of 5% to 85%");
    assert_eq!(analyse(&design(&[2]), &[]).verdict, Verdict::Unmeasured);
}

#[test]
fn an_open_question_lists_its_rivals_and_the_rounds_that_it_needs() {
    let analysis = crashes(&[2], Some(1), |cell, _| at(cell, "a"));
    assert_eq!((analysis.verdict, analysis.findings.len()), (Verdict::Inconclusive, 0));
    let text = analysis.sentences(&BTreeMap::new()).join(" ");
    assert!(text.contains("when installed on a; by chance") && text.contains("About 3 more rounds"), "{text}");
}

#[test]
fn failures_that_follow_the_time_are_not_pinned_on_a_factor() {
    says(
        &crashes(&[3], None, |_, trial| trial.number <= 3),
        "Fails only at the start of the run (trials 1 to 3): 3 of 3",
    );
    says(&crashes(&[3], None, |_, trial| trial.number == 1), "Fails only at the start of the run (trial 1)");
    says(
        &crashes(&[3], None, |_, trial| (7..=10).contains(&trial.number)),
        "Fails only in a burst of 4.00 s from 2027-",
    );
    says(&crashes(&[3], None, |_, trial| trial.number >= 8), "Fails only from 2027-01-15T08:00:08Z on");
    let both =
        crashes(&[4], None, |cell, trial| trial.number <= 12 || at(cell, "a")).sentences(&BTreeMap::new()).join(" ");
    assert!(both.contains("at the start of the run") && both.contains("when installed on a"), "{both}");
}

#[test]
fn failures_that_follow_a_node_are_not_pinned_on_the_size() {
    let world: World = &|cell, trial, rng| {
        crash(trial, f64::from(from_ranks(cell, 4)), rng);
        with_nodes(trial, 0..if from_ranks(cell, 4) { 4 } else { 2 }, Some(2));
    };
    // The node always held the same ranks, which only the larger job has.
    let (cells, made) = (design(&[2, 2]), trials(&design(&[2, 2]), world, None, 1));
    says(
        &analyse(&cells, &made),
        "Fails only at 4 ranks: 10 of 10, against 0 of 10 elsewhere. No other size ran on n[2-3]",
    );
    for (is_the_node, named) in [(true, Some("n2")), (false, None)] {
        let mut search = NodeSearch::called_for(&cells, &made, true).unwrap();
        while let Some(job) = search.next_job() {
            search.record(&job, is_the_node && job.contains(&"n2".into()));
        }
        assert_eq!((search.result().node.as_deref(), search.result().clears_nodes), (named, !is_the_node));
    }
}

#[test]
fn a_failure_that_begins_in_rank_0_keeps_its_factor() {
    let world: World = &|cell, trial, rng| {
        crash(trial, f64::from(at(cell, "a")), rng);
        with_nodes(trial, 0..8, trial.outcome.is_failure().then_some(0));
    };
    let analysis = run(&design(&[3]), world, None, 1);
    says(&analysis, "Fails only when installed on a: 5 of 5");
    assert_eq!(analysis.origin, None);
}

#[test]
fn a_node_that_hangs_whole_jobs_is_found_by_its_presence() {
    let world: World = &|_, trial, rng| {
        let nodes = rng.choose_multiple(0..6, 3);
        trial.outcome = if nodes.contains(&4) { Outcome::Hung } else { Outcome::Pass };
        with_nodes(trial, nodes, None);
    };
    says(&run(&design(&[2]), world, None, 1), "Hangs only with node n4 in the job");
}

/// For a job's nodes: its outcome, and the node that fails first.
type OnNodes<'a> = &'a dyn Fn(&[usize]) -> (Outcome, Option<usize>);

/// Jobs of 2 and 4 of four nodes, drawn as a run draws them.
fn placed(fault: OnNodes, seed: u64) -> Analysis {
    let world: World = &|cell, trial, _| {
        let nodes = draw::hosts(seed, trial.round, trial.cell, &[0, 1, 2, 3], if from_ranks(cell, 4) { 4 } else { 2 });
        let (outcome, first) = fault(&nodes);
        trial.outcome = outcome;
        with_nodes(trial, nodes, first);
    };
    run(&design(&[1, 2]), world, None, seed)
}

#[test]
fn a_bad_node_is_told_from_a_size_and_from_a_rank() {
    let count = |start: &str, fault: OnNodes| {
        (0..40).filter(|&seed| placed(fault, seed).sentences(&BTreeMap::new())[0].starts_with(start)).count()
    };
    let only_if = |fails: bool, outcome, first| if fails { (outcome, first) } else { (Outcome::Pass, None) };
    let last_rank = |nodes: &[usize], fails| only_if(fails, Outcome::Crashed, nodes.last().copied());
    let counts = [
        count("Hangs only with node n2 in the job", &|nodes| only_if(nodes.contains(&2), Outcome::Hung, None)),
        count("Fails only with node n2 in the job", &|nodes| only_if(nodes.contains(&2), Outcome::Crashed, Some(2))),
        count("Fails only at 4 ranks", &|nodes| last_rank(nodes, nodes.len() == 4)),
        count("Fails in every set-up alike", &|nodes| last_rank(nodes, true)),
    ];
    assert!(counts.iter().all(|&right| right >= 38), "{counts:?}");
}

#[test]
fn a_size_that_had_nodes_of_its_own_does_not_rule_them_out() {
    let world: World = &|cell, trial, rng| {
        crash(trial, f64::from(from_ranks(cell, 4)), rng);
        with_nodes(trial, 0..if from_ranks(cell, 4) { 4 } else { 2 }, None);
    };
    let sentences = run(&design(&[1, 2]), world, None, 1).sentences(&BTreeMap::new());
    assert!(sentences[1].starts_with("No other size ran on n[2-3], so a bad node is not ruled out"), "{sentences:?}");
}

#[test]
fn a_slowdown_has_its_ratio_its_condition_and_its_phase() {
    let slow_by = |extra: f64| {
        let world: World = &|cell, trial, rng| {
            let loading = 0.2 + 0.005 * normal(rng) + if at(cell, "b") && cold(cell) { extra } else { 0.0 };
            trial.seen.phases = [(Phase::Loading, loading), (Phase::Init, 0.5)].into();
            trial.wall_s = 0.8 + loading;
        };
        run(&design(&[3, 1, 2]), world, None, 1)
    };
    let analysis = slow_by(1.0);
    let [Finding::Slowdown(slowdown)] = &analysis.findings[..] else {
        panic!("{:?}", analysis.sentences(&BTreeMap::new()))
    };
    assert_eq!(serde_json::to_value(&slowdown.when).unwrap(), json!({"location": ["b"], "cache": ["cold"]}));
    assert!(slowdown.low < 2.01 && slowdown.high > 1.99 && slowdown.high < 2.1, "{slowdown:?}");
    assert_eq!((slowdown.phase, analysis.verdict), (Some(Phase::Loading), Verdict::Healthy));
    assert_eq!(slow_by(0.07).findings, [], "significant, but under 10%");
}

#[test]
fn names_the_slow_node_and_not_those_that_wait_for_it() {
    for count in [2, 4] {
        let world: World = &|cell, trial, rng| {
            with_nodes(trial, 0..count, None);
            let delay = if at(cell, "a") { 2.0 } else { 0.0 };
            for node in &mut trial.seen.nodes {
                let own = if node.name == "n1" { delay } else { 0.0 };
                node.phases =
                    [(Phase::Loading, 0.1 * (0.2 * normal(rng)).exp() + own), (Phase::Init, 0.3 + delay - own)].into();
            }
        };
        let text = run(&design(&[2]), world, None, 1).sentences(&BTreeMap::new()).join(" ");
        assert!(
            text.contains("Node n1 starts the program more slowly than the other nodes, when installed on a"),
            "{text}"
        );
        assert_eq!(text.matches("Node ").count(), 1, "{text}");
    }
}

#[test]
fn a_damaged_journal_and_the_largest_design_are_analysed() {
    let cells = design(&[4, 4, 2, 2, 4]);
    let mut trials =
        trials(&cells, &|cell, trial, rng| crash(trial, f64::from(at(cell, "d") && cold(cell)), rng), None, 1);
    trials.truncate(1200);
    (trials[3].cell, trials[4].wall_s, trials[5].wall_s, trials[6].round) = (999, f64::NAN, -1.0, u32::MAX);
    says(&analyse(&cells, &trials), "Fails only when installed on d and with a cold cache:");
}
