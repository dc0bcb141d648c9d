use std::path::PathBuf;
use std::{env, fs, io};
use weft_table::Abi;

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out.join("constants.rs"), weft_table::constants_impl(Abi::Standard))?;
    fs::write(out.join("exports.rs"), weft_table::exports(Abi::Standard))
}
