//! Compiles the tracer, `probes/trace/audit`, into a shared object for the binaries to embed, notes the commit,
//! and keeps a Cray's compiler wrapper out of the link.
//!
//! It cannot be a package of its own: `cargo package` drops directories that hold a `Cargo.toml`.
//! Under `cargo clippy` the wrapper is clippy's, so the tracer is linted with the rest.

use std::error::Error;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const FLAGS: &str = "--edition=2024 --crate-type=cdylib --crate-name=launchprobe_trace \
    -Copt-level=2 -Clto=fat -Ccodegen-units=1 -Cpanic=abort -Cforce-unwind-tables=yes -Cstrip=symbols \
    -Clink-arg=-nostdlib -Clink-arg=-Wl,-z,defs,-Bsymbolic,--as-needed";

fn main() -> Result<(), Box<dyn Error>> {
    for path in ["build.rs", "probes/trace/audit", "probes/trace/wire.rs"] {
        println!("cargo::rerun-if-changed={path}");
    }
    for name in ["RUSTC_WORKSPACE_WRAPPER", "CLIPPY_ARGS", "CRAYPE_VERSION"] {
        println!("cargo::rerun-if-env-changed={name}");
    }
    println!("cargo::rustc-env=COMMIT={}", commit().as_deref().unwrap_or("unknown"));
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    let mut search_path = env::var("PATH")?;
    // There `cc` links MPI and the GPU libraries into everything. A build script cannot name the linker, but it can
    // set rustc's PATH.
    if env::var_os("CRAYPE_VERSION").is_some() {
        fs::write(out_dir.join("cc"), "#!/bin/sh\nexec gcc \"$@\"\n")?;
        fs::set_permissions(out_dir.join("cc"), fs::Permissions::from_mode(0o755))?;
        search_path = format!("{}:{search_path}", out_dir.display());
        println!("cargo::rustc-env=PATH={search_path}");
    }
    let output = out_dir.join("tracer.so");
    if !matches!(env::var("CARGO_CFG_TARGET_ARCH")?.as_str(), "x86_64" | "aarch64") {
        // Programs are then measured from outside only.
        return Ok(fs::write(output, [])?);
    }

    let mut compiler =
        ["RUSTC_WORKSPACE_WRAPPER", "RUSTC"].into_iter().filter_map(env::var_os).filter(|v| !v.is_empty());
    let mut command = Command::new(compiler.next().ok_or("RUSTC is not set")?);
    command
        .env("PATH", search_path)
        .args(compiler)
        .args(FLAGS.split_whitespace())
        .arg("--target")
        .arg(env::var("TARGET")?);
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        command.arg(format!("-Clinker={linker}"));
    }
    let status = command.arg("probes/trace/audit/lib.rs").arg("-o").arg(output).status()?;
    if !status.success() {
        return Err(format!("cannot compile the tracer: {command:?} ended with {status}").into());
    }
    Ok(())
}

/// From the note that `cargo package` leaves in a crate, or from this directory's own repository.
fn commit() -> Option<String> {
    if let Ok(note) = fs::read_to_string(".cargo_vcs_info.json") {
        return Some(note.split('"').find(|word| word.len() == 40)?.get(..12)?.to_owned());
    }
    let git = |args: &[&str]| {
        let output = Command::new("git").args(["--git-dir", ".git", "rev-parse"]).args(args).output().ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    };
    if let Some(log) = git(&["--git-path", "logs/HEAD"]).filter(|log| Path::new(log).exists()) {
        println!("cargo::rerun-if-changed={log}");
    }
    git(&["--short=12", "HEAD"])
}
