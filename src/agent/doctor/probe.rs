//! The probe's side of `doctor`: gathers facts where the user's program would run.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use nix::sys::statvfs::statvfs;

use super::{cuda, directory, program};
use crate::agent::rank::surroundings;
use crate::host::process_credentials::ProcessCredentials;
use crate::host::{container, fabric, gpus, limits, memory, network, process_settings};
use crate::model::doctor_facts::{Cuda, Directory, Limits, NodeFacts, RankFacts, Seen};
use crate::model::environment::Environment;
use crate::model::peer::{Mechanism, Namespace, PeerAccess};
use crate::probes::peer::{self, Link};
use crate::protocol::doctor_request::{DoctorRankRequest, DoctorRequest, MARK};

/// The variables that the checks consult. No other variable is reported.
const VARIABLES: [&str; 26] = [
    "FI_TCP_IFACE",
    "HUGETLB_DEFAULT_PAGE_SIZE",
    "HUGETLB_MORECORE",
    "I_MPI_FABRICS",
    "I_MPI_OFFLOAD",
    "I_MPI_PMI_LIBRARY",
    "MPICH_GPU_SUPPORT_ENABLED",
    "MPICH_SMP_SINGLE_COPY_MODE",
    "MPIR_CVAR_CH4_CMA_ENABLE",
    "MPIR_CVAR_CH4_XPMEM_ENABLE",
    "MPIR_CVAR_ENABLE_GPU",
    "MPIR_CVAR_NOLOCAL",
    "MV2_USE_CUDA",
    "OMPI_MCA_btl",
    "OMPI_MCA_btl_tcp_if_exclude",
    "OMPI_MCA_btl_tcp_if_include",
    "OMPI_MCA_btl_vader_backing_directory",
    "OMPI_MCA_btl_vader_single_copy_mechanism",
    "OMPI_MCA_opal_cuda_support",
    "OMPI_MCA_pml",
    "OMPI_MCA_pml_ucx_tls",
    "OMPI_MCA_smsc",
    "PMIX_MCA_gds",
    "UCX_NET_DEVICES",
    "UCX_POSIX_USE_PROC_LINK",
    "UCX_TLS",
];

/// The inodes that the kernel gives the machine's first namespaces.
const FIRST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
const FIRST_USER_NAMESPACE: u64 = 0xEFFF_FFFD;
const CAP_SYS_PTRACE: u64 = 1 << 19;

/// Without a persistence daemon, the first use of a node's GPUs takes several seconds for each.
const FOR_THE_DRIVER: Duration = Duration::from_secs(60);

/// Examines this rank, and the node too if `rank_request.leads`.
pub fn main(rank_request: &DoctorRankRequest) {
    say("");
    let (env, asking) = (Environment::current(), cuda::Asking::start());
    let executable = rank_request.request.program.as_ref().map(|name| program::find(name, &env));
    // The kernel would make the program undumpable too, which decides what peers may reach.
    if executable.as_ref().is_some_and(|found| found.undumpable.is_some()) {
        let _ = nix::sys::prctl::set_dumpable(false);
    }
    let peers = match (io::stdin().as_fd().try_clone_to_owned(), io::stdout().as_fd().try_clone_to_owned()) {
        (Ok(input), Ok(output)) => peer::check_with(Link::new(input, output), &rank_request.segment, &Mechanism::ALL),
        (Err(error), _) | (_, Err(error)) => PeerAccess::skipped(format!("stdin or stdout is unusable: {error}")),
    };
    let limit = rank_request.request.driver_timeout.unwrap_or(FOR_THE_DRIVER);
    let cuda = asking.map_or_else(|error| Cuda::Failed(format!("no process: {error}")), |asking| asking.finish(limit));
    report(&Seen::Rank(RankFacts { peers, limits: limits::read(), cpus: surroundings::binding(&env).cpus, cuda }));
    if rank_request.leads {
        let mut facts = node_facts(&rank_request.request, &env);
        facts.program = executable.map(|found| program::examine(found, &env, &mut facts.traits));
        report(&Seen::Node(Box::new(facts)));
    }
}

fn temporary(env: &Environment) -> Directory {
    let dir = ["TMPDIR", "TEMP", "TMP"].into_iter().find_map(|name| env.get_os(name));
    directory::examine(dir.map_or(Path::new("/tmp"), Path::new), directory::Depth::Write)
}

fn node_facts(request: &DoctorRequest, env: &Environment) -> NodeFacts {
    let credentials = ProcessCredentials::read();
    let is_first = |kind, inode| credentials.namespaces.get(&kind).is_none_or(|&own| own == inode);
    let depth = |write| if write { directory::Depth::Abilities } else { directory::Depth::Look };
    let mut traits = process_settings::read();
    traits.extend(env.get("LOADEDMODULES").map(|modules| ("environment modules".to_owned(), modules.to_owned())));
    NodeFacts {
        variables: VARIABLES.iter().filter_map(|&name| Some((name.to_owned(), env.get(name)?.to_owned()))).collect(),
        runtime: container::runtime(env),
        pid_namespace: !is_first(Namespace::Pid, FIRST_PID_NAMESPACE),
        privileged: credentials.capabilities & CAP_SYS_PTRACE != 0 && is_first(Namespace::User, FIRST_USER_NAMESPACE),
        // A tmpfs without a limit has no blocks.
        shm: statvfs("/dev/shm").ok().map(|shm| match shm.blocks().saturating_mul(shm.fragment_size()) {
            0 => (Limits::NONE, Limits::NONE),
            size => (shm.blocks_available().saturating_mul(shm.fragment_size()), size),
        }),
        huge_pages: memory::huge_pages(),
        tmp: temporary(env),
        locations: request.locations.iter().map(|(dir, write)| directory::examine(dir.path(), depth(*write))).collect(),
        resolution: network::resolve_own_name(),
        addresses: network::addresses(),
        chosen_addresses: network::chosen(env),
        gpu_devices: gpus::devices(),
        ports: fabric::ports(Path::new("/")),
        program: None,
        traits,
    }
}

fn report(seen: &Seen) {
    say(&serde_json::to_string(seen).unwrap_or_default());
}

fn say(text: &str) {
    // With stderr gone, the agent reports a probe that said nothing.
    let _ = io::stderr().write_all(format!("{MARK}{text}\n").as_bytes());
}
