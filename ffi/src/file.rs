//! Open files by handle, and the conversions of the arguments that only their calls have.

#![allow(clippy::missing_safety_doc, reason = "all have the one that `Take` or `Give` states")]

use crate::argument::Arg;
use crate::failure::{Outcome, lock};
use crate::handlers::{Attached, Errhandler};
use crate::registry::{Object, object};
use crate::{Abi, Calls, Give, Take, runtime};
use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock};
use weft::Class;
use weft::io::{Company, Direction, File, Position};

/// The owner of a handler: a file, or `MPI_FILE_NULL`.
pub struct FileOrNull {
    pub(crate) handle: i32,
    pub(crate) handler: Attached,
}

pub struct OpenFile {
    pub(crate) file: File,
    pub(crate) owner: FileOrNull,
    /// The split collective that has begun, and the bytes that it moved.
    pub(crate) split: Mutex<Option<(Direction, usize)>>,
}

object!(OpenFile, 9, File, "file");

/// New files inherit its handler, and calls without a file use it.
fn null<A: Abi>() -> &'static FileOrNull {
    static NULL: OnceLock<FileOrNull> = OnceLock::new();
    NULL.get_or_init(|| FileOrNull { handle: A::FILE_NULL, handler: Errhandler::returning().into() })
}

/// Each file's handle, by the context that its requests report.
static BY_CONTEXT: Mutex<BTreeMap<u64, i32>> = Mutex::new(BTreeMap::new());

impl OpenFile {
    pub(crate) fn register<A: Abi>(file: File) -> Outcome<i32> {
        let (context, handler) = (file.comm().context(), null::<A>().handler.get().into());
        let handle = Self::add(|handle| OpenFile {
            file,
            owner: FileOrNull { handle, handler },
            split: Mutex::default(),
        })?;
        lock(&BY_CONTEXT).insert(context, handle);
        Ok(handle)
    }

    /// The caller is done with `self`.
    pub(crate) fn unregister(&self) {
        lock(&BY_CONTEXT).remove(&self.file.comm().context());
        Self::release(self.owner.handle);
    }

    /// Who hears of the failure of a call on files, and with which handle.
    pub(crate) fn handling<A: Abi>(handle: i32) -> (i32, Errhandler) {
        let owner = Self::find(handle).map_or(null::<A>(), |file| &file.owner);
        (owner.handle, owner.handler.get())
    }

    pub(crate) fn handling_context<A: Abi>(context: u64) -> Option<(i32, Errhandler)> {
        lock(&BY_CONTEXT).get(&context).map(|&handle| Self::handling::<A>(handle))
    }
}

/// In C a file is a pointer in every ABI. It holds the handle, and is never followed.
impl<A: Abi> Calls<A> {
    pub fn file_toint(file: isize) -> i32 {
        // A pointer that is too large for a handle must not become one.
        i32::try_from(file).unwrap_or(-1)
    }

    pub fn file_fromint(file: i32) -> isize {
        file as isize
    }
}

impl<A: Abi> Take<A> {
    pub fn file(file: Arg<isize>) -> Outcome<&'static OpenFile> {
        runtime::engine()?;
        OpenFile::get(file.with(Calls::<A>::file_toint(file.value)), A::FILE_NULL)
    }

    pub fn file_or_null(file: Arg<isize>) -> Outcome<&'static FileOrNull> {
        if file.value == A::FILE_NULL as isize { Ok(null::<A>()) } else { Ok(&Self::file(file)?.owner) }
    }

    pub unsafe fn file_place<'a>(place: Arg<*mut isize>) -> Outcome<(&'static OpenFile, &'a mut isize)> {
        // SAFETY: the caller's promise.
        let file = unsafe { &mut *place.non_null()? };
        Ok((Self::file(place.with(*file))?, file))
    }

    pub fn wide_named(value: Arg<i64>) -> Outcome<Arg<i64>> {
        Ok(value)
    }

    pub fn at(offset: Arg<i64>) -> Outcome<Position> {
        Ok(Position::At(offset.natural(Class::Arg)? as u64))
    }

    pub fn own() -> Outcome<Position> {
        Ok(Position::Own)
    }

    pub fn shared() -> Outcome<Position> {
        Ok(Position::Shared)
    }

    pub fn reading() -> Outcome<Direction> {
        Ok(Direction::Read)
    }

    pub fn writing() -> Outcome<Direction> {
        Ok(Direction::Write)
    }

    pub fn alone() -> Outcome<Company> {
        Ok(Company::Alone)
    }

    pub fn together() -> Outcome<Company> {
        Ok(Company::Together)
    }
}

impl<A: Abi> Give<A> {
    pub unsafe fn file(place: *mut isize, handle: i32) {
        // SAFETY: the caller's promise.
        unsafe { *place = Calls::<A>::file_fromint(handle) }
    }
}
