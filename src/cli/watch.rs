//! `launchprobe watch`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

use crate::config::values::Span;
use crate::experiment::watch::{Options, watch};
use crate::host::processes::exit_as;
use crate::model::text::printable_lines;
use crate::report::sections::stacks;

const EXAMPLES: &str = "\
Examples:
  launchprobe watch -- srun ./app
      In a job script: if the job goes silent, its log says which rank the others wait for
  launchprobe watch --stall 30m --kill-on-stall -- bash job.sh
      End a job that hangs, and keep the rest of the allocation's time

It exits as the command did. 'launchprobe report RUN' shows all that it saw.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Look at the job when it has printed nothing for this long, and again whenever the silence has doubled
    #[arg(long, value_name = "TIME", default_value = "5m")]
    stall: Span,
    /// End the command if it is silent and no rank advances
    #[arg(long)]
    kill_on_stall: bool,
    /// Where the run is stored [default: launchprobe-runs/TIME, once there is something to store]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// A launch line, or a job script
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn execute(args: Args) -> ! {
    let options =
        Options { stall: args.stall.0, kills: args.kill_on_stall, out: args.out, say, failure: stacks::failure };
    exit_as(watch(args.command, options))
}

/// In one write, so that the job's own lines stay whole.
fn say(text: &str) {
    let _ = io::stderr().write_all(format!("launchprobe: {}\n", printable_lines(text)).as_bytes());
}
