//! `launchprobe stacks`, and the hidden command that samples one node for it.

use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::exit::Exit;
use super::output::{self, Format};
use crate::experiment::watch::Record;
use crate::experiment::watch::job::Job;
use crate::host::node_name;
use crate::journal::run::{Ending, Entry};
use crate::protocol::record;
use crate::protocol::sample_request::SampleRequest;
use crate::protocol::sender::Sender;
use crate::{report, sampling};

const EXAMPLES: &str = "\
Examples:
  launchprobe stacks --job 123456
      From a login node: where is every rank of this Slurm or Flux job?
  launchprobe stacks --pid $(pgrep -n mpirun)
      The same by the launcher's process id

Exit codes: 0 no suspect, 1 there are suspects, 2 bad usage or no rank was found.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A Slurm or Flux job of yours [default: the one that this shell is in]
    #[arg(long, value_name = "ID")]
    job: Option<String>,
    /// The process id of a launcher, or of any program, on this node
    #[arg(long, conflicts_with = "job", value_parser = clap::value_parser!(i32).range(1..))]
    pid: Option<i32>,
    /// What goes to standard output
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// Store the result in this directory, for 'launchprobe report'
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub fn execute(args: Args) -> Result<Exit> {
    let job = match (&args.job, args.pid) {
        (Some(id), _) => Job::of_id(id),
        (None, Some(pid)) => Job::of_process(pid),
        (None, None) => Job::here(None),
    }?;
    let mut record = Record::new(&[], job.allocation());
    let reason = job.allocation().map_or("by stacks".into(), |job| format!("in job {}", job.job_id));
    let snapshots = job.look(&reason)?.into_iter().map(|snapshot| Entry::Snapshot(Box::new(snapshot)));
    snapshots.chain([Entry::Ended(Ending::Complete)]).try_for_each(|entry| record.add(entry))?;
    // What was seen is printed even if it cannot be stored.
    let stored = args.out.map(|out| record.store_in(Some(&out))).transpose();
    let format = if args.format == Format::Json { report::Format::Json } else { report::Format::Text };
    output::print(&report::render(&[record.run()], format, output::width())?)?;
    stored?;
    Ok(match &record.run().snapshots[..] {
        all if all.iter().any(|snapshot| !snapshot.suspects.is_empty()) => Exit::Found,
        all if all.iter().all(|snapshot| snapshot.groups.is_empty()) => Exit::Unmeasured,
        _ => Exit::Clean,
    })
}

/// Answers `request` for this node, in frames on standard error.
pub fn sample(request: &OsStr) -> Result<Exit> {
    let request: SampleRequest =
        serde_json::from_slice(request.as_encoded_bytes()).context("launchprobe starts this command by itself")?;
    let reply = serde_json::to_value((node_name(), sampling::sample(&request)))?;
    // Frames are told apart by a rank, and a node has none.
    Sender::for_agent(request.token, fastrand::u32(..)).send(&record::Record::Reply(reply));
    Ok(Exit::Clean)
}
