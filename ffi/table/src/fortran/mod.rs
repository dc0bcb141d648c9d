//! The Fortran bindings: what each C parameter is in Fortran, which its type and its standard name decide.

mod declarations;
mod modules;
mod mpich_names;
mod wrappers;

use crate::model::{Argument, Function, Parameter, REMOVED, Role, functions};
pub use declarations::include_file;
pub use modules::modules;
pub use wrappers::wrappers;

#[derive(Clone, Copy, PartialEq)]
enum Binding {
    /// `mpif.h` and `use mpi`.
    Integers,
    /// `use mpi_f08`.
    Types,
    /// `use mpi_f08`, with descriptors for the buffers of nonblocking calls. For a blocking call, the compiler
    /// copies a section that has gaps.
    Sections,
    /// MPICH's `mpi_f08` as gfortran builds it, with gfortran's own descriptor for every buffer.
    Mpich,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// Fortran has no such argument.
    Absent,
    Value,
    Reference,
    /// A buffer of any type, or a constant such as `MPI_IN_PLACE`.
    Choice,
    /// The same in a descriptor, with its position among the call's buffers.
    Described(usize),
    /// The same in gfortran's own descriptor.
    GnuDescribed(usize),
    /// Such a buffer that a blocking call reads or writes.
    GnuData,
    /// Such a buffer whose address alone matters.
    GnuAddress,
    /// A buffer that C replaces with an address, which Fortran could not use.
    Untouched,
    Status,
    Weights,
    Text,
    TextOut,
    /// An array of texts, or a table with a row of them for each command. Only the root's is read.
    Texts,
    ErrorCodes,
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

const HANDLES: &[&str] = &[
    "MPI_Comm",
    "MPI_Datatype",
    "MPI_Errhandler",
    "MPI_File",
    "MPI_Group",
    "MPI_Info",
    "MPI_Message",
    "MPI_Op",
    "MPI_Request",
    "MPI_Session",
    "MPI_Win",
];

const LOGICAL: &[&str] = &[
    "commute",
    "flag",
    "high",
    "is_set",
    "is_supported",
    "logical_false",
    "logical_true",
    "periods",
    "remain_dims",
    "reorder",
    "weighted",
];

/// Kinds of `MPI_SIZEOF`'s argument: MPICH 5's name for each, its type and its bytes.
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

/// The functions that a binding has.
fn bound(binding: Binding) -> Vec<Function> {
    let is_bound = |name: &str| {
        let ends_in = |ends: &[&str]| ends.iter().any(|end| name.ends_with(end));
        let is_old = NARROW.contains(&name)
            || REMOVED.contains(&name)
            || ["Attr_delete", "Keyval_free"].contains(&name);
        let only_in_c = name.starts_with("T_") || ends_in(&["_c2f", "2c", "_c2f08", "_toint", "_fromint"]);
        !only_in_c
            && if binding == Binding::Integers { !ends_in(&["_c", "_f082f", "_f2f08"]) } else { !is_old }
    };
    functions().into_iter().filter(|function| is_bound(&function.name)).collect()
}

impl Function {
    fn forms(&self, binding: Binding) -> Vec<(&Parameter, Form)> {
        let of = |argument| Argument::forms(argument, NARROW.contains(&&*self.name));
        let mut slots = 0..;
        let in_binding = |(parameter, form)| match form {
            Form::Choice if binding == Binding::Mpich => match slots.next() {
                Some(slot) if self.keeps_buffers() => (parameter, Form::GnuDescribed(slot)),
                _ if self.has_base("MPI_Datatype") && !self.has_base("MPI_Win") => (parameter, Form::GnuData),
                _ => (parameter, Form::GnuAddress),
            },
            Form::Choice if self.takes_sections(binding) => {
                (parameter, slots.next().map_or(form, Form::Described))
            }
            // Its callbacks may change the program's variable.
            Form::Pointer if self.name == "Grequest_start" => (parameter, Form::PointerOut),
            Form::Untouched if binding != Binding::Integers => (parameter, Form::PointerOut),
            _ => (parameter, form),
        };
        self.arguments.iter().flat_map(of).map(in_binding).collect()
    }

    fn has_base(&self, base: &str) -> bool {
        self.parameters().any(|it| it.base == base)
    }

    /// Whether it has arrays that are still in use when it returns.
    fn keeps_buffers(&self) -> bool {
        self.has_base("void")
            && self.has_base("MPI_Datatype")
            && (self.has_base("MPI_Request")
                || self.parameters().any(|it| it.name == "target_count")
                || self.name.contains("_begin"))
    }

    fn takes_sections(&self, binding: Binding) -> bool {
        binding == Binding::Sections && self.keeps_buffers()
    }

    fn specific_name(&self, binding: Binding) -> String {
        let suffix = match binding {
            Binding::Integers => "",
            _ if self.takes_sections(binding) => "_f08ts",
            _ => "_f08",
        };
        self.c_name() + suffix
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
            ("char", _) if self.conversion == "words" && array => Form::Texts,
            (_, "array_of_errcodes") => Form::ErrorCodes,
            (_, "argc" | "argv") => Form::Absent,
            ("void", "buffer_addr") => Form::Untouched,
            ("void", "logical_true" | "logical_false") => Form::Reference,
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
            ("MPI_Status" | "MPI_F08_status", _) => Form::Status,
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
    pub(crate) fn is_wide(&self) -> bool {
        ["MPI_Aint", "MPI_Count", "MPI_Offset"].contains(&&*self.base)
    }
}
