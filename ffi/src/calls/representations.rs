//! Data representations that the program defines by its callbacks.

use crate::failure::{Outcome, lock};
use crate::{Abi, Arg, Calls, Take};
use std::ffi::c_int;
use std::marker::PhantomData;
use std::mem::transmute;
use std::sync::{Arc, Mutex};
use weft::io::{Conversion, Data, Representation};
use weft::{Buffer, Class, Error, Result};
use weft_datatype::Datatype;

/// The code with which Fortran's `MPI_CONVERSION_FN_NULL`, a real procedure, makes itself known.
const NO_CONVERSION: c_int = c_int::MIN;

static REGISTERED: Mutex<Vec<Representation>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, PartialEq)]
enum Convention {
    C,
    LargeCount,
    Fortran,
}

/// The addresses of the program's functions.
pub struct Callbacks<A> {
    read: usize,
    write: usize,
    extent: usize,
    state: usize,
    convention: Convention,
    abi: PhantomData<A>,
}

type Address = Arg<*mut u8>;

/// As for `Take`.
#[allow(clippy::missing_safety_doc)]
impl<A: Abi> Take<A> {
    pub unsafe fn datarep(
        read: Address,
        write: Address,
        extent: Address,
        state: Address,
    ) -> Outcome<Callbacks<A>> {
        extent.non_null()?;
        let [read, write, extent, state] =
            [read, write, extent, state].map(|it| it.value.expose_provenance());
        Ok(Callbacks { read, write, extent, state, convention: Convention::C, abi: PhantomData })
    }

    pub unsafe fn large_datarep(
        read: Address,
        write: Address,
        extent: Address,
        state: Address,
    ) -> Outcome<Callbacks<A>> {
        // SAFETY: the caller's promise.
        Ok(Callbacks {
            convention: Convention::LargeCount,
            ..unsafe { Self::datarep(read, write, extent, state) }?
        })
    }

    pub unsafe fn fortran_datarep(
        read: Address,
        write: Address,
        extent: Address,
        state: Address,
    ) -> Outcome<Callbacks<A>> {
        // SAFETY: the caller's promise.
        Ok(Callbacks {
            convention: Convention::Fortran,
            ..unsafe { Self::datarep(read, write, extent, state) }?
        })
    }
}

impl<A: Abi> Calls<A> {
    pub fn register_datarep(name: Arg<&[u8]>, callbacks: Callbacks<A>) -> Outcome {
        name.shorter_than(A::MAX_DATAREP_STRING as usize, Class::Arg)?;
        let (text, mut registered) = (String::from_utf8_lossy(name.value), lock(&REGISTERED));
        if text.is_empty() {
            return Err(name.quoted().refuse(Class::Arg, "a representation needs a name"));
        } else if find(&registered, &text).is_some() {
            return Err(name.quoted().refuse(Class::DupDatarep, "a representation has that name already"));
        }
        registered.push(Representation { name: text.into(), conversion: Some(Arc::new(callbacks)) });
        Ok(())
    }

    pub(crate) fn representation(name: Arg<&[u8]>) -> Outcome<Representation> {
        let why = "that is not native, internal, external32 or one that the program has registered";
        find(&lock(&REGISTERED), &String::from_utf8_lossy(name.value))
            .ok_or_else(|| name.quoted().refuse(Class::UnsupportedDatarep, why))
    }
}

fn find(registered: &[Representation], name: &str) -> Option<Representation> {
    Representation::named(name).or_else(|| registered.iter().find(|it| it.name == name).cloned())
}

fn failed(what: impl std::fmt::Display) -> Error {
    Error::new(Class::Conversion, format!("the data representation's {what}"))
}

impl<A: Abi> Callbacks<A> {
    /// Converts the first `bytes` of the data's packed stream, in one call. Returns false if the function is
    /// `MPI_CONVERSION_FN_NULL`, and the bytes can be copied as they are.
    fn convert(&self, function: usize, data: &Data, bytes: usize, stored: *mut u8) -> Result<bool> {
        let (base, handle, state) = (data.base(), A::from_int(data.handle), self.state);
        let count = data.datatype().elements(bytes).unwrap_or(0);
        let narrow =
            || c_int::try_from(count).map_err(|_| failed(format_args!("functions cannot count to {count}")));
        type InC<Handle, Count> = unsafe extern "C" fn(*mut u8, Handle, Count, *mut u8, i64, usize) -> c_int;
        type InFortran = unsafe extern "C" fn(*mut u8, &c_int, &c_int, *mut u8, &i64, &usize, &mut c_int);
        // SAFETY: the program gave the address as a function of its convention, and both sides have room.
        let code = unsafe {
            match self.convention {
                _ if count == 0 => A::SUCCESS,
                _ if function == 0 => NO_CONVERSION,
                Convention::C => transmute::<usize, InC<A::Handle, c_int>>(function)(
                    base,
                    handle,
                    narrow()?,
                    stored,
                    0,
                    state,
                ),
                Convention::LargeCount => transmute::<usize, InC<A::Handle, i64>>(function)(
                    base,
                    handle,
                    count as i64,
                    stored,
                    0,
                    state,
                ),
                Convention::Fortran => {
                    let mut code = A::SUCCESS;
                    transmute::<usize, InFortran>(function)(
                        base,
                        &data.handle,
                        &narrow()?,
                        stored,
                        &0,
                        &state,
                        &mut code,
                    );
                    code
                }
            }
        };
        match code {
            NO_CONVERSION if self.stored(data.datatype())?.size() == data.datatype().size() => Ok(false),
            NO_CONVERSION => Err(failed("sizes differ from those in memory, but it has no conversion")),
            _ if code == A::SUCCESS => Ok(true),
            _ => Err(failed(format_args!("conversion returned error code {code}"))),
        }
    }

    /// The bytes in memory of as much of `data` as `stored` bytes of the file hold.
    fn found(&self, data: &Data, stored: usize) -> Result<usize> {
        let unit = data.datatype().uniform().map_or(data.datatype(), |basic| Datatype::basic(basic));
        Ok(stored.checked_div(self.stored(unit)?.size()).unwrap_or(0) * unit.size())
    }
}

impl<A: Abi> Conversion for Callbacks<A> {
    fn size(&self, predefined: &Datatype) -> Result<usize> {
        let handle = Calls::<A>::datatype_handle(predefined).map_err(|_| failed("type has no handle"))?;
        let (mut extent, mut code) = (0, A::SUCCESS);
        type InC<Handle> = unsafe extern "C" fn(Handle, &mut i64, usize) -> c_int;
        type InFortran = unsafe extern "C" fn(&c_int, &mut i64, &usize, &mut c_int);
        // SAFETY: the program gave the address as a function of its convention.
        unsafe {
            match self.convention {
                Convention::Fortran => {
                    transmute::<usize, InFortran>(self.extent)(&handle, &mut extent, &self.state, &mut code)
                }
                _ => {
                    code = transmute::<usize, InC<A::Handle>>(self.extent)(
                        A::from_int(handle),
                        &mut extent,
                        self.state,
                    )
                }
            }
        }
        let size = usize::try_from(extent).ok().filter(|&size| size > 0 && code == A::SUCCESS);
        size.ok_or_else(|| {
            failed(format_args!("extent of {predefined:?} is {extent}, with error code {code}"))
        })
    }

    fn encode(&self, data: &Data, stored: &mut [u8]) -> Result<()> {
        if !self.convert(self.write, data, data.buffer().len(), stored.as_mut_ptr())? {
            // SAFETY: the slice is borrowed for the copy.
            data.buffer().copy_to(&unsafe { Buffer::bytes(stored.as_mut_ptr(), stored.len()) });
        }
        Ok(())
    }

    fn decode(&self, data: &Data, stored: &[u8]) -> Result<usize> {
        let bytes = self.found(data, stored.len())?;
        if !self.convert(self.read, data, bytes, stored.as_ptr().cast_mut())? {
            data.buffer().unpack(0, &stored[..bytes]);
        }
        Ok(bytes)
    }
}
