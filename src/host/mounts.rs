//! Which filesystem holds a path, from mountinfo and statfs.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::sys::statfs::fstatfs;

use super::filesystems;
use crate::model::location::Filesystem;

nix::ioctl_readwrite!(
    /// `DVS_GET_REMOTE_FS_MAGIC`: asks DVS which filesystem is behind it. statfs gives only DVS's own magic.
    dvs_remote_magic,
    0x42,
    0,
    libc::c_ulong
);

/// One line of mountinfo.
#[derive(Clone, Debug)]
pub(super) struct Mount {
    id: u64,
    point: PathBuf,
    kind: String,
    source: String,
    /// The mount's own options, then the filesystem's.
    options: Vec<String>,
}

/// This process's mounts.
#[derive(Clone, Debug, Default)]
pub struct Mounts(Vec<Mount>);

impl Mounts {
    /// Empty without /proc.
    pub fn read() -> Self {
        Self::parse(&fs::read("/proc/self/mountinfo").unwrap_or_default())
    }

    /// Those that another process sees.
    pub(crate) fn of(pid: i32) -> Self {
        Self::parse(&fs::read(format!("/proc/{pid}/mountinfo")).unwrap_or_default())
    }

    pub(super) fn parse(mountinfo: &[u8]) -> Self {
        Self(mountinfo.split(|&byte| byte == b'\n').filter_map(Mount::parse).collect())
    }

    /// The kind of filesystem under an absolute path. Does not touch the path, so follows no links.
    pub fn kind_of(&self, path: &Path) -> &str {
        self.holding(path).map_or("unknown", |mount| &mount.kind)
    }

    /// Whether an absolute path lies on a node-local filesystem. Does not touch the path.
    pub fn is_node_local(&self, path: &Path) -> bool {
        filesystems::is_node_local(self.kind_of(path))
    }

    /// Of mounts on one point, the last is on top.
    fn holding(&self, path: &Path) -> Option<&Mount> {
        self.0.iter().filter(|mount| path.starts_with(&mount.point)).max_by_key(|mount| mount.point.as_os_str().len())
    }

    pub(super) fn of_kind(&self, kind: &str) -> impl Iterator<Item = &Mount> {
        self.0.iter().filter(move |mount| mount.kind == kind)
    }
}

impl Mount {
    fn parse(line: &[u8]) -> Option<Self> {
        let text = |field: &[u8]| String::from_utf8_lossy(&unescape(field)).into_owned();
        let fields: Vec<_> = line.split(|&byte| byte == b' ').collect();
        let [id, _, _, _, point, options, rest @ ..] = &fields[..] else { return None };
        let [fstype, source, more, ..] = rest.get(rest.iter().position(|field| field == b"-")? + 1..)? else {
            return None;
        };
        let source = text(source);
        Some(Self {
            id: text(id).parse().ok()?,
            point: OsString::from_vec(unescape(point)).into(),
            kind: filesystems::kind(&text(fstype), &source).to_owned(),
            source,
            options: [options, more].iter().flat_map(|list| list.split(|&byte| byte == b',')).map(text).collect(),
        })
    }

    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.iter().find_map(|option| option.strip_prefix(name)?.strip_prefix('='))
    }

    fn describe(&self) -> Filesystem {
        let mut options: Vec<_> = self.options.iter().filter(|option| filesystems::matters(option)).cloned().collect();
        options.sort();
        options.dedup();
        Filesystem {
            kind: self.kind.clone(),
            behind: (self.kind == "dvs").then(|| self.stated_magic()).flatten().map(filesystems::kind_of_magic),
            source: self.source.clone(),
            mount_point: self.point.to_string_lossy().into_owned(),
            options,
            node_local: filesystems::is_node_local(&self.kind),
        }
    }

    /// The magic of the filesystem behind DVS, from the mount's options or the file beside its statistics.
    fn stated_magic(&self) -> Option<u32> {
        let hex = |text: &str| u32::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok().filter(|&n| n != 0);
        self.option("magic").and_then(hex).or_else(|| {
            let text = fs::read_to_string(Path::new(self.option("statsfile")?).with_file_name("mount")).ok()?;
            text.lines().find_map(|line| hex(line.trim().strip_prefix("remote-magic")?))
        })
    }
}

/// mountinfo writes a space as `\040`.
fn unescape(mut field: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(field.len());
    loop {
        let (byte, rest) = match field {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a & 7) << 6 | (b & 7) << 3 | c & 7, rest)
            }
            [byte, rest @ ..] => (*byte, rest),
            [] => return bytes,
        };
        bytes.push(byte);
        field = rest;
    }
}

/// The filesystem that holds `path` on this node. Blocks if that filesystem hangs.
pub fn identify(path: &Path) -> Result<Filesystem> {
    // Opened before mountinfo is read, so that an automounter has done its work.
    let open = |flags| File::options().read(true).custom_flags(flags).open(path);
    let file = open(libc::O_NONBLOCK)
        .or_else(|_| open(libc::O_PATH))
        .with_context(|| format!("cannot open {}", path.display()))?;
    let mounts = Mounts::read();
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd())).unwrap_or_default();
    let id = info.lines().find_map(|line| line.strip_prefix("mnt_id:")?.trim().parse::<u64>().ok());
    let mount = mounts.0.iter().find(|mount| Some(mount.id) == id);
    let mut found = match mount.or_else(|| mounts.holding(&path.canonicalize().ok()?)) {
        Some(mount) => mount.describe(),
        None => {
            let statfs = fstatfs(&file).with_context(|| format!("cannot identify {}", path.display()))?;
            let kind = filesystems::kind_of_magic(statfs.filesystem_type().0 as u32);
            Filesystem { node_local: filesystems::is_node_local(&kind), kind, ..Filesystem::default() }
        }
    };
    if found.kind == "dvs" && found.behind.is_none() {
        let mut magic = 0;
        // SAFETY: on DVS this request writes one unsigned long, and `magic` is one.
        let answered = unsafe { dvs_remote_magic(file.as_raw_fd(), &raw mut magic) }.is_ok();
        found.behind = (answered && magic != 0).then(|| filesystems::kind_of_magic(magic as u32));
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SITE: &str = r"1 0 0:1 / / rw - overlay overlay rw,lowerdir=/a
2 1 0:2 / /global/cfs rw,relatime shared:1 - gpfs cfs rw
3 1 0:3 / /dvs_ro/cfs ro,relatime - dvs /global/cfs ro,blksize=524288,attrcache_timeout=14400,cache,retry,loadbalance,magic=0x47504653,nodename=a:b
4 1 0:4 / /scratch rw,nosuid - lustre 10.0.0.1@o2ib:/fs rw,checksum,localflock,lazystatfs
5 1 0:5 / /home rw - autofs auto.home rw,fd=7
6 5 0:6 / /home rw,noexec - nfs4 srv:/home rw,vers=4.2,hard,nocto,addr=10.0.0.2
7 1 0:7 / /my\040disk rw - xfs /dev/nvme0n1 rw
8 1 0:8 / /bee rw - beegfs beegfs_nodev rw,cfgFile=/etc/b.conf
9 1 0:9 / /ceph rw - ceph 10.0.0.3:6789:/ rw
10 1 0:10 / /weka rw - wekafs default rw,writecache,dentry_max_age_negative=0
11 1 0:11 / /daos rw - fuse.daos dfuse rw,user_id=1
12 1 0:12 / /pan rw - panfs panfs://host/vol rw
13 1 0:13 / /cvmfs/sw ro - fuse cvmfs2 ro,allow_other
14 1 7:0 / /image ro - squashfs /dev/loop0 ro
15 1 0:15 / /tmp rw - tmpfs tmpfs rw,size=1024k
";

    #[test]
    fn names_each_filesystem() {
        let mounts = Mounts::parse(SITE.as_bytes());
        let paths = "/global/cfs2,/global/cfs/x,/dvs_ro/cfs,/scratch,/home/me,/my disk/a,/bee,/ceph,/weka,/daos,/pan,/cvmfs/sw,/image,/tmp";
        let kinds: Vec<_> = paths.split(',').map(|path| mounts.kind_of(path.as_ref())).collect();
        let expected = "overlay gpfs dvs lustre nfs xfs beegfs cephfs weka daos panfs cvmfs squashfs tmpfs";
        assert_eq!(kinds.join(" "), expected);
    }

    #[test]
    fn keeps_the_options_that_matter() {
        let mounts = Mounts::parse(SITE.as_bytes());
        let at = |path: &str| mounts.holding(path.as_ref()).unwrap().describe();
        assert_eq!(at("/dvs_ro/cfs").behind.as_deref(), Some("gpfs"));
        assert_eq!(
            at("/dvs_ro/cfs").options,
            ["attrcache_timeout=14400", "blksize=524288", "cache", "loadbalance", "ro"]
        );
        assert_eq!(at("/scratch").options, ["localflock"]);
        assert_eq!(at("/home").options, ["hard", "nocto", "noexec", "vers=4.2"]);
        assert!(at("/tmp").node_local && at("/my disk").node_local && !at("/daos").node_local);
    }

    #[test]
    fn identifies_this_machines_mounts() {
        assert_eq!(identify("/proc/self".as_ref()).unwrap().kind, "proc");
        assert!(identify("/no/such/place".as_ref()).is_err());
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn no_text_panics(text in r"([0-7\\/é,-]{0,4} ){0,12}") {
            Mounts::parse(text.as_bytes()).kind_of("/".as_ref());
        }
    }
}
