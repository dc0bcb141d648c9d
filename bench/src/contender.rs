//! How each MPI, and the program that measures the machine, is built and started.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cases::{Binding, Launch};

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Kind {
    Weft,
    WeftStandard,
    WeftChecked,
    OpenMpi,
    OpenMpiUcx,
    Mpich,
    Intel,
    Machine,
}

impl Kind {
    pub const MPIS: [Kind; 5] = [Kind::Weft, Kind::OpenMpi, Kind::OpenMpiUcx, Kind::Mpich, Kind::Intel];

    pub fn name(self) -> &'static str {
        match self {
            Kind::Weft => "weft",
            Kind::WeftStandard => "weft-standard",
            Kind::WeftChecked => "weft-checked",
            Kind::OpenMpi => "openmpi",
            Kind::OpenMpiUcx => "ucx",
            Kind::Mpich => "mpich",
            Kind::Intel => "intel",
            Kind::Machine => "machine",
        }
    }

    pub fn is_peer(self) -> bool {
        !matches!(self, Kind::Weft | Kind::WeftStandard | Kind::WeftChecked | Kind::Machine)
    }

    /// The launcher's arguments and its environment: each peer's best, kept on loopback.
    fn settings(self, launch: Launch) -> (Vec<&'static str>, Vec<&'static str>) {
        let (mut arguments, mut environment) = (Vec::new(), Vec::new());
        let mut set = |when: bool, more_arguments: &'static str, more_environment: &'static str| {
            if when {
                arguments.extend(more_arguments.split_whitespace());
                environment.extend(more_environment.split_whitespace());
            }
        };
        let (tcp, crowded, unbound) = (launch.tcp, launch.crowded(), launch.binding == Binding::None);
        if matches!(self, Kind::OpenMpi | Kind::OpenMpiUcx) {
            set(true, "--allow-run-as-root", "");
            set(crowded || unbound, "--oversubscribe --bind-to none", "");
            set(crowded || launch.has_workers(), "--mca mpi_yield_when_idle 1", "");
        }
        set(self.is_peer(), "", "UCX_NET_DEVICES=lo FI_TCP_IFACE=lo");
        match self {
            Kind::Weft | Kind::WeftStandard | Kind::WeftChecked => {
                set(tcp, "", "WEFT_FABRICS=tcp");
                set(self == Kind::WeftChecked, "-check_mpi", "");
                set(unbound, "-bind-to none", "");
                set(launch.binding == Binding::Core, "-bind-to core", "");
            }
            Kind::OpenMpi => {
                set(true, "--mca pml ob1 --mca btl_tcp_if_include lo", "");
                set(true, if tcp { "--mca btl self,tcp" } else { "--mca btl self,sm" }, "");
            }
            Kind::OpenMpiUcx => {
                set(
                    true,
                    "--mca pml ucx --mca btl self --mca opal_common_ucx_tls any --mca opal_common_ucx_devices any",
                    "",
                );
                set(tcp, "", "UCX_TLS=tcp,self");
            }
            Kind::Mpich => {
                set(!crowded && !unbound, "-bind-to core", "");
                set(launch.has_workers(), "", "MPIR_CVAR_CH4_NUM_VCIS=5");
                set(tcp, "", "MPIR_CVAR_NOLOCAL=1 UCX_TLS=tcp,self");
            }
            Kind::Intel => {
                set(true, "", "FI_PROVIDER=tcp I_MPI_HYDRA_IFACE=lo");
                set(tcp, "", "I_MPI_FABRICS=ofi");
                set(unbound, "", "I_MPI_PIN=off");
                set(launch.has_workers(), "", "I_MPI_THREAD_YIELD=2");
            }
            Kind::Machine => {}
        }
        let (ucx, open_mpi) =
            ("UCX_TLS=rc_verbs,ud_verbs,self UCX_NET_DEVICES=rxe0:1", self == Kind::OpenMpiUcx);
        set(launch.verbs && self == Kind::Weft, "", "WEFT_FABRICS=verbs");
        set(launch.verbs && self.is_peer(), "", ucx);
        set(launch.verbs && open_mpi, "--mca btl self", "");
        set(launch.verbs && self == Kind::Mpich, "", "MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_CH4_NETMOD=ucx");
        set(
            launch.verbs && self == Kind::Intel,
            "",
            "I_MPI_FABRICS=ofi FI_PROVIDER=verbs FI_UNIVERSE_SIZE=16",
        );
        (arguments, environment)
    }
}

const MPI_SOURCES: &str = "harness.c mpi_bench.c point_to_point.c one_sided.c datatypes.c layouts.c collectives.c files.c threads.c \
     growth.c idle.c";
const MACHINE_SOURCES: &str = "harness.c machine.c machine_memory.c machine_socket.c";

pub struct Contender {
    pub kind: Kind,
    prefix: PathBuf,
    programs: PathBuf,
    python: PathBuf,
}

impl Contender {
    /// Builds the programs into a folder of their own under `output`.
    pub fn build(kind: Kind, weft: &Path, peers: &Path, output: &Path) -> Result<Contender> {
        let prefix = match kind {
            Kind::Weft | Kind::WeftStandard | Kind::WeftChecked | Kind::Machine => weft.to_owned(),
            Kind::OpenMpiUcx => peers.join(Kind::OpenMpi.name()),
            _ => peers.join(kind.name()),
        };
        let contender = Contender {
            kind,
            prefix,
            programs: output.join(kind.name()),
            python: peers.join("python/bin/python"),
        };
        fs::create_dir_all(&contender.programs)?;
        if kind == Kind::Machine {
            contender.compile("bench", MACHINE_SOURCES)?;
        } else {
            contender.compile("bench", MPI_SOURCES)?;
            contender.compile("empty", "empty.c")?;
        }
        Ok(contender)
    }

    fn tool(&self, name: &str) -> Command {
        let mut command = Command::new(self.prefix.join("bin").join(name));
        if self.kind.is_peer() {
            command.env("I_MPI_ROOT", &self.prefix).env("LD_LIBRARY_PATH", self.prefix.join("lib"));
            command.envs(["MPICH_CC", "OMPI_CC", "I_MPI_CC"].map(|name| (name, "cc")));
        }
        command
    }

    pub fn compile(&self, program: &str, sources: &str) -> Result<()> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("c");
        let program = self.programs.join(program);
        let mut compiler = match self.kind {
            Kind::Machine => Command::new("cc"),
            Kind::WeftStandard => self.tool("mpicc_abi"),
            _ => self.tool("mpicc"),
        };

        let changed = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
        let mut inputs = vec![self.prefix.join("include/mpi.h"), self.prefix.join("bin/mpicc")];
        inputs.extend(fs::read_dir(&folder)?.flatten().map(|entry| entry.path()));
        let recipe = program.with_extension("prefix");
        let prefix = self.prefix.as_os_str().as_encoded_bytes();
        if fs::read(&recipe).is_ok_and(|built_for| built_for == prefix)
            && inputs.iter().all(|input| changed(input) < changed(&program))
        {
            return Ok(());
        }

        compiler.current_dir(&folder).args(["-O3", "-Wall", "-Wextra", "-pthread", "-o"]).arg(&program);
        let output = compiler.args(sources.split_whitespace()).arg("-lm").output();
        let output = output.with_context(|| format!("cannot run {}", compiler.get_program().display()))?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(fs::write(recipe, prefix)?)
    }

    /// Starts `bench` or `empty`.
    pub fn command(&self, program: &str, launch: Launch) -> Command {
        let program = self.programs.join(program);
        if self.kind == Kind::Machine {
            let mut command = Command::new(program);
            command.args(launch.tcp.then_some("--tcp"));
            return command;
        }
        let (arguments, environment) = self.kind.settings(launch);
        let mut command = self.tool("mpiexec");
        command.envs(environment.iter().filter_map(|setting| setting.split_once('=')));
        if launch.verbs && self.kind == Kind::Intel {
            command.env("FI_PROVIDER_PATH", self.prefix.join("lib"));
        }
        command.args(arguments).args(["-n", &launch.ranks.to_string()]);
        if launch.python {
            let is_open_mpi = matches!(self.kind, Kind::OpenMpi | Kind::OpenMpiUcx);
            let library = self.prefix.join(if is_open_mpi { "lib/libmpi.so.40" } else { "lib/libmpi.so.12" });
            command.env("MPI4PY_LIBMPI", library).env("OPENBLAS_NUM_THREADS", "1");
            command.arg(&self.python).arg(concat!(env!("CARGO_MANIFEST_DIR"), "/python/mpi_bench.py"));
        } else {
            command.arg(program).args(launch.threads.then_some("--threads"));
        }
        command
    }
}
