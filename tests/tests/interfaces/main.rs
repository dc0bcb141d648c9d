//! The library as C and Fortran programs see it.

mod abi;
mod c;
mod coverage;
mod fortran;
mod hooks;

use std::fs;
use std::path::PathBuf;

fn source(name: &str) -> PathBuf {
    weft_tests::root().join("tests/programs").join(name)
}

/// `FILE:LINE` of the first line of a test program that has `text`.
fn place_of(name: &str, text: &str) -> String {
    let line =
        fs::read_to_string(source(name)).unwrap().lines().position(|line| line.contains(text)).unwrap();
    format!("{name}:{}", line + 1)
}
