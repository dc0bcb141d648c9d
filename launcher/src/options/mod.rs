//! The command line. Its grammar is the MPI standard's, which argument libraries cannot express: long
//! options with one dash, some with two values, and several programs divided by colons.

mod config;
mod layout;
mod table;

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use weft_settings::{ProfileFiles, Value};

use crate::hosts::list::{self, List};
use crate::job::{Program, Word};
use crate::placement::{Binding, Pinning};
use crate::{hosts, sinks, text, tree};
use table::{DEFAULTS, LAUNCHERS, Meaning, OPTIONS, Scope, choose, look_up};

pub const HELP: &str = include_str!("help.txt");

pub const MAX_RANKS: u32 = 1 << 20;

const NO_PROGRAM: &str = "no program to run. Try: mpiexec -n 2 ./program";

#[derive(Debug, PartialEq)]
pub enum Request {
    Help,
    Version,
    Run(Box<Options>),
}

#[derive(Debug, Default, PartialEq)]
pub struct Options {
    pub programs: Vec<Segment>,
    /// What applies to each program that does not say otherwise.
    pub shared: Program,
    pub hosts: hosts::Wishes,
    pub starter: tree::Wishes,
    pub output: sinks::Wishes,
    pub pinning: Pinning,
    /// Absent for rank 0; otherwise the rank, if any, that reads standard input.
    pub reader: Option<Option<u32>>,
    pub time_limit: Option<Duration>,
    pub universe_size: Option<u32>,
    pub profile: Option<ProfileFiles>,
    pub dry_run: bool,
    pub show_map: bool,
}

/// The part of a command line between two colons.
#[derive(Debug, Default, PartialEq)]
pub struct Segment {
    pub program: Program,
    pub ranks: Option<u32>,
    pub hosts: List,
}

impl Options {
    pub fn reader(&self, size: u32) -> Result<Option<u32>> {
        let reader = self.reader.unwrap_or(Some(0));
        ensure!(reader < Some(size), "standard input goes to a rank that a job of {size} does not have");
        Ok(reader)
    }
}

type Words = VecDeque<OsString>;

#[derive(Default)]
struct Parser {
    options: Options,
    segment: Segment,
    answer: Option<Request>,
    in_file: bool,
    only_options: bool,
    /// The job's list of hosts came from the command line, so another adds to it.
    has_list: bool,
}

/// What the environment alone asks for.
pub fn defaults() -> Result<Options> {
    Ok(primed()?.options)
}

fn primed() -> Result<Parser> {
    let mut parser = Parser::default();
    for &(variable, name) in DEFAULTS {
        if let Some(value) = std::env::var_os(variable).filter(|value| !value.is_empty()) {
            parser.has_list = false;
            parser.apply(variable, known(name), &mut [value].into())?;
        }
    }
    parser.has_list = false;
    if std::env::var("I_MPI_PIN").is_ok_and(|value| bool::parse(&value) == Some(false)) {
        parser.options.pinning.binding = Binding::None;
    }
    Ok(parser)
}

pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Request> {
    parse_with(primed()?, arguments)
}

/// Reads a command line that has only options, as those of a program with no name.
pub fn parse_options(arguments: impl IntoIterator<Item = OsString>) -> Result<Request> {
    parse_with(Parser { only_options: true, ..primed()? }, arguments)
}

fn parse_with(mut parser: Parser, arguments: impl IntoIterator<Item = OsString>) -> Result<Request> {
    parser.read(arguments.into_iter().collect())?;
    parser.options.programs.extend(parser.only_options.then_some(parser.segment));
    ensure!(parser.answer.is_some() || !parser.options.programs.is_empty(), NO_PROGRAM);
    Ok(parser.answer.unwrap_or(Request::Run(parser.options.into())))
}

fn known(name: &str) -> Meaning {
    look_up(OPTIONS, name).expect("the tables name only options that exist")
}

impl Parser {
    fn read(&mut self, mut words: Words) -> Result<()> {
        let mut expects_program = false;
        while let Some(mut word) = words.pop_front().filter(|_| self.answer.is_none()) {
            if word == "--" {
                word = words.pop_front().context(NO_PROGRAM)?;
            } else if word.as_bytes().starts_with(b"-") || is_slash_option(&word) {
                self.option(&word, &mut words)?;
                continue;
            }
            ensure!(!self.only_options, "{word:?} is no option. Name hosts with -hosts a,b or -f FILE");
            ensure!(word != ":", "no program before the ':'");
            let colon = words.iter().position(|word| word == ":");
            let arguments = words.drain(..colon.unwrap_or(words.len()));
            self.segment.program.words = [word].into_iter().chain(arguments).map(Word).collect();
            self.options.programs.push(std::mem::take(&mut self.segment));
            expects_program = words.pop_front().is_some();
        }
        // In a file, the next line may bring it.
        let unfinished = expects_program || self.segment != Segment::default();
        ensure!(!unfinished || self.in_file || self.only_options || self.answer.is_some(), NO_PROGRAM);
        Ok(())
    }

    fn option(&mut self, word: &OsStr, words: &mut Words) -> Result<()> {
        let (option, attached) = split_assignment(word);
        let option = option.to_string_lossy();
        let name = option.trim_start_matches(['-', '/']);
        let dashes = &option[..option.len() - name.len()];
        let meaning = look_up(OPTIONS, name).map_err(|similar| match similar {
            Some(similar) => anyhow!("unknown option {option}. Did you mean {dashes}{similar}?"),
            None => anyhow!("unknown option {option}. mpiexec -help lists the options"),
        })?;
        let following = words.len();
        attached.into_iter().for_each(|value| words.push_front(value));
        self.apply(&option, meaning, words)?;
        ensure!(words.len() <= following, "{option} takes no value");
        Ok(())
    }

    fn scope(&mut self, scope: Scope) -> &mut Program {
        match scope {
            Scope::Program => &mut self.segment.program,
            Scope::Job => &mut self.options.shared,
        }
    }

    /// Takes in one option, and removes its values from `words`.
    fn apply(&mut self, option: &str, meaning: Meaning, words: &mut Words) -> Result<()> {
        let value = |words: &mut Words| words.pop_front().with_context(|| format!("{option} needs a value"));
        let text = |words: &mut Words| value(words).map(|value| value.to_string_lossy().into_owned());
        let options = &mut self.options;
        match meaning {
            Meaning::Ranks => match &*text(words)? {
                "*" => options.hosts.fill = true,
                ranks => self.segment.ranks = Some(count(option, ranks)?),
            },
            Meaning::Variable(_) | Meaning::Export => {
                let (name, given) = split_assignment(&value(words)?);
                ensure!(!name.is_empty(), "{option} needs a variable's name");
                let (given, scope) = match meaning {
                    Meaning::Variable(scope) => (Some(given.map_or_else(|| value(words), Ok)?), scope),
                    _ => (given.or_else(|| std::env::var_os(&name)), Scope::Job),
                };
                self.scope(scope).variables.extend(given.map(|given| (Word(name), Word(given))));
            }
            Meaning::InheritOnly(scope) => self
                .scope(scope)
                .inherited
                .get_or_insert_default()
                .extend(text(words)?.split(',').map(Word::new)),
            Meaning::InheritNone(scope) => _ = self.scope(scope).inherited.get_or_insert_default(),
            Meaning::Directory(scope) => self.scope(scope).directory = Some(Word(value(words)?)),
            Meaning::Search(scope) => self.scope(scope).search = Some(Word(value(words)?)),
            Meaning::ConfigFile => self.read_file(Path::new(&value(words)?))?,
            Meaning::Hosts(scope) => {
                let given = text(words)?;
                let given = given.parse().map_or(Ok(given), |hosts| counted_hosts(option, hosts, words))?;
                self.add_hosts(scope, list::parse(&given).context(option.to_owned())?);
            }
            Meaning::HostFile => self.add_hosts(Scope::Job, list::read(Path::new(&value(words)?))?),
            Meaning::PerHost => match &*text(words)? {
                "all" | "allcores" => options.hosts.fill = true,
                ranks => options.hosts.ranks_per = Some((count(option, ranks)?, None)),
            },
            Meaning::NotHere => options.hosts.spare_this_host = true,
            Meaning::MapBy => layout::map_by(option, &text(words)?, options)?,
            Meaning::RankBy => options.hosts.in_turn = text(words)?.starts_with("node"),
            Meaning::BindTo => layout::bind_to(option, &text(words)?, &mut options.pinning)?,
            Meaning::CpusPerRank => options.pinning.width = Some(count(option, &text(words)?)?),
            Meaning::CpuSet => options.pinning.within = Some(layout::cpu_list(option, &text(words)?)?),
            Meaning::Launcher => options.starter.method = Some(choose(LAUNCHERS, option, &text(words)?)?),
            Meaning::RemoteShell => {
                let command = shlex::split(&text(words)?).filter(|command| !command.is_empty());
                // Open MPI's lists alternatives, as in `ssh : rsh`.
                let command = command.with_context(|| format!("{option} takes a command"))?.into_iter();
                options.starter.command = command.take_while(|word| word != ":").map(Word::new).collect();
            }
            Meaning::Fanout => options.starter.fanout = Some(count(option, &text(words)?)?),
            Meaning::Prefix => options.output.prefix = text(words)?,
            Meaning::Label => options.output.prefix += "[%r] ",
            Meaning::Timestamp => options.output.prefix.insert_str(0, "%t "),
            Meaning::OutputFile => options.output.files[0] = Some(value(words)?),
            Meaning::ErrorFile => options.output.files[1] = Some(value(words)?),
            Meaning::OutputFolder => options.output.use_folder(&value(words)?),
            Meaning::Output => {
                for part in text(words)?.split(',') {
                    self.open_mpi_output(option, part)?;
                }
            }
            Meaning::Merge => options.output.merge = true,
            Meaning::Reader => {
                let rank = text(words)?;
                let reader = if rank == "none" { Ok(None) } else { rank.parse().map(Some) };
                options.reader = Some(
                    reader.ok().with_context(|| format!("{option} takes one rank or none, not {rank:?}"))?,
                );
            }
            Meaning::TimeLimit => options.time_limit = time_limit(option, &text(words)?)?,
            Meaning::UniverseSize => match &*text(words)? {
                "SYSTEM" | "INFINITE" => {}
                size => options.universe_size = Some(count(option, size)?),
            },
            Meaning::Parameter => match &*text(words)? {
                "plm_rsh_agent" | "plm_ssh_agent" | "orte_rsh_agent" => {
                    self.apply(option, Meaning::RemoteShell, words)?
                }
                "plm_rsh_args" | "plm_ssh_args" => {
                    options.starter.arguments = text(words)?.split_whitespace().map(Word::new).collect()
                }
                _ => _ = value(words)?,
            },
            Meaning::Profile => {
                let name = text(words)?;
                let refusal = || format!("{option} takes {}, not {name:?}", ProfileFiles::WANTED);
                let files = ProfileFiles::parse(name.trim()).with_context(refusal)?.anchored();
                options
                    .shared
                    .variables
                    .push((Word::new(weft_settings::PROFILE.entry.name), Word::new(files.page())));
                options.profile = Some(files);
            }
            Meaning::DryRun => options.dry_run = true,
            Meaning::ShowMap => options.show_map = true,
            Meaning::Help => self.answer = Some(Request::Help),
            Meaning::Version => self.answer = Some(Request::Version),
            Meaning::Short(other, value) => self.apply(option, known(other), &mut [value.into()].into())?,
            Meaning::Within(other, frame) => {
                self.apply(option, known(other), &mut [frame.replace("{}", &text(words)?).into()].into())?
            }
            Meaning::Needless(values) => (0..values).try_for_each(|_| value(words).map(drop))?,
            Meaning::Refused(advice) => bail!("{option} is not supported. {advice}"),
        }
        Ok(())
    }

    /// A list is the job's only if it comes before the first program.
    fn add_hosts(&mut self, scope: Scope, hosts: List) {
        if scope == Scope::Program || !self.options.programs.is_empty() {
            self.segment.hosts.extend(hosts);
        } else if std::mem::replace(&mut self.has_list, true) {
            self.options.hosts.list.extend(hosts);
        } else {
            self.options.hosts.list = hosts;
        }
    }

    fn read_file(&mut self, path: &Path) -> Result<()> {
        ensure!(!std::mem::replace(&mut self.in_file, true), "one configuration file cannot name another");
        let (lines, mut last) = (config::read(path)?, 0);
        ensure!(!lines.is_empty(), "{} holds neither options nor programs", path.display());
        for (number, words) in lines {
            self.read(words.into()).with_context(|| text::place(path, number))?;
            last = number;
        }
        let unfinished = !self.options.programs.is_empty() && self.segment != Segment::default();
        ensure!(!unfinished, "{}: no program follows these options", text::place(path, last));
        self.in_file = false;
        Ok(())
    }

    fn open_mpi_output(&mut self, option: &str, directive: &str) -> Result<()> {
        let (name, place) = directive.split_once('=').unwrap_or((directive, ""));
        let place = place.split(':').next().unwrap_or_default();
        match &*name.split(':').next().unwrap_or_default().to_ascii_lowercase() {
            "tag" | "rank" | "tag-detailed" | "tag-fullname" => {
                self.apply(option, Meaning::Label, &mut Words::new())?
            }
            "timestamp" => self.apply(option, Meaning::Timestamp, &mut Words::new())?,
            "merge" | "merge-stderr-to-stdout" => self.options.output.merge = true,
            "dir" | "directory" if !place.is_empty() => self.options.output.use_folder(place.as_ref()),
            "file" if !place.is_empty() => {
                self.options.output.files = ["out", "err"].map(|end| Some(format!("{place}.%r.{end}").into()))
            }
            _ => bail!("{option} takes tag, timestamp, merge, dir=FOLDER or file=NAME, not {directive:?}"),
        }
        Ok(())
    }
}

/// MS-MPI's options may begin with a slash.
fn is_slash_option(word: &OsStr) -> bool {
    let name = word.to_str().and_then(|word| word.strip_prefix('/'));
    name.is_some_and(|name| OPTIONS.iter().any(|(names, _)| names.contains(&name)))
        && !Path::new(word).is_file()
}

/// Collects MS-MPI's form, `-hosts 2 a 4 b 4`, in which the counts may be left out.
fn counted_hosts(option: &str, hosts: u32, words: &mut Words) -> Result<String> {
    let mut list = OsString::new();
    for _ in 0..hosts {
        let host = words.pop_front().with_context(|| format!("{option} {hosts} needs {hosts} hosts"))?;
        let is_count = words.front().is_some_and(|word| word.to_string_lossy().parse::<u32>().is_ok());
        list.extend([",".into(), host, " ".into()].into_iter().chain(words.drain(..usize::from(is_count))));
    }
    Ok(list.to_string_lossy().into())
}

fn split_assignment(word: &OsStr) -> (OsString, Option<OsString>) {
    let mut parts =
        word.as_bytes().splitn(2, |&byte| byte == b'=').map(|part| OsStr::from_bytes(part).into());
    (parts.next().unwrap_or_default(), parts.next())
}

fn count(option: &str, text: &str) -> Result<u32> {
    let count = text.trim().parse().ok().filter(|count| (1..=MAX_RANKS).contains(count));
    count.with_context(|| format!("{option} takes a number from 1 to {MAX_RANKS}, not {text:?}"))
}

/// To other launchers, 0 and -1 mean no limit.
fn time_limit(source: &str, text: &str) -> Result<Option<Duration>> {
    let limit = if text == "-1" { Some(Duration::ZERO) } else { Duration::parse(text) };
    let limit =
        limit.with_context(|| format!("{source} takes a positive number of seconds, not {text:?}"))?;
    Ok(Some(limit).filter(|limit| !limit.is_zero()))
}

#[cfg(test)]
mod tests;
