//! Prints `mpi.h`, which otherwise lies in a directory that only cargo knows.

fn main() {
    print!("{}", include_str!(concat!(env!("OUT_DIR"), "/mpi.h")));
}
