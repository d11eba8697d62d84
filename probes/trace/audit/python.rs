//! Times CPython's imports, and counts their look-ups, by wrapping two functions of importlib in C.
//!
//! `-X importtime` would write to the program's stderr, and a `sitecustomize` would change the program's path and
//! tracebacks; `python -I` ignores both. `_find_and_load` is wrapped as the interpreter creates the `posix` module,
//! which every Python 3 does just after setting importlib up.

use core::ffi::{CStr, c_char};
use core::mem::transmute;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use crate::object::Object;
use crate::python_api::*;
use crate::wire::{kind, span};
use crate::{frameworks, log, mpi, sys};

/// A quicker import found the module already loaded, and a loop of such imports would fill the log.
const SHORTEST_NS: u64 = 20_000;
/// A loop of `import_module` must not fill the log.
const MOST_OUTERMOST: usize = 5000;

#[repr(C)]
struct BuiltIn {
    name: *const c_char,
    create: usize,
}

static FIND_AND_LOAD: Method = Method::new(c"_find_and_load", find_and_load);
static PATH_STAT: Method = Method::new(c"_path_stat", path_stat);
static IMPORTING: AtomicUsize = AtomicUsize::new(0);
static OUTERMOST: AtomicUsize = AtomicUsize::new(0);
static COUNTS_LOOKUPS: AtomicBool = AtomicBool::new(false);
static CREATE_POSIX: AtomicUsize = AtomicUsize::new(0);

/// Hooks the interpreter in the program or in one of its libraries. Returns whether an interpreter was found.
pub fn hook(program: Object) -> bool {
    program.and_later().any(|object| hook_in(object).is_some())
}

/// Hooks the interpreter if it is in this object, which must have been relocated.
pub fn hook_in(object: Object) -> Option<()> {
    let table = object.variable(c"PyImport_Inittab")?;
    if CREATE_POSIX.load(Relaxed) != 0 {
        return Some(());
    }
    resolve(object)?;
    // SAFETY: the variable points to a writable array, which an entry with no name ends.
    unsafe {
        let mut entry = (table as *const *mut BuiltIn).read();
        while CStr::from_ptr(entry.as_ref()?.name.as_ref()?) != c"posix" {
            entry = entry.add(1);
        }
        CREATE_POSIX.store((*entry).create, Relaxed);
        (*entry).create = create_posix as *const () as usize;
    }
    Some(())
}

unsafe extern "C" fn create_posix() -> Py {
    // SAFETY: the interpreter calls this with its lock held and no exception set, and none is left set.
    unsafe {
        wrap(PyImport_AddModule(c"_frozen_importlib".as_ptr()), &FIND_AND_LOAD, false);
        transmute::<usize, unsafe extern "C" fn() -> Py>(CREATE_POSIX.load(Relaxed))()
    }
}

/// The first argument, if it is text. It lives as long as the tuple.
///
/// # Safety
/// The interpreter's lock is held, and no exception is set.
unsafe fn first_text<'a>(arguments: Py) -> Option<&'a [u8]> {
    // SAFETY: the caller's.
    unsafe {
        let (first, mut size) = (PyTuple_GetItem(arguments, 0), 0);
        let text = if first.is_null() { core::ptr::null() } else { PyUnicode_AsUTF8AndSize(first, &mut size) };
        if text.is_null() {
            PyErr_Clear();
            return None;
        }
        Some(core::slice::from_raw_parts(text, size))
    }
}

unsafe extern "C" fn path_stat(original: Py, arguments: Py, keywords: Py) -> Py {
    log::count_python_lookup();
    // SAFETY: the interpreter's own call, passed on.
    let (path, status) = unsafe { (first_text(arguments), PyObject_Call(original, arguments, keywords)) };
    let is_module = |path: &&[u8]| path.starts_with(b"/") && (path.ends_with(b".py") || path.ends_with(b".pyc"));
    if let Some(path) = path.filter(is_module).filter(|_| !status.is_null()) {
        log::append(kind::SOURCE, 0, path);
    }
    status
}

unsafe extern "C" fn find_and_load(original: Py, arguments: Py, keywords: Py) -> Py {
    // SAFETY: the interpreter's own call, passed on.
    unsafe {
        let name = first_text(arguments);
        // Every Python imports `encodings` early, and only once the importer for files is ready.
        if name == Some(b"encodings") && !COUNTS_LOOKUPS.swap(true, Relaxed) {
            wrap(PyImport_AddModule(c"_frozen_importlib_external".as_ptr()), &PATH_STAT, false);
        }
        let began = sys::now();
        let is_span = IMPORTING.fetch_add(1, Relaxed) == 0 && OUTERMOST.fetch_add(1, Relaxed) < MOST_OUTERMOST;
        if is_span {
            log::append(kind::ENTER, span::IMPORT, b"");
        }
        if name == Some(b"torch") {
            log::append(kind::PYTORCH, 0, b"");
        }
        let module = PyObject_Call(original, arguments, keywords);
        let is_outermost = IMPORTING.fetch_sub(1, Relaxed) == 1;
        if is_span {
            log::append(kind::LEAVE, span::IMPORT, b"");
        }
        if let Some((name, module)) = name.zip(some(module)) {
            frameworks::hook(name, module);
        }
        if let Some(name) = name.filter(|_| sys::now() - began >= SHORTEST_NS) {
            log::append(kind::IMPORTED, began, name);
            // Most scripts import mpi4py first, so their start-up goes on after MPI_Init.
            if is_outermost && mpi::is_initialised() {
                log::usage();
            }
        }
        module
    }
}
