//! What befalls the cable between the two devices of a [`crate::Guest`], and benchmarks to run over it.

use std::fs;

use tempfile::TempDir;

use crate::{Job, Run, outside};

/// Runs `script` in front of the job, which is its `"$@"`.
pub fn under(script: &str, job: Job) -> Job {
    job.launcher_under(["bash", "-ec", script, "bash"])
}

/// Gives even and odd ranks a device each, so that their traffic crosses the cable.
pub fn across(job: Job, setting: &str, stem: &str) -> Job {
    job.ranks_under(["sh", "-c", &format!("{setting}={stem}$((PMI_RANK % 2)) exec \"$@\""), "sh"])
}

/// Fails unless the job passes and the cable has lost some of its packets.
pub fn lossy(job: Job) -> Job {
    let script = r#"trap 'tc qdisc del dev veth0 root; tc qdisc del dev veth1 root' EXIT
        for end in 0 1; do tc qdisc add dev veth$end root netem loss 2%; done
        "$@"; tc -s qdisc show | grep -q 'dropped [1-9]'"#;
    under(script, job)
}

/// Takes the cable down once the job has sent 500 packets.
pub fn cut_midway(job: Job) -> Job {
    // Starting a program can take longer than the job, so `ip` is there already, and `read` does the sleeping.
    let script = r#"sent() { read -r packets </sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts; }
        sent; enough=$((packets + 500)); exec 3<> <(:)
        (while sent && ((packets < enough)); do read -rt 0.01 -u 3 || :; done; echo link set veth0 down) | ip -batch - &
        exec "$@""#;
    under(script, job)
}

/// Makes jobs of IMB-MPI1, and keeps their lists of lengths.
pub struct Benchmarks(TempDir);

impl Default for Benchmarks {
    fn default() -> Self {
        Self(TempDir::new().unwrap())
    }
}

impl Benchmarks {
    /// `lengths` has commas between.
    pub fn job(&self, ranks: u32, lengths: &str) -> Job {
        let file = self.0.path().join(lengths);
        fs::write(&file, lengths.replace(',', "\n") + "\n").unwrap();
        let job = Job::of(outside("IMB-MPI1")).ranks(ranks);
        job.args(["-iter", "2", "-npmin", &ranks.to_string(), "-msglen"]).args([file])
    }
}

pub fn ran_every_benchmark(run: &Run) {
    assert!(run.stdout.matches("# Benchmarking ").count() >= 17, "{run}");
    assert!(run.stdout.contains("All processes entering MPI_Finalize"), "{run}");
}
