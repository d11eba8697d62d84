//! The built-in program under an MPI that it was not linked with.

use serde_json::json;

use crate::support::Sandbox;

/// A stand-in for Cray MPICH: Debian's MPICH under Cray's names and layout. Like Cray's, it aborts in `MPI_Init` if it
/// is told to support GPUs without its GPU transport library. `source cray.sh` stands in for `module load cray-mpich`.
pub fn cray_stand_in(sandbox: &Sandbox) {
    let dir = "cray/pe/mpich/8.1.28/ofi/gnu/12.3";
    let flags = ["-shared", "-fPIC", "-Wl,-soname,libmpi_gnu_123.so.12", "-Wl,--no-as-needed"];
    sandbox.compile("mpicc.mpich", "cray_stand_in.c", &format!("{dir}/lib/libmpi_gnu_123.so.12"), &flags);
    sandbox.write("cray.sh", format!("export CRAY_MPICH_DIR=$PWD/{dir} MPICH_GPU_SUPPORT_ENABLED=1\n"));
}

/// A Cray has no launcher of MPICH's, so the stand-in's is named like a scheduler's.
pub const CRAY_LAUNCHER: &str = "--launcher-template 'mpiexec.mpich -n {ranks}'";

#[test]
fn a_library_under_crays_name_is_chosen_staged_and_traced() {
    let sandbox = Sandbox::new();
    let Some(probe) = sandbox.mpich_probe() else { return };
    cray_stand_in(&sandbox);
    let run = format!("launchprobe run {CRAY_LAUNCHER} -n 2 --at copy=. --cache warm --trials 1 --out run");
    let run = sandbox.shell(&format!("source cray.sh; {run} --format json")).exits(0).json();
    let software = &run["software"][0];
    assert_eq!((&software["mpi_family"], &software["program"]), (&json!("cray"), &json!(probe)));
    assert_eq!(run["verdict"], "healthy", "{run:#}");
    assert_eq!(run["cells"].as_array().unwrap().len(), 2);
    let journal = std::fs::read_to_string(sandbox.path("run/journal.jsonl")).unwrap();
    assert!(journal.contains("libmpi_gnu_123.so.12"), "{journal}");
    // Each rank of each trial says from where the stand-in was loaded.
    let loaded = std::fs::read_to_string(sandbox.path("cray-loaded")).unwrap();
    assert_eq!(loaded.lines().filter(|path| path.contains("/launchprobe-")).count(), 2, "{loaded}");
    assert!(!sandbox.tree("run").iter().any(|file| file.to_string_lossy().contains("launchprobe-mpi")));

    let first = format!("source cray.sh; launchprobe firstrun {CRAY_LAUNCHER} -n 1 --storm none --workload none");
    std::fs::remove_file(sandbox.path("cray-loaded")).unwrap();
    sandbox.shell(&first).exits(0);
    assert_eq!(std::fs::read_to_string(sandbox.path("cray-loaded")).unwrap().lines().count(), 8);
}

#[test]
fn each_variant_gets_the_library_that_it_loads() {
    let sandbox = Sandbox::new();
    let Some(_) = sandbox.mpich_probe() else { return };
    cray_stand_in(&sandbox);
    let run = sandbox.launchprobe(
        "run --variant 'cray=source cray.sh' --launcher local -n 1 --cache warm --no-discover --trials 1 --format json",
    );
    let software = run.exits(0).json()["software"].clone();
    assert_eq!([&software[0]["mpi_family"], &software[1]["mpi_family"]], ["openmpi", "cray"], "{software}");
}

#[test]
fn where_no_build_fits_nothing_is_launched() {
    let sandbox = Sandbox::new();
    let run = sandbox.launchprobe("run --launcher hydra --out run").exits(2);
    run.warns("no built-in program fits").warns("for the ABIs of Open MPI.").warns("env/build-probe /path/to/mpicc");
    assert!(!sandbox.path("run").exists());
    sandbox.launchprobe("run --mpi-probe standard").exits(2).warns("--mpi-probe standard does not exist");
}

#[test]
fn the_version_gives_the_commit_and_the_abis() {
    let sandbox = Sandbox::new();
    let Some(_) = sandbox.mpich_probe() else { return };
    let version = sandbox.launchprobe("--version").exits(0).stdout;
    let commit = format!("commit: {}", env!("COMMIT"));
    let abis = "MPI ABIs of the built-in program: Open MPI, MPICH";
    assert_eq!(
        version.lines().collect::<Vec<_>>(),
        [concat!("launchprobe ", env!("CARGO_PKG_VERSION")), &commit, abis]
    );
}
