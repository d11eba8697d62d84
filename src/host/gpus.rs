//! What the kernel shows of a node's GPUs. No device is opened, so a first run stays a first run.

use std::path::Path;

use super::sysfs::{field, names, text};
use crate::model::doctor_facts::GpuDevices;

const INTEL: &str = "0x8086";

pub(crate) fn devices() -> GpuDevices {
    let is_gpu = |name: &&String| name.strip_prefix("nvidia").is_some_and(|number| number.parse::<u32>().is_ok());
    let is_intels = |name: &String| text(format!("/sys/class/drm/{name}/device/vendor")).as_deref() == Some(INTEL);
    GpuDevices {
        nvidia: names("/dev").iter().filter(is_gpu).count(),
        amd: Path::new("/dev/kfd").exists(),
        intel: names("/dev/dri").iter().any(is_intels),
    }
}

/// What can differ between the first use of NVIDIA's GPUs after a boot and later ones, on the system at `root`.
pub(crate) fn state(root: &Path) -> Vec<(String, String)> {
    let driver = root.join("proc/driver/nvidia");
    let Some(version) = text(driver.join("version")) else { return Vec::new() };
    let number = version.split_whitespace().find(|word| word.starts_with(|c: char| c.is_ascii_digit()));
    let persists = root.join("run/nvidia-persistenced/socket").exists();
    let mut state = vec![
        ("NVIDIA's driver".to_owned(), number.unwrap_or("unknown").to_owned()),
        ("nvidia-persistenced".to_owned(), if persists { "running" } else { "not running" }.to_owned()),
    ];
    for gpu in names(driver.join("gpus")) {
        let information = text(driver.join("gpus").join(&gpu).join("information")).unwrap_or_default();
        // The driver knows the version only while it has the GPU set up.
        let is_set_up = field(&information, "Video BIOS", ':').map(|version| !version.starts_with('?'));
        state.extend(is_set_up.map(|is| (format!("GPU {gpu}"), if is { "set up" } else { "not set up" }.to_owned())));
    }
    state
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_that_nothing_has_used_is_not_set_up() {
        let root = tempfile::tempdir().unwrap();
        assert_eq!(state(root.path()), []);
        let write = |name: &str, text: &str| {
            let file = root.path().join("proc/driver/nvidia").join(name);
            std::fs::create_dir_all(file.parent().unwrap()).and_then(|()| std::fs::write(file, text)).unwrap();
        };
        write("version", "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54.15  Tue\n");
        write("gpus/0000:03:00.0/information", "Model: \t A100\nVideo BIOS: \t ??.??.??.??.??\n");
        write("gpus/0000:41:00.0/information", "Video BIOS: \t 92.00.19.00.0e\n");
        let values: Vec<_> = state(root.path()).into_iter().map(|(_, value)| value).collect();
        assert_eq!(values, ["550.54.15", "not running", "not set up", "set up"]);
    }
}
