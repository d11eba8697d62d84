//! The tracer: an `LD_AUDIT` library with no runtime and no dependencies. See rtld-audit(7).
//!
//! The tracer exports no symbol to the program and hooks no calls between libraries, so costs nothing once the program
//! has started. Any failure in the tracer leaves the program running untraced.

#![no_std]
#![deny(unsafe_op_in_unsafe_fn)]
#![warn(clippy::undocumented_unsafe_blocks)]

mod constructors;
mod frameworks;
mod log;
mod mpi;
mod object;
mod process;
mod python;
mod python_api;
mod runtime;
mod sys;
#[path = "../wire.rs"]
mod wire;

use core::ffi::{CStr, c_char};

use object::Object;
use wire::kind;

const LA_ACT_ADD: u32 = 1;
/// The interface version of glibc 2.35, which mended auditing on AArch64.
const LAV_CURRENT: u32 = 2;

/// Agrees on a version of the interface. Zero makes the loader drop the tracer, silently.
#[unsafe(no_mangle)]
extern "C" fn la_version(version: u32) -> u32 {
    let corrupts_registers = cfg!(target_arch = "aarch64") && version < LAV_CURRENT;
    if corrupts_registers || process::tracer_path().and_then(log::open).is_none() {
        return 0;
    }
    log::announce(kind::START, version.into(), process::executed_name());
    if let Some(path) = process::variable(b"LD_LIBRARY_PATH=") {
        log::append(kind::LIBRARY_PATH, 0, path);
    }
    version.min(LAV_CURRENT)
}

#[unsafe(no_mangle)]
extern "C" fn la_objsearch(name: *const c_char, _cookie: *mut usize, flag: u32) -> *const c_char {
    // SAFETY: the loader passes a C string.
    log::append(kind::SEARCH, flag.into(), unsafe { CStr::from_ptr(name) }.to_bytes());
    name
}

#[unsafe(no_mangle)]
extern "C" fn la_activity(_cookie: *mut usize, flag: u32) {
    if flag == LA_ACT_ADD {
        log::append(kind::BATCH, 0, b"");
    }
}

/// The object is mapped, and not yet relocated.
#[unsafe(no_mangle)]
extern "C" fn la_objopen(object: Object, _namespace: isize, _cookie: *mut usize) -> u32 {
    let name = object.name();
    let is_program = name.is_empty();
    // The vDSO is no file.
    if !is_program && !name.contains(&b'/') && name.starts_with(b"linux-") {
        if let Some(clock) = object.function(sys::VDSO_CLOCK_SYMBOL) {
            // SAFETY: this object is the vDSO.
            unsafe { sys::use_clock(clock.address()) };
        }
        return 0;
    }
    if name.starts_with(b"/") {
        log::append(kind::OPEN, object.id(), name);
    } else {
        log_with_full_path(object);
    }
    if let Some(bytes) = object.static_tls() {
        log::append(kind::STATIC_TLS, bytes as u64, b"");
    }
    // The program and the loader are running already, and the loader may have made itself read-only.
    if !is_program && !object.is_loader() {
        constructors::time(object);
        mpi::hook(object);
    }
    0
}

/// Not inlined, so that only these rare objects put the buffer on what may be a small stack.
#[inline(never)]
fn log_with_full_path(object: Object) {
    let mut buffer = [0; 2048];
    log::append(kind::OPEN, object.id(), process::full_path(object.name(), &mut buffer).unwrap_or(object.name()));
}

/// A cookie starts as the object's link map, and the tracer never changes a cookie.
#[unsafe(no_mangle)]
extern "C" fn la_objclose(cookie: &Object) -> u32 {
    mpi::forget(*cookie);
    0
}

/// Every constructor has run, and `main` is next.
#[unsafe(no_mangle)]
extern "C" fn la_preinit(program: &Object) {
    let is_application = python::hook(*program) || mpi::is_hooked();
    if is_application {
        process::make_tracer_path_inheritable(log::agent());
    }
    log::announce(kind::MAIN, is_application.into(), b"");
}
