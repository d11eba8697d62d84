//! The small text files of `/sys` and `/proc`.

use std::fs;
use std::path::Path;

/// A file's text, unless it is unreadable or empty.
pub(super) fn text(path: impl AsRef<Path>) -> Option<String> {
    let text = String::from_utf8_lossy(&fs::read(path).ok()?).trim().to_owned();
    (!text.is_empty()).then_some(text)
}

/// The names in a directory, sorted. Empty if the directory cannot be read.
pub(super) fn names(dir: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    names.sort();
    names
}

/// The value on the first line of `text` that reads `key SEPARATOR value`.
pub(super) fn field<'a>(text: &'a str, key: &str, separator: char) -> Option<&'a str> {
    let mut pairs = text.lines().filter_map(|line| line.split_once(separator));
    pairs.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim())
}

/// The cores on which this process may run. Two hardware threads of a core count once.
pub(crate) fn usable_cores() -> Option<u32> {
    let mask = nix::sched::sched_getaffinity(nix::unistd::Pid::this()).ok()?;
    let cpus = (0..nix::sched::CpuSet::count()).filter(|&cpu| mask.is_set(cpu) == Ok(true));
    let core = |cpu| std::fs::read(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")).ok();
    cpus.map(core).collect::<Option<std::collections::BTreeSet<_>>>()?.len().try_into().ok()
}
