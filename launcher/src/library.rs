//! Makes programs that were built for MPICH or its relatives load Weft.
//!
//! `LD_LIBRARY_PATH` is enough unless the program has an RPATH, which outranks it. Only then is Weft
//! preloaded, for a preloaded library also comes before sanitizers and linked-in profilers.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{Endianness, ReadCache, ReadRef, elf};

const NAME: &str = "libmpi.so.12";
const FORTRAN_NAME: &str = "libmpifort.so.12";
const STANDARD_NAME: &str = "libmpi_abi.so.1";
const DEBIAN_NAME: &str = "libmpich.so.12";

/// The folder that holds this program's `bin`.
pub fn prefix() -> Result<PathBuf> {
    let program = std::env::current_exe().context("cannot find where Weft is installed")?;
    Ok(program.ancestors().nth(2).unwrap_or(Path::new("/")).into())
}

/// The program that agents run: this one under whatever name, unless this is `weft`.
pub fn launcher() -> std::io::Result<PathBuf> {
    let program = std::env::current_exe()?;
    Ok(if program.ends_with("weft") { program.with_file_name("mpiexec") } else { program })
}

/// Where Weft's library should be.
pub fn path() -> Result<PathBuf> {
    Ok(prefix()?.join("lib").join(NAME))
}

/// Weft's libraries for programs whose RPATH would hide them. The two ABIs have the same function names.
pub fn to_preload(linkages: &[Linkage]) -> &'static [&'static str] {
    let needed = |names: &[&str]| linkages.iter().any(|linkage| linkage.needs(names));
    if needed(&[STANDARD_NAME]) {
        &[STANDARD_NAME]
    } else if needed(&[FORTRAN_NAME, "libmpichfort.so.12"]) {
        &[NAME, FORTRAN_NAME]
    } else {
        &[NAME]
    }
}

/// What a program asks of the dynamic loader.
#[derive(Default)]
pub struct Linkage {
    needed: Vec<String>,
    rpath: Vec<PathBuf>,
}

impl Linkage {
    /// Anything but a readable, dynamically linked program asks for nothing.
    pub fn of(program: &Path) -> Self {
        Self::read(program).unwrap_or_default()
    }

    pub fn needs_open_mpi(&self) -> bool {
        self.needs(&["libmpi.so.40", "libmpi.so.20"])
    }

    pub fn needs_openmp(&self) -> bool {
        self.needs(&["libgomp.so", "libomp.so", "libiomp5.so", "libnvomp.so"])
    }

    /// Whether the RPATH leads to an MPI library other than `weft`.
    pub fn bypasses(&self, weft: &Path) -> bool {
        let libraries = self
            .rpath
            .iter()
            .flat_map(|folder| [NAME, DEBIAN_NAME, STANDARD_NAME].map(|name| folder.join(name)));
        libraries.filter_map(|library| library.canonicalize().ok()).any(|library| {
            weft.parent().and_then(|folder| folder.canonicalize().ok()).as_deref() != library.parent()
        })
    }

    fn needs(&self, libraries: &[&str]) -> bool {
        self.needed.iter().any(|needed| libraries.iter().any(|library| needed.starts_with(library)))
    }

    /// Goes by the program headers, as the loader does: a program need not have sections.
    fn read(program: &Path) -> Option<Self> {
        let file = &ReadCache::new(File::open(program).ok()?);
        let header = elf::FileHeader64::<Endianness>::parse(file).ok()?;
        let endian = header.endian().ok()?;
        let segments = header.program_headers(endian, file).ok()?;
        let entries = segments.iter().find_map(|segment| segment.dynamic(endian, file).ok()?)?;
        let values = |tag| {
            entries
                .iter()
                .filter(move |entry| entry.tag32(endian) == Some(tag))
                .map(|entry| entry.d_val(endian))
        };
        let address = values(elf::DT_STRTAB).next()?;
        let table =
            segments.iter().filter(|segment| segment.p_type(endian) == elf::PT_LOAD).find_map(|segment| {
                let within = address.checked_sub(segment.p_vaddr(endian))?;
                segment.p_offset(endian).checked_add(within).filter(|_| within < segment.p_filesz(endian))
            })?;
        let end = table.checked_add(values(elf::DT_STRSZ).next()?)?;
        let texts =
            |tag| values(tag).filter_map(|at| file.read_bytes_at_until(table.checked_add(at)?..end, 0).ok());

        let expand = |folder: &[u8]| match [&b"$ORIGIN"[..], b"${ORIGIN}"]
            .iter()
            .find_map(|name| folder.strip_prefix(*name))
        {
            Some(rest) => {
                let mut origin = program.canonicalize().ok()?.parent()?.as_os_str().to_owned();
                origin.push(OsStr::from_bytes(rest));
                Some(origin.into())
            }
            None => Some(PathBuf::from(OsStr::from_bytes(folder))),
        };
        // The loader ignores the RPATH of a program that has a RUNPATH.
        let rpaths = texts(elf::DT_RPATH).filter(|_| values(elf::DT_RUNPATH).next().is_none());
        Some(Self {
            needed: texts(elf::DT_NEEDED).map(|name| String::from_utf8_lossy(name).into()).collect(),
            rpath: rpaths.flat_map(|list| list.split(|&byte| byte == b':')).filter_map(expand).collect(),
        })
    }
}
