//! Asks NVIDIA's driver what a rank would get. That is done in a child, since a broken driver can hang or crash.

use std::ffi::{CStr, c_char};
use std::io::{self, PipeReader, Read, Write};
use std::time::{Duration, Instant};

use libloading::Library;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};

use crate::host::deadline;
use crate::model::doctor_facts::Cuda;

const NO_DEVICE: i32 = 100;

/// A child that is asking.
pub(super) struct Asking {
    child: Pid,
    answer: PipeReader,
    began: Instant,
}

impl Asking {
    /// Call it before any thread is started.
    pub fn start() -> io::Result<Self> {
        let (answer, mut writer) = io::pipe()?;
        // SAFETY: the process has one thread, so its child may do anything.
        match unsafe { fork() }? {
            ForkResult::Parent { child } => Ok(Self { child, answer, began: Instant::now() }),
            ForkResult::Child => {
                let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL);
                // A child that hangs in the kernel must hold none of the launcher's pipes.
                if let Ok(null) = std::fs::File::options().read(true).write(true).open("/dev/null") {
                    let _ = (
                        nix::unistd::dup2_stdin(&null),
                        nix::unistd::dup2_stdout(&null),
                        nix::unistd::dup2_stderr(&null),
                    );
                }
                let _ = writer.write_all(&serde_json::to_vec(&ask()).unwrap_or_default());
                // SAFETY: the driver's destructors are not wanted, and nothing else needs to run.
                unsafe { libc::_exit(0) }
            }
        }
    }

    pub fn finish(mut self, limit: Duration) -> Cuda {
        let read = move || {
            let mut json = Vec::new();
            self.answer.read_to_end(&mut json).map(|_| json).unwrap_or_default()
        };
        let Some(json) = deadline::within(limit.saturating_sub(self.began.elapsed()).max(limit / 10), read) else {
            let _ = kill(self.child, Signal::SIGKILL);
            return Cuda::Hung(limit.as_secs());
        };
        serde_json::from_slice(&json).unwrap_or_else(|_| match waitpid(self.child, None) {
            Ok(WaitStatus::Signaled(_, signal, _)) => Cuda::Failed(format!("a crash, with {signal}")),
            _ => Cuda::Failed("an exit without an answer".into()),
        })
    }
}

fn ask() -> Cuda {
    // SAFETY: whatever the driver's constructors do, they do to this child alone.
    let Ok(driver) = (unsafe { Library::new("libcuda.so.1") }) else { return Cuda::Absent };
    // SAFETY: the signatures are those of cuda.h, and each pointer is to what its function writes.
    let asked = || unsafe {
        let failed = |code: i32| {
            let mut name: *const c_char = std::ptr::null();
            let named = driver.get::<unsafe extern "C" fn(i32, *mut *const c_char) -> i32>(b"cuGetErrorName");
            let is_named = named.is_ok_and(|name_of| name_of(code, &mut name) == 0) && !name.is_null();
            Cuda::Failed(if is_named { CStr::from_ptr(name).to_string_lossy().into() } else { format!("error {code}") })
        };
        let (mut version, mut count, began) = (0, 0, Instant::now());
        let status = driver.get::<unsafe extern "C" fn(u32) -> i32>(b"cuInit")?(0);
        let seconds = began.elapsed().as_secs();
        if ![0, NO_DEVICE].contains(&status) {
            return Ok(failed(status));
        }
        driver.get::<unsafe extern "C" fn(*mut u32) -> i32>(b"cuDriverGetVersion")?(&mut version);
        driver.get::<unsafe extern "C" fn(*mut i32) -> i32>(b"cuDeviceGetCount")?(&mut count);
        let device_at = driver.get::<unsafe extern "C" fn(*mut i32, i32) -> i32>(b"cuDeviceGet")?;
        // Only the second version tells the parts of a divided GPU apart.
        type Uuid = unsafe extern "C" fn(*mut [u8; 16], i32) -> i32;
        let uuid_of = driver.get::<Uuid>(b"cuDeviceGetUuid_v2").or_else(|_| driver.get::<Uuid>(b"cuDeviceGetUuid"))?;
        let mut gpus = Vec::new();
        for ordinal in 0..count {
            let (mut device, mut uuid) = (0, [0; 16]);
            match [device_at(&mut device, ordinal), uuid_of(&mut uuid, device)] {
                [0, 0] => gpus.push(format!("GPU-{:08x}", u128::from_be_bytes(uuid) >> 96)),
                [0, code] | [code, _] => return Ok(failed(code)),
            }
        }
        Ok(Cuda::Ready { version, gpus, seconds })
    };
    asked().unwrap_or_else(|error: libloading::Error| Cuda::Failed(error.to_string()))
}
