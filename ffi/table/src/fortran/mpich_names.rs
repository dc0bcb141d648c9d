//! The symbols that programs import when gfortran has built them with the modules of MPICH 4 or 5.

use super::{Binding, Form, HANDLES, SIZED};
use crate::model::Function;

/// In `mpi_f08`. MPICH 4 ends a large-count form's name with `_large`.
pub(super) fn of_function(function: &Function) -> Vec<String> {
    let has_buffer = function.forms(Binding::Types).iter().any(|(_, form)| *form == Form::Choice);
    let (name, suffix) = (function.c_name().to_lowercase(), if has_buffer { "f08ts" } else { "f08" });
    let large = name.strip_suffix("_c").map(|name| format!("{name}_{suffix}_large_"));
    let names = [format!("{name}_{suffix}_")].into_iter().chain(large);
    let in_module =
        |prefix| name.starts_with("mpi_status_f").then(|| format!("__mpi_f08_types_MOD_{prefix}{name}"));
    names.flat_map(with_profiling_name).chain(["", "p"].into_iter().filter_map(in_module)).collect()
}

fn with_profiling_name(name: String) -> [String; 2] {
    [name.replacen("mpi_", "pmpir_", 1), name]
}

/// Of a predefined callback, or of `MPI_F_sync_reg`.
pub(super) fn of_helper(name: &str) -> Vec<String> {
    match name.to_lowercase() {
        name if name.contains("_fn") => vec![format!("__mpi_f08_callbacks_MOD_{name}")],
        name => with_profiling_name(format!("{name}_f08ts_")).into(),
    }
}

/// `mpi_f08` also compares a handle with an integer, either way round.
pub(super) fn of_comparisons(for_equality: bool) -> impl Iterator<Item = String> {
    let how = if for_equality { "eq" } else { "neq" };
    HANDLES.iter().flat_map(move |handle| {
        let kind = handle.trim_start_matches("MPI_").to_lowercase();
        let typed = [how.into(), format!("f08_{how}_f"), format!("f_{how}_f08")];
        let typed = typed.map(|how| format!("__mpi_f08_types_MOD_mpi_{kind}_{how}"));
        typed.into_iter().chain([format!("__mpi_constants_MOD_{kind}{how}")])
    })
}

/// `MPI_SIZEOF` of the kinds with so many bytes.
pub(super) fn of_size_of(bytes: usize) -> impl Iterator<Item = String> {
    let (older, typed): (&[_], &[_]) = match bytes {
        1 => (&["ch"], &["character", "xint8"]),
        2 => (&[], &["xint16"]),
        4 => (&["i", "l", "r"], &["logical", "xint32", "xreal32"]),
        8 => (&["cx", "d"], &["xint64", "xreal64", "xcomplex32"]),
        16 => (&[], &["xreal128", "xcomplex64"]),
        _ => (&[], &["xcomplex128"]),
    };
    let kinds = SIZED.iter().filter(move |it| it.2 == bytes).map(|it| it.0).chain(older.iter().copied());
    kinds
        .flat_map(|kind| ["", "v"].map(|shape| format!("__mpi_sizeofs_MOD_mpi_sizeof_{kind}{shape}")))
        .chain(typed.iter().map(|kind| format!("__mpi_f08_types_MOD_mpi_sizeof_{kind}")))
}
