//! Writes `mpif.h` and the source of the `mpi` module.

use super::{Form, LOGICAL, MOST_DIMENSIONS, SIZED, bound};
use crate::model::{Constant, Function, Parameter, constants};

/// Fills in `@CONSTANTS@`. Each line is valid in both fixed and free form.
pub fn include_file(template: &str) -> String {
    template.replace("@CONSTANTS@\n", &constants().iter().filter_map(definition).collect::<String>())
}

fn definition(constant: &Constant) -> Option<String> {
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
    let value = match value >> 24 {
        0x64 | 0x66 => value + 1,
        _ if name.starts_with("MAX_") => value - 1,
        _ => value,
    };
    let (name, kind) = (constant.c_name(), if *c_type == "MPI_Offset" { 8 } else { 4 });
    Some(format!("      INTEGER(KIND={kind}) {name}\n      PARAMETER ({name}={value})\n"))
}

/// The module has all that `mpif.h` has, but its functions have interfaces there.
pub fn module(include_file: &str) -> String {
    let shared = include_file.split("! Functions").next().unwrap_or_default();
    let both = |function: &Function| ["", "P"].map(|prefix| interface(function, prefix)).concat();
    let interfaces: String = bound().iter().map(both).collect();
    let shapes = |kind| (0..=MOST_DIMENSIONS).map(move |dimensions| size_of(kind, dimensions));
    let sizes: String = SIZED.iter().flat_map(shapes).collect();
    format!(
        "module mpi\nimplicit none\n{shared}interface\n{interfaces}\
         subroutine MPI_F_sync_reg(buf)\n{}end subroutine\nend interface\n\
         interface MPI_Sizeof\n{sizes}end interface\nend module\n",
        unchecked("buf")
    )
}

fn interface(function: &Function, prefix: &str) -> String {
    let forms: Vec<_> = function.forms().into_iter().filter(|(_, form)| *form != Form::Absent).collect();
    let mut names: Vec<_> = forms.iter().map(|(parameter, _)| keyword(parameter)).collect();
    let mut body: String = forms.iter().map(|&(parameter, form)| declaration(parameter, form)).collect();
    if function.has_ierror() {
        names.push("ierror");
        body += "integer :: ierror\n";
    }
    let (result, unit) = match function.returns.as_deref() {
        None => ("", "subroutine"),
        Some("double") => ("double precision ", "function"),
        Some("MPI_Aint") => ("integer(8) ", "function"),
        Some(_) => ("integer ", "function"),
    };
    let names = names.chunks(4).map(|line| line.join(", ")).collect::<Vec<_>>().join(", &\n");
    format!("{result}{unit} {prefix}{}({names})\n{body}end {unit}\n", function.c_name())
}

/// C avoids the name of an old library function.
fn keyword(parameter: &Parameter) -> &str {
    if parameter.name == "indx" { "index" } else { &parameter.name }
}

fn declaration(parameter: &Parameter, form: Form) -> String {
    let name = keyword(parameter);
    let of_type = match form {
        Form::Choice | Form::Untouched => return unchecked(name),
        // It may be an integer or a C pointer.
        Form::PointerOut if name == "baseptr" => return unchecked(name),
        Form::Procedure => "external",
        Form::Text | Form::TextOut => "character(len=*)",
        Form::Pointer | Form::PointerOut => "integer(8)",
        Form::Value | Form::Reference if parameter.is_wide() => "integer(8)",
        _ if LOGICAL.contains(&name) => "logical",
        _ => "integer",
    };
    let shape = match (form, &*parameter.brackets) {
        (Form::Status, _) if name.ends_with("statuses") => "(5, *)",
        (Form::Status, _) => "(5)",
        (Form::Text | Form::TextOut, _) | (_, "") => "",
        (_, "[][3]") => "(3, *)",
        _ => "(*)",
    };
    format!("{of_type} :: {name}{shape}\n")
}

/// An argument of any type and rank, in the words of GNU, of Intel, and of LLVM, NVIDIA and Cray.
fn unchecked(name: &str) -> String {
    format!(
        "real :: {name}(*)\n!GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}\n!DEC$ ATTRIBUTES NO_ARG_CHECK :: {name}\n\
         !DIR$ IGNORE_TKR {name}\n"
    )
}

fn size_of((kind, of_type, _): &(&str, &str, usize), dimensions: usize) -> String {
    let shape = dimensions.checked_sub(1).map_or(String::new(), |ones| format!("({}*)", "1, ".repeat(ones)));
    format!(
        "subroutine mpi_sizeof_{kind}_{dimensions}(x, size, ierror)\n{of_type} :: x{shape}\n\
         integer :: size, ierror\nend subroutine\n"
    )
}
