//! The environment that a variant's shell lines set up.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::fs::{MemfdFlags, memfd_create};

use super::site::Site;
use crate::config::values::{Span, Variant};
use crate::experiment::trial::shell_lines::{give_lines, run_lines};
use crate::host::descriptors::inherit;
use crate::model::environment::Environment;

/// Module systems on a busy filesystem are slow.
const DEADLINE: Duration = Duration::from_secs(300);

/// `module` is a shell function, which a batch script does not always export.
const PREAMBLE: &str = r#"
if ! type module >/dev/null 2>&1; then
    for init in "${MODULESHOME-}/init/bash" /etc/profile.d/*modules.sh /etc/profile.d/*lmod.sh; do
        [ -r "$init" ] && . "$init" && break
    done
fi
trap 'exit $?' ERR
"#;

/// Runs the lines in bash, and gives the variables that they leave.
pub(crate) fn environment(site: &Site, variant: &Variant, timeout: Option<Span>) -> Result<Environment> {
    // In memory and without a name, since variables hold secrets.
    let mut file = File::from(memfd_create("variables", MemfdFlags::CLOEXEC)?);
    let mut command = Command::new("bash");
    // Out of the way of the descriptors that shell lines name.
    let handed = rustix::io::fcntl_dupfd_cloexec(&file, 20)?;
    give_lines(&mut command, &format!("{PREAMBLE}{}\n/usr/bin/env -0 >&{}", variant.lines, handed.as_raw_fd()));
    inherit(&mut command, handed);
    run_lines(site, command, timeout.map_or(DEADLINE, |timeout| timeout.0))
        .with_context(|| format!("the lines of --variant {} failed", variant.name))?;
    let mut dump = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut dump))?;
    if dump.is_empty() {
        bail!("the lines of --variant {} end their shell. Remove the exit or exec from them", variant.name);
    }
    let pair = |entry: &'_ [u8]| {
        let (name, value) = entry.split_at(memchr::memchr(b'=', entry)?);
        Some((OsStr::from_bytes(name).to_owned(), OsStr::from_bytes(&value[1..]).to_owned()))
    };
    Ok(dump.split(|&byte| byte == 0).filter_map(pair).collect())
}
