use std::process::ExitCode;

fn main() -> ExitCode {
    weft_launcher::mpiexec(std::env::args_os().skip(1)).into()
}
