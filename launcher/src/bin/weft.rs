use std::io::{self, Write};
use std::process::ExitCode;

use weft_launcher::doctor::probe;

const HELP: &str = "\
Usage: weft COMMAND

  doctor    Check that a job could run on some hosts, and time the links between them
  info      Show this machine's cores and fabrics, where Weft is installed, and its settings
  status    Show what each rank of your jobs on this host is doing; or only of the jobs named
  version   Show Weft's version

Start programs with mpiexec.";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    if arguments.first().is_some_and(|command| command == "doctor") {
        return weft_launcher::doctor::main(arguments[1..].to_vec()).into();
    }
    let text = match arguments.join(" ".as_ref()).to_string_lossy().as_ref() {
        "info" => weft_launcher::info::describe(),
        probe::PROBE => probe::main().map(|()| String::new()),
        line if line.split(' ').next() == Some("status") => {
            weft_launcher::status::describe(&Vec::from_iter(line.split_whitespace().skip(1)))
        }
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
