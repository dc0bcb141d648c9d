//! Each way to get Weft, outside the checkout. They take minutes to build, so `make test-dist` runs them.

use std::fs;
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;
use weft_tests::{Run, Running, root};

/// Runs a script in an empty folder that has `hello.c`. `$CHECKOUT` is the source tree.
fn outside_the_checkout(script: &str) -> Run {
    let folder = TempDir::new().unwrap();
    fs::copy(root().join("tests/programs/hello.c"), folder.path().join("hello.c")).unwrap();
    let mut shell = Command::new("bash");
    shell.current_dir(&folder).env("CHECKOUT", root()).env_remove("LD_LIBRARY_PATH").args(["-ec", script]);
    Running::start(&mut shell, Duration::from_secs(3600)).finish().succeeded()
}

#[track_caller]
fn said_hello_from(run: &Run, library: &str) {
    let loaded = Vec::from_iter(run.stdout.lines().filter(|line| line.starts_with("library ")));
    assert!(run.stdout.contains("rank 1 of 2 heard from 0\n"), "{run}");
    assert!(!loaded.is_empty() && loaded.iter().all(|line| line.contains(library)), "{run}");
}

#[test]
#[ignore = "make test-dist runs it"]
fn the_tarball_runs_on_glibc_2_28() {
    let run = outside_the_checkout(
        r#"compiler=$CHECKOUT/build/portable/compiler
           mkdir -p old/{weft,proc,sys,dev,tmp,lib64}
           tar -xzf "$CHECKOUT"/build/dist/weft-*.tar.gz -C old/weft --strip-components=1
           cp -a "$compiler"/*-conda-linux-gnu/sysroot/lib64/*.so* "$compiler"/lib/libgcc_s.so.1 old/lib64
           if objdump -p old/weft/bin/{mpiexec,weft} old/weft/lib/*.so | grep 'PATH.* /'; then exit 1; fi
           ls old/lib64/libc-2.28.so
           WEFT_CC=$(echo "$compiler"/bin/*-conda-linux-gnu-cc) old/weft/bin/mpicc hello.c -o old/hello
           unshare --map-root-user --mount sh -ec '
               for folder in proc sys dev; do mount --rbind /$folder old/$folder; done
               chroot old /weft/bin/mpiexec -n 2 /hello
               WEFT_FABRICS=tcp chroot old /weft/bin/mpiexec -n 2 /hello'"#,
    );
    said_hello_from(&run, " /weft/lib/libmpi.so.12");
}

#[test]
#[ignore = "make test-dist runs it"]
fn the_debian_package_installs_and_runs() {
    let run = outside_the_checkout(
        r#"mkdir -p system/var/lib/dpkg
           cp /var/lib/dpkg/status system/var/lib/dpkg
           dpkg --root=system --force-not-root --install "$CHECKOUT"/build/dist/weft_*.deb 2>dpkg.log
           system/usr/bin/weft info
           system/usr/bin/mpicc.weft hello.c -o hello
           system/usr/bin/mpiexec.weft -n 2 ./hello"#,
    );
    said_hello_from(&run, "/system/usr/lib/weft/lib/");
}

fn pip_installs(source: &str) {
    let run = outside_the_checkout(&format!(
        r#"python3 -m venv env
           . env/bin/activate
           pip install --quiet {source} mpi4py==4.1.2
           mpicc hello.c -o hello
           mpiexec -n 2 ./hello
           ask='from mpi4py import MPI; print(MPI.Get_library_version().split()[0], MPI.COMM_WORLD.allreduce(1))'
           mpiexec -n 3 python -c "$ask"
           python -c "$ask""#
    ));
    said_hello_from(&run, "/env/lib/");
    assert!(run.stdout.ends_with("Weft 3\nWeft 3\nWeft 3\nWeft 1\n"), "{run}");
}

#[test]
#[ignore = "make test-dist runs it"]
fn pip_installs_the_checkout() {
    pip_installs(r#""$CHECKOUT""#);
}

#[test]
#[ignore = "make test-dist runs it"]
fn pip_installs_a_git_url() {
    pip_installs(r#""git+file://$CHECKOUT""#);
}

#[test]
#[ignore = "make test-dist runs it"]
fn the_crate_works_as_a_git_dependency() {
    let run = outside_the_checkout(
        r#"cargo new --quiet heat
           cd heat
           cp "$CHECKOUT/engine/examples/heat.rs" src/main.rs
           cargo add --quiet weft --git "file://$CHECKOUT"
           cargo build --quiet --target-dir target
           "$CHECKOUT/build/prefix/bin/mpiexec" -n 3 target/debug/heat"#,
    );
    assert!(run.stdout.ends_with(" steps, at a mean of 50.0 degrees\n"), "{run}");
}
