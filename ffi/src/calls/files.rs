//! MPI-IO.

use super::info::Hints;
use crate::argument::{TextPlace, clip};
use crate::data::Side;
use crate::failure::{Outcome, lock};
use crate::file::OpenFile;
use crate::status::Statuses;
use crate::{Abi, Arg, Calls, Failure, requests};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use weft::info::Info;
use weft::io::{self, Company, Data, Direction, File, Mode, Position, Whence};
use weft::{Class, Comm, Status};
use weft_datatype::Datatype;

impl<A: Abi> Calls<A> {
    const MODES: [(i32, Mode); 9] = [
        (A::MODE_RDONLY, Mode::READ_ONLY),
        (A::MODE_WRONLY, Mode::WRITE_ONLY),
        (A::MODE_RDWR, Mode::READ_WRITE),
        (A::MODE_CREATE, Mode::CREATE),
        (A::MODE_EXCL, Mode::EXCLUSIVE),
        (A::MODE_DELETE_ON_CLOSE, Mode::DELETE_ON_CLOSE),
        (A::MODE_UNIQUE_OPEN, Mode::UNIQUE_OPEN),
        (A::MODE_SEQUENTIAL, Mode::SEQUENTIAL),
        (A::MODE_APPEND, Mode::APPEND),
    ];
    const WHENCES: &[(i32, Whence)] =
        &[(A::SEEK_SET, Whence::Start), (A::SEEK_CUR, Whence::Current), (A::SEEK_END, Whence::End)];

    pub fn file_open(comm: &Comm, name: Arg<&[u8]>, amode: Arg<i32>, hints: Hints) -> Outcome<i32> {
        if Self::MODES.iter().fold(amode.value, |rest, (bit, _)| rest & !bit) != 0 {
            return Err(amode.refuse(Class::Amode, "it has a bit that is none of a file's modes"));
        }
        let given = Self::MODES.into_iter().filter(|(bit, _)| amode.value & bit != 0);
        let mode = given.fold(Mode::default(), |all, (_, mode)| all | mode);
        OpenFile::register::<A>(File::open(comm, path(name), mode, &copy(hints))?)
    }

    pub fn file_close((open, place): (&OpenFile, &mut isize)) -> Outcome {
        let closed =
            open.file.close().map_err(|error| Failure::from(error).for_handler(open.owner.handler.get()));
        open.unregister();
        *place = Self::file_fromint(A::FILE_NULL);
        closed
    }

    pub fn file_delete(name: Arg<&[u8]>, _: Hints) -> Outcome {
        Ok(io::delete(path(name))?)
    }

    pub fn file_set_size(open: &OpenFile, size: usize) -> Outcome {
        Ok(open.file.set_size(size as u64)?)
    }

    pub fn file_preallocate(open: &OpenFile, size: usize) -> Outcome {
        Ok(open.file.preallocate(size as u64)?)
    }

    pub fn file_get_size(open: &OpenFile) -> Outcome<usize> {
        Ok(open.file.size()? as usize)
    }

    pub fn file_get_group(open: &OpenFile) -> Outcome<i32> {
        Self::group_handle(open.file.comm().group().clone())
    }

    pub fn file_get_amode(open: &OpenFile) -> Outcome<i32> {
        Ok(Self::MODES.iter().filter(|(_, mode)| open.file.mode().has(*mode)).map(|(bit, _)| bit).sum())
    }

    pub fn file_set_info(open: &OpenFile, hints: Hints) -> Outcome {
        Ok(open.file.set_info(&copy(hints))?)
    }

    pub fn file_get_info(open: &OpenFile) -> Outcome<i32> {
        let mut info = open.file.info();
        let name = clip(info.get("filename").unwrap_or_default(), A::MAX_INFO_VAL);
        info.set("filename", name);
        Self::add_info(info)
    }

    pub fn file_set_view(
        open: &OpenFile,
        displacement: Arg<i64>,
        etype: &Datatype,
        filetype: &Datatype,
        datarep: Arg<&[u8]>,
        hints: Hints,
    ) -> Outcome {
        let given = displacement.value != A::DISPLACEMENT_CURRENT.into();
        let displacement = given.then(|| displacement.natural(Class::Arg)).transpose()?.map(|it| it as u64);
        Ok(open.file.set_view(displacement, etype, filetype, Self::representation(datarep)?, &copy(hints))?)
    }

    pub fn file_get_view(open: &OpenFile, datarep: TextPlace) -> Outcome<(usize, i32, i32)> {
        let view = open.file.view();
        datarep.write(view.representation.name.as_bytes())?;
        Ok((
            view.displacement as usize,
            Self::datatype_handle(&view.etype)?,
            Self::datatype_handle(&view.filetype)?,
        ))
    }

    pub fn file_get_type_extent(open: &OpenFile, datatype: &Datatype) -> Outcome<isize> {
        Ok(open.file.view().representation.stored(datatype)?.extent())
    }

    pub fn file_set_atomicity(open: &OpenFile, atomic: bool) -> Outcome {
        Ok(open.file.set_atomic(atomic)?)
    }

    pub fn file_get_atomicity(open: &OpenFile) -> Outcome<bool> {
        Ok(open.file.is_atomic())
    }

    pub fn file_sync(open: &OpenFile) -> Outcome {
        Ok(open.file.sync()?)
    }

    pub fn file_seek(open: &OpenFile, offset: isize, whence: Arg<i32>) -> Outcome {
        Ok(open.file.seek(offset as i64, whence.among(Self::WHENCES)?)?)
    }

    pub fn file_seek_shared(open: &OpenFile, offset: isize, whence: Arg<i32>) -> Outcome {
        Ok(open.file.seek_shared(offset as i64, whence.among(Self::WHENCES)?)?)
    }

    pub fn file_get_position(open: &OpenFile) -> Outcome<usize> {
        Ok(open.file.position()? as usize)
    }

    pub fn file_get_position_shared(open: &OpenFile) -> Outcome<usize> {
        Ok(open.file.shared_position()? as usize)
    }

    pub fn file_get_byte_offset(open: &OpenFile, offset: usize) -> Outcome<usize> {
        Ok(open.file.byte_offset(offset as u64)? as usize)
    }

    pub fn file_transfer(
        open: &OpenFile,
        position: Position,
        side: Side<A>,
        direction: Direction,
        company: Company,
        status: Statuses<A>,
    ) -> Outcome {
        let moved = open.file.transfer(direction, position, company, &data(&side)?);
        status.set(0, &Status { bytes: *moved.as_ref().unwrap_or(&0), ..Status::EMPTY });
        Ok(moved.map(drop)?)
    }

    pub fn file_start(
        open: &OpenFile,
        position: Position,
        side: Side<A>,
        direction: Direction,
        company: Company,
    ) -> Outcome<i32> {
        Ok(requests::handle(open.file.start(direction, position, company, &data(&side)?)?))
    }

    /// Does all the work, as MPI allows.
    pub fn file_begin(open: &OpenFile, position: Position, side: Side<A>, direction: Direction) -> Outcome {
        if lock(&open.split).is_some() {
            return Err(Failure::new(Class::Io, "the file's last split collective has not been ended"));
        }
        let bytes = open.file.transfer(direction, position, Company::Together, &data(&side)?)?;
        *lock(&open.split) = Some((direction, bytes));
        Ok(())
    }

    pub fn file_end(open: &OpenFile, _: Arg<*mut u8>, direction: Direction, status: Statuses<A>) -> Outcome {
        let begun = lock(&open.split).take_if(|(begun, _)| *begun == direction);
        let (_, bytes) =
            begun.ok_or_else(|| Failure::new(Class::Io, "no such split collective has begun on the file"))?;
        status.report(Status { bytes, ..Status::EMPTY })
    }
}

fn path(name: Arg<&[u8]>) -> &Path {
    OsStr::from_bytes(name.value).as_ref()
}

fn copy(hints: Hints) -> Info {
    hints.map(|hints| lock(hints).clone()).unwrap_or_default()
}

fn data<A: Abi>(side: &Side<A>) -> Outcome<Data<'static>> {
    let elements = side.elements()?;
    // SAFETY: the promise made to `Side::new`.
    let mut data = unsafe { Data::new(elements.base, elements.count, elements.datatype) }?;
    data.handle = side.datatype.value;
    Ok(data)
}
