//! What the launcher has given a rank, and has put between the rank and its files.

use std::path::Path;

use crate::host::mounts::Mounts;
use crate::model::binding::Binding;
use crate::model::environment::Environment;

const GPU_LISTS: [&str; 4] =
    ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"];

/// The agent's own, which its program inherits.
pub(crate) fn binding(env: &Environment) -> Binding {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let (status, online) = (read("/proc/self/status"), read("/sys/devices/system/cpu/online"));
    let cpus = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap_or_default().trim();
    let list = |cpus: &str| Binding { cpus: cpus.into(), gpus: None }.cpu_list().unwrap_or_default();
    let allowed = list(cpus);
    let is_bound = list(online.trim()).iter().any(|cpu| allowed.binary_search(cpu).is_err());
    let gpus = GPU_LISTS.iter().find_map(|name| env.0.get(std::ffi::OsStr::new(name)));
    Binding { cpus: if is_bound { cpus.into() } else { String::new() }, gpus: gpus.map(|it| it.display().to_string()) }
}

/// The name of a cache that serves the rank's files in the place of their filesystem.
pub(crate) fn file_cache(env: &Environment) -> Option<&'static str> {
    if env.get_os("LDCS_LOCATION").is_some() || env.get("LD_AUDIT").is_some_and(|list| list.contains("spindle")) {
        return Some("Spindle");
    }
    // Copper serves only the paths that the user has put below its mount, which FUSE names after its daemon.
    let lists = ["PYTHONPATH", "LD_LIBRARY_PATH", "PATH"].into_iter().filter_map(|name| env.get_os(name));
    let mounts = Mounts::read();
    let is_copper = |dir: &Path| mounts.kind_of(dir).ends_with("cu_fuse");
    lists.flat_map(std::env::split_paths).any(|dir| is_copper(&dir)).then_some("Copper")
}
