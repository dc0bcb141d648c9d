//! `weft-table FILE`: prints a header or a module's source, made from the table and its template.

use weft_table::{Abi, fortran, header};

fn main() -> Result<(), String> {
    let include_file = || fortran::include_file(include_str!("../../fortran/mpif.h.in"));
    let modules =
        |sections| fortran::modules(include_str!("../../fortran/modules.f90.in"), &include_file(), sections);
    let text = match std::env::args().nth(1).as_deref() {
        Some("mpi.h") => header(Abi::Mpich),
        Some("mpi_abi.h") => header(Abi::Standard),
        Some("mpif.h") => include_file(),
        Some("mpi.f90") => modules(false),
        Some("mpi-gnu.f90") => modules(true),
        _ => return Err("usage: weft-table mpi.h|mpi_abi.h|mpif.h|mpi.f90|mpi-gnu.f90".into()),
    };
    print!("{text}");
    Ok(())
}
