//! Names the call that a thread sleeps in, and its place in the program.

use std::path::{Path, PathBuf};

use super::INTERFACE;
use crate::diagnose::caller::{self, Object};

const DEEPEST: usize = 64;
const UNNAMED: &str = "a call of MPI's";

/// Return addresses, innermost first.
#[derive(Clone, Default)]
pub(super) struct Stack(Vec<usize>);

/// A function on a stack, perhaps inlined.
struct Function {
    name: String,
    file: PathBuf,
    line: u32,
}

impl Stack {
    pub fn capture() -> Self {
        let mut addresses = Vec::new();
        backtrace::trace(|frame| {
            addresses.push(frame.ip().addr());
            addresses.len() < DEEPEST
        });
        Self(addresses)
    }

    /// The call, and "at FILE:LINE" or whatever else is known of its place.
    pub fn resolve(&self) -> (String, String) {
        let found = if INTERFACE.get().is_some() { self.of_library() } else { self.of_crate() };
        found.unwrap_or((UNNAMED.into(), String::new()))
    }

    fn of_library(&self) -> Option<(String, String)> {
        let (inside, outside) = self.0.split_at(self.0.iter().position(|&it| !caller::is_mpi(it))?);
        // A function that has ended in a jump is gone from the stack, but what it jumped to is nested in it.
        let exported = inside.iter().rev().map(|&address| Object::at(address).symbol);
        let nested = inside.iter().rev().flat_map(|&address| functions(address)).map(|it| it.name);
        let call = exported.chain(nested).find_map(|symbol| mpi_name(&symbol));
        Some((call.unwrap_or(UNNAMED.into()), caller::place(outside[0])))
    }

    /// A Rust program is one object with the engine, and only debug information tells them apart.
    fn of_crate(&self) -> Option<(String, String)> {
        let this_file = Path::new("diagnose/hang/stack.rs");
        let mut functions = self.0.iter().flat_map(|&address| functions(address));
        let own = functions.find(|it| it.file.ends_with(this_file))?;
        let engine = own.file.ancestors().nth(this_file.iter().count())?;
        let mut call = String::new();
        for Function { name, file, line } in functions.filter(|it| !it.file.starts_with("/rustc")) {
            if !file.starts_with(engine) {
                return Some((call, format!("at {}:{line}", file.display())));
            }
            let path =
                name.split_once('<').filter(|(path, _)| !path.is_empty()).map_or(&*name, |(path, _)| path);
            call = path.trim_end_matches(':').rsplit("::").next()?.into();
        }
        None
    }
}

fn functions(address: usize) -> Vec<Function> {
    let mut functions = Vec::new();
    backtrace::resolve(std::ptr::without_provenance_mut(address), |symbol| {
        let (name, file) =
            (symbol.name().map(|name| format!("{name:#}")), symbol.filename().map(Path::to_owned));
        let (name, file, line) =
            (name.unwrap_or_default(), file.unwrap_or_default(), symbol.lineno().unwrap_or(0));
        functions.push(Function { name, file, line });
    });
    functions
}

fn mpi_name(symbol: &str) -> Option<String> {
    let prefixes = ["PMPI_", "MPI_", "weft_fortran_"];
    let name =
        symbol.split("::").find_map(|part| prefixes.iter().find_map(|prefix| part.strip_prefix(prefix)))?;
    name.contains(char::is_lowercase).then(|| format!("MPI_{name}"))
}
