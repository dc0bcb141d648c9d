//! The command line.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use lexopt::prelude::*;

use crate::cases::Suite;
use crate::contender::Kind;

const USAGE: &str = "\
usage: weft-bench [OPTIONS]    measure Weft beside its peers
       weft-bench demo         latency, bandwidth and message rate of Weft alone
       weft-bench launch       start to exit on many ranks and on test hosts, beside the peers (as root)
       weft-bench scale        up to 4,096 ranks on 64 test hosts (as root)

  --suite LIST   any of shm,tcp,datatypes,collectives,one-sided,one-sided-tcp,files,threads,mpi4py,
                 standard-abi,growth,checker,start-up,verbs [all]
  --only TEXT    keep the cases whose label contains TEXT; may be repeated
  --skip TEXT    leave out the cases whose label contains TEXT; may be repeated
  --mpi LIST     any of weft,openmpi,ucx,mpich,intel [all]
  --rounds N     [5]
  --millis N     how long each case is timed for in each round [25]
  --peers DIR    where install-peers.sh put the peers [build/peers]
  --save FILE    where the Markdown goes [build/bench/results.md]

WEFT_PREFIX names Weft's installation [build/prefix].";

pub enum Task {
    Compare,
    Demo,
    Launch,
    Scale,
}

pub struct Options {
    pub task: Task,
    pub suites: Vec<Suite>,
    pub mpis: Vec<Kind>,
    pub rounds: usize,
    pub millis: u32,
    pub weft: PathBuf,
    pub peers: PathBuf,
    pub programs: PathBuf,
    pub save: PathBuf,
    only: Vec<String>,
    skip: Vec<String>,
}

fn choose<T: Copy>(list: &str, all: &[T], name_of: fn(T) -> &'static str) -> Result<Vec<T>> {
    let names: Vec<_> = all.iter().map(|&item| name_of(item)).collect();
    for name in list.split(',') {
        ensure!(names.contains(&name), "'{name}' is not one of {}", names.join(", "));
    }
    Ok(all.iter().copied().filter(|&item| list.split(',').any(|name| name == name_of(item))).collect())
}

impl Options {
    pub fn from_command_line() -> Result<Options> {
        let build = PathBuf::from(env!("CARGO_MANIFEST_DIR")).with_file_name("build");
        let weft = std::env::var_os("WEFT_PREFIX").map_or(build.join("prefix"), PathBuf::from);
        let mut options = Options {
            task: Task::Compare,
            suites: Suite::ALL.into(),
            mpis: Kind::MPIS.into(),
            rounds: 5,
            millis: 25,
            weft: std::path::absolute(weft).context("WEFT_PREFIX")?,
            peers: build.join("peers"),
            programs: build.join("bench"),
            save: build.join("bench/results.md"),
            only: Vec::new(),
            skip: Vec::new(),
        };
        let mut parser = lexopt::Parser::from_env();
        while let Some(argument) = parser.next()? {
            match argument {
                Value(word) if word == "demo" => options.task = Task::Demo,
                Value(word) if word == "launch" => options.task = Task::Launch,
                Value(word) if word == "scale" => options.task = Task::Scale,
                Long("suite") => {
                    options.suites = choose(&parser.value()?.string()?, &Suite::ALL, Suite::name)?
                }
                Long("mpi") => options.mpis = choose(&parser.value()?.string()?, &Kind::MPIS, Kind::name)?,
                Long("only") => options.only.push(parser.value()?.string()?),
                Long("skip") => options.skip.push(parser.value()?.string()?),
                Long("rounds") => options.rounds = parser.value()?.parse()?,
                Long("millis") => options.millis = parser.value()?.parse()?,
                Long("peers") => options.peers = std::path::absolute(parser.value()?)?,
                Long("save") => options.save = parser.value()?.into(),
                Short('h') | Long("help") => {
                    println!("{USAGE}");
                    std::process::exit(0);
                }
                _ => return Err(argument.unexpected().into()),
            }
        }
        ensure!(options.rounds > 0 && options.millis > 0, "--rounds and --millis must be at least 1");
        Ok(options)
    }

    pub fn keeps(&self, label: &str) -> bool {
        let any_in = |texts: &[String]| texts.iter().any(|text| label.contains(text));
        (self.only.is_empty() || any_in(&self.only)) && !any_in(&self.skip)
    }
}
