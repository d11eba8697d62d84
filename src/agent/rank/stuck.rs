//! Has a rank that is still running looked at, by the code that `stacks` uses.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::unistd::Pid;
use procfs::process::Process;

use crate::host::command::{self, Collect};
use crate::model::snapshot::{NodeSample, Position};
use crate::model::stuck::{Stuck, state_name};
use crate::protocol::frame::{Line, Reader};
use crate::protocol::record::Record;
use crate::protocol::sample_request::{COMMAND, SampleRequest, Scope};

/// The driver waits little longer than this past a deadline.
const TIME_LIMIT: Duration = Duration::from_secs(3);

/// Where the program under `pid` is.
pub fn inspect(pid: Pid) -> Stuck {
    match position(pid) {
        Ok(position) => Stuck::from(position),
        Err(error) => {
            let state = Process::new(pid.as_raw()).and_then(|it| it.stat()).ok().map(|it| state_name(it.state).into());
            Stuck { state, no_stack: Some(format!("{error:#}")), ..Stuck::default() }
        }
    }
}

fn position(pid: Pid) -> Result<Position> {
    let own = std::env::current_exe()?;
    let mut sampler =
        Command::new(if own.ends_with("launchprobe-agent") { own.with_file_name("launchprobe") } else { own });
    let request = SampleRequest { token: 0, scope: Scope::Rank(pid.as_raw()), younger_than: None };
    sampler.args([COMMAND, &serde_json::to_string(&request)?]).current_dir("/");
    let finished =
        command::run(sampler, Collect::Both, TIME_LIMIT, || false).context("cannot run launchprobe on the node")?;
    let mut reader = Reader::new(request.token);
    let reply = finished.output.split(|&byte| byte == b'\n').find_map(|line| match reader.read(line) {
        Line::Frame { record: Some((_, Record::Reply(reply))), .. } => Some(reply),
        _ => None,
    });
    let (_, samples): (String, Vec<NodeSample>) = serde_json::from_value(reply.context("reading it took too long")?)?;
    samples.into_iter().flat_map(|sample| sample.positions).next().context("the process has ended")
}
