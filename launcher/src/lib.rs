//! Starts, watches and ends the processes of a job.
//!
//! `mpiexec` turns its command line (`options`) into a `job`, and maps its ranks to `hosts`. One `agent` on
//! each host carries the job out. The agents form a `tree`, whose root tells the `front` what the ranks print
//! and how the job ended. Whichever of them is killed, the others clean up.

mod agent;
mod debugger;
pub mod doctor;
mod family;
mod front;
mod hosts;
pub mod info;
mod job;
mod library;
mod link;
mod machine;
mod message;
mod options;
mod output;
mod placement;
mod report;
mod signals;
mod sinks;
pub mod status;
mod surroundings;
mod text;
mod tree;

use std::ffi::OsString;
use std::io::{self, Write};

use options::Request;
use report::Refusal;
use weft_pmi::service::ATTEND;

pub const VERSION: &str = concat!("Weft ", env!("CARGO_PKG_VERSION"));

/// Runs `mpiexec` and returns its exit status. It forks, so the process must have only one thread.
pub fn mpiexec(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let mut arguments = arguments.into_iter().peekable();
    if arguments.next_if(|first| first == tree::AGENT).is_some() {
        return agent::remote::main(&Vec::from_iter(arguments.map(|word| word.to_string_lossy().into())));
    }
    let role = arguments.next_if(|first| first == agent::spawned::ARGUMENT || first == ATTEND);
    let run = || match role {
        Some(role) if role == ATTEND => front::attend(&options::defaults().map_err(usage)?),
        Some(_) => Ok(agent::spawned::main().map(|()| 0)?),
        None => obey(options::parse(arguments).map_err(usage)?),
    };
    run().unwrap_or_else(|error: anyhow::Error| {
        let _ = io::stderr().write_all(report::line(format_args!("{error:#}")).as_bytes());
        Refusal::status_of(&error)
    })
}

fn usage(error: anyhow::Error) -> Refusal {
    Refusal::usage(format!("{error:#}"))
}

fn obey(request: Request) -> anyhow::Result<u8> {
    match request {
        Request::Help => Ok(io::stdout().write_all(options::HELP.as_bytes()).map(|()| 0)?),
        Request::Version => Ok(writeln!(io::stdout(), "mpiexec ({VERSION})").map(|()| 0)?),
        Request::Run(options) => {
            check_settings()?;
            options.profile.iter().try_for_each(|files| files.check()).map_err(Refusal::usage)?;
            let map = hosts::Map::new(&options).map_err(usage)?;
            front::run(&options, job::Job::new(&options, &map).map_err(usage)?, map)
        }
    }
}

fn check_settings() -> Result<(), Refusal> {
    let unknown = weft_settings::unknown_names();
    for name in &unknown {
        let _ = io::stderr().write_all(report::line(weft_settings::warning(name)).as_bytes());
    }
    if !unknown.is_empty() {
        // SAFETY: the process has one thread.
        unsafe { std::env::set_var(weft_settings::NAMED_ALREADY, unknown.join(" ")) };
    }
    weft_settings::check().map_err(Refusal::usage)
}
