//! Compiles the Python modules of a pack that have no valid bytecode, so that no rank has to.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::python;
use crate::host::command::{self, Collect};
use crate::stage::manifest::Manifest;
use crate::stage::paths;

const DEADLINE: Duration = Duration::from_secs(1800);

/// New bytecode, by its path among the originals.
pub(crate) type Bytecode = BTreeMap<PathBuf, Vec<u8>>;

pub(crate) fn compile(manifest: &Manifest, should_stop: impl FnMut() -> bool) -> Result<Bytecode> {
    let interpreter = manifest.recipe.programs.iter().find(|program| python::is_python(program.path()));
    let Some(interpreter) = interpreter else { return Ok(Bytecode::new()) };
    // Python reads no bytecode for a script, nor for a module that has been rewritten.
    let is_module = |file: &PathBuf| paths::has_extension(file, &["py", "pyc"]) && !manifest.texts.contains_key(file);
    let held: Vec<_> = manifest.files().into_iter().filter(is_module).map(PathBuf::into_os_string).collect();
    let work = tempfile::tempdir().context("cannot make a temporary directory")?;
    fs::write(work.path().join("held"), held.join(OsStr::new("\0")).as_bytes())?;

    let mut command = Command::new(interpreter);
    command.args(["-B", "-S", "-c", include_str!("bytecode.py")]).arg(work.path()).current_dir(work.path());
    command.env_clear().envs(&manifest.env.0).env_remove("PYTHONPATH").env_remove("PYTHONPYCACHEPREFIX");
    let finished = command::run(command, Collect::Both, DEADLINE, should_stop)?;
    ensure!(finished.succeeded(), "{interpreter} failed: {}", finished.text().lines().last().unwrap_or_default());
    let made = fs::read(work.path().join("made"))?;
    let read = |(index, path): (usize, &[u8])| {
        Ok((OsStr::from_bytes(path).into(), fs::read(work.path().join(index.to_string()))?))
    };
    made.split(|&byte| byte == 0).filter(|path| !path.is_empty()).enumerate().map(read).collect()
}
