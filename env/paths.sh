# shellcheck shell=bash
# Fedora and its relatives keep their MPIs off PATH, behind modules.

if ! command -v "${MPICC:-mpicc}" >/dev/null && [[ -x /usr/lib64/openmpi/bin/mpicc ]]; then
    export PATH=/usr/lib64/openmpi/bin:$PATH
    export LD_LIBRARY_PATH=/usr/lib64/openmpi/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
fi

# A Cray's `cc` would link its MPI and GPU libraries into the macros that rustc loads. build.rs covers only this crate.
if [[ -n ${CRAYPE_VERSION:-} ]]; then
    export CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=${CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER:-gcc}
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=${CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER:-gcc}
fi
