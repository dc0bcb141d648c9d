use std::io::{self, Write};
use std::process::ExitCode;

const HELP: &str = "\
Usage: weft COMMAND

  info      Show this machine's cores and fabrics, where Weft is installed, and its settings
  version   Show Weft's version

Start programs with mpiexec.";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let text = match arguments.join(" ".as_ref()).to_string_lossy().as_ref() {
        "info" => weft_launcher::info::describe(),
        "version" | "--version" | "-V" => Ok(weft_launcher::VERSION.into()),
        "" | "help" | "--help" | "-h" => Ok(HELP.into()),
        unknown => {
            eprintln!("weft: unknown command {unknown:?}\n\n{HELP}");
            return 2.into();
        }
    };
    match text.and_then(|text| Ok(writeln!(io::stdout(), "{text}")?)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("weft: {error:#}");
            ExitCode::FAILURE
        }
    }
}
