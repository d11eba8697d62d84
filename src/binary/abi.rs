//! The binary interfaces of MPI. A program runs under any MPI library that has the one it was compiled for.

use std::fs::File;
use std::path::Path;

use object::elf::{DT_NEEDED, DT_SONAME};

use super::elf::{Elf, read_table};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Abi {
    OpenMpi,
    /// Also that of Intel MPI, MVAPICH and Cray MPICH.
    Mpich,
    /// The one that MPI 5 defines.
    Standard,
}

impl Abi {
    /// That which an MPI library offers, or a program needs. Names do not tell: MVAPICH has `libmpi.so.0`.
    pub fn of(path: &Path) -> Option<Self> {
        let elf = Elf::open(path).ok()??;
        let strings: Vec<u8> =
            read_table(&File::open(path).ok()?, elf.strings_at, elf.strings_len.try_into().ok()?).ok()?;
        let has_symbol = |name: &[u8]| memchr::memmem::find(&strings, name).is_some();
        let needs = |name: &str| elf.texts(DT_NEEDED).any(|text| text == name);
        if needs("libmpi_abi.so.1") || elf.texts(DT_SONAME).any(|text| text == "libmpi_abi.so.1") {
            Some(Self::Standard)
        } else if has_symbol(b"ompi_mpi_comm_world\0") {
            Some(Self::OpenMpi)
        } else {
            // The MPICH ABI's mpi.h makes MPI_DUP_FN this symbol, so every library of that family exports it.
            (has_symbol(b"MPIR_Dup_fn\0") || needs("libmpi.so.12") || needs("libmpich.so.12")).then_some(Self::Mpich)
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::OpenMpi => "Open MPI",
            Self::Mpich => "MPICH",
            Self::Standard => "MPI 5 standard",
        }
    }
}
