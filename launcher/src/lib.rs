//! Starts, watches and ends the processes of a job.
//!
//! `mpiexec` turns its command line (`options`) into a `plan`, with the help of `hosts`, `placement` and
//! `library`. An `agent` process carries the plan out, and tells the `front` over a `link` what the ranks
//! print and how the job ended. Each of the two cleans up if the other is killed.

mod agent;
mod family;
mod front;
mod hosts;
pub mod info;
mod library;
mod link;
mod options;
mod output;
mod placement;
mod plan;
mod report;
mod signals;

use std::ffi::OsString;
use std::io::{self, Write};

use options::Request;
use report::Refusal;

pub const VERSION: &str = concat!("Weft ", env!("CARGO_PKG_VERSION"));

/// Runs `mpiexec` and returns its exit status. It forks, so the process must have only one thread.
pub fn mpiexec(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let run = || match options::parse(arguments)? {
        Request::Help => Ok(io::stdout().write_all(options::HELP.as_bytes()).map(|()| 0)?),
        Request::Version => Ok(writeln!(io::stdout(), "mpiexec ({VERSION})").map(|()| 0)?),
        Request::Run(options) => {
            check_settings()?;
            front::run(&plan::Plan::new(options)?)
        }
    };
    run().unwrap_or_else(|error: anyhow::Error| {
        let _ = io::stderr().write_all(report::line(format_args!("{error:#}")).as_bytes());
        error.downcast_ref::<Refusal>().map_or(1, |refusal| refusal.status)
    })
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
