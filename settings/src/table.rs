//! Every setting, in alphabetical order: its name after `WEFT_`, its type, its default as a user would type
//! it, and its meaning. A setting with no default is an `Option`. Each has a row in `docs/settings.md`.

settings! {
    CC: Option<String> = "", "The compiler that `mpicc` runs";
    CHECK: bool = "off", "Whether to check the program's use of MPI, as `mpiexec -check_mpi` does";
    COLLECTIVES: Option<String> = "", "Algorithms to prefer, such as `allreduce=doubling,bcast=tree`";
    CONNECTIONS: Option<u32> = "", "How many network connections a rank keeps before it closes idle ones; each fabric has its own default";
    CXX: Option<String> = "", "The compiler that `mpicxx` runs";
    DAPL_PROVIDER: Option<String> = "", "The entry of `dat.conf` to use, such as `ofa-v2-ib0`. Unset, `I_MPI_DAPL_PROVIDER` counts";
    DEBUG: u32 = "0", "1 reports the fabrics and each rank's host and CPUs; 2 adds the table of collectives; 3 adds every MPI call, with its source line";
    END_HANGS: bool = "on", "Whether a job that is proved stuck is ended; otherwise it is only reported";
    FABRICS: Option<String> = "", "The fabrics to use, best first, such as `shm,tcp`; or those to leave out, as in `^shm`";
    FC: Option<String> = "", "The compiler that `mpifort` runs";
    HOST_TIMEOUT: std::time::Duration = "30", "How long a host may be silent before it is taken for lost";
    LANES: Option<u32> = "", "How many communicators threads can use at once without taking turns, up to 8. Unset, one for each CPU of a rank's under `MPI_THREAD_MULTIPLE`";
    NAMES_FOLDER: Option<String> = "", "Where names from `MPI_Publish_name` are kept for the user's other jobs. Unset, it is `~/.cache/weft/names`";
    OFI_DEVICE: Option<String> = "", "The libfabric domain to use, such as `rdmap0s6` or `eth0`";
    PMI: Option<crate::Pmi> = "", "How to reach the launcher: `pmi1`, `pmi2`, `pmix`, or `none` to run as a job of one rank";
    PMIX_LIBRARY: Option<String> = "", "The path of the `libpmix.so` to load under a launcher that speaks PMIx";
    PORTS: Option<crate::Ports> = "", "The TCP ports to listen on, for sites with firewalls; at least one for each rank of a host";
    PROFILE: Option<crate::ProfileFiles> = "", "Where to write a profile of the job, such as `run.html`; its numbers go to `run.json`";
    REGISTRATION_CACHE: bool = "on", "Whether buffers stay registered with RDMA devices between messages";
    RSH: Option<String> = "", "The remote shell that `mpiexec` uses, such as `ssh -p 2222`";
    VERBS_DEVICES: Option<String> = "", "The RDMA devices or ports to choose from, such as `mlx5_0,mlx5_2:1`";
    VERBS_GID_INDEX: Option<u32> = "", "The entry of the port's GID table to use";
    VERBS_MTU: Option<crate::Bytes> = "", "The largest packet on the RDMA network, if switches allow less than the ports";
    VERBS_PARTITION: Option<String> = "", "The InfiniBand partition key, such as `0x8001`";
    VERBS_RINGS: Option<bool> = "", "Polled rings for busy peers. Unset, they are used where the device places data in order";
    VERBS_SERVICE_LEVEL: u32 = "0", "The InfiniBand service level or Ethernet priority, up to 15";
    VERBS_TIMEOUT: std::time::Duration = "1s", "How long a device waits for an acknowledgement. After seven tries the path is broken";
    VERBS_TRAFFIC_CLASS: u32 = "0", "The traffic class of RoCE packets: four times the DSCP value";
}
