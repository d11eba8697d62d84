//! The variables that keep each MPI off a mechanism: which to set, and whether they are set.

use std::collections::BTreeSet;

use super::subject::Subject;
use crate::causes;
use crate::model::doctor_facts::NodeFacts;
use crate::model::doctor_report::Status;
use crate::model::launcher::MpiFamily::{self, Cray, Intel, Mpich, OpenMpi};
use crate::model::peer::Mechanism::{self, Cma, Knem, Posix, ProcFd, Sysv, Xpmem};
use crate::model::peer::{Denial, Namespace, Reason};

const ONLY_TCP: &str = "; the variables that are set keep MPICH off it, but leave only TCP, over which MPICH 4.0 often \
                        hangs in MPI_Finalize";

/// One setting for all of `denials`, since each library takes one list of transports.
pub fn cure(subject: &Subject, denials: &BTreeSet<&Denial>) -> Vec<(&'static str, String)> {
    let broken: BTreeSet<Mechanism> = denials.iter().map(|denial| denial.mechanism).collect();
    let has = |mechanism| broken.contains(&mechanism);
    let pids_differ = denials.iter().any(|denial| denial.reasons.contains(&Reason::Namespace(Namespace::Pid)));
    let single_copy = has(Cma) || has(Xpmem) || has(Knem);
    // In a PID namespace UCX cannot reach segments by name either.
    let by_name =
        has(ProcFd) && !has(Posix) && !pids_differ && !subject.described().any(|(_, facts)| facts.pid_namespace);
    let excluded: BTreeSet<&str> =
        broken.iter().filter(|&&broken| !(by_name && broken == ProcFd)).map(|&broken| in_ucx(broken)).collect();
    let has_rdma = subject.described().any(|(_, facts)| !facts.ports.is_empty());
    if subject.mpi == Some(Mpich) && !has_rdma && ["posix", "sysv"].iter().all(|way| excluded.contains(way)) {
        // That would leave only TCP, over which MPICH 4.0 often hangs in MPI_Finalize.
        return Vec::new();
    }
    let excluded = format!("^{}", excluded.into_iter().collect::<Vec<_>>().join(","));
    let (ucx, no_shm) = (subject.mpi != Some(Cray), has(Posix) || pids_differ);
    let settings = [
        (subject.may_be(OpenMpi) && no_shm, "OMPI_MCA_btl", "tcp,self"),
        // Windows need shared memory too, and Debian turns off the component that does without.
        (subject.may_be(OpenMpi) && no_shm, "OMPI_MCA_osc", "^sm,ucx"),
        (subject.may_be(OpenMpi) && !no_shm && single_copy, "OMPI_MCA_btl_vader_single_copy_mechanism", "emulated"),
        (subject.may_be(OpenMpi) && !no_shm && single_copy, "OMPI_MCA_smsc", "^cma,knem,xpmem"),
        ((subject.may_be(Mpich) || !ucx) && has(Posix), "MPIR_CVAR_NOLOCAL", "1"),
        (subject.may_be(Mpich) && has(Cma), "MPIR_CVAR_CH4_CMA_ENABLE", "0"),
        (subject.may_be(Mpich) && has(Xpmem), "MPIR_CVAR_CH4_XPMEM_ENABLE", "0"),
        (subject.mpi == Some(Intel) && (no_shm || single_copy), "I_MPI_FABRICS", "ofi"),
        (!ucx && single_copy, "MPICH_SMP_SINGLE_COPY_MODE", if has(Cma) { "NONE" } else { "CMA" }),
        (ucx && by_name, "UCX_POSIX_USE_PROC_LINK", "n"),
        (ucx && excluded.len() > 1, "UCX_TLS", &excluded),
        // Without cma, UCX sends large messages within a node over TCP, and MPICH can then hang in MPI_Finalize.
        (ucx && subject.mpi != Some(OpenMpi) && has(Cma), "UCX_TCP_PUT_ENABLE", "n"),
        (ucx && subject.mpi != Some(OpenMpi) && has(Cma), "FI_SHM_DISABLE_CMA", "1"),
    ];
    let current = |name| subject.described().find_map(|(_, facts)| facts.variable(name));
    let keeping = |(_, name, value)| (name, causes::keeping(name, current(name), value));
    settings.into_iter().filter(|setting| setting.0).map(keeping).collect()
}

fn in_ucx(mechanism: Mechanism) -> &'static str {
    match mechanism {
        Posix | ProcFd => "posix",
        Sysv => "sysv",
        Cma => "cma",
        Xpmem => "xpmem",
        Knem => "knem",
    }
}

/// Whether the ranks' variables keep `mpi` off a mechanism. An unknown MPI may be either common one.
pub fn avoids(mpi: Option<MpiFamily>, facts: &NodeFacts, mechanism: Mechanism) -> bool {
    let is = |name, value: &str| facts.variable(name).is_some_and(|set| set.eq_ignore_ascii_case(value));
    let ucx = ucx_avoids(facts, mechanism);
    match (mpi, mechanism) {
        (None, _) => [OpenMpi, Mpich].into_iter().any(|mpi| avoids(Some(mpi), facts, mechanism)),
        (Some(OpenMpi), _) => open_mpi_avoids(facts, mechanism),
        (Some(Mpich), Posix) => ucx && switch(facts, "MPIR_CVAR_NOLOCAL") == Some(true),
        (Some(Mpich), Cma) => ucx && switch(facts, "MPIR_CVAR_CH4_CMA_ENABLE") != Some(true),
        (Some(Mpich), Xpmem) => ucx && switch(facts, "MPIR_CVAR_CH4_XPMEM_ENABLE") == Some(false),
        (Some(Intel), Posix | Cma | Xpmem) => ucx && is("I_MPI_FABRICS", "ofi"),
        (Some(Mpich | Intel), _) => ucx,
        (Some(Cray), Posix) => is("MPIR_CVAR_NOLOCAL", "1"),
        (Some(Cray), Xpmem) if is("MPICH_SMP_SINGLE_COPY_MODE", "CMA") => true,
        (Some(Cray), _) => is("MPICH_SMP_SINGLE_COPY_MODE", "NONE"),
    }
}

/// Where the variables keep only some versions off a mechanism, what the others need. `doctor` runs no MPI, and so
/// does not know the version. Or that they leave MPICH a transport over which one version hangs.
pub fn version_gap(mpi: Option<MpiFamily>, facts: &NodeFacts, mechanism: Mechanism) -> Option<&'static str> {
    if mpi == Some(Mpich) && facts.ports.is_empty() && [Posix, Sysv].into_iter().all(|way| ucx_avoids(facts, way)) {
        return Some(ONLY_TCP);
    }
    if !matches!(mechanism, Cma | Xpmem | Knem) {
        return None;
    }
    let family = mpi.or([OpenMpi, Mpich].into_iter().find(|&mpi| avoids(Some(mpi), facts, mechanism)))?;
    match (family, no_single_copy(facts, in_ucx(mechanism))) {
        (OpenMpi, (true, false)) => {
            Some("; the variables that are set keep Open MPI 4 off it, but 5 needs OMPI_MCA_smsc")
        }
        (OpenMpi, (false, true)) => Some(
            "; the variables that are set keep Open MPI 5 off it, but 4 needs OMPI_MCA_btl_vader_single_copy_mechanism",
        ),
        (Mpich, _) if mechanism == Cma && switch(facts, "MPIR_CVAR_CH4_CMA_ENABLE").is_none() => {
            Some("; the variables that are set keep MPICH 4 off it, but 5 needs MPIR_CVAR_CH4_CMA_ENABLE=0")
        }
        _ => None,
    }
}

/// Whether the own transport of Open MPI 4, and of 5, is kept off a way of copying.
fn no_single_copy(facts: &NodeFacts, way: &str) -> (bool, bool) {
    let no_shm = !selects(facts.variable("OMPI_MCA_btl"), &["vader", "sm"]);
    (
        no_shm || facts.variable("OMPI_MCA_btl_vader_single_copy_mechanism").is_some_and(|chosen| chosen != way),
        no_shm || !selects(facts.variable("OMPI_MCA_smsc"), &[way]),
    )
}

/// A variable that is on or off, in the spellings of MPICH and UCX.
fn switch(facts: &NodeFacts, name: &str) -> Option<bool> {
    match &*facts.variable(name)?.to_lowercase() {
        "1" | "y" | "yes" | "true" | "on" => Some(true),
        "0" | "n" | "no" | "false" | "off" => Some(false),
        _ => None,
    }
}

fn open_mpi_avoids(facts: &NodeFacts, mechanism: Mechanism) -> bool {
    let lacks = |name, components: &[&str]| !selects(facts.variable(name), components);
    let no_shm = lacks("OMPI_MCA_btl", &["vader", "sm"]);
    let no_copy = |way| no_single_copy(facts, way) != (false, false);
    // By default it turns to UCX only on an RDMA device.
    let no_ucx =
        lacks("OMPI_MCA_pml", &["ucx"]) || facts.ports.is_empty() && facts.variable("OMPI_MCA_pml_ucx_tls").is_none();
    let ucx = ucx_avoids(facts, mechanism);
    match mechanism {
        Posix => no_shm && (ucx || no_ucx),
        Cma | Xpmem | Knem => no_copy(in_ucx(mechanism)) && (ucx || no_ucx),
        // Only UCX uses these. They stay failures until Open MPI's own transport has been seen to.
        ProcFd | Sysv => ucx || no_ucx && no_copy("cma"),
    }
}

/// Whether UCX's variables keep it off a mechanism.
pub fn ucx_avoids(facts: &NodeFacts, mechanism: Mechanism) -> bool {
    let aliases: &[&str] =
        if matches!(mechanism, Cma | Knem) { &["sm", "shm", "all"] } else { &["sm", "shm", "mm", "all"] };
    mechanism == ProcFd && opens_by_name(facts)
        || !selects(facts.variable("UCX_TLS"), &[aliases, &[in_ucx(mechanism)]].concat())
}

fn opens_by_name(facts: &NodeFacts) -> bool {
    switch(facts, "UCX_POSIX_USE_PROC_LINK") == Some(false)
}

/// How bad it is that UCX is asked to open segments by name inside a PID namespace, if it is.
pub fn named_segments_trap(facts: &NodeFacts) -> Option<Status> {
    let has_no_other =
        facts.variable("UCX_TLS").is_some_and(|list| list.split(',').all(|name| ["posix", "self"].contains(&name)));
    let is_trapped = facts.pid_namespace && opens_by_name(facts) && !ucx_avoids(facts, Posix);
    is_trapped.then_some(if has_no_other { Status::Fail } else { Status::Warn })
}

/// Whether a list such as `a,b` or `^a,b` lets in what goes by any of `names`. No list lets in all.
pub fn selects(list: Option<&str>, names: &[&str]) -> bool {
    let mentions = |list: &str| list.split(',').any(|name| names.contains(&name.trim()));
    list.is_none_or(|list| list.strip_prefix('^').map_or_else(|| mentions(list), |excluded| !mentions(excluded)))
}
