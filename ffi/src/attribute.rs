//! Attribute values and their keys' callbacks, which C and Fortran see differently.

use crate::failure::{Failure, Outcome};
use std::ffi::c_int;
use std::mem::transmute;
use std::sync::Arc;

#[derive(Clone)]
pub struct Value {
    pub(crate) in_c: usize,
    pub(crate) in_fortran: isize,
    _storage: Option<Arc<isize>>,
}

impl Value {
    /// What C stores. Fortran reads the address as an integer.
    pub(crate) fn address(address: usize) -> Self {
        Self::kept_at(address, address.cast_signed())
    }

    /// What Fortran stores. C reads a pointer to it.
    pub(crate) fn integer(integer: isize) -> Self {
        let storage = Arc::new(integer);
        Value {
            in_c: Arc::as_ptr(&storage).expose_provenance(),
            in_fortran: integer,
            _storage: Some(storage),
        }
    }

    /// A predefined attribute: `integer`, which its object keeps at `address`.
    pub(crate) fn kept_at(address: usize, integer: isize) -> Self {
        Value { in_c: address, in_fortran: integer, _storage: None }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Language {
    C,
    Fortran,
    /// MPI-1's calls, whose values are default integers. The machine is little-endian, so these callbacks can
    /// read a wider one.
    OldFortran,
}

/// A program's copy and delete functions.
#[derive(Clone, Copy)]
pub struct Callbacks {
    language: Language,
    copy: usize,
    delete: usize,
}

const NO_FUNCTION: usize = 0;
/// `MPI_COMM_DUP_FN` and its kin in the standard ABI.
const DUPLICATE: usize = 1;

type CopyInC = unsafe extern "C" fn(isize, c_int, usize, usize, &mut usize, &mut c_int) -> c_int;
type DeleteInC = unsafe extern "C" fn(isize, c_int, usize, usize) -> c_int;
type CopyInFortran =
    unsafe extern "C" fn(&c_int, &c_int, &mut usize, &isize, &mut isize, &mut c_int, &mut c_int);
type DeleteInFortran = unsafe extern "C" fn(&c_int, &c_int, &mut isize, &mut usize, &mut c_int);

impl Callbacks {
    /// # Safety
    /// Each address is predefined, or a function as the standard declares it in `language`.
    pub(crate) unsafe fn new(language: Language, copy: *mut u8, delete: *mut u8) -> Self {
        Callbacks { language, copy: copy.expose_provenance(), delete: delete.expose_provenance() }
    }

    pub(crate) fn copy(self, owner: i32, key: i32, mut state: usize, value: Value) -> Outcome<Option<Value>> {
        let (mut flag, mut code) = (0, 0);
        let copy = match (self.copy, self.language) {
            (NO_FUNCTION, _) => return Ok(None),
            (DUPLICATE, _) => return Ok(Some(value)),
            (function, Language::C) => {
                let mut copy = 0;
                // SAFETY: the promise made to `new`. A handle of either width travels in a whole register.
                code = unsafe {
                    transmute::<usize, CopyInC>(function)(
                        owner as isize,
                        key,
                        state,
                        value.in_c,
                        &mut copy,
                        &mut flag,
                    )
                };
                if copy == value.in_c { value } else { Value::address(copy) }
            }
            (function, language) => {
                let mut copy = 0;
                // SAFETY: the promise made to `new`.
                unsafe {
                    let function = transmute::<usize, CopyInFortran>(function);
                    function(&owner, &key, &mut state, &value.in_fortran, &mut copy, &mut flag, &mut code);
                }
                Value::integer(if language == Language::OldFortran { copy as i32 as isize } else { copy })
            }
        };
        Failure::of_callback("an attribute's copy function", code).map(|()| (flag != 0).then_some(copy))
    }

    pub(crate) fn delete(self, owner: i32, key: i32, mut state: usize, mut value: Value) -> Outcome {
        let mut code = 0;
        // SAFETY: as in `copy`.
        unsafe {
            match (self.delete, self.language) {
                (NO_FUNCTION, _) => {}
                (function, Language::C) => {
                    code = transmute::<usize, DeleteInC>(function)(owner as isize, key, value.in_c, state);
                }
                (function, _) => {
                    let function = transmute::<usize, DeleteInFortran>(function);
                    function(&owner, &key, &mut value.in_fortran, &mut state, &mut code);
                }
            }
        }
        Failure::of_callback("an attribute's delete function", code)
    }
}
