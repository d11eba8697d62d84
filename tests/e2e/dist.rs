//! The archive and the wheel of `env/dist`, as a user with no toolchain meets them. All are slow.
//!
//! `LAUNCHPROBE_DIST` names a directory that `env/dist` has filled; without it they are built here.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use crate::any_mpi::{CRAY_LAUNCHER, cray_stand_in};
use crate::support::{Finished, Sandbox};

const ARCH: &str = std::env::consts::ARCH;
const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Runs a command with no compiler and no header in sight.
const BARE: &str = r#"#!/bin/bash
hidden=(--tmpfs /usr/include --tmpfs /usr/lib/gcc)
for dir in /usr/lib/*-linux-gnu/openmpi/include "$HOME"/mpi/include; do [[ -d $dir ]] && hidden+=(--tmpfs "$dir"); done
exec bwrap --dev-bind / / "${hidden[@]}" "$@"
"#;

static DIST: LazyLock<PathBuf> = LazyLock::new(|| {
    std::env::var_os("LAUNCHPROBE_DIST").map(PathBuf::from).unwrap_or_else(|| {
        let dir = PathBuf::from(concat!(env!("CARGO_TARGET_TMPDIR"), "/dist"));
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/env/dist");
        Finished::from(Command::new(script).arg("--debug").arg(&dir).output().unwrap()).exits(0);
        dir
    })
});

/// Runs lines of bash in the sandbox with the caller's tools and package sources.
fn prepare(sandbox: &Sandbox, lines: &str) {
    let mut command = Command::new("bash");
    command.args(["-ec", lines]).current_dir(sandbox.path("")).env("DIST", &*DIST);
    Finished::from(command.output().unwrap()).exits(0);
}

/// A sandbox whose only launchprobe is the archive's, in `sw`, with conda-forge's `packages` in `mpi`.
fn unpacked(arch: &str, packages: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.script("bare", BARE);
    prepare(&sandbox, &format!("rm ../bin/*; cp \"$DIST\"/launchprobe-{VERSION}-{arch}.tar.gz archive.tar.gz"));
    sandbox.shell("mkdir sw && tar xf archive.tar.gz -C sw --strip-components 1").exits(0);
    if !packages.is_empty() {
        prepare(&sandbox, &format!("micromamba create -qy -p \"$PWD/mpi\" -c conda-forge {packages}"));
    }
    sandbox
}

/// Runs every workload in place and from a copy, and gives those that failed.
fn failures(sandbox: &Sandbox, before: &str, options: &str, library: &str) -> Vec<String> {
    let run = format!("launchprobe run {options} -n 2 --workload all --at copy=. --trials 1 --format json");
    let run = sandbox.shell(&format!("PATH=$PWD/sw/bin:$PWD/mpi/bin:$PATH; {before}\n./bare {run}"));
    let report = run.json();
    assert!(report["software"][0]["mpi"].as_str().unwrap().contains(library), "{run}");
    let cells = report["cells"].as_array().unwrap();
    let failed = |cell: &&Value| cell["outcomes"]["pass"] != 1;
    let names: Vec<String> = cells.iter().filter(failed).map(|cell| cell["levels"]["workload"].to_string()).collect();
    assert!(cells.len() == 12 && (!names.is_empty() || report["verdict"] == "healthy"), "{run}");
    names
}

#[track_caller]
fn passes(sandbox: &Sandbox, before: &str, options: &str, library: &str) {
    assert_eq!(failures(sandbox, before, options, library), [""; 0]);
}

#[test]
#[ignore = "slow: builds the archive"]
fn under_debians_open_mpi_and_mpich() {
    let sandbox = unpacked(ARCH, "");
    sandbox.shell("sw/bin/launchprobe --version").exits(0).prints("Open MPI, MPICH, MPI 5 standard");
    for file in ["man/man1/launchprobe.1", "bash-completion/completions/launchprobe", "doc/launchprobe/README.md"] {
        assert!(sandbox.path("sw/share").join(file).is_file(), "{file}");
    }
    passes(&sandbox, "", "", "Open MPI v4.1");
    passes(&sandbox, "", "--launcher hydra", "MPICH 4.0");
    let known = sandbox.shell("sw/bin/launchprobe run --launcher hydra -n 2 --only --workload rma:sizes=24 --trials 1");
    known.exits(1).prints("wrong");
}

#[test]
#[ignore = "slow: builds the archive"]
fn under_open_mpi_5() {
    passes(&unpacked(ARCH, "openmpi=5"), "", "", "Open MPI v5");
}

#[test]
#[ignore = "slow: builds the archive"]
fn under_mpich_5_with_both_its_abis() {
    let sandbox = unpacked(ARCH, "mpich=5");
    passes(&sandbox, "", "", "MPICH 5");
    passes(&sandbox, "", "--mpi-probe standard", "MPICH 5");
}

#[test]
#[ignore = "slow: builds the archive"]
fn under_mvapich() {
    passes(&unpacked(ARCH, "mvapich"), "", "", "MVAPICH");
}

#[test]
#[ignore = "slow: builds the archive"]
fn under_intel_mpi() {
    let activate = "export CONDA_PREFIX=$PWD/mpi; for file in mpi/etc/conda/activate.d/*.sh; do source $file; done";
    passes(&unpacked(ARCH, "impi_rt"), activate, "", "Intel(R) MPI");
}

#[test]
#[ignore = "slow: builds the archive"]
fn under_a_stand_in_for_cray_mpich() {
    let sandbox = unpacked(ARCH, "");
    cray_stand_in(&sandbox);
    passes(&sandbox, "source cray.sh", CRAY_LAUNCHER, "MPICH");
    assert!(sandbox.path("cray-loaded").exists());
}

#[test]
#[ignore = "slow: builds the wheel"]
fn the_wheel_runs_in_a_fresh_virtual_environment() {
    let sandbox = unpacked(ARCH, "");
    prepare(&sandbox, &format!("rm -r sw; cp \"$DIST\"/*_{ARCH}.whl .; python3 -m pip download -q --no-deps mpich"));
    sandbox.shell("/usr/bin/python3 -m venv sw && sw/bin/pip install --no-index launchprobe-*.whl").exits(0);
    passes(&sandbox, "", "", "Open MPI v4.1");
    sandbox.shell("sw/bin/pip install --no-index mpich-*.whl").exits(0);
    passes(&sandbox, "", "", "MPICH 5");
}

/// Every workload, in place and from a copy that discovery has chosen.
const ALL: &str = "launchprobe run -n 2 --workload all --at copy=. --trials 1";

#[test]
#[ignore = "slow: builds the archive"]
fn on_glibc_2_17() {
    let sandbox = unpacked(ARCH, "sysroot_linux-64=2.17 mpich=4.1");
    // The sysroot gives the only C library, and a static busybox the shell.
    let run = sandbox.shell(&format!(
        r#"bwrap --ro-bind mpi/x86_64-conda-linux-gnu/sysroot/lib64 /lib64 --dev /dev --bind /proc /proc --tmpfs /tmp \
            --ro-bind /sys /sys --ro-bind /etc/hosts /etc/hosts --ro-bind "$(command -v busybox)" /bin/sh \
            --bind .. "$(realpath ..)" --setenv PATH "$PWD/sw/bin:$PWD/mpi/bin:/bin" /bin/sh -c '/lib64/libc.so.6; {ALL}'"#
    ));
    run.exits(0).prints("version 2.17").prints("No failure in 12 trials");
}

#[test]
#[ignore = "slow: builds the archive, and boots an emulated AArch64 machine"]
fn on_aarch64_under_qemu() {
    let sandbox = unpacked("aarch64", "");
    let lines = "uname -m; launchprobe run -n 2 --workload gather,collectives --at copy=. --trials 1 \
                 --timeout 5m --format json >report.json; grep -e verdict -e '\"mpi\"' report.json; \
                 launchprobe stage --to . -- sh -c 'mpichversion; true'; find launchprobe-* -name mpichversion; \
                 mkfifo pipe; sh -c 'cat pipe; true' & sleep 2; launchprobe stacks --pid $!; kill $!; echo >pipe";
    sandbox.write("lines", lines);
    prepare(&sandbox, concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/boot_aarch64.sh sw lines >console"));
    let console = sandbox.shell("cat console").prints("aarch64").prints("MPICH");
    console.prints(r#""verdict": "healthy""#).prints("/mpi/bin/mpichversion").prints("blocked in open of /home/pipe");
}
