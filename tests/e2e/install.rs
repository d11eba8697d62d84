//! Installs: with no probe or with several, through a module, and from the crate and from Git.

use std::path::Path;
use std::process::Command;

use crate::support::{Finished, Sandbox};

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn without_a_probe_all_but_the_built_in_program_works() {
    let sandbox = Sandbox::new();
    std::fs::remove_file(sandbox.bin("launchprobe-mpi")).unwrap();
    works_without_mpi(&sandbox, "launchprobe");
}

fn works_without_mpi(sandbox: &Sandbox, launchprobe: &str) {
    for args in ["run", "run --workload rma"] {
        let refused = sandbox.shell(&format!("{launchprobe} {args}")).exits(2);
        refused.warns("--no-default-features").warns("Give your own program");
    }
    sandbox.compile("mpicc.openmpi", "picky.c", "picky", &[]);
    let run = sandbox.shell(&format!("{launchprobe} run -n 2 --at /dev/shm --trials 1 -- ./picky"));
    run.exits(0).prints("No failure in 2 trials");
}

#[test]
fn of_probes_side_by_side_the_one_for_the_mpi_in_use_is_picked() {
    let sandbox = Sandbox::new();
    let Some(mpich) = sandbox.mpich_probe() else { return };
    // As `module load mpich` would leave PATH.
    let loaded = sandbox.dir("mpich/bin");
    sandbox.shell("ln -s \"$(command -v mpiexec.mpich)\" mpich/bin/mpiexec; ln -s \"$(command -v hydra_pmi_proxy)\" mpich/bin").exits(0);
    let module = format!("PATH={}:$PATH", loaded.display());
    for (before, options, probe, launcher) in [
        ("", "", &sandbox.bin("launchprobe-mpi"), "openmpi"),
        ("", "--launcher hydra", &mpich, "hydra"),
        (&module, "", &mpich, "hydra"),
    ] {
        let run = format!(
            "{before} launchprobe run {options} -n 2 --only --cache warm --no-discover --trials 1 --format json"
        );
        let software = &sandbox.shell(&run).exits(0).json()["software"][0];
        assert_eq!(
            (software["program"].as_str(), software["launcher_kind"].as_str()),
            (probe.to_str(), Some(launcher))
        );
    }
}

#[test]
fn the_module_file_finds_its_prefix_through_a_link() {
    let sandbox = Sandbox::new();
    sandbox.write("sw/share/modulefiles/launchprobe", include_str!("../../env/modulefile"));
    let loaded = sandbox.shell(
        "set -e; mkdir -p sw/bin modules/launchprobe; cp ../bin/launchprobe sw/bin
         ln -s \"$PWD/sw/share/modulefiles/launchprobe\" modules/launchprobe/0.1
         for init in /usr/share/[mM]odules/init/bash; do source $init; done
         module use modules; module load launchprobe; command -v launchprobe
         module unload launchprobe; command -v launchprobe",
    );
    let expected = [sandbox.path("sw/bin/launchprobe"), sandbox.bin("launchprobe")];
    assert_eq!(loaded.exits(0).stdout.lines().map(Path::new).collect::<Vec<_>>(), expected);
}

/// Runs lines of bash in the sandbox with the caller's toolchain. Builds are unoptimised, and share
/// one directory, which `LAUNCHPROBE_INSTALL_TARGET` can name.
fn build(sandbox: &Sandbox, lines: &str) {
    let target = std::env::var_os("LAUNCHPROBE_INSTALL_TARGET")
        .unwrap_or(concat!(env!("CARGO_TARGET_TMPDIR"), "/install").into());
    let mut command = Command::new("bash");
    command.args(["-ec", lines]).current_dir(sandbox.path("")).env("PROJECT", PROJECT).env("CARGO_TARGET_DIR", target);
    Finished::from(command.output().unwrap()).exits(0);
}

fn the_default_run_works(sandbox: &Sandbox) {
    let run =
        sandbox.shell("rm ../bin/*; sw/bin/launchprobe run --out run && sw/bin/launchprobe report run --format html");
    run.exits(0).prints("No failure in 30 trials").prints("Slowest libraries");
}

#[test]
#[ignore = "slow: builds the crate"]
fn installed_from_the_crate_the_default_run_works() {
    let sandbox = Sandbox::new();
    build(
        &sandbox,
        "cargo package --locked --no-verify --allow-dirty --manifest-path \"$PROJECT/Cargo.toml\"
         tar xf \"$CARGO_TARGET_DIR\"/package/launchprobe-*.crate
         launchprobe-*/env/install \"$PWD/sw\" --debug
         rm -r launchprobe-*",
    );
    for file in ["man/man1/launchprobe-run.1", "bash-completion/completions/launchprobe", "modulefiles/launchprobe"] {
        assert!(sandbox.path("sw/share").join(file).is_file(), "{file}");
    }
    sandbox.shell("sw/bin/launchprobe --version").prints("Open MPI, MPICH");
    the_default_run_works(&sandbox);
}

#[test]
#[ignore = "slow: builds the crate"]
fn on_a_cray_nothing_is_linked_through_the_compiler_wrapper() {
    let sandbox = Sandbox::new();
    // A stand-in for the wrapper with an accelerator module loaded.
    let transport = sandbox.compile("cc", "cuda_stand_in.c", "pe/libmpi_gtl_cuda.so", &["-shared", "-fPIC"]);
    sandbox.script("pe/cc", &format!("#!/bin/sh\nexec gcc \"$@\" -Wl,--no-as-needed {}\n", transport.display()));
    build(
        &sandbox,
        "CRAYPE_VERSION=2.7.30 PATH=$PWD/pe:$PATH cargo install --locked --debug --path \"$PROJECT\" --root sw \\
            --target-dir target
         cp target/debug/build/launchprobe-*/out/tracer.so target/debug/build/launchprobe-*/build-script-build sw",
    );
    let needs = |files: &str| sandbox.shell(&format!("readelf -d {files}")).exits(0).stdout.contains("libmpi_gtl");
    assert!(needs("sw/build-script-build") && !needs("sw/bin/* sw/tracer.so"));
}

#[test]
#[ignore = "slow: builds the last commit"]
fn installed_from_git_the_default_run_works() {
    let sandbox = Sandbox::new();
    build(
        &sandbox,
        "git clone --quiet \"$PROJECT\" clone; cargo install --locked --debug --git \"file://$PWD/clone\" --root sw; rm -rf clone",
    );
    the_default_run_works(&sandbox);
}

#[test]
#[ignore = "slow: builds without MPI"]
fn built_without_mpi_or_libclang_all_but_the_built_in_program_works() {
    let sandbox = Sandbox::new();
    build(
        &sandbox,
        "MPICC=/nowhere LIBCLANG_PATH=/nowhere \"$PROJECT/env/install\" \"$PWD/sw\" --debug --no-default-features",
    );
    assert_eq!(sandbox.tree("sw/bin"), ["launchprobe", "launchprobe-agent"].map(Path::new));
    works_without_mpi(&sandbox, "sw/bin/launchprobe");
}
