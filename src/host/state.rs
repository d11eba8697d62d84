//! What a first MPI run may change on a node. Reading the state opens no device and loads no module.

use std::path::Path;

use super::memory::{self, Meminfo};
use super::sysfs::{names, text};
use super::{fabric, gpus, limits, node_name};
use crate::model::doctor_facts::Limits;
use crate::model::node_state::NodeState;

/// The names in `/dev` of what networks, GPUs and single-copy mechanisms use.
const DEVICES: [&str; 12] =
    ["infiniband", "cxi", "hfi1", "kgni", "xpmem", "knem", "nvidia", "gdrdrv", "kfd", "dri", "accel", "kdreg"];

pub fn read() -> NodeState {
    let info = Meminfo::read();
    let bytes = [
        ("free memory", info.get("MemFree")),
        ("free memory in blocks of 2 MiB or more", memory::unfragmented()),
        ("page cache", info.get("Cached")),
        ("locked memory", info.get("Mlocked")),
        ("unevictable memory", info.get("Unevictable")),
    ];
    let huge = [("huge pages", info.get("HugePages_Total")), ("free huge pages", info.get("HugePages_Free"))];
    let known = |(name, value): (&str, Option<u64>)| Some((name.to_owned(), value?));
    let ports = fabric::ports(Path::new("/")).into_iter().map(|port| (format!("port {}", port.name), port.state));
    let limit = match limits::read().locked {
        Limits::NONE => "unlimited".to_owned(),
        bytes => bytesize::ByteSize(bytes).to_string(),
    };
    let modules = text("/proc/modules").unwrap_or_default();
    NodeState {
        host: node_name(),
        boot_id: text("/proc/sys/kernel/random/boot_id"),
        uptime_s: text("/proc/uptime").and_then(|times| times.split(' ').next()?.parse().ok()),
        modules: modules.lines().filter_map(|line| line.split(' ').next()).map(str::to_owned).collect(),
        devices: names("/dev").into_iter().flat_map(device_files).collect(),
        settings: ports.chain(gpus::state(Path::new("/"))).chain([("locked-memory limit".to_owned(), limit)]).collect(),
        bytes: bytes.into_iter().filter_map(known).collect(),
        counts: huge.into_iter().filter_map(known).chain(fabric::pages(Path::new("/"))).collect(),
    }
}

fn device_files(name: String) -> Vec<String> {
    let path = format!("/dev/{name}");
    match DEVICES.iter().any(|prefix| name.starts_with(prefix)) {
        true if Path::new(&path).is_dir() => names(&path).iter().map(|file| format!("{path}/{file}")).collect(),
        true => vec![path],
        false => Vec::new(),
    }
}
