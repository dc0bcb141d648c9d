//! Writes `mpif.h`, and the declarations of procedures.

use super::{Binding, Form, HANDLES, LOGICAL};
use crate::model::{Constant, Function, Parameter, constants};

/// Fills in `@CONSTANTS@`. Each line is valid in both fixed and free form.
pub fn include_file(template: &str) -> String {
    template.replace("@CONSTANTS@\n", &constants().iter().filter_map(definition).collect::<String>())
}

fn definition(constant: &Constant) -> Option<String> {
    let (name, value, kind) =
        (constant.c_name(), value(constant)?, if constant.c_type == "MPI_Offset" { 8 } else { 4 });
    Some(format!("      INTEGER(KIND={kind}) {name}\n      PARAMETER ({name}={value})\n"))
}

/// `None` for a constant that Fortran lacks, or has as a variable.
pub(super) fn value(constant: &Constant) -> Option<i32> {
    let Constant { name, c_type, value } = constant;
    if c_type.contains('*') || ["F_", "T_"].iter().any(|prefix| name.starts_with(prefix)) {
        return None;
    }
    let value = match value.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16).map(u32::cast_signed),
        None => value.parse(),
    };
    let value = value.unwrap_or_else(|_| panic!("{name} is no integer"));
    // MPICH numbers Fortran's predefined keys one higher, and a Fortran text needs no room for a NUL.
    Some(match value >> 24 {
        0x64 | 0x66 => value + 1,
        _ if name.starts_with("MAX_") => value - 1,
        _ => value,
    })
}

/// The interface body of a function, with `prefix` before its name.
pub(super) fn interface(function: &Function, prefix: &str, binding: Binding) -> String {
    let forms: Vec<_> =
        function.forms(binding).into_iter().filter(|(_, form)| *form != Form::Absent).collect();
    let mut names: Vec<_> = forms.iter().map(|(parameter, _)| keyword(parameter)).collect();
    let mut body: String =
        forms.iter().map(|&(parameter, form)| declaration(parameter, form, binding)).collect();
    if function.has_ierror() {
        names.push("ierror");
        body += if binding == Binding::Integers {
            "integer :: ierror\n"
        } else {
            "integer, optional :: ierror\n"
        };
    }
    let (result, unit) = match function.returns.as_deref() {
        None => ("", "subroutine"),
        Some("double") => ("double precision ", "function"),
        Some("MPI_Aint") => ("integer(8) ", "function"),
        Some(_) => ("integer ", "function"),
    };
    let names = names.chunks(4).map(|line| line.join(", ")).collect::<Vec<_>>().join(", &\n");
    let name = format!("{prefix}{}", function.specific_name(binding));
    // Only to a C function does gfortran pass a component of an array of records without copying it.
    let linkage =
        if function.takes_sections(binding) { format!(" &\nbind(c, name='{name}')") } else { String::new() };
    format!("{result}{unit} {name}( &\n{names}){linkage}\nimport\n{body}end {unit}\n")
}

/// C avoids the name of an old library function.
fn keyword(parameter: &Parameter) -> &str {
    if parameter.name == "indx" { "index" } else { &parameter.name }
}

pub(super) fn declaration(parameter: &Parameter, form: Form, binding: Binding) -> String {
    let (name, has_types) = (keyword(parameter), binding != Binding::Integers);
    let derived = format!("type({})", parameter.base.replace("F08_status", "Status"));
    let of_type = match form {
        Form::Choice | Form::Untouched => return unchecked(name),
        Form::Described(_) => return format!("type(*), dimension(..), asynchronous, target :: {name}\n"),
        Form::PointerOut if has_types && ["baseptr", "buffer_addr"].contains(&name) => "type(c_ptr)",
        _ if has_types && (form == Form::Status || HANDLES.contains(&&*parameter.base)) => &derived,
        // It may be an integer or a C pointer.
        Form::PointerOut if name == "baseptr" => return unchecked(name),
        Form::Procedure => "external",
        Form::Text | Form::TextOut | Form::Texts => "character(len=*)",
        Form::Pointer | Form::PointerOut => "integer(8)",
        Form::Value | Form::Reference if parameter.is_wide() => "integer(8)",
        _ if LOGICAL.contains(&name) => "logical",
        _ => "integer",
    };
    let shape = match (form, &*parameter.brackets) {
        (Form::Status, _) if has_types => {
            if name.ends_with("statuses") {
                "(*)"
            } else {
                ""
            }
        }
        _ if name == "f_status" => "(5)",
        (Form::Status, _) if name.ends_with("statuses") => "(5, *)",
        (Form::Status, _) => "(5)",
        (Form::Texts, _) if parameter.stars == 2 => "(count, *)",
        (Form::Text | Form::TextOut, _) | (_, "") => "",
        (_, "[][3]") => "(3, *)",
        _ => "(*)",
    };
    format!("{of_type} :: {name}{shape}\n")
}

/// An argument of any type and rank, in the words of GNU, of Intel, and of LLVM, NVIDIA and Cray. As a
/// target it is known to escape, so the optimiser expects a later call, such as `MPI_Wait`, to change it.
pub(super) fn unchecked(name: &str) -> String {
    format!(
        "real, target :: {name}(*)\n!GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}\n!DEC$ ATTRIBUTES NO_ARG_CHECK :: {name}\n\
         !DIR$ IGNORE_TKR {name}\n"
    )
}
