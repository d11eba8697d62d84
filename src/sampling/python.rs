//! A CPython's own stack, read from its memory while it runs.

use py_spy::config::LockingStrategy;
use py_spy::{Config, PythonSpy, StackTrace};

use crate::model::snapshot::Frame;

/// The function of `importlib` whose argument `name` is the module that is being imported.
const IMPORTER: &str = "_find_and_load";

/// Whether a mapped file's path, or a line that ends with one, is a Python.
pub(super) fn is_interpreter(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or_default();
    name.starts_with("libpython3") || name.starts_with("python3")
}

/// The frames of the thread with this id and stack pointer, innermost first, and the import that is in progress.
pub(super) fn stack(pid: i32, tid: i32, sp: u64) -> Option<(Vec<Frame>, Option<String>)> {
    let config = Config { blocking: LockingStrategy::NonBlocking, collect_thread_names: false, ..Config::default() };
    let mut spy = PythonSpy::new(pid, &config).ok()?;
    // A stack that changes while it is read gives an error.
    let read = |spy: &mut PythonSpy| of_thread((0..3).find_map(|_| spy.get_stack_traces().ok())?, pid, tid, sp);
    let trace = read(&mut spy)?;
    let importing = trace.frames.iter().any(|frame| frame.name == IMPORTER).then(|| {
        spy.config.dump_locals = 1;
        let importer = read(&mut spy)?.frames.into_iter().find(|frame| frame.name == IMPORTER)?;
        Some(importer.locals?.into_iter().find(|local| local.name == "name")?.repr?.trim_matches('"').to_owned())
    });
    let own = trace.frames.into_iter().filter(|frame| !frame.filename.starts_with("<frozen "));
    let frame = |frame: py_spy::Frame| Frame {
        function: frame.name,
        file: Some(frame.filename),
        line: frame.line.try_into().ok(),
        object: None,
    };
    Some((own.map(frame).collect(), importing.flatten()))
}

/// Before 3.11 Python knows a thread only by its `pthread_t`, which lies just above the thread's stack.
fn of_thread(mut traces: Vec<StackTrace>, pid: i32, tid: i32, sp: u64) -> Option<StackTrace> {
    match traces.iter().position(|trace| trace.os_thread_id == u64::try_from(tid).ok()) {
        Some(at) => Some(traces.swap_remove(at)),
        None if tid == pid => traces.pop(),
        None => traces.into_iter().filter(|trace| trace.thread_id > sp).min_by_key(|trace| trace.thread_id),
    }
}
