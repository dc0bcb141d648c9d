use std::path::PathBuf;
use std::{env, fs, io};

const BY_HAND: &[(&str, &[&str])] = &[
    ("copy_value", &["MPI_Comm_dup_fn", "MPI_Type_dup_fn", "MPI_Win_dup_fn"]),
    ("copy_old_value", &["MPI_Dup_fn"]),
    (
        "copy_nothing",
        &["MPI_Null_copy_fn", "MPI_Comm_null_copy_fn", "MPI_Type_null_copy_fn", "MPI_Win_null_copy_fn"],
    ),
    (
        "delete_nothing",
        &[
            "MPI_Null_delete_fn",
            "MPI_Comm_null_delete_fn",
            "MPI_Type_null_delete_fn",
            "MPI_Win_null_delete_fn",
        ],
    ),
    ("be_opaque", &["MPI_F_sync_reg"]),
    ("convert_nothing", &["MPI_Conversion_fn_null", "MPI_Conversion_fn_null_c"]),
];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out.join("wrappers.rs"), weft_table::fortran::wrappers(BY_HAND))
}
