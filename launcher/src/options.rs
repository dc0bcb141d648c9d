//! The command line. Its grammar is the MPI standard's, which argument libraries cannot express: long
//! options with one dash, some with two values, and several programs divided by colons.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::placement::Binding;
use crate::report::Refusal;

pub const HELP: &str = include_str!("help.txt");

pub const MAX_RANKS: u32 = 1 << 20;

pub type Variables = Vec<(OsString, OsString)>;

#[derive(Debug, PartialEq)]
pub enum Request {
    Help,
    Version,
    Run(Options),
}

#[derive(Debug, Default, PartialEq)]
pub struct Options {
    pub programs: Vec<Program>,
    pub variables: Variables,
    pub binding: Binding,
    pub label: bool,
    pub time_limit: Option<Duration>,
    pub hosts: Vec<String>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Program {
    pub ranks: Option<u32>,
    /// The program's name, then its arguments.
    pub words: Vec<OsString>,
    pub variables: Variables,
    pub directory: Option<PathBuf>,
}

#[derive(Clone, Copy)]
enum Meaning {
    Ranks,
    Variable,
    JobVariable,
    Export,
    Directory,
    Binding,
    Label,
    TimeLimit,
    Hosts,
    Help,
    Version,
    /// Another launcher needs it, with this many values, for what Weft does unasked.
    Needless(usize),
    SeveralNodes,
}

const OPTIONS: &[(&[&str], Meaning)] = &[
    (&["n", "np"], Meaning::Ranks),
    (&["env"], Meaning::Variable),
    (&["genv"], Meaning::JobVariable),
    (&["x"], Meaning::Export),
    (&["wdir", "wd"], Meaning::Directory),
    (&["bind-to"], Meaning::Binding),
    (&["l", "prepend-rank", "tag-output"], Meaning::Label),
    (&["timeout"], Meaning::TimeLimit),
    (&["host", "hosts", "H"], Meaning::Hosts),
    (&["h", "help"], Meaning::Help),
    (&["V", "version"], Meaning::Version),
    (&["oversubscribe", "allow-run-as-root", "use-hwthread-cpus", "genvall", "envall"], Meaning::Needless(0)),
    (&["mca", "gmca", "prtemca", "pmixmca"], Meaning::Needless(2)),
    (&["f", "hostfile", "machinefile", "ppn", "npernode"], Meaning::SeveralNodes),
];

const BINDINGS: &[(&[&str], Binding)] = &[
    (&["auto"], Binding::Auto),
    (&["none"], Binding::None),
    (&["hwthread"], Binding::HardwareThread),
    (&["core"], Binding::Core),
    (&["numa"], Binding::Numa),
    (&["package", "socket"], Binding::Package),
];

pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Request> {
    read(&mut arguments.into_iter()).map_err(|error| Refusal::usage(format!("{error:#}")).into())
}

fn read(words: &mut dyn Iterator<Item = OsString>) -> Result<Request> {
    const NO_PROGRAM: &str = "no program to run. Try: mpiexec -n 2 ./program";
    let (mut options, mut program) = (Options::default(), Program::default());
    loop {
        let mut word = words.next().context(NO_PROGRAM)?;
        if word == "--" {
            word = words.next().context(NO_PROGRAM)?;
        } else if word.as_bytes().starts_with(b"-") {
            match apply(&word, words, &mut options, &mut program)? {
                Some(request) => return Ok(request),
                None => continue,
            }
        }
        ensure!(word != ":", "no program before the ':'");
        program.words.push(word);
        let mut another = false;
        program.words.extend((&mut *words).take_while(|word| {
            another = word == ":";
            !another
        }));
        options.programs.push(std::mem::take(&mut program));
        if !another {
            break;
        }
    }
    if let (None, Some(limit)) = (options.time_limit, std::env::var_os("MPIEXEC_TIMEOUT")) {
        options.time_limit = (!limit.is_empty()).then(|| seconds("MPIEXEC_TIMEOUT", &limit)).transpose()?;
    }
    Ok(Request::Run(options))
}

/// Takes in one option, with its values.
fn apply(
    word: &OsStr,
    words: &mut dyn Iterator<Item = OsString>,
    options: &mut Options,
    program: &mut Program,
) -> Result<Option<Request>> {
    let (option, mut attached) = split_assignment(word);
    let option = option.to_string_lossy();
    let name = option.trim_start_matches('-');
    let dashes = &option[..option.len() - name.len()];
    let meaning = look_up(OPTIONS, name).map_err(|similar| match similar {
        Some(similar) => anyhow!("unknown option {option}. Did you mean {dashes}{similar}?"),
        None => anyhow!("unknown option {option}. mpiexec -help lists the options"),
    })?;
    let mut value =
        || attached.take().or_else(|| words.next()).with_context(|| format!("{option} needs a value"));
    match meaning {
        Meaning::Ranks => {
            let count = value()?;
            let ranks = count.to_str().and_then(|count| count.parse().ok());
            program.ranks = ranks.filter(|ranks| (1..=MAX_RANKS).contains(ranks));
            ensure!(
                program.ranks.is_some(),
                "{option} takes a number of ranks from 1 to {MAX_RANKS}, not {count:?}"
            );
        }
        Meaning::Variable | Meaning::JobVariable | Meaning::Export => {
            let (name, given) = split_assignment(&value()?);
            ensure!(!name.is_empty(), "{option} needs a variable's name");
            let given = match (given, meaning) {
                (None, Meaning::Export) => std::env::var_os(&name),
                (None, _) => Some(value()?),
                (given, _) => given,
            };
            let scope =
                if let Meaning::Variable = meaning { &mut program.variables } else { &mut options.variables };
            scope.extend(given.map(|given| (name, given)));
        }
        Meaning::Directory => program.directory = Some(value()?.into()),
        Meaning::Binding => {
            let what = value()?;
            let known = || BINDINGS.iter().map(|(names, _)| names[0]).collect::<Vec<_>>().join(", ");
            options.binding = look_up(BINDINGS, &what.to_string_lossy())
                .map_err(|_| anyhow!("{option} takes one of {}, not {what:?}", known()))?;
        }
        Meaning::Label => options.label = true,
        Meaning::TimeLimit => options.time_limit = Some(seconds(&option, &value()?)?),
        Meaning::Hosts => options.hosts.extend(value()?.to_string_lossy().split(',').map(String::from)),
        Meaning::Help => return Ok(Some(Request::Help)),
        Meaning::Version => return Ok(Some(Request::Version)),
        Meaning::Needless(values) => (0..values).try_for_each(|_| value().map(drop))?,
        Meaning::SeveralNodes => {
            bail!("{option} is for jobs on several machines, which this mpiexec cannot start")
        }
    }
    ensure!(attached.is_none(), "{option} takes no value");
    Ok(None)
}

/// Finds a name in a table, or else the name that was probably meant.
fn look_up<T: Copy>(table: &[(&[&'static str], T)], name: &str) -> Result<T, Option<&'static str>> {
    table.iter().find(|(names, _)| names.contains(&name)).map(|&(_, meaning)| meaning).ok_or_else(|| {
        let known = table.iter().flat_map(|(names, _)| names.iter().copied());
        let (distance, nearest) = known.map(|known| (strsim::osa_distance(known, name), known)).min()?;
        (distance <= (name.len() / 2).min(3)).then_some(nearest)
    })
}

fn split_assignment(word: &OsStr) -> (OsString, Option<OsString>) {
    let mut parts =
        word.as_bytes().splitn(2, |&byte| byte == b'=').map(|part| OsStr::from_bytes(part).into());
    (parts.next().unwrap_or_default(), parts.next())
}

fn seconds(source: &str, text: &OsStr) -> Result<Duration> {
    let seconds =
        text.to_str().and_then(|text| text.parse().ok()).filter(|seconds| (1e-3..=1e9).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .with_context(|| format!("{source} takes a positive number of seconds, not {text:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(line: &str) -> Result<Request> {
        parse(line.split_whitespace().map(OsString::from))
    }

    #[test]
    fn options_belong_to_the_program_that_follows() {
        let line = "--np=3 -env A -1 --mca btl self -x B=c=d one -n 7 -l : --bind-to none -wdir /x -- -two";
        let Request::Run(options) = parsed(line).unwrap() else { panic!("not a job") };
        let [one, two] = &options.programs[..] else { panic!("not two programs") };
        assert_eq!((one.ranks, two.ranks), (Some(3), None));
        assert_eq!(one.words, ["one", "-n", "7", "-l"]);
        assert_eq!(two.words, ["-two"]);
        assert_eq!(one.variables, [("A".into(), "-1".into())]);
        assert_eq!(options.variables, [("B".into(), "c=d".into())]);
        assert_eq!((&one.directory, &two.directory), (&None, &Some("/x".into())));
        assert_eq!((options.binding, options.label), (Binding::None, false));
    }

    #[test]
    fn mistakes_are_named() {
        for (line, complaint) in [
            ("", "no program"),
            ("a :", "no program"),
            ("-n 2 : a", "no program before"),
            ("-n", "-n needs a value"),
            ("-n ./a", "not \"./a\""),
            ("-n 0 a", "from 1 to"),
            ("-n 99999999999 a", "from 1 to"),
            ("-env A", "-env needs a value"),
            ("-x =1 a", "variable's name"),
            ("--bindto core a", "Did you mean --bind-to?"),
            ("-wdri x a", "Did you mean -wdir?"),
            ("-frobnicate a", "-help lists"),
            ("-bind-to cpu a", "one of auto, none"),
            ("-timeout nan a", "positive number of seconds"),
            ("-l=1 a", "takes no value"),
            ("-hostfile hosts a", "several machines"),
        ] {
            let error = parsed(line).unwrap_err().to_string();
            assert!(error.contains(complaint), "{line:?} gave {error:?}");
        }
    }
}
