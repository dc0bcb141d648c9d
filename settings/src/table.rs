//! Every setting, in alphabetical order: its name after `WEFT_`, its type, its default as a user would type
//! it, and its meaning. A setting with no default is an `Option`. Each has a row in `docs/settings.md`.

settings! {
    CC: Option<String> = "", "The compiler that `mpicc` runs";
    COLLECTIVES: Option<String> = "", "Algorithms to prefer, such as `allreduce=doubling,bcast=tree`";
    CONNECTIONS: Option<u32> = "", "How many network connections a rank keeps before it closes idle ones; each fabric has its own default";
    CXX: Option<String> = "", "The compiler that `mpicxx` runs";
    DEBUG: u32 = "0", "1 reports the fabrics and each rank's host and CPUs; 2 adds the table of collectives";
    FABRICS: Option<String> = "", "The fabrics to use, best first, such as `shm,tcp`; or those to leave out, as in `^shm`";
    FC: Option<String> = "", "The compiler that `mpifort` runs";
    HOST_TIMEOUT: std::time::Duration = "30", "How long a host may be silent before it is taken for lost";
    PMI: Option<crate::Pmi> = "", "How to reach the launcher: `pmi1`, `pmi2`, `pmix`, or `none` to run as a job of one rank";
    PMIX_LIBRARY: Option<String> = "", "The path of the `libpmix.so` to load under a launcher that speaks PMIx";
    PORTS: Option<crate::Ports> = "", "The TCP ports to listen on, for sites with firewalls; at least one for each rank of a host";
    REGISTRATION_CACHE: bool = "on", "Whether buffers stay registered with RDMA devices between messages";
}
