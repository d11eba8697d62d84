//! Plain data, which every other layer shares.

pub mod binding;
pub mod boot;
pub mod built_in;
pub mod cause;
pub mod compile_cache;
pub mod container;
pub mod doctor_facts;
pub mod doctor_report;
pub mod environment;
pub mod exit;
pub mod factor;
pub mod failure_count;
pub mod hostlist;
pub mod launcher;
pub mod leak;
pub mod location;
pub mod node_state;
pub mod outcome;
pub mod owner;
pub mod peer;
pub mod phase;
pub mod shape;
pub mod startup;
pub mod storm;
pub mod stuck;
pub mod text;
pub mod trial;
pub mod usage;
pub mod workload;

/// Settings for property tests: quick, and the same cases on every run.
#[cfg(test)]
pub(crate) fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
pub mod snapshot;
