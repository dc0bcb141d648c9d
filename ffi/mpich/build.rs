use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=mpi.h.in");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out.join("mpi.h"), weft_table::header(&fs::read_to_string("mpi.h.in")?))?;
    fs::write(out.join("constants.rs"), weft_table::constants_impl())?;
    fs::write(out.join("exports.rs"), weft_table::exports())
}
