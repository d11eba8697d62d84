//! The checks of GPUs, and of the processors that feed them.

use std::collections::{BTreeMap, BTreeSet};

use super::sheet::Sheet;
use super::subject::Subject;
use crate::model::binding::Binding;
use crate::model::doctor_facts::{Cuda, NodeFacts, NodeReport};
use crate::model::doctor_report::Status;
use crate::model::launcher::MpiFamily;
use crate::model::text::counted;

const SLOW_SECONDS: u64 = 10;
/// The settings with which each MPI is asked to take buffers on a GPU.
const ASKING: [(MpiFamily, &str); 5] = [
    (MpiFamily::Cray, "MPICH_GPU_SUPPORT_ENABLED"),
    (MpiFamily::Mpich, "MPIR_CVAR_ENABLE_GPU"),
    (MpiFamily::Mpich, "MV2_USE_CUDA"),
    (MpiFamily::Intel, "I_MPI_OFFLOAD"),
    (MpiFamily::OpenMpi, "OMPI_MCA_opal_cuda_support"),
];

pub fn check(subject: &Subject) -> [Sheet<'_>; 4] {
    [driver(subject), binding(subject), aware_mpi(subject), cpus(subject)]
}

fn cuda(version: u32) -> String {
    format!("CUDA {}.{}", version / 1000, version % 1000 / 10)
}

fn runtime(facts: &NodeFacts) -> Option<u32> {
    facts.program.as_ref()?.cuda_runtime
}

fn without_nvidia(facts: &NodeFacts) -> &'static str {
    match facts.gpu_devices {
        devices if devices.amd => "AMD's GPUs are not checked",
        devices if devices.intel => "Intel's GPUs are not checked",
        _ => "there is no NVIDIA GPU",
    }
}

fn driver(subject: &Subject) -> Sheet<'_> {
    let any_has_driver = subject.nodes.iter().flat_map(|node| node.ranks.keys()).any(|rank| rank.cuda != Cuda::Absent);
    Sheet::by_node("gpu-driver", subject, |sheet, node, facts| {
        let (needed, has_gpus) = (runtime(facts), facts.gpu_devices.nvidia > 0);
        // A job that may not use GPUs is not failed for them.
        let bad = if needed.is_some() { Status::Fail } else { Status::Warn };
        let ask_site = "Leave those nodes out, and send the site the output of nvidia-smi there.";
        for rank in node.ranks.keys() {
            let (status, detail, advice) = match &rank.cuda {
                Cuda::Absent if has_gpus || any_has_driver => (
                    bad,
                    "libcuda.so.1 cannot be loaded".to_owned(),
                    "Give a container the host's driver, as with apptainer's --nv. Otherwise ask the site.",
                ),
                Cuda::Absent => match needed {
                    Some(needed) => (
                        Status::Warn,
                        format!("the program is built for {}, and {}", cuda(needed), without_nvidia(facts)),
                        "Ask the scheduler for nodes with GPUs, unless the job is to run without.",
                    ),
                    None => (Status::Skipped, without_nvidia(facts).to_owned(), ""),
                },
                Cuda::Hung(seconds) => (bad, format!("the driver did not start within {seconds} s"), ask_site),
                Cuda::Failed(why) if why.contains("STUB") => (
                    bad,
                    "libcuda.so.1 is the toolkit's stub, and not the driver".to_owned(),
                    "Take the directory named stubs out of LD_LIBRARY_PATH.",
                ),
                Cuda::Failed(why) => (bad, format!("starting the driver gave {why}"), ask_site),
                &Cuda::Ready { version, seconds, .. } => match needed {
                    // Within one major version, a newer runtime works with an older driver.
                    Some(needed) if needed / 1000 > version / 1000 => (
                        Status::Fail,
                        format!("the driver supports {}, and the program needs {}", cuda(version), cuda(needed)),
                        "Use a build for the driver's CUDA, or the site's module for forward compatibility.",
                    ),
                    _ if seconds >= SLOW_SECONDS => (
                        Status::Warn,
                        format!("the driver takes over {SLOW_SECONDS} s to start"),
                        "Ask the site whether nvidia-persistenced runs on those nodes.",
                    ),
                    Some(needed) => {
                        (Status::Ok, format!("the driver supports {}, for {}", cuda(version), cuda(needed)), "")
                    }
                    None => (
                        Status::Ok,
                        format!("the driver supports {}; the program's CUDA is unknown", cuda(version)),
                        "",
                    ),
                },
            };
            sheet.add(node, status, detail);
            if !advice.is_empty() {
                sheet.advise(advice);
            }
        }
    })
}

/// How many of a node's ranks see each set of GPUs.
fn views(node: &NodeReport) -> BTreeMap<BTreeSet<&str>, u32> {
    let mut views = BTreeMap::new();
    for (rank, count) in &node.ranks {
        if let Cuda::Ready { gpus, .. } = &rank.cuda {
            *views.entry(gpus.iter().map(String::as_str).collect()).or_default() += count;
        }
    }
    views
}

fn binding(subject: &Subject) -> Sheet<'_> {
    Sheet::by_node("gpu-binding", subject, |sheet, node, facts| {
        let views = views(node);
        let (ranks, all): (u32, BTreeSet<_>) = (views.values().sum(), views.keys().flatten().copied().collect());
        let crowded = views.iter().find(|(gpus, ranks)| gpus.len() < **ranks as usize);
        let (status, detail) = match crowded {
            _ if views.is_empty() => (Status::Skipped, "no rank reached NVIDIA's driver".to_owned()),
            Some((gpus, &blind)) if gpus.is_empty() => {
                let status = if runtime(facts).is_some() { Status::Fail } else { Status::Warn };
                sheet.advise("Ask for GPUs in the launch line too, and check CUDA_VISIBLE_DEVICES.");
                (status, format!("{blind} of {} see no GPU", counted(ranks, "rank")))
            }
            Some((gpus, &ranks)) => {
                sheet.advise(
                    "Start one rank for each GPU, as with srun's --gpus-per-task=1, unless they are meant to share.",
                );
                let idle = facts.gpu_devices.nvidia.saturating_sub(all.len());
                let idle = if idle > 0 { format!(", and no rank sees {idle} more") } else { String::new() };
                (Status::Warn, format!("{ranks} ranks share {}{idle}", counted(gpus.len(), "GPU")))
            }
            None if views.len() > 1 && asked_for(subject, facts).is_some() => {
                sheet.advise("Try srun's --gpu-bind=none, and have each rank choose its GPU by its local rank.");
                (Status::Warn, "ranks cannot see their peers' GPUs, which direct copies between GPUs need".to_owned())
            }
            None if views.len() > 1 => (Status::Ok, "each rank sees its own GPUs, and not its peers'".to_owned()),
            None => (Status::Ok, format!("every rank sees {}", counted(all.len(), "GPU"))),
        };
        sheet.add(node, status, detail);
        for (gpus, &ranks) in views.iter().filter(|(gpus, _)| !gpus.is_empty() && status > Status::Skipped) {
            sheet.add(
                node,
                Status::Ok,
                format!("{}: {}", counted(ranks, "rank"), Vec::from_iter(gpus.clone()).join(", ")),
            );
        }
    })
}

fn asked_for(subject: &Subject, facts: &NodeFacts) -> Option<String> {
    ASKING.iter().filter(|(family, _)| subject.may_be(*family)).find_map(|(_, name)| {
        let value = facts.variable(name).filter(|value| !["", "0", "false", "no"].contains(value))?;
        Some(format!("{name}={value}"))
    })
}

fn aware_mpi(subject: &Subject) -> Sheet<'_> {
    let sheet = Sheet::by_node("gpu-aware-mpi", subject, |sheet, node, facts| {
        let Some(setting) = asked_for(subject, facts) else {
            return sheet.add(node, Status::Skipped, "no setting asks for it");
        };
        let (status, detail) = match facts.program.as_ref().and_then(|program| program.mpi_is_gpu_aware) {
            None => (Status::Skipped, "whether the program's MPI supports GPUs cannot be told from its files"),
            Some(true) => (Status::Ok, "the MPI has libraries for GPUs"),
            Some(false) if subject.mpi == Some(MpiFamily::Cray) => {
                (Status::Fail, "the program does not link Cray's GTL library, so MPI_Init will abort")
            }
            Some(false) => (Status::Warn, "the MPI links no GPU library, and has no plug-in for one"),
        };
        sheet.add(node, status, format!("with {setting}, {detail}"));
    });
    sheet.with_advice(match subject.mpi {
        Some(MpiFamily::Cray) => "Load the craype-accel module and link again, or set MPICH_GPU_SUPPORT_ENABLED=0.",
        _ => "Load a build of the MPI that supports GPUs, or pass it only buffers in the host's memory.",
    })
}

fn cpus(subject: &Subject) -> Sheet<'_> {
    let sheet = Sheet::by_node("cpu-binding", subject, |sheet, node, _| {
        let masks = node.ranks.keys().map(|rank| Binding { cpus: rank.cpus.clone(), gpus: None }.cpu_list());
        let Some(masks) = masks.collect::<Option<Vec<_>>>().filter(|masks| !masks.is_empty()) else {
            return sheet.add(node, Status::Ok, "ranks may run on every CPU");
        };
        let (all, ranks) = (masks.iter().flatten().collect::<BTreeSet<_>>().len(), node.reported());
        let fewest = masks.iter().map(Vec::len).min().unwrap_or(all);
        match all < ranks as usize {
            true => sheet.add(node, Status::Warn, format!("{ranks} ranks are bound to {} in all", counted(all, "CPU"))),
            false => sheet.add(node, Status::Ok, format!("each rank is bound to at least {}", counted(fewest, "CPU"))),
        }
    });
    sheet.with_advice(
        "Give each task more CPUs, as with srun's -c. torchrun is one task, whose CPUs all its workers share.",
    )
}
