"""Lets `pip install` build Weft, and put its bin, include and lib into the environment's own."""

import os
import re
import subprocess
import sysconfig
import tempfile
from pathlib import Path

from wheel.wheelfile import WheelFile

NAME = "weft_mpi"


def version() -> str:
    return str(re.findall(r'^version = "(.+)"', Path("Cargo.toml").read_text(), re.MULTILINE)[0])


def replace_link(link: Path) -> None:
    """A wheel holds no symbolic links, and a copy of a library would be loaded as a second MPI."""
    target = link.resolve()
    link.unlink()
    if link.suffix == ".so":
        link.write_text(f"INPUT({target.name})\n")
    elif ".so." in link.name:
        needs_target = [f"-Wl,-soname,{link.name},--no-as-needed,-rpath,$ORIGIN", str(target)]
        subprocess.run([os.environ.get("CC", "cc"), "-shared", "-o", str(link), *needs_target], check=True)
    else:
        link.write_bytes(target.read_bytes())
        link.chmod(target.stat().st_mode)


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    stem = f"{NAME}-{version()}"
    tag = "py3-none-" + re.sub("[-.]", "_", sysconfig.get_platform())
    path = Path(wheel_directory, f"{stem}-{tag}.whl")
    with tempfile.TemporaryDirectory() as root, WheelFile(path, "w") as wheel:
        prefix, info = Path(root, f"{stem}.data/data"), Path(root, f"{stem}.dist-info")
        subprocess.run(["make", "install", f"PREFIX={prefix}"], check=True)
        for link in [each for each in prefix.rglob("*") if each.is_symlink()]:
            replace_link(link)
        info.mkdir()
        (info / "WHEEL").write_text(f"Wheel-Version: 1.0\nGenerator: weft\nRoot-Is-Purelib: false\nTag: {tag}\n")
        (info / "METADATA").write_text(
            f"Metadata-Version: 2.4\nName: {NAME}\nVersion: {version()}\nLicense-Expression: MIT OR Apache-2.0\n"
            "Summary: An RDMA-first MPI library and launcher, binary compatible with MPICH\n"
        )
        wheel.write_files(root)
    return path.name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    stem = f"{NAME}-{version()}"
    path = Path(sdist_directory, f"{stem}.tar.gz")
    subprocess.run(["git", "archive", f"--prefix={stem}/", f"--output={path}", "HEAD"], check=True)
    return path.name
