//! Reads a stack: the call in which it communicates, and the program's own code above that.

use crate::binary::mpi;
use crate::model::snapshot::Frame;

/// How the names of libraries begin that are the system's, a language's or launchprobe's, and so never the program.
const RUNTIMES: [&str; 13] = [
    "libc.",
    "libc-",
    "libpthread",
    "ld-",
    "libm.",
    "libstdc++",
    "libgfortran",
    "libgomp",
    "libgcc",
    "libpython",
    "python",
    "[vdso]",
    "memfd:launchprobe-trace",
];
const PYTORCH_COLLECTIVES: &str = "distributed/distributed_c10d.py";
const PYTORCH_DECORATORS: &str = "distributed/c10d_logger.py";

fn object_name(frame: &Frame) -> &str {
    frame.object.as_deref().and_then(|path| path.rsplit('/').next()).unwrap_or_default()
}

/// `MPI_Recv`, for `PMPI_Recv`, `mpi_recv_`, `mpi_recv_f08ts_` and `ompi_recv_f`.
fn mpi_function(frame: &Frame) -> Option<String> {
    let name = frame.function.to_ascii_lowercase();
    let is_fortran = frame.function.ends_with('_') || frame.function.ends_with("_f");
    let is_c = frame.function.starts_with("MPI_") || frame.function.starts_with("PMPI_");
    let name = ["mpi_", "pmpi_", "ompi_"].iter().find_map(|start| name.strip_prefix(start))?.trim_end_matches('_');
    let name = ["_f08ts", "_f08", "_f"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name);
    // A program may have its own mpi_setup.
    (is_c || is_fortran && mpi::is_mpi(object_name(frame).as_ref()))
        .then(|| Some(format!("MPI_{}{}", name.get(..1)?.to_ascii_uppercase(), name.get(1..)?)))?
}

/// The call, and the index of its outermost frame.
pub(super) fn communication(frames: &[Frame]) -> Option<(String, usize)> {
    let is_in = |frame: &Frame, end: &str| frame.file.as_ref().is_some_and(|file| file.ends_with(end));
    let name = |frame: &Frame| {
        let is_other = frame.function.starts_with("nccl") || is_in(frame, PYTORCH_COLLECTIVES);
        mpi_function(frame).or_else(|| is_other.then(|| frame.function.clone()))
    };
    let is_inside = |frame: &Frame| {
        name(frame).is_some() || is_in(frame, PYTORCH_DECORATORS) || mpi::is_mpi(object_name(frame).as_ref())
    };
    let outermost = frames.iter().rposition(is_inside)?;
    // Where a function has jumped to another and left no frame, the library alone is known.
    Some((frames[..=outermost].iter().rev().find_map(name).unwrap_or("MPI".into()), outermost))
}

/// The innermost of `frames` that is the program's, and best one that has a name.
pub(super) fn caller(frames: &[Frame]) -> Option<&Frame> {
    let is_runtime = |frame: &Frame| {
        let is_python_library = |file: &String| file.contains("/lib/python") && !file.contains("-packages/");
        RUNTIMES.iter().any(|start| object_name(frame).starts_with(start))
            || frame.object.is_none() && frame.file.as_ref().is_some_and(is_python_library)
    };
    // In Python the line matters, and not the extension module's function that it has called.
    let python = frames.iter().find(|frame| frame.object.is_none() && frame.file.is_some() && !is_runtime(frame));
    let own = || frames.iter().filter(|frame| !is_runtime(frame));
    python.or_else(|| own().find(|frame| frame.function != "??")).or_else(|| own().next())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frames(names: &[(&str, &str)]) -> Vec<Frame> {
        let frame = |(function, object): &(&str, &str)| Frame {
            function: function.to_string(),
            object: Some(format!("/lib/{object}")),
            ..Frame::default()
        };
        names.iter().map(frame).collect()
    }

    #[test]
    fn every_binding_gives_the_c_name_of_the_outermost_call() {
        for name in ["PMPI_Win_fence", "mpi_win_fence_", "pmpi_win_fence__", "mpi_win_fence_f08ts_", "ompi_win_fence_f"]
        {
            let stack = frames(&[("MPI_Wait", "libmpi.so"), (name, "libmpifort.so"), ("mpi_setup_", "app")]);
            assert_eq!(communication(&stack), Some(("MPI_Win_fence".into(), 1)), "{name}");
        }
        assert_eq!(communication(&frames(&[("??", "libmpi.so.12"), ("main", "app")])), Some(("MPI".into(), 0)));
        assert_eq!(communication(&frames(&[("read", "libc.so.6"), ("mpi_setup_", "app")])), None);
    }

    #[test]
    fn the_tracers_wrapper_is_not_the_caller() {
        let stack = frames(&[("??", "memfd:launchprobe-trace (deleted)"), ("??", "app")]);
        assert_eq!(caller(&stack), Some(&stack[1]));
    }

    #[test]
    fn pytorchs_decorators_are_inside_the_call_and_do_not_name_it() {
        let stack = [
            ("all_reduce", "torch/distributed/distributed_c10d.py"),
            ("_exception_logger.<locals>.wrapper", "torch/distributed/c10d_logger.py"),
            ("<module>", "train.py"),
        ]
        .map(|(function, file)| Frame {
            function: function.into(),
            file: Some(file.into()),
            ..Frame::default()
        });
        assert_eq!(communication(&stack), Some(("all_reduce".into(), 1)));
    }
}
