//! The Fortran bindings: what each C parameter is in Fortran, which its type and its standard name decide.

mod declarations;
mod wrappers;

use crate::model::{Argument, Function, Parameter, Role, functions};
pub use declarations::{include_file, module};
pub use wrappers::wrappers;

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// Fortran has no such argument.
    Absent,
    Value,
    Reference,
    /// A buffer of any type, or a constant such as `MPI_IN_PLACE`.
    Choice,
    /// A buffer that C replaces with an address, which Fortran could not use.
    Untouched,
    Status,
    Weights,
    Text,
    TextOut,
    /// The room for a text, which in C counts a NUL.
    Room,
    /// Counted from 1.
    Index,
    Indices,
    Procedure,
    /// An integer that C holds as a pointer.
    Pointer,
    PointerOut,
    /// An address that MPI-1 kept in a default integer.
    Narrow,
    NarrowOut,
    NarrowArray,
    File,
    FilePlace,
}

/// MPI-1's calls, from before Fortran had address-sized integers.
const NARROW: &[&str] = &[
    "Address",
    "Attr_get",
    "Attr_put",
    "Keyval_create",
    "Type_extent",
    "Type_hindexed",
    "Type_hvector",
    "Type_lb",
    "Type_struct",
    "Type_ub",
];

const LOGICAL: &[&str] =
    &["commute", "flag", "high", "is_set", "is_supported", "periods", "remain_dims", "reorder", "weighted"];

/// Kinds of `MPI_SIZEOF`'s argument: MPICH's name for each, its type and its bytes.
const SIZED: &[(&str, &str, usize)] = &[
    ("i1", "integer(1)", 1),
    ("i2", "integer(2)", 2),
    ("i4", "integer(4)", 4),
    ("i8", "integer(8)", 8),
    ("r4", "real(4)", 4),
    ("r8", "real(8)", 8),
    ("cx8", "complex(4)", 8),
    ("cx16", "complex(8)", 16),
    ("l4", "logical(4)", 4),
    ("ch1", "character", 1),
];
const MOST_DIMENSIONS: usize = 7;

/// The functions that `mpif.h` and `use mpi` have.
fn bound() -> Vec<Function> {
    let only_in_c = |name: &str| {
        name.starts_with("T_")
            || ["_c", "_c2f", "_f2c", "f08", "_f082c", "_f082f", "int"].iter().any(|end| name.ends_with(end))
    };
    functions().into_iter().filter(|function| !only_in_c(&function.name)).collect()
}

impl Function {
    fn forms(&self) -> Vec<(&Parameter, Form)> {
        let of = |argument| Argument::forms(argument, NARROW.contains(&&*self.name));
        self.arguments.iter().flat_map(of).collect()
    }

    fn has_ierror(&self) -> bool {
        self.returns.is_none() && !self.variadic
    }
}

impl Argument {
    fn forms(&self, narrow: bool) -> impl Iterator<Item = (&Parameter, Form)> {
        self.parameters.iter().map(move |parameter| (parameter, self.form(parameter, narrow)))
    }

    fn form(&self, Parameter { constant, base, stars, name, brackets }: &Parameter, narrow: bool) -> Form {
        let (array, output) = (!brackets.is_empty(), self.role == Role::Output);
        let is_pointer = ["attribute_val", "extra_state"].contains(&&**name) || output;
        match (&**base, &**name) {
            (_, "argc" | "argv") => Form::Absent,
            ("void", "buffer_addr") => Form::Untouched,
            ("void", _) if is_pointer && narrow => {
                if output {
                    Form::NarrowOut
                } else {
                    Form::Narrow
                }
            }
            ("void", _) if is_pointer => {
                if output {
                    Form::PointerOut
                } else {
                    Form::Pointer
                }
            }
            ("void", _) => Form::Choice,
            ("char", _) if *constant => Form::Text,
            ("char", _) => Form::TextOut,
            ("MPI_Status", _) => Form::Status,
            ("MPI_File", _) if *stars == 0 => Form::File,
            ("MPI_File", _) => Form::FilePlace,
            ("MPI_Aint", _) if narrow && array => Form::NarrowArray,
            ("MPI_Aint", _) if narrow => {
                if output {
                    Form::NarrowOut
                } else {
                    Form::Narrow
                }
            }
            (_, "buflen" | "pset_len") => Form::Room,
            (_, "indx") if !array => Form::Index,
            (_, "array_of_indices") => Form::Indices,
            _ if name.ends_with("weights") => Form::Weights,
            _ if base.contains("_function") => Form::Procedure,
            _ if *stars == 0 && !array => Form::Value,
            _ => Form::Reference,
        }
    }
}

impl Parameter {
    fn is_wide(&self) -> bool {
        ["MPI_Aint", "MPI_Count", "MPI_Offset"].contains(&&*self.base)
    }
}
