//! Writes the source of the modules `mpi` and `mpi_f08`.

use super::declarations::{declaration, interface, unchecked, value};
use super::{Binding, HANDLES, MOST_DIMENSIONS, SIZED, bound};
use crate::model::{Constant, Function, constants};

/// With `sections`, nonblocking calls take their buffers' descriptors, which must be laid out as gfortran's are.
pub fn modules(template: &str, include_file: &str, sections: bool) -> String {
    let both =
        |function: &Function| ["", "P"].map(|prefix| interface(function, prefix, Binding::Integers)).concat();
    let shapes = |kind| (0..=MOST_DIMENSIONS).map(move |dimensions| size_of(kind, dimensions));
    let parts = [
        ("@HANDLES@\n", HANDLES.iter().map(handle).collect()),
        ("@SYNC_REG@\n", format!("subroutine MPI_F_sync_reg(buf)\n{}end subroutine\n", unchecked("buf"))),
        ("@SIZEOF@\n", SIZED.iter().flat_map(shapes).collect()),
        // The module has interfaces for the functions.
        ("@INCLUDE_FILE@\n", include_file.split("! Functions").take(1).collect()),
        ("@INTERFACES@\n", bound(Binding::Integers).iter().map(both).collect()),
        ("@TYPED_CONSTANTS@\n", constants().iter().filter_map(typed).collect()),
        ("@SECTIONS@", format!(".{sections}.")),
        ("@GENERICS@\n", generics(if sections { Binding::Sections } else { Binding::Types })),
        ("@CALLBACKS@\n", callbacks()),
    ];
    parts.iter().fold(template.into(), |text: String, (mark, part)| text.replace(mark, part))
}

fn handle(name: &&str) -> String {
    let compare = |operator, how| {
        format!(
            "interface operator({operator})\nelemental logical function {name}_{how}(left, right)\nimport\n\
             type({name}), intent(in) :: left, right\nend function\nend interface\n"
        )
    };
    format!(
        "type, bind(c) :: {name}\ninteger :: MPI_VAL\nend type\n{}{}",
        compare("==", "eq"),
        compare("/=", "ne")
    )
}

fn typed(constant: &Constant) -> Option<String> {
    let (name, c_type, value) = (constant.c_name(), constant.c_type, value(constant)?);
    Some(match c_type {
        "int" => format!("integer, parameter :: {name} = {value}\n"),
        "MPI_Offset" => format!("integer(8), parameter :: {name} = {value}\n"),
        _ => format!("type({c_type}), parameter :: {name} = {c_type}({value})\n"),
    })
}

/// A large-count form shares its function's name, if the kinds of its arguments tell the two apart.
fn generics(binding: Binding) -> String {
    let functions = bound(binding);
    let signature = |function: &Function| -> Vec<String> {
        function
            .forms(binding)
            .iter()
            .map(|&(parameter, form)| declaration(parameter, form, binding))
            .collect()
    };
    let generic = |function: &Function| {
        let usual =
            function.name.strip_suffix("_c").and_then(|name| functions.iter().find(|it| it.name == name));
        let name = usual.filter(|usual| signature(usual) != signature(function)).unwrap_or(function).c_name();
        ["", "P"].map(|prefix| {
            format!("interface {prefix}{name}\n{}end interface\n", interface(function, prefix, binding))
        })
    };
    functions.iter().flat_map(generic).collect()
}

fn callbacks() -> String {
    let handler = |kind| {
        format!(
            "subroutine MPI_{kind}_errhandler_function(object, error_code)\nimport\ntype(MPI_{kind}) :: object\n\
             integer :: error_code\nend subroutine\n"
        )
    };
    let attributes = |(kind, of_type)| {
        let shared = format!(
            "import\ntype(MPI_{of_type}) :: object\ninteger :: keyval, ierror\ninteger(8) :: state, value"
        );
        format!(
            "subroutine MPI_{kind}_copy_attr_function(object, keyval, state, value, copy, flag, ierror)\n\
             {shared}, copy\nlogical :: flag\nend subroutine\n\
             subroutine MPI_{kind}_delete_attr_function(object, keyval, value, state, ierror)\n{shared}\nend subroutine\n"
        )
    };
    ["Comm", "File", "Session", "Win"].map(handler).concat()
        + &[("Comm", "Comm"), ("Type", "Datatype"), ("Win", "Win")].map(attributes).concat()
}

fn size_of((kind, of_type, _): &(&str, &str, usize), dimensions: usize) -> String {
    let shape = dimensions.checked_sub(1).map_or(String::new(), |ones| format!("({}*)", "1, ".repeat(ones)));
    format!(
        "subroutine mpi_sizeof_{kind}_{dimensions}(x, size, ierror)\n{of_type} :: x{shape}\n\
         integer :: size\ninteger, optional :: ierror\nend subroutine\n"
    )
}
