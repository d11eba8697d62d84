//! The built-in program: goes through the phases of an MPI job's life, and reports the start of each phase.

mod broadcast;
mod buffer;
mod collectives;
mod fork;
mod gather;
mod job;
mod pattern;
mod reporter;
mod rma;
mod stopwatch;
mod threads;
mod window;
mod windows;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Parser;
use launchprobe::model::built_in::Description;
use launchprobe::model::phase::Phase;
use launchprobe::model::workload::{Kind, Workload};
use launchprobe::probes::{peer, storm};
use launchprobe::protocol::record::Record;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use rsmpi::Threading;
use rsmpi::traits::{Communicator, CommunicatorCollectives};

use job::Job;
use reporter::Reporter;

const EXAMPLES: &str = "\
Examples:
  launchprobe run --workload rma                       the usual way to start it
  mpirun -n 4 launchprobe-mpi --workload collectives   by itself: prints each operation's time
  launchprobe-mpi --describe                           which MPI it was built for";

/// launchprobe's built-in MPI program. It checks every byte that it receives.
#[derive(Parser)]
#[command(name = "launchprobe-mpi", version, max_term_width = 100, after_help = EXAMPLES)]
struct Args {
    /// gather, collectives, threads, rma, windows, fork or none, with any :SETTING=VALUE
    #[arg(long, value_name = "SPEC", default_value = "gather")]
    workload: Workload,
    /// Load the library storm that was generated in DIR
    #[arg(long, value_name = "DIR")]
    storm: Option<PathBuf>,
    /// Print the version and the MPI library as JSON, without starting MPI
    #[arg(long)]
    describe: bool,
    /// Write FILE, which one rank reads, to the standard output of every rank. Staging uses this
    #[arg(long, value_name = "FILE")]
    broadcast: Option<PathBuf>,
}

fn main() {
    let reporter = Reporter::new();
    let args = Args::parse();
    restore_fault_signals();
    do_without_gpu_transport();
    let done = match &args.broadcast {
        Some(file) => broadcast::run(file),
        None if args.describe => describe(),
        None => go_through_phases(&args, &reporter),
    };
    if let Err(error) = done {
        reporter.refuse(format!("{error:#}"));
    }
}

/// MPI libraries print a backtrace on a fault only if no handler is installed, and Rust installs a handler.
fn restore_fault_signals() {
    for fault in [Signal::SIGSEGV, Signal::SIGBUS] {
        // SAFETY: this installs no new code. Rust's handler is the one on the alternate stack; one
        // that a library's constructor installed is put back.
        unsafe {
            if let Ok(before) = sigaction(fault, &SigAction::new(SigHandler::SigDfl, SaFlags::empty(), SigSet::empty()))
                && !before.flags().contains(SaFlags::SA_ONSTACK)
            {
                let _ = sigaction(fault, &before);
            }
        }
    }
}

/// Cray MPICH aborts in `MPI_Init` if it is told to support GPUs and its GPU transport library is not loaded. This
/// program has no buffer on a GPU.
fn do_without_gpu_transport() {
    const SETTING: &str = "MPICH_GPU_SUPPORT_ENABLED";
    let has_transport = || std::fs::read_to_string("/proc/self/maps").is_ok_and(|maps| maps.contains("/libmpi_gtl_"));
    if std::env::var_os(SETTING).is_some_and(|value| value != "0") && !has_transport() {
        // SAFETY: the program has started no thread, and MPI starts its own in `MPI_Init`.
        unsafe { std::env::set_var(SETTING, "0") };
    }
}

fn describe() -> Result<()> {
    let library = rsmpi::environment::library_version().context("MPI's version is not text")?;
    // Open MPI lists its build's details after a comma, and MPICH on further lines.
    let library = library.split(['\n', '\0']).next().and_then(|line| line.split(", package").next());
    let words = library.unwrap_or_default().split_whitespace().filter(|&word| word != "Version:");
    let library = words.collect::<Vec<_>>().join(" ");
    let description = Description { version: env!("CARGO_PKG_VERSION").to_owned(), library };
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(&description)?)?)
}

fn go_through_phases(args: &Args, reporter: &Reporter) -> Result<()> {
    if let Some(dir) = &args.storm {
        reporter.enter(Phase::Storm);
        reporter.send(&Record::Storm(storm::load(dir)?));
    }

    // Only agents can introduce ranks to each other without MPI.
    if reporter.has_agent() {
        reporter.enter(Phase::Peers);
        reporter.send(&Record::Peers(peer::check()));
    }

    reporter.enter(Phase::Init);
    let wanted = if args.workload.kind == Kind::Threads { Threading::Multiple } else { Threading::Single };
    let (universe, _) = rsmpi::initialize_with_threading(wanted).context("MPI was initialised before main")?;
    let world = universe.world();
    reporter.enter(Phase::FirstCollective);
    reporter.send(&Record::World(world.size().unsigned_abs()));
    reporter.progress.enter("Barrier", 0, 0);
    world.barrier();

    reporter.enter(Phase::Workload);
    let job = Job::new(world, &args.workload, reporter);
    match args.workload.kind {
        Kind::Gather => gather::run(&job),
        Kind::Collectives => collectives::run(&job),
        Kind::Threads => threads::run(&job),
        Kind::Rma => rma::run(&job),
        Kind::Windows => windows::run(&job),
        Kind::Fork => fork::run(&job),
        Kind::None => {}
    }
    job.report_timings();

    reporter.enter(Phase::Finalize);
    drop(universe);
    reporter.enter(Phase::Exit);
    Ok(())
}
