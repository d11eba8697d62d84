//! Walks a captured stack by the tables that every library has for exceptions, and names its frames.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::rc::Rc;

use framehop::{CacheNative, ExplicitModuleSectionInfo, MayAllocateDuringUnwind, Module, Unwinder, UnwinderNative};
use object::read::elf::ElfFile64;
use object::{NativeEndian, Object as _, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind};
use procfs::process::{MMPermissions, MMapPath, MemoryMap, Process};

use super::capture::{Capture, Registers};
use crate::model::snapshot::Frame;

const MOST_FRAMES: usize = 256;
const LONGEST_NAME: usize = 100;
/// How far up the stack a frame pointer is looked for.
const GUESSED_WORDS: u64 = 512;

/// An executable or a library.
struct Object {
    elf: ElfFile64<'static, NativeEndian>,
    /// Only where it has debug information.
    lines: Option<addr2line::Loader>,
}

/// The files that have been opened, by device and inode, and the frames that have been named. A node's ranks share them.
#[derive(Default)]
pub(super) struct Objects {
    files: HashMap<FileId, Option<Rc<Object>>>,
    names: HashMap<(FileId, u64), Vec<Frame>>,
}

type FileId = ((i32, i32), u64);

/// One process's code.
pub(super) struct Space<'a> {
    pid: i32,
    memory: File,
    maps: Vec<MemoryMap>,
    objects: &'a mut Objects,
    unwinder: UnwinderNative<&'static [u8], MayAllocateDuringUnwind>,
    /// The mappings that the unwinder has been told of, by their start.
    added: Vec<u64>,
}

/// A frame's address within its call, and its stack pointer.
pub(super) type Step = (u64, u64);

impl<'a> Space<'a> {
    pub fn of(pid: i32, objects: &'a mut Objects) -> Option<Self> {
        let (memory, maps) = (File::open(format!("/proc/{pid}/mem")).ok()?, Process::new(pid).ok()?.maps().ok()?.0);
        Some(Self { pid, memory, maps, objects, unwinder: UnwinderNative::new(), added: Vec::new() })
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.maps.iter().filter_map(|map| if let MMapPath::Path(path) = &map.pathname { Some(path) } else { None })
    }

    /// Innermost first.
    pub fn walk(&mut self, capture: &Capture) -> Vec<Step> {
        let (steps, is_whole) = self.walk_from(capture, capture.registers);
        if is_whole || capture.registers.frame.is_some() {
            return steps;
        }
        // The frame pointer is unknown, and some function needs it. It points to its predecessor and a return address.
        let from = steps.last().map_or(capture.registers.sp, |&(_, sp)| sp);
        for at in (0..GUESSED_WORDS).map(|word| from + 8 * word) {
            let Some(link) = self.word(capture, at + 8).filter(|&link| self.code_at(link).is_some()) else { continue };
            let (guessed, is_whole) =
                self.walk_from(capture, Registers { frame: Some((at, link)), ..capture.registers });
            if is_whole && guessed.len() > steps.len() {
                return guessed;
            }
        }
        steps
    }

    /// Also says whether the walk reached the start of the thread.
    fn walk_from(&mut self, capture: &Capture, registers: Registers) -> (Vec<Step>, bool) {
        let (mut regs, mut cache) = (native(registers), CacheNative::new_in());
        let (mut address, mut steps) = (framehop::FrameAddress::InstructionPointer(registers.pc), Vec::new());
        while steps.len() < MOST_FRAMES && self.add_module(address.address_for_lookup()).is_some() {
            steps.push((address.address_for_lookup(), regs.sp()));
            let mut read = |at| self.word(capture, at).ok_or(());
            match self.unwinder.unwind_frame(address, &mut regs, &mut cache, &mut read) {
                Ok(Some(next @ 1..)) => address = framehop::FrameAddress::from_return_address(next).unwrap_or(address),
                // An unknown frame pointer of 0 also reads as the end. The real end lies in no caller of the program's.
                Ok(_) => {
                    return (steps, registers.frame.is_some() || self.is_thread_start(address.address_for_lookup()));
                }
                Err(_) => break,
            }
        }
        (steps, false)
    }

    fn is_thread_start(&mut self, address: u64) -> bool {
        let Some((_, object, bias)) = self.object_at(address) else { return false };
        let is_libc =
            self.frames(address).iter().any(|frame| frame.object.as_ref().is_some_and(|it| it.contains("/libc")));
        is_libc || address.wrapping_sub(bias).wrapping_sub(object.elf.entry()) < 64
    }

    fn word(&self, capture: &Capture, at: u64) -> Option<u64> {
        let copied = capture.stack.get(usize::try_from(at.checked_sub(capture.registers.sp)?).ok()?..);
        let mut bytes = [0; 8];
        match copied.and_then(|rest| rest.first_chunk()) {
            Some(word) => bytes = *word,
            None => self.memory.read_exact_at(&mut bytes, at).ok()?,
        }
        Some(u64::from_ne_bytes(bytes))
    }

    fn code_at(&self, address: u64) -> Option<&MemoryMap> {
        let map = self.maps.get(self.maps.partition_point(|map| map.address.1 <= address))?;
        (map.address.0 <= address && map.perms.contains(MMPermissions::EXECUTE)).then_some(map)
    }

    /// The mapping, its file, and what is added to the file's addresses.
    fn object_at(&mut self, address: u64) -> Option<(MemoryMap, Rc<Object>, u64)> {
        let map = self.code_at(address)?.clone();
        let (pid, memory) = (self.pid, &self.memory);
        let object =
            self.objects.files.entry((map.dev, map.inode)).or_insert_with(|| open(pid, memory, &map)).clone()?;
        let offset = map.offset + (address - map.address.0);
        let in_file = object.elf.segments().find_map(|segment| {
            let (start, length) = segment.file_range();
            offset.checked_sub(start).filter(|&within| within < length).map(|within| segment.address() + within)
        })?;
        Some((map, object, address.wrapping_sub(in_file)))
    }

    /// `None` unless the address is code. Code without a file, as a JIT's is, is walked by its frame pointer.
    fn add_module(&mut self, address: u64) -> Option<()> {
        let start = self.code_at(address)?.address.0;
        if !self.added.contains(&start)
            && let Some((map, object, bias)) = self.object_at(address)
        {
            self.added.push(start);
            let section = |name| object.elf.section_by_name(name);
            let range = |name| section(name).map(|it| it.address()..it.address().saturating_add(it.size()));
            let data = |name| section(name)?.data().ok();
            let sections = ExplicitModuleSectionInfo {
                text_svma: range(".text"),
                got_svma: range(".got"),
                eh_frame_svma: range(".eh_frame"),
                eh_frame: data(".eh_frame"),
                eh_frame_hdr_svma: range(".eh_frame_hdr"),
                eh_frame_hdr: data(".eh_frame_hdr"),
                ..ExplicitModuleSectionInfo::default()
            };
            self.unwinder.add_module(Module::new(String::new(), start..map.address.1, bias, sections));
        }
        Some(())
    }

    /// The function at an address, after any that were inlined into it.
    pub fn frames(&mut self, address: u64) -> Vec<Frame> {
        let path = match self.code_at(address).map(|map| &map.pathname) {
            Some(MMapPath::Path(path)) => Some(path.display().to_string()),
            Some(MMapPath::Vdso) => Some("[vdso]".into()),
            _ => None,
        };
        let unnamed = Frame { function: "??".into(), object: path, ..Frame::default() };
        let Some((map, object, bias)) = self.object_at(address) else { return vec![unnamed] };
        let at = address.wrapping_sub(bias);
        self.objects.names.entry(((map.dev, map.inode), at)).or_insert_with(|| object.frames(at, unnamed)).clone()
    }
}

impl Object {
    fn frames(&self, at: u64, unnamed: Frame) -> Vec<Frame> {
        // A stripped library names few functions, so the nearest name before an address is often another function's.
        let holds = |symbol: &object::read::elf::ElfSymbol64<NativeEndian>| {
            symbol.kind() == SymbolKind::Text && at.checked_sub(symbol.address()).is_some_and(|it| it < symbol.size())
        };
        let names = self.elf.dynamic_symbols().chain(self.elf.symbols()).filter(holds).filter_map(|it| it.name().ok());
        let symbol = names.min_by_key(|name| (name.starts_with('_'), !name.starts_with("MPI_"), name.len()));
        let named = |name: &str| addr2line::demangle_auto(name.into(), None).chars().take(LONGEST_NAME).collect();
        let whole = Frame { function: symbol.map_or(unnamed.function.clone(), named), ..unnamed };

        let mut frames = Vec::new();
        let mut found = self.lines.as_ref().and_then(|lines| lines.find_frames(at).ok());
        while let Some(frame) = found.as_mut().and_then(|found| found.next().ok()?) {
            let function = frame.function.and_then(|function| Some(named(&function.raw_name().ok()?)));
            frames.push(Frame {
                function: function.unwrap_or(whole.function.clone()),
                file: frame.location.as_ref().and_then(|place| place.file).map(Into::into),
                line: frame.location.and_then(|place| place.line),
                ..whole.clone()
            });
        }
        if frames.is_empty() { vec![whole] } else { frames }
    }
}

/// The bytes are never freed, since the process that reads them lives for one look.
fn open(pid: i32, memory: &File, map: &MemoryMap) -> Option<Rc<Object>> {
    let (bytes, path): (&'static [u8], _) = match &map.pathname {
        MMapPath::Path(path) => {
            // Through the process's own root, which is another in a container. A rebuilt executable has lost its name.
            let is_exe = std::fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|exe| exe == *path);
            let path = if is_exe { format!("/proc/{pid}/exe") } else { format!("/proc/{pid}/root{}", path.display()) };
            // SAFETY: a file that changes meanwhile can only give wrong names, or end this process, which holds no rank.
            let mapped = unsafe { memmap2::Mmap::map(&File::open(&path).ok()?) }.ok()?;
            (Box::leak(Box::new(mapped)), Some(path))
        }
        MMapPath::Vdso => {
            let mut bytes = vec![0; usize::try_from(map.address.1 - map.address.0).ok()?];
            memory.read_exact_at(&mut bytes, map.address.0).ok()?;
            (bytes.leak(), None)
        }
        _ => return None,
    };
    let elf = ElfFile64::parse(bytes).ok()?;
    let lines =
        path.filter(|_| elf.section_by_name(".debug_line").is_some()).and_then(|it| addr2line::Loader::new(it).ok());
    Some(Rc::new(Object { elf, lines }))
}

#[cfg(target_arch = "x86_64")]
fn native(registers: Registers) -> framehop::UnwindRegsNative {
    framehop::UnwindRegsNative::new(registers.pc, registers.sp, registers.frame.unwrap_or_default().0)
}

#[cfg(target_arch = "aarch64")]
fn native(registers: Registers) -> framehop::UnwindRegsNative {
    let (fp, lr) = registers.frame.unwrap_or_default();
    // Return addresses may be signed in their upper bits.
    let mask = framehop::aarch64::PtrAuthMask::from_max_known_address((1 << 48) - 1);
    framehop::UnwindRegsNative::new_with_ptr_auth_mask(mask, lr, registers.sp, fp)
}
