//! uDAPL's two providers that work on soft-RoCE. One test runs the rest in a guest that has it.

use std::io::Write;

use weft_fabrics::{Fabric, Fault, Job, dapl};

use crate::carried::{self, carried};
use crate::rig::{Rig, job};

/// As saved on Windows, with entries that fit no device here before those that do.
const REGISTRY: &str = "# Our cluster\r
ofa-v2-mlx5_0-1 u2.0 nonthreadsafe default libdaploscm.so.2 dapl.2.0 \"mlx5_0 1\" \"\"\r
gone u2.0 nonthreadsafe default libdaplgone.so.2 dapl.2.0 \"rxe0 1\" \"\"\r
no-port u2.0 nonthreadsafe default libdaploscm.so.2 dapl.2.0 \"rxe0 9\" \"\"\r
rxe-scm u2.0 nonthreadsafe nondefault libdaploscm.so.2 dapl.2.0 \"rxe0 1\" \"\"\r
rxe-cma\tu2.0 threadsafe default libdaplofa.so.2 dapl.2.0 \"veth0 0\"\r
";

fn open_with(job: &Job, registry: &str, name: Option<&str>) -> Result<Box<dyn Fabric>, Fault> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(registry.as_bytes()).unwrap();
    dapl::open_on(job, file.path(), name)
}

mod cma {
    fn open(job: &super::Job) -> Result<Box<dyn super::Fabric>, super::Fault> {
        super::open_with(job, super::REGISTRY, Some("rxe-cma"))
    }

    super::carried!(
        #[ignore = "needs an RDMA device; `dapl::on_soft_roce` runs it"]
        open
    );
}

mod scm {
    fn open(job: &super::Job) -> Result<Box<dyn super::Fabric>, super::Fault> {
        super::open_with(job, super::REGISTRY, Some("rxe-scm"))
    }

    super::carried!(
        #[ignore = "needs an RDMA device; `dapl::on_soft_roce` runs it"]
        open
    );
}

#[test]
fn on_soft_roce() {
    carried::on_soft_roce(
        "dapl::",
        &["at_once", "scm::a", "scm::many_senders", "scm::random_traffic", "scm::nothing_outlives", "signal"],
    );
}

#[test]
#[ignore = "needs an RDMA device; `dapl::on_soft_roce` runs it"]
fn the_first_default_entry_that_works_is_taken() {
    let rig = Rig::pair(|job| open_with(job, REGISTRY, None));
    let line = rig.nodes[0].fabric.describe().swap_remove(0);
    assert!(
        line.starts_with("rxe-cma (veth0 0): sends of up to 8192 bytes, RDMA reads and writes"),
        "{line}"
    );
    rig.close();
}

#[test]
fn what_is_wrong_with_the_registry_is_named() {
    let fault = |registry, name| open_with(&job(0, 2), registry, name).err().unwrap();
    assert!(fault(REGISTRY, Some("ib0")).to_string().ends_with("has no uDAPL 2 entry named ib0"));
    assert!(fault(REGISTRY, Some("gone")).to_string().contains("libdaplgone.so.2: cannot open"));
    assert!(fault(REGISTRY, Some("no-port")).to_string().starts_with("no-port (rxe0 9) in /"));
    assert!(fault("\n\nib0 u2.0\n", None).to_string().contains(":3: too few fields"));
    assert!(matches!(fault("# nothing\n", None), Fault::Absent(_)));
}
