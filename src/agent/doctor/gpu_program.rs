//! What a program's files say of its use of GPUs. Nothing of the program is run.

use std::fs;
use std::path::{Path, PathBuf};

use crate::binary::mpi::Mpi;
use crate::model::environment::Environment;
use crate::model::launcher::MpiFamily;
use crate::stage::relocate::python;

/// In the names of the libraries and plug-ins with which an MPI reaches a GPU.
const SIGNS: [&str; 5] = ["cuda", "rocm", "amdhip", "ze_loader", "_gtl_"];

fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// The CUDA runtime that `executable` links, or that its PyTorch was built for.
pub(super) fn cuda_runtime(executable: &Path, libraries: &[PathBuf], env: &Environment) -> Option<u32> {
    let linked = libraries.iter().find_map(|library| name(library).strip_prefix("libcudart.so.").and_then(number));
    let of_torch = |dir: &PathBuf| {
        let text = fs::read_to_string(dir.join("site-packages/torch/version.py")).ok()?;
        number(text.lines().find(|line| line.starts_with("cuda"))?.split('\'').nth(1)?)
    };
    linked.or_else(|| {
        python::is_python(executable).then(|| python::module_dirs(executable, env).iter().find_map(of_torch))?
    })
}

fn number(version: &str) -> Option<u32> {
    let mut parts = version.split('.').map(|part| part.parse::<u8>().ok().map(u32::from));
    Some(parts.next()?? * 1000 + parts.next().flatten().unwrap_or(0) * 10)
}

/// `libraries` are those that the program links.
pub(super) fn is_gpu_aware(mpi: &Mpi, libraries: &[PathBuf], env: &Environment) -> Option<bool> {
    let has_sign = |path: &Path| SIGNS.iter().any(|sign| name(path).contains(sign));
    if mpi.family == MpiFamily::Cray {
        // The program itself must bring the transport, and a Python module's libraries are not listed here.
        let is_loaded = libraries.iter().any(|library| name(library).contains("_gtl_"))
            || env.get("LD_PRELOAD").is_some_and(|list| list.contains("_gtl_"));
        return (is_loaded || libraries.contains(&mpi.library)).then_some(is_loaded);
    }
    let dir = mpi.library.canonicalize().ok()?.parent()?.to_owned();
    let plug_ins =
        ["openmpi", "openmpi3", "ucx"].iter().flat_map(|name| fs::read_dir(dir.join(name))).flatten().flatten();
    let own = Mpi::linked_by(&mpi.library, env)?;
    // Intel MPI opens its GPU library by name as it starts.
    Some(own.into_iter().chain(plug_ins.map(|entry| entry.path())).any(|path| has_sign(&path)))
        .filter(|is_aware| *is_aware || mpi.family != MpiFamily::Intel)
}
