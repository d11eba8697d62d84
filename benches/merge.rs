//! The time and memory that merging replayed stacks takes, up to a million ranks: `cargo bench --bench merge`.

use std::process::ExitCode;
use std::time::Instant;

use launchprobe::analysis::stacks::merge;
use launchprobe::model::snapshot::{Frame, NodeSample, Position, SampledRank};

const RANKS_A_NODE: u32 = 100;
const CULPRIT: u32 = 5;

/// What a node sends: a few stacks that differ within MPI, as text.
fn reply(node: u32, size: u32) -> String {
    let frame =
        |name: String| Frame { function: name, object: Some("/opt/mpi/lib/libmpi.so".into()), ..Frame::default() };
    let position = |variant: u32| Position {
        call: Some(if variant == 4 { "MPI_Recv" } else { "MPI_Allreduce" }.into()),
        frames: (0..16).map(|depth| frame(format!("progress_{variant}_{depth}"))).collect(),
        ..Position::default()
    };
    let rank =
        |rank| SampledRank { rank, position: if rank == CULPRIT { 4 } else { rank as usize % 4 }, progress: rank };
    let sample = NodeSample {
        node: format!("nid{node:06}"),
        size: Some(size),
        positions: (0..5).map(position).collect(),
        ranks: (node * RANKS_A_NODE..(node + 1) * RANKS_A_NODE).map(rank).collect(),
        ..NodeSample::default()
    };
    serde_json::to_string(&sample).unwrap()
}

fn main() -> ExitCode {
    let microseconds_a_rank = [100_000, 300_000, 1_000_000].map(|size| {
        let replies: Vec<_> = (0..size / RANKS_A_NODE).map(|node| reply(node, size)).collect();
        let read = || replies.iter().map(|text| serde_json::from_str(text).unwrap()).collect::<Vec<NodeSample>>();
        let started = Instant::now();
        // Both looks, as for any job that has a suspect.
        assert_eq!(merge(&read(), &read(), true).suspects, [CULPRIT]);
        let seconds = started.elapsed().as_secs_f64();
        println!("{size} ranks: {seconds:.2} s");
        seconds * 1e6 / f64::from(size)
    });
    let peak = procfs::process::Process::myself().unwrap().status().unwrap().vmhwm.unwrap() / 1000;
    let growth = microseconds_a_rank[2] / microseconds_a_rank[0];
    println!("time a rank, a million against 100,000: {growth:.2} (target 1.5); peak memory: {peak} MB (target 1000)");
    if growth <= 1.5 && peak < 1000 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
