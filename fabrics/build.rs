//! Generates bindings from the headers of libfabric and uDAPL. Neither library is linked.

use std::path::PathBuf;

fn main() {
    let libfabric = bindings(&["rdma/fi_cm.h", "rdma/fi_endpoint.h", "rdma/fi_errno.h", "rdma/fi_rma.h"])
        .allowlist_type("fid?_.*")
        .allowlist_var("FI_.*");
    write(libfabric, "ofi.rs", "libfabric-dev");

    let dapl = bindings(&["dat2/udat.h"])
        .allowlist_function("dat_(ia_(openv|query|close)|(pz|cno|evd|psp|ep|lmr)_(create|free)|strerror)")
        .allowlist_function(
            "dat_(cno_(modify_agent|wait)|evd_(enable|disable|dequeue)|cr_(query|accept|reject))",
        )
        .allowlist_function("dat_ep_(connect|disconnect|post_(send|recv|rdma_read|rdma_write))")
        .allowlist_type("dat_(return_type|provider_info)")
        .allowlist_var("DAT_.*")
        .dynamic_library_name("Dat")
        .dynamic_link_require_all(true);
    write(dapl, "dapl.rs", "libdapl-dev");
}

fn bindings(headers: &[&str]) -> bindgen::Builder {
    let includes: String = headers.iter().map(|header| format!("#include <{header}>\n")).collect();
    bindgen::builder()
        .header_contents("includes.h", &includes)
        .parse_callbacks(Box::new(bindgen::CargoCallbacks))
        .derive_default(true)
        .generate_comments(false)
        .layout_tests(false)
        .prepend_enum_name(false)
        .size_t_is_usize(true)
}

fn write(bindings: bindgen::Builder, file: &str, package: &str) {
    let path = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it")).join(file);
    let bindings = bindings.generate().unwrap_or_else(|()| panic!("cannot read the headers of {package}"));
    bindings.write_to_file(path).expect("the build directory is writable");
}
