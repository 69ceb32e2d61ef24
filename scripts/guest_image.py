"""A small Linux guest for the scripts beside this file, from Debian's kernel and busybox."""

import re
import shutil
import subprocess


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, **options).stdout


def fetch(folder, flavour="amd64"):
    """Unpack the two packages, without installing them."""
    depends = run("apt-cache", "depends", f"linux-image-{flavour}", text=True)
    kernel = re.search(r"Depends: (linux-image-\S+)", depends)[1]
    folder.mkdir()
    run("apt-get", "-qq", "download", kernel, "busybox-static", cwd=folder)
    for package in folder.glob("*.deb"):
        run("dpkg-deb", "-x", package, folder)
    return folder


def initramfs(packages, guest, init, modules):
    """Pack the folder `guest`, with that script as its first process. Modules lie at its root."""
    (guest / "bin").mkdir(parents=True)
    (guest / "init").write_text(init)
    (guest / "init").chmod(0o755)
    shutil.copy(next(packages.glob("**/bin/busybox")), guest / "bin")
    for module in modules:
        shutil.copy(next(packages.rglob(f"{module}.ko*")), guest / f"{module}.ko")
    names = run("find", ".", cwd=guest)
    return run("cpio", "--quiet", "-o", "-H", "newc", input=names, cwd=guest)
