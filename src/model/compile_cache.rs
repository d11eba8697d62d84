//! The directories in which code that is compiled at run time is kept.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::environment::Environment;
use super::text::OsText;

/// A cache that a rank used.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CompileCache {
    /// Whose it is.
    pub name: String,
    /// What moves it.
    pub variable: String,
    pub dir: OsText,
    pub filesystem: String,
    /// Whether the nodes share that filesystem.
    pub shared: bool,
    /// A lock file that is older than the launch, and for which a rank waited.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stale_lock: Option<OsText>,
}

/// A compiler with a cache.
pub(crate) struct Compiler {
    pub name: &'static str,
    pub variable: &'static str,
    /// In the path of a file that every program which uses it loads.
    pub sign: &'static str,
    /// The cache without its variable. Numba has none but each module's `__pycache__`.
    default: fn(&Environment) -> Option<PathBuf>,
}

fn under(env: &Environment, variables: &[&str], rest: &str) -> Option<PathBuf> {
    variables.iter().find_map(|name| env.get_os(name)).map(|dir| Path::new(dir).join(rest))
}

pub(crate) const COMPILERS: [Compiler; 6] = [
    Compiler {
        name: "Triton",
        variable: "TRITON_CACHE_DIR",
        sign: "/triton/compiler/",
        default: |env| under(env, &["TRITON_HOME", "HOME"], ".triton/cache"),
    },
    Compiler {
        name: "Inductor",
        variable: "TORCHINDUCTOR_CACHE_DIR",
        sign: "/torch/_inductor/codecache.py",
        default: |env| {
            let name = format!("torchinductor_{}", env.get("LOGNAME").or(env.get("USER"))?);
            under(env, &["TMPDIR", "TEMP", "TMP"], &name).or(Some(Path::new("/tmp").join(name)))
        },
    },
    Compiler {
        name: "torch extensions",
        variable: "TORCH_EXTENSIONS_DIR",
        sign: "/torch/utils/cpp_extension.py",
        default: |env| {
            under(env, &["XDG_CACHE_HOME"], "torch_extensions").or(under(env, &["HOME"], ".cache/torch_extensions"))
        },
    },
    Compiler {
        name: "CUDA",
        variable: "CUDA_CACHE_PATH",
        sign: "/libcuda.so",
        default: |env| under(env, &["HOME"], ".nv/ComputeCache"),
    },
    Compiler {
        name: "CuPy",
        variable: "CUPY_CACHE_DIR",
        sign: "/cupy/cuda/compiler.py",
        default: |env| under(env, &["HOME"], ".cupy/kernel_cache"),
    },
    Compiler { name: "Numba", variable: "NUMBA_CACHE_DIR", sign: "/numba/core/caching.py", default: |_| None },
];

impl Compiler {
    pub fn dir(&self, env: &Environment) -> Option<PathBuf> {
        env.get_os(self.variable).map(PathBuf::from).or_else(|| (self.default)(env))
    }

    /// Whether a program that loads `files` can use it.
    pub fn is_among(&self, files: &[PathBuf]) -> bool {
        let sign = memchr::memmem::Finder::new(self.sign);
        files.iter().any(|file| sign.find(file.as_os_str().as_encoded_bytes()).is_some())
    }
}

impl CompileCache {
    /// A directory for it on each node's own disk.
    pub(crate) fn on_node(&self, user: &str) -> String {
        format!("/tmp/{user}-{}", self.variable.to_lowercase())
    }
}
