//! The analysis, on trials whose figures are known.

use super::{Overview, Part};
use crate::model::factor::{Cell, Factor};
use crate::model::outcome::Outcome;
use crate::model::phase::{Phase, PhaseTimes};
use crate::model::startup::{Directory, LoadTotals, Rule, Search, Slow, Startup};
use crate::model::trial::{Node, Observations, Rank, Trial};

const LOADING: Part = Part::Phase(Phase::Loading);

fn cell(location: &str, ranks: u32) -> Cell {
    [(Factor::Location, location.into()), (Factor::Ranks, ranks.into()), (Factor::Workload, "program".into())].into()
}

/// Two ranks on two nodes. Rank 1 loads for `loading` seconds, and rank 0 waits for it in `MPI_Init`.
fn trial(cell: usize, loading: f64, init: f64) -> Trial {
    let times = |loading, init| PhaseTimes::from([(Phase::Loading, loading), (Phase::Init, init)]);
    let each = [times(0.1, init + loading - 0.1), times(loading, init)];
    let search = |entry: u32| Search {
        path: format!("/d{entry}"),
        rule: Rule::LibraryPath,
        entry: Some(entry),
        served: (entry == 15).into(),
        failed: 80,
        failed_us: 1000,
    };
    let objects = vec![("libbig.so".into(), [(loading * 1e6) as u64, 0, 0].into())];
    let startup = Startup {
        directories: vec![Directory { path: format!("/copy{cell}"), filesystem: "nfs".into(), objects }],
        searches: (1..=15).map(search).collect(),
        ..Startup::default()
    };
    let seen = Observations {
        phases: times(loading, init + loading - 0.1),
        nodes: (0..)
            .zip(each.clone())
            .map(|(n, phases)| Node { name: format!("n{n}"), phases, ..Node::default() })
            .collect(),
        ranks: (0..).zip(each).map(|(rank, phases)| Rank { rank, phases, ..Rank::default() }).collect(),
        load: Some((LoadTotals { traced: 2, objects: 20, failed_opens: 2400, reads: 6, ..LoadTotals::default() }, 2)),
        startups: vec![(1, startup)],
        ..Observations::default()
    };
    Trial { number: 1, cell, round: 1, started: 0.0, wall_s: 9.0, outcome: Outcome::Pass, seen }
}

#[test]
fn a_gap_is_laid_to_the_phase_that_the_others_waited_for() {
    let cells = [cell("in-place", 2), cell("in-place", 64), cell("shm", 64)];
    let times = [(0, 1.0, 0.5), (1, 4.0, 2.0), (2, 0.5, 2.0)];
    let trials: Vec<_> = [0.0, 0.1, -0.1, 0.2, -0.2]
        .into_iter()
        .flat_map(|noise| times.map(|(cell, loading, init)| trial(cell, loading + noise, init)))
        .collect();
    let overview = Overview::of(&cells, &trials).unwrap();

    let gap = overview.gap.unwrap();
    assert_eq!((gap.slow, gap.fast, gap.clear, gap.phase), (&cells[1], &cells[2], true, Some(LOADING)));
    assert_eq!(gap.culprit, Some(("libbig.so".into(), 3.5)));
    let growth = overview.growth.unwrap();
    assert_eq!((growth.ranks, &growth.phases[&LOADING]), (vec![2, 64], &vec![Some(1.0), Some(4.0)]));

    let focus = &overview.cells[overview.focus];
    assert_eq!(focus.factors, &cells[1]);
    assert_eq!(focus.per_rank.as_ref().unwrap().file_operations, Some(1213));
    assert_eq!(focus.job.as_ref().unwrap().file_operations, Some(1213 * 64));
    assert_eq!(focus.phases[0].nodes.as_ref().unwrap().always_slowest.as_deref(), Some("n1"));
    assert_eq!(focus.advice.iter().map(|advice| advice.id).collect::<Vec<_>>(), ["shared-filesystem", "library-path"]);
    let expected =
        "LD_LIBRARY_PATH entries 1 to 14 held no library and cost 1,120 failed opens a rank (14.0 ms; 71,680 ";
    assert!(focus.advice[1].text.starts_with(expected), "{}", focus.advice[1].text);
}

#[test]
fn a_rank_that_sent_only_its_slowest_counts_if_it_did_so_in_most_trials() {
    let cells = [cell("a", 2)];
    let slowest = |slow_trials| {
        let mut trials = [0; 3].map(|cell| trial(cell, 1.0, 1.0));
        let objects = vec![("libodd.so".into(), [9_000_000, 0, 0].into())];
        let slow = Slow::Object(Directory { path: "/lib".into(), filesystem: "nfs".into(), objects });
        trials.iter_mut().take(slow_trials).for_each(|trial| trial.seen.slow.push((0, slow.clone())));
        let library = Overview::of(&cells, &trials).unwrap().cells[0].entries.libraries[0].clone();
        (library.name, library.stands_out.map(|it| it.rank))
    };
    assert_eq!(slowest(1), ("libbig.so".into(), None));
    assert_eq!(slowest(2), ("libodd.so".into(), Some(0)));
}

#[test]
fn cells_whose_trials_overlap_have_no_clear_gap() {
    let cells = [cell("a", 2), cell("b", 2)];
    let trials =
        [(0, 1.0), (0, 2.0), (0, 3.0), (1, 1.1), (1, 1.2), (1, 1.3)].map(|(cell, time)| trial(cell, time, 0.1));
    assert!(!Overview::of(&cells, &trials).unwrap().gap.unwrap().clear);
}

#[test]
fn what_was_not_traced_is_unknown_and_not_zero() {
    let (cells, mut trials) = ([cell("in-place", 2)], [trial(0, 1.0, 1.0)]);
    trials[0].seen = Observations::default();
    assert!(Overview::of(&cells, &trials).is_none());

    trials[0].seen.load = Some((LoadTotals { minor_faults: 50, ..LoadTotals::default() }, 2));
    let overview = Overview::of(&cells, &trials).unwrap();
    let costs = overview.cells[0].per_rank.as_ref().unwrap();
    assert_eq!((costs.objects, costs.file_operations, costs.minor_faults), (None, None, 25));
    assert!(overview.notes[0].contains("from outside"));
}

#[test]
fn imports_after_mpi_init_are_part_of_start_up() {
    let cells = [cell("a", 2), cell("b", 2)];
    let trials = [0, 0, 0, 1, 1, 1].map(|cell| {
        let mut trial = trial(cell, 1.0, 1.0);
        let late_imports_us = if cell == 0 { 5_000_000 } else { 1_000_000 };
        trial.seen.ranks[1].load = Some(LoadTotals { late_imports_us, ..LoadTotals::default() });
        trial
    });
    let gap = Overview::of(&cells, &trials).unwrap().gap.unwrap();
    assert_eq!((gap.slow_s, gap.fast_s, gap.phase), (7.0, 3.0, Some(Part::LateImports)));
}
