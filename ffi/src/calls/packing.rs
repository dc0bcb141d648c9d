//! Packing into a program's own buffer, natively and as external32.

use crate::argument::Number;

use crate::data::Side;
use crate::failure::Outcome;
use crate::{Abi, Arg, Calls, Failure};
use std::slice;
use weft::{Class, Comm};
use weft_datatype::Datatype;

impl<A: Abi> Calls<A> {
    #[inline(always)]
    pub fn pack(data: Side<A>, packed: Arg<*mut u8>, room: usize, position: Number, _: &Comm) -> Outcome {
        let data = data.elements()?;
        let out = advance(packed, room, position, data.bytes)?;
        // SAFETY: the program's promise, and `advance` found room.
        unsafe { data.datatype.pack_elements(data.base, data.count, out) };
        Ok(())
    }

    #[inline(always)]
    pub fn unpack(packed: Arg<*mut u8>, room: usize, position: Number, data: Side<A>, _: &Comm) -> Outcome {
        let data = data.elements()?;
        let from = advance(packed, room, position, data.bytes)?;
        // SAFETY: the program's promise, and `advance` found the bytes.
        unsafe { data.datatype.unpack_elements(data.base, data.count, from) };
        Ok(())
    }

    pub fn pack_size(count: usize, datatype: &Datatype, _: &Comm) -> Outcome<Option<usize>> {
        Ok(count.checked_mul(datatype.size()))
    }

    pub fn pack_external(
        format: Arg<&[u8]>,
        data: Side<A>,
        packed: Arg<*mut u8>,
        room: usize,
        position: Number,
    ) -> Outcome {
        let data = data.elements()?;
        let out = external(format, data.count, data.datatype, packed, room, position)?;
        // SAFETY: the program's promise.
        Ok(unsafe { data.datatype.pack_external32(data.base, data.count, out) }?)
    }

    pub fn unpack_external(
        format: Arg<&[u8]>,
        packed: Arg<*mut u8>,
        room: usize,
        position: Number,
        data: Side<A>,
    ) -> Outcome {
        let data = data.elements()?;
        let from = external(format, data.count, data.datatype, packed, room, position)?;
        // SAFETY: the program's promise.
        Ok(unsafe { data.datatype.unpack_external32(data.base, data.count, from) }.map(drop)?)
    }

    pub fn pack_external_size(format: Arg<&[u8]>, count: usize, datatype: &Datatype) -> Outcome<usize> {
        external_size(format, count, datatype)
    }
}

fn external_size(format: Arg<&[u8]>, count: usize, datatype: &Datatype) -> Outcome<usize> {
    if format.value != b"external32" {
        return Err(format.quoted().refuse(Class::UnsupportedDatarep, "only \"external32\" is known"));
    }
    Ok(count.saturating_mul(datatype.external32_size()))
}

/// The part of a packed buffer that holds these elements in external form.
fn external<'a>(
    format: Arg<&[u8]>,
    count: usize,
    datatype: &Datatype,
    packed: Arg<*mut u8>,
    room: usize,
    position: Number,
) -> Outcome<&'a mut [u8]> {
    let bytes = external_size(format, count, datatype)?;
    let start = advance(packed, room, position, bytes)?;
    // SAFETY: the program's promise, and `advance` found the bytes.
    Ok(if bytes == 0 { &mut [] } else { unsafe { slice::from_raw_parts_mut(start, bytes) } })
}

/// Moves `position` over `bytes` of a packed buffer, and gives their address.
#[inline(always)]
fn advance(packed: Arg<*mut u8>, room: usize, position: Number, bytes: usize) -> Outcome<*mut u8> {
    let start = position.get().natural(Class::Arg)?;
    if bytes > 0 {
        packed.non_null()?;
    }
    match start.checked_add(bytes) {
        Some(end) if end <= room => position.set(end as i64),
        _ => return Err(refuse_overrun(position.get(), bytes, room)),
    }
    Ok(packed.value.wrapping_add(start))
}

#[cold]
fn refuse_overrun(position: Arg<i64>, bytes: usize, room: usize) -> Failure {
    position
        .refuse(Class::Truncate, format_args!("{bytes} more bytes would pass the end of a buffer of {room}"))
}
