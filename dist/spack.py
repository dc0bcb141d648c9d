"""The Spack recipe. `make dist` fills it in, and puts it in a package repository beside the tarball."""

from pathlib import Path
from typing import Any

from spack.package import conflicts, depends_on, install_tree, license, provides, version
from spack_repo.builtin.build_systems.generic import Package


class Weft(Package):  # type: ignore[misc]
    """An RDMA-first MPI library and launcher, binary compatible with MPICH"""

    url = (Path(__file__).resolve().parents[4] / "@TARBALL@").as_uri()
    license("MIT OR Apache-2.0")
    version("@VERSION@", sha256="@SHA256@")

    provides("mpi@:5.0")
    conflicts("platform=darwin")
    depends_on("c", type="build")

    def install(self, spec: Any, prefix: Any) -> None:
        install_tree(".", prefix, symlinks=True)

    def setup_dependent_build_environment(self, env: Any, dependent_spec: Any) -> None:
        for language in ("cc", "cxx", "fc"):
            compiler = getattr(dependent_spec.package.module, f"spack_{language}", None)
            if compiler:
                env.set(f"WEFT_{language.upper()}", compiler)

    def setup_dependent_package(self, module: Any, dependent_spec: Any) -> None:
        wrappers = self.prefix.bin
        self.spec.mpicc, self.spec.mpicxx = wrappers.mpicc, wrappers.mpicxx
        self.spec.mpifc = self.spec.mpif77 = wrappers.mpifort
