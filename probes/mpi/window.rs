//! A safe one-sided window, which rsmpi lacks.
//!
//! An epoch opens and closes within one method, so MPI never keeps a buffer beyond its borrow, and
//! the window's own memory is only ever copied. MPI's errors are fatal, as they are by default.

use std::ffi::{c_int, c_void};
use std::ptr;

use rsmpi::topology::SimpleCommunicator;
use rsmpi::traits::{AsRaw, Communicator, CommunicatorCollectives, Group};
use rsmpi::{Rank, ffi};

use crate::buffer::{Buffer, WORD};

/// Who provides a window's memory.
#[derive(Clone, Copy)]
pub enum Memory {
    /// The program, with `MPI_Win_create`.
    Create,
    /// MPI, with `MPI_Win_allocate`.
    Allocate,
}

impl Memory {
    /// Each kind, with its name under `only` and the MPI call that makes the window.
    pub const ALL: [(Self, &str, &str); 2] =
        [(Self::Create, "create", "Win_create"), (Self::Allocate, "allocate", "Win_allocate")];
}

/// How an epoch is synchronised.
#[derive(Clone, Copy, PartialEq)]
pub enum Epoch {
    /// Post, start, complete and wait.
    Pscw,
    Fence,
    Lock,
}

/// What a rank does to the start of its target's window.
pub enum Access<'a> {
    Put(&'a [u8]),
    Get(&'a mut [u8]),
    /// Adds word by word.
    Accumulate(&'a [u64]),
    /// Makes each swap, in order, on an integer of 4 bytes, or of 8 if `wide`.
    CompareAndSwap {
        swaps: &'a mut [Swap],
        wide: bool,
    },
}

/// Integers as they lie in memory. A narrow swap uses the first 4 bytes of each.
#[repr(align(8))]
pub struct Swap {
    pub compare: [u8; WORD],
    pub new: [u8; WORD],
    /// What the window held before.
    pub old: [u8; WORD],
}

/// The same number of bytes on every rank of a communicator. Making and dropping a window are collective.
pub struct Window<'a> {
    communicator: &'a SimpleCommunicator,
    handle: ffi::MPI_Win,
    base: *mut u8,
    len: usize,
    /// The program's own memory, for `Memory::Create`. Freed after the window.
    _memory: Option<Buffer>,
}

impl<'a> Window<'a> {
    pub fn new(communicator: &'a SimpleCommunicator, memory: Memory, len: usize) -> Self {
        let mut own = matches!(memory, Memory::Create).then(|| Buffer::zeroed(len));
        let mut base: *mut c_void = own.as_mut().map_or(ptr::null_mut(), |buffer| buffer.as_mut_ptr().cast());
        let (size, raw) = (len as ffi::MPI_Aint, communicator.as_raw());
        // SAFETY: the out-parameters are valid, and the program's memory lives as long as the window.
        let handle = unsafe {
            let (mut handle, info) = (ffi::RSMPI_WIN_NULL, ffi::RSMPI_INFO_NULL);
            match memory {
                Memory::Create => ffi::MPI_Win_create(base, size, 1, info, raw, &raw mut handle),
                Memory::Allocate => ffi::MPI_Win_allocate(size, 1, info, raw, (&raw mut base).cast(), &raw mut handle),
            };
            handle
        };
        Self { communicator, handle, base: base.cast(), len, _memory: own }
    }

    /// One collective epoch, in which this rank accesses `target` and is accessed by `origin`. `content` is copied to
    /// the start of this rank's window before the epoch, and back afterwards.
    pub fn exchange(&mut self, epoch: Epoch, target: Rank, origin: Rank, access: Access, content: &mut [u8]) {
        assert!(content.len() <= self.len, "the content must fit the window");
        let (window, base, len, content) = (self.handle, self.base, content.len(), content.as_mut_ptr());
        // SAFETY: both hold `len` bytes, and this runs only outside any epoch that exposes the window.
        let store = || unsafe { ptr::copy_nonoverlapping(content, base, len) };
        // SAFETY: as for `store`.
        let load = || unsafe { ptr::copy_nonoverlapping(base, content, len) };
        // SAFETY: the handles are live, and each arm closes its epoch while `access` is still borrowed.
        unsafe {
            match epoch {
                Epoch::Pscw => {
                    let all = self.communicator.group();
                    let (origins, targets) = (all.include(&[origin]), all.include(&[target]));
                    store();
                    ffi::MPI_Win_post(origins.as_raw(), 0, window);
                    ffi::MPI_Win_start(targets.as_raw(), 0, window);
                    self.start(access, target);
                    ffi::MPI_Win_complete(window);
                    ffi::MPI_Win_wait(window);
                    load();
                }
                Epoch::Fence => {
                    store();
                    ffi::MPI_Win_fence(0, window);
                    self.start(access, target);
                    ffi::MPI_Win_fence(ffi::MPI_MODE_NOSUCCEED as c_int, window);
                    load();
                }
                Epoch::Lock => {
                    self.locked(self.communicator.rank(), store);
                    self.communicator.barrier();
                    self.locked(target, || self.start(access, target));
                    self.communicator.barrier();
                    self.locked(self.communicator.rank(), load);
                }
            }
        }
    }

    fn locked(&self, rank: Rank, work: impl FnOnce()) {
        // SAFETY: the window is live.
        unsafe { ffi::MPI_Win_lock(ffi::MPI_LOCK_EXCLUSIVE as c_int, rank, 0, self.handle) };
        work();
        // SAFETY: as above, and the lock is held.
        unsafe { ffi::MPI_Win_unlock(rank, self.handle) };
    }

    /// # Safety
    ///
    /// An epoch must be open on `target`, and be closed before the borrow in `access` ends.
    unsafe fn start(&self, access: Access, target: Rank) {
        let count = |items: usize, width: usize| {
            assert!(items * width <= self.len, "an access must fit the window");
            c_int::try_from(items).expect("sizes are limited to what an int holds")
        };
        // SAFETY: each count is that of its buffer and fits the window; the caller keeps the buffers alive.
        unsafe {
            let (window, byte, word) = (self.handle, ffi::RSMPI_UINT8_T, ffi::RSMPI_UINT64_T);
            match access {
                Access::Put(bytes) => {
                    let count = count(bytes.len(), 1);
                    ffi::MPI_Put(bytes.as_ptr().cast(), count, byte, target, 0, count, byte, window);
                }
                Access::Get(bytes) => {
                    let count = count(bytes.len(), 1);
                    ffi::MPI_Get(bytes.as_mut_ptr().cast(), count, byte, target, 0, count, byte, window);
                }
                Access::Accumulate(words) => {
                    let (count, sum) = (count(words.len(), WORD), ffi::RSMPI_SUM);
                    ffi::MPI_Accumulate(words.as_ptr().cast(), count, word, target, 0, count, word, sum, window);
                }
                Access::CompareAndSwap { swaps, wide } => {
                    count(1, WORD);
                    let integer = if wide { word } else { ffi::RSMPI_UINT32_T };
                    for swap in swaps {
                        let (new, compare, old) = (&raw const swap.new, &raw const swap.compare, &raw mut swap.old);
                        ffi::MPI_Compare_and_swap(new.cast(), compare.cast(), old.cast(), integer, target, 0, window);
                    }
                }
            }
        }
    }
}

impl Drop for Window<'_> {
    fn drop(&mut self) {
        // SAFETY: the window is live, and no epoch is open.
        unsafe { ffi::MPI_Win_free(&raw mut self.handle) };
    }
}
