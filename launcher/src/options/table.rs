//! Every spelling of every option: Hydra's, Intel MPI's, Open MPI's and MS-MPI's.

use crate::tree::Method;

/// What an option applies to.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Program,
    Job,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Meaning {
    Ranks,
    Variable(Scope),
    Export,
    InheritOnly(Scope),
    InheritNone(Scope),
    Directory(Scope),
    Search(Scope),
    ConfigFile,
    Hosts(Scope),
    HostFile,
    PerHost,
    NotHere,
    MapBy,
    RankBy,
    BindTo,
    CpusPerRank,
    CpuSet,
    Launcher,
    RemoteShell,
    Fanout,
    Prefix,
    Label,
    Timestamp,
    OutputFile,
    ErrorFile,
    OutputFolder,
    Output,
    Merge,
    Reader,
    TimeLimit,
    UniverseSize,
    Parameter,
    Profile,
    DryRun,
    ShowMap,
    Help,
    Version,
    /// Another option, with this value.
    Short(&'static str, &'static str),
    /// Another option, with the value put in place of the `{}`.
    Within(&'static str, &'static str),
    /// Another launcher needs it, with this many values, for what Weft does unasked or not at all.
    Needless(usize),
    /// Ignoring it would put ranks where they were not meant to be. The text says what to use.
    Refused(&'static str),
}

use Meaning::*;
use Scope::*;

pub const OPTIONS: &[(&[&str], Meaning)] = &[
    (&["n", "np", "c"], Ranks),
    (&["env"], Variable(Program)),
    (&["genv"], Variable(Job)),
    (&["x"], Export),
    (&["envlist"], InheritOnly(Program)),
    (&["genvlist"], InheritOnly(Job)),
    (&["envnone"], InheritNone(Program)),
    (&["genvnone"], InheritNone(Job)),
    (&["wdir", "wd", "dir"], Directory(Program)),
    (&["gwdir", "gdir"], Directory(Job)),
    (&["path"], Search(Program)),
    (&["gpath"], Search(Job)),
    (&["configfile", "app"], ConfigFile),
    (&["host", "H"], Hosts(Program)),
    (&["hosts", "hostlist", "hosts-group"], Hosts(Job)),
    (&["f", "hostfile", "machinefile", "machine", "gmachinefile", "default-hostfile"], HostFile),
    (&["ppn", "perhost", "N", "npernode", "grr", "cores"], PerHost),
    (&["pernode"], Short("ppn", "1")),
    (&["npersocket"], Within("map-by", "ppr:{}:package")),
    (&["nolocal", "skip-launch-node"], NotHere),
    (&["map-by"], MapBy),
    (&["rr", "bynode"], Short("map-by", "node")),
    (&["bysocket"], Short("map-by", "package")),
    (&["rank-by"], RankBy),
    (&["bind-to", "binding"], BindTo),
    (&["bind-to-core"], Short("bind-to", "core")),
    (&["bind-to-socket"], Short("bind-to", "package")),
    (&["bind-to-none"], Short("bind-to", "none")),
    (&["cpus-per-proc", "cpus-per-rank"], CpusPerRank),
    (&["cpu-set", "cpu-list"], CpuSet),
    (&["launcher", "bootstrap"], Launcher),
    (&["rsh", "launcher-exec", "bootstrap-exec"], RemoteShell),
    (&["fanout", "branch-count"], Fanout),
    (&["prepend-pattern"], Prefix),
    (&["l", "prepend-rank", "tag-output", "lines"], Label),
    (&["timestamp-output", "prepend-timestamp"], Timestamp),
    (&["outfile-pattern", "outfile"], OutputFile),
    (&["errfile-pattern", "errfile"], ErrorFile),
    (&["output-filename", "output-directory"], OutputFolder),
    (&["output"], Output),
    (&["merge-stderr-to-stdout"], Merge),
    (&["stdin", "s"], Reader),
    (&["timeout"], TimeLimit),
    (&["check_mpi", "check-mpi", "check"], Short("genv", "WEFT_CHECK=1")),
    (&["usize"], UniverseSize),
    (&["mca", "gmca", "prtemca", "pmixmca", "omca"], Parameter),
    (&["profile"], Profile),
    (&["dry-run", "do-not-launch"], DryRun),
    (&["print-rank-map", "report-bindings", "display-map", "display-allocation"], ShowMap),
    (&["display"], Within("display-map", "")),
    (&["h", "help", "?"], Help),
    (&["V", "version", "info"], Version),
    (
        &["oversubscribe", "nooversubscribe", "allow-run-as-root", "use-hwthread-cpus", "byslot", "bycore"],
        Needless(0),
    ),
    (
        &["genvall", "envall", "enable-x", "disable-x", "ordered-output", "silent-abort", "noconf"],
        Needless(0),
    ),
    (&["v", "verbose", "q", "quiet", "print-all-exitcodes", "exitcodes", "prot", "noprefix"], Needless(0)),
    (&["disable-hostname-propagation", "enable-hostname-propagation", "hybrid-hosts"], Needless(0)),
    (&["a", "affinity", "affinity_auto", "localroot", "localonly"], Needless(0)),
    (&["iface", "localhost", "rmk", "demux", "topolib", "membind", "prefix", "tune", "tmpdir"], Needless(1)),
    (&["arch", "priority", "job", "al", "affinity_layout", "runtime-options"], Needless(1)),
    (
        &["rankfile", "rf", "rankmap"],
        Refused("List one host a line in -f FILE, and CPUs in -bind-to user:LIST"),
    ),
    (&["soft"], Refused("Give the number of ranks with -n")),
];

/// Variables that give an option its default. Later ones win.
pub const DEFAULTS: &[(&str, &str)] = &[
    ("HYDRA_HOST_FILE", "f"),
    ("I_MPI_HYDRA_HOST_FILE", "f"),
    ("I_MPI_PERHOST", "ppn"),
    ("HYDRA_LAUNCHER", "launcher"),
    ("I_MPI_HYDRA_BOOTSTRAP", "launcher"),
    ("HYDRA_LAUNCHER_EXEC", "rsh"),
    ("I_MPI_HYDRA_BOOTSTRAP_EXEC", "rsh"),
    ("OMPI_MCA_plm_rsh_agent", "rsh"),
    ("WEFT_RSH", "rsh"),
    ("WEFT_PROFILE", "profile"),
    ("I_MPI_JOB_TIMEOUT", "timeout"),
    ("MPIEXEC_TIMEOUT", "timeout"),
];

pub const LAUNCHERS: &[(&[&str], Method)] = &[
    (&["ssh"], Method::Ssh),
    (&["rsh"], Method::Rsh),
    (&["slurm", "srun"], Method::Slurm),
    (&["pbs", "pbs_tmrsh", "pbsdsh"], Method::Pbs),
    (&["lsf", "blaunch"], Method::Lsf),
    (&["sge", "qrsh"], Method::GridEngine),
    (&["fork"], Method::Fork),
];

/// Finds a name in a table, or else the name that was probably meant.
pub fn look_up<T: Copy>(table: &[(&[&'static str], T)], name: &str) -> Result<T, Option<&'static str>> {
    table.iter().find(|(names, _)| names.contains(&name)).map(|&(_, meaning)| meaning).ok_or_else(|| {
        let known = table.iter().flat_map(|(names, _)| names.iter().copied());
        let (distance, nearest) = known.map(|known| (strsim::osa_distance(known, name), known)).min()?;
        (distance <= (name.len() / 2).min(3)).then_some(nearest)
    })
}

/// Finds an option's value in a table.
pub fn choose<T: Copy>(table: &[(&[&'static str], T)], option: &str, value: &str) -> anyhow::Result<T> {
    look_up(table, &value.to_ascii_lowercase()).map_err(|_| {
        let known: Vec<_> = table.iter().map(|(names, _)| names[0]).collect();
        anyhow::anyhow!("{option} takes one of {}, not {value:?}", known.join(", "))
    })
}
