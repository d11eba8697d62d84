//! The part of CPython's C interface that the tracer uses, found in the program at run time.

use core::ffi::{CStr, c_char};
use core::mem::transmute;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use crate::object::Object;

const METH_VARARGS: i32 = 1;
const METH_KEYWORDS: i32 = 2;

pub type Py = *mut u8;

/// A wrapper. It is given the original, the arguments and the keywords.
#[repr(C)]
pub struct Method {
    pub name: *const c_char,
    function: unsafe extern "C" fn(Py, Py, Py) -> Py,
    flags: i32,
    doc: usize,
}

impl Method {
    pub const fn new(name: &'static CStr, function: unsafe extern "C" fn(Py, Py, Py) -> Py) -> Self {
        Self { name: name.as_ptr(), function, flags: METH_VARARGS | METH_KEYWORDS, doc: 0 }
    }
}

// SAFETY: a `Method` is never written, and points only at constants.
unsafe impl Sync for Method {}

/// Declares functions of the interpreter, for `resolve` to find.
macro_rules! interpreter {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        #[derive(Clone, Copy)]
        #[allow(non_camel_case_types)]
        enum Api { $($name),* }
        const NAMES: &[&str] = &[$(concat!(stringify!($name), "\0")),*];
        $(
            #[allow(non_snake_case)]
            pub unsafe fn $name($($argument: $type),*) -> $result {
                let address = ADDRESSES[Api::$name as usize].load(Relaxed);
                // SAFETY: `resolve` found the function, and this is its signature in every Python since 3.3.
                unsafe { transmute::<usize, unsafe extern "C" fn($($type),*) -> $result>(address)($($argument),*) }
            }
        )*
    };
}

interpreter! {
    PyImport_AddModule(name: *const c_char) -> Py;
    PyObject_GetAttrString(object: Py, name: *const c_char) -> Py;
    PyObject_SetAttrString(object: Py, name: *const c_char, value: Py) -> i32;
    PyCFunction_NewEx(method: *const Method, this: Py, module: Py) -> Py;
    PyObject_Call(function: Py, arguments: Py, keywords: Py) -> Py;
    PyTuple_GetItem(tuple: Py, index: isize) -> Py;
    PyUnicode_AsUTF8AndSize(text: Py, size: *mut usize) -> *const u8;
    PyInstanceMethod_New(function: Py) -> Py;
    PyErr_Clear() -> ();
    Py_DecRef(object: Py) -> ();
}

static ADDRESSES: [AtomicUsize; NAMES.len()] = [const { AtomicUsize::new(0) }; NAMES.len()];

pub fn resolve(object: Object) -> Option<()> {
    for (name, address) in NAMES.iter().zip(&ADDRESSES) {
        address.store(object.function(CStr::from_bytes_with_nul(name.as_bytes()).ok()?)?.address(), Relaxed);
    }
    Some(())
}

pub fn some(object: Py) -> Option<Py> {
    (!object.is_null()).then_some(object)
}

/// Replaces `owner`'s function of the method's name, if it has one. Gives the original and its replacement, which
/// both live from then on.
///
/// # Safety
/// The interpreter's lock is held, and no exception is set.
pub unsafe fn wrap(owner: Py, method: &'static Method, is_of_class: bool) -> Option<(Py, Py)> {
    // SAFETY: the caller's.
    unsafe {
        let replace = || {
            let original = some(PyObject_GetAttrString(some(owner)?, method.name))?;
            let mut wrapper = some(PyCFunction_NewEx(method, original, core::ptr::null_mut()))?;
            if is_of_class {
                wrapper = some(PyInstanceMethod_New(wrapper))?;
            }
            (PyObject_SetAttrString(owner, method.name, wrapper) == 0).then_some((original, wrapper))
        };
        let replaced = replace();
        PyErr_Clear();
        replaced
    }
}
