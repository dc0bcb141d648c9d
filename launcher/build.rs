fn main() {
    println!("cargo::rerun-if-changed=src/mpir.c");
    cc::Build::new().file("src/mpir.c").debug(true).opt_level(0).compile("mpir");
    // Exported, the names survive both the linker's pruning and `strip`.
    println!("cargo::rustc-link-arg-bin=mpiexec=-Wl,--export-dynamic-symbol=MPIR_*");
    for unused in ["MPIR_i_am_starter", "MPIR_partial_attach_ok"] {
        println!("cargo::rustc-link-arg-bin=mpiexec=-Wl,--undefined={unused}");
    }
}
