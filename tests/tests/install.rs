//! The installed tree works wherever it is put, with the usual build tools, and without RDMA libraries.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use weft_tests::{Job, prefix, root, run};

/// A copy of the installation, beside a program's source.
struct Moved {
    folder: TempDir,
    prefix: PathBuf,
}

impl Moved {
    fn to(name: &str) -> Moved {
        let folder = TempDir::new().unwrap();
        let moved = Moved { prefix: folder.path().canonicalize().unwrap().join(name), folder };
        run(Command::new("cp").arg("-a").arg(prefix().join(".")).arg(&moved.prefix)).succeeded();
        for name in ["hello.c", "hello.cpp"] {
            fs::copy(root().join("tests/programs/hello.c"), moved.folder.path().join(name)).unwrap();
        }
        moved
    }

    /// `script` builds and runs `hello` on two ranks, with only the copy's `bin` added to a plain environment.
    fn says_hello(&self, script: &str) {
        let mut shell = Command::new("sh");
        shell.current_dir(self.folder.path()).env_clear().env("PREFIX", &self.prefix);
        shell.env("PATH", format!("{}/bin:/usr/bin:/bin", self.prefix.display()));
        let run = run(shell.args(["-ec", script])).succeeded();
        assert!(run.stdout.contains("rank 1 of 2 heard from 0\n"), "{run}");
        let mut libraries = run.stdout.lines().filter_map(|line| line.strip_prefix("library ")).peekable();
        assert!(
            libraries.peek().is_some() && libraries.all(|path| Path::new(path).starts_with(&self.prefix)),
            "{run}"
        );
    }
}

#[test]
fn the_wrappers_work_after_a_move() {
    let moved = Moved::to("some where else");
    moved.says_hello("mpicc hello.c -o hello; ./hello; mpiexec -n 2 ./hello");
    moved.says_hello("mpicxx hello.cpp -o hello; ./hello; mpirun -n 2 ./hello");
}

#[test]
fn pkg_config_finds_it() {
    Moved::to("moved").says_hello(
        r#"cc hello.c -o hello $(PKG_CONFIG_PATH="$PREFIX/lib/pkgconfig" pkg-config --cflags --libs mpi)
           mpiexec -n 2 ./hello"#,
    );
}

#[test]
fn the_module_file_finds_it() {
    Moved::to("moved").says_hello(
        r#"PATH=/usr/bin:/bin
           eval "$(MODULEPATH="$PREFIX/share/modulefiles" modulecmd sh load weft)"
           mpicc hello.c -o hello; mpiexec -n 2 ./hello"#,
    );
}

#[test]
fn cmake_finds_it() {
    let moved = Moved::to("moved");
    let project = "cmake_minimum_required(VERSION 3.10)
                   project(hello C CXX)
                   find_package(MPI REQUIRED)
                   add_executable(hello hello.c)
                   target_link_libraries(hello MPI::MPI_C)
                   add_custom_target(run ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 2 $<TARGET_FILE:hello>)";
    fs::write(moved.folder.path().join("CMakeLists.txt"), project).unwrap();
    moved.says_hello("cmake -B build; cmake --build build --target hello run; build/hello");
}

#[test]
fn it_runs_where_libibverbs_is_missing() {
    let hide = r#"for library in $(PATH=$PATH:/sbin ldconfig -p | sed -nE 's/.*lib(ibverbs|rdmacm)\.so.* => //p'); do
                      mount --bind /dev/null "$library"
                  done
                  exec "$@""#;
    let job =
        Job::new("hello").launcher_under(["unshare", "--map-root-user", "--mount", "sh", "-ec", hide, "sh"]);
    for run in [job.succeeds(), job.clone().fabric("^shm").succeeds()] {
        assert!(run.stdout.contains("rank 1 of 2 heard from 0\n"), "{run}");
    }
    let refused = job.fabric("verbs").run();
    assert!(refused.code != Some(0) && refused.stderr.contains("libibverbs"), "{refused}");
}
