//! Times the start-up of PyTorch, and of the compilers that Python programs call.
//!
//! No public function of `torch.distributed` is replaced, since `torch.compile` knows those by their identity. The
//! wrappers are C functions, which add no frame to a traceback. A library that lacks a name has that phase unknown.

use core::ffi::CStr;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

use crate::log;
use crate::python_api::*;
use crate::wire::{kind, span};

const C10D: &[u8] = b"torch.distributed.distributed_c10d";
/// A program that compiles in a loop must not fill the log.
const MOST_SPANS: usize = 20_000;

/// The function to wrap as each of these modules has been imported.
static ON_IMPORT: [(&[u8], Method); 9] = [
    (C10D, Method::new(c"rendezvous", begin_rendezvous)),
    (C10D, Method::new(c"_new_process_group_helper", begin_rendezvous)),
    (C10D, Method::new(c"_update_default_pg", end_rendezvous)),
    (b"torch._C", Method::new(c"_cuda_init", timed::<{ span::GPU }>)),
    (b"torch._dynamo.convert_frame", Method::new(c"_compile", timed::<{ span::COMPILE }>)),
    (b"torch.utils.cpp_extension", Method::new(c"_jit_compile", timed::<{ span::COMPILE }>)),
    (b"triton.compiler.compiler", Method::new(c"compile", timed::<{ span::COMPILE }>)),
    (b"numba.core.compiler", Method::new(c"compile_extra", timed::<{ span::COMPILE }>)),
    (b"cupy.cuda.compiler", Method::new(c"_compile_module_with_cache", timed::<{ span::COMPILE }>)),
];

const fn collective(name: &'static CStr) -> Method {
    Method::new(name, first_collective)
}

/// Of `ProcessGroup`. Those with `base` are older releases' names for those with `single`.
static COLLECTIVES: [Method; 15] = [
    collective(c"allreduce"),
    collective(c"allreduce_coalesced"),
    collective(c"broadcast"),
    collective(c"barrier"),
    collective(c"reduce"),
    collective(c"gather"),
    collective(c"scatter"),
    collective(c"allgather"),
    collective(c"all_gather_single"),
    collective(c"_allgather_base"),
    collective(c"reduce_scatter"),
    collective(c"reduce_scatter_single"),
    collective(c"_reduce_scatter_base"),
    collective(c"alltoall"),
    collective(c"all_to_all_single"),
];
/// The first collective of `DistributedDataParallel`.
static OF_DDP: Method = collective(c"_verify_params_across_processes");
static OF_WORK: [Method; 2] = [Method::new(c"wait", end_collective), Method::new(c"get_future", end_collective)];

/// One bit for each entry of [`ON_IMPORT`].
static HOOKED: AtomicU64 = AtomicU64::new(0);
static SPANS: AtomicUsize = AtomicUsize::new(0);
static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
static HAS_MET: AtomicBool = AtomicBool::new(false);
static HAS_COMMUNICATED: AtomicBool = AtomicBool::new(false);

/// The wrappers that are needed for one call only: each one's owner, name, original and replacement.
static TEMPORARY: [[AtomicPtr<u8>; 4]; COLLECTIVES.len() + 1] =
    [const { [const { AtomicPtr::new(null_mut()) }; 4] }; COLLECTIVES.len() + 1];

/// Wraps what is wanted of a module that has just been imported.
///
/// # Safety
/// The interpreter's lock is held, and no exception is set.
pub unsafe fn hook(name: &[u8], module: Py) {
    for (bit, (wanted, method)) in ON_IMPORT.iter().enumerate() {
        if *wanted == name && HOOKED.load(Relaxed) & 1 << bit == 0 {
            // SAFETY: the caller's.
            let is_hooked = unsafe {
                if name == C10D { wrap_once(module, method, false) } else { wrap(module, method, false).is_some() }
            };
            HOOKED.fetch_or(u64::from(is_hooked) << bit, Relaxed);
        }
    }
}

/// As [`wrap`], until [`unwrap_all`].
unsafe fn wrap_once(owner: Py, method: &'static Method, is_of_class: bool) -> bool {
    let Some(slot) = TEMPORARY.iter().find(|[owner, ..]| owner.load(Relaxed).is_null()) else { return false };
    // SAFETY: the caller's.
    let Some((original, wrapper)) = (unsafe { wrap(owner, method, is_of_class) }) else { return false };
    slot.iter().zip([owner, method.name as Py, original, wrapper]).for_each(|(word, it)| word.store(it, Relaxed));
    true
}

unsafe fn unwrap_all() {
    for slot in &TEMPORARY {
        let [owner, name, original, wrapper] = slot.each_ref().map(|word| word.swap(null_mut(), Relaxed));
        // SAFETY: the caller's. Owners are modules and classes, which live as long as the interpreter.
        unsafe {
            // What the program has put there since stays.
            if let Some(now) = some(owner).and_then(|owner| some(PyObject_GetAttrString(owner, name.cast()))) {
                if now == wrapper {
                    PyObject_SetAttrString(owner, name.cast(), original);
                }
                Py_DecRef(now);
            }
            PyErr_Clear();
        }
    }
}

unsafe extern "C" fn timed<const SPAN: u64>(original: Py, arguments: Py, keywords: Py) -> Py {
    let is_logged = SPANS.fetch_add(1, Relaxed) < MOST_SPANS;
    if is_logged {
        log::append(kind::ENTER, SPAN, b"");
    }
    // SAFETY: the interpreter's own call, passed on.
    let result = unsafe { PyObject_Call(original, arguments, keywords) };
    if is_logged {
        log::append(kind::LEAVE, SPAN, b"");
    }
    result
}

unsafe extern "C" fn begin_rendezvous(original: Py, arguments: Py, keywords: Py) -> Py {
    if !HAS_BEGUN.swap(true, Relaxed) {
        log::append(kind::ENTER, span::RENDEZVOUS, b"");
    }
    // SAFETY: the interpreter's own call, passed on.
    unsafe { PyObject_Call(original, arguments, keywords) }
}

unsafe extern "C" fn end_rendezvous(original: Py, arguments: Py, keywords: Py) -> Py {
    // SAFETY: the interpreter calls this with its lock held and no exception set.
    unsafe {
        if HAS_BEGUN.load(Relaxed) && !HAS_MET.swap(true, Relaxed) {
            log::append(kind::LEAVE, span::RENDEZVOUS, b"");
            unwrap_all();
            let package = PyImport_AddModule(c"torch.distributed".as_ptr());
            wrap_once(package, &OF_DDP, false);
            let group = some(package).map_or(null_mut(), |it| PyObject_GetAttrString(it, c"ProcessGroup".as_ptr()));
            COLLECTIVES.iter().for_each(|method| _ = wrap_once(group, method, true));
        }
        PyObject_Call(original, arguments, keywords)
    }
}

/// NCCL sets itself up within the call. Gloo returns at once, with work to wait for.
unsafe extern "C" fn first_collective(original: Py, arguments: Py, keywords: Py) -> Py {
    // SAFETY: the interpreter calls this with its lock held and no exception set. A result means that none is set.
    unsafe {
        if HAS_COMMUNICATED.swap(true, Relaxed) {
            return PyObject_Call(original, arguments, keywords);
        }
        unwrap_all();
        log::append(kind::ENTER, span::FIRST_COLLECTIVE, b"");
        let result = PyObject_Call(original, arguments, keywords);
        if !result.is_null() {
            let class = PyObject_GetAttrString(result, c"__class__".as_ptr());
            if OF_WORK.iter().filter(|method| wrap_once(class, method, true)).count() == 0 {
                log::append(kind::LEAVE, span::FIRST_COLLECTIVE, b"");
            }
        }
        result
    }
}

unsafe extern "C" fn end_collective(original: Py, arguments: Py, keywords: Py) -> Py {
    // SAFETY: the interpreter calls this with its lock held and no exception set.
    let result = unsafe {
        unwrap_all();
        PyObject_Call(original, arguments, keywords)
    };
    if !result.is_null() {
        log::append(kind::LEAVE, span::FIRST_COLLECTIVE, b"");
    }
    result
}
